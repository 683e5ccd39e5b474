module: bellmark.envs.garnet
summary: Random sparse MDP with a few successors per pair

states: 10  # Number of states S.
actions: 3  # Number of actions A.
successors: 3  # Branching factor: the number of next states of each state-action pair.
bernoulli: false  # Sample each reward as 0 or 1, with the same mean.
seed: 0  # Seed of the random instance.
