# @package _global_
agents: 10  # Number of agents N. If the environment gives a model for each agent, by default all.
local_steps: 10  # Number of local steps K between aggregations.
# Number of steps T per agent. By default 2e4, 2e5 or 2e6, depending on the model.
steps: ${oc.select:env.prefers.federated.steps,null}
participation: 1.0  # Fraction of the agents that are sampled to step and be averaged in each round.
# Write each agent's policy values to tables/. By default with given agents or fine-tuning.
agent_tables: null
seeds: 10  # Number of repetitions.
checkpoints: 100  # Number of points recorded per curve.

env: &env_defaults
  gamma: 0.9  # Discount factor γ.
  eps_p: 0.0  # Heterogeneity ε_p of the agents' transition kernels.
  eps_r: 0.0  # Heterogeneity ε_r of the agents' rewards.
  # Features φ. own: the model's, or else table. table: one-hot. random: dense, unit norm.
  features: own
  dimension: 8  # Dimension d of random features.
  seed: 0  # Random seed of the instance.
  agent_seed: null  # Random seed of the models of agents 2 to N. null is equivalent to 0.

# Metadata: the default environment, the meaning of K, metrics, and conformance checks.
family:
  env_defaults: *env_defaults
  env: shifted_mdp
  K: local_steps
  clock: Steps per agent
  table: [mse, mse_federation, rounds]
  metrics:
    # `target_ignores` and `target_reads` serve runs that have no `targets` in runs.csv.
    mse:
      label: Squared error to agent 1's fixed point
      scale: log
      better: lower
      target_ignores: &stepping
        [algo.alpha, algo.schedule, algo.w, algo.radius, algo.control_variates, algo.finetune_steps,
         algo.global_step]
    mse_federation: &federation_error
      label: Squared error to the federation's fixed point
      scale: log
      better: lower
      target_ignores: *stepping
      target_reads: [agents]
    rounds: {label: Communication rounds, better: lower}
    communicated: {label: Numbers communicated, better: lower}
    mse_warm: {label: "Squared error to own fixed point, warm start", <<: *federation_error}
    mse_cold: {label: "Squared error to own fixed point, cold start", <<: *federation_error}
  checks:
    - env=garnet env.states=4 env.eps_p=0.5 env.eps_r=0.5 agents=3 K=3 steps=200
    - env=garnet env.states=5 env.features=random env.dimension=3 agents=1 K=1 steps=200
    - env=random_walk agents=3 participation=0.7 K=7 steps=200
