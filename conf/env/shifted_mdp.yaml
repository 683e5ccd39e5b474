module: bellmark.envs.shifted_mdp
summary: FedSARSA's published MDP, whose actions shift the next state

states: 100  # Number of states S, which is also the number of actions.
classes: 5  # Features are one-hot in (s mod classes, a mod classes).
reward_noise: symmetric  # Perturbation of the agents' rewards; one_sided never increases a reward.
seed: 0  # Seed of the random instance.
gamma: 0.2  # Discount γ, for the families that read one.

# Defaults that the files of algorithms and families select on this environment.
prefers:
  algo:
    tau: 100
  federated:
    steps: 20000  # Number of steps T per agent.
