# @package _global_
episodes: 100000  # Number of episodes K.
# Exact regret, or the summed gaps: an unbiased estimate that is faster on large models.
regret: exact
seeds: 10  # Number of repetitions.
checkpoints: 100  # Number of points recorded per curve.

env: &env_defaults
  # Number of steps H per episode; null: enough to reach every transition.
  horizon: ${oc.select:env.prefers.episodic.horizon,null}
  rewards: expected  # Whether learners receive expected or sampled rewards.
  stretch: false  # Map rewards onto the whole of [0, 1], even if they already lie within it.

# Metadata: the default environment, the meaning of K, metrics, and conformance checks.
family:
  env_defaults: *env_defaults
  env: random_mdp
  K: episodes
  clock: Episodes
  table: [regret, summed_gaps, local_switches, rounds, optimistic]
  metrics:
    regret: {label: Regret, better: lower}
    summed_gaps: {label: Summed gaps of the actions played, better: lower}
    local_switches: {label: Local switching cost, scale: log, better: lower}
    global_switches: {label: Global switching cost, scale: log, better: lower}
    optimistic: {label: "Share of seeds whose first value is at least optimal", better: higher}
    settled_references: {label: Settled references}
    settling_error: {label: Reference settling error, better: lower}
    rounds: {label: Communication rounds, better: lower}
    memory: {label: "Learner's tables (bytes)", scale: log, better: lower}
  checks:
    - env=random_mdp env.horizon=3 env.states=4 env.actions=3 episodes=200
    - env=random_mdp env.horizon=1 env.states=2 env.actions=5 episodes=100
    - env=random_mdp env.horizon=4 env.states=1 env.actions=1 episodes=50
    - env=garnet env.horizon=6 env.states=7 env.actions=2 env.bernoulli=true env.rewards=sampled episodes=200
