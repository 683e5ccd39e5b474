# @package _global_
steps: 500  # Total step count, across episodes.
exploration: 1.0  # Probability of a uniform action instead of a greedy one.
# Standard deviation of the initial Q, in units of the maximum absolute reward.
initial_noise: 1.0e-09
draws: own  # Source of the initial Q and the actions. published follows the Gated Q paper's code.
# Record the exact value of the greedy policy, at the cost of a solve per checkpoint.
greedy_value: false
seeds: 100  # Number of repetitions.
checkpoints: 100  # Number of points recorded per curve.

env: &env_defaults
  gamma: 0.99  # Discount γ. It may be 1 if episodes end.

# Metadata: the default environment, the meaning of K, metrics, and conformance checks.
family:
  env_defaults: *env_defaults
  env: random_walk
  clock: Steps
  table: [score, auc, fixed_point_error, episode_return, greedy_value]
  metrics:
    score: {label: "Score: share of the initial error removed", better: higher}
    auc: {label: Area under the score curve, better: higher}
    fixed_point_error: {label: RMS distance to the fixed point, scale: log, better: lower, target_ignores: [algo.alpha]}
    fixed_point_score: {label: Score of the exact fixed point, better: higher}
    episode_return: {label: Return of the last episode, better: higher}
    greedy_value: {label: Exact value of the greedy policy, better: higher, unbounded: true}
  checks:
    - env=random_walk steps=300
    - env=random_walk env.states=1 steps=50 initial_noise=0
    - env=garnet env.states=3 env.actions=5 env.gamma=0.5 steps=200 exploration=0.3
    - env=garnet env.states=7 env.actions=1 env.bernoulli=true env.gamma=0.9 steps=200
