# @package _global_
steps: ${oc.select:algo.prefers.steps,100000}  # Length of the trajectory.
epsilon: 0.5  # Accuracy ε, for rewards in [0, 1]: a step is bad if V^π < V* - ε in its state.
rollouts: 0  # Rollouts per step for true_bad_steps. 0 omits that metric.
# Once Q is final, compute the expectation of the remaining steps instead of sampling them.
early_stop: true
seeds: 4  # Number of repetitions.
checkpoints: 100  # Number of points recorded per curve.
checkpoint_spacing: log  # Equal ratios between checkpoints.

env: &env_defaults
  gamma: 0.8  # Discount γ.

# Metadata: the default environment, the meaning of K, metrics, and conformance checks.
family:
  env_defaults: *env_defaults
  env: chain
  clock: Steps
  table: [bad_steps, updates, attempts, escapes, optimism, reward, final_step]
  metrics:
    bad_steps: {label: "Bad steps (frozen greedy policy)", better: lower, defined_by: [epsilon]}
    true_bad_steps: {label: "Bad steps (future learning included)", better: lower, defined_by: [epsilon]}
    updates: {label: Successful updates}
    attempts: {label: Attempted updates}
    escapes: {label: Escapes, better: lower}
    optimism: {label: "Optimism has held (Q ≥ Q*)", better: higher}
    reward: {label: Total reward, better: higher}
    final_step: {label: Step at which Q became final, better: lower}
    bad_steps_bound: {label: "Bound H·M on bad steps", scale: log}
    updates_bound: {label: Bound G on successful updates, scale: log}
    escapes_bound: {label: Bound 2mG on escapes, scale: log}
  checks:
    - env=chain steps=2000
    - env=lock env.states=1 env.actions=1 env.gamma=0 steps=200
    - env=six_arms steps=2000
    - env=garnet env.states=2 env.actions=5 env.successors=2 env.bernoulli=true steps=2000
    - env=garnet env.states=20 env.actions=2 steps=2000
