module: bellmark.envs.deep_sea
summary: DeepSea, which rewards one sequence of actions out of 2^size

size: 10  # Side N of the grid: the number of states and the horizon.
seed: 0  # Seed that chooses, in each cell, which action moves right.
