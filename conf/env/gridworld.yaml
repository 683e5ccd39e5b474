module: bellmark.envs.gridworld
summary: A slippery grid, open or from a text map (env.map)

map: null  # A text file of . (free), # (wall), S (start) and G (goal); null: an open grid.
height: 5  # Rows of the open grid, which starts at the top left and has its goal at the bottom right.
width: 5  # Columns of the open grid.
slip: 0.1  # Probability of moving in one of the other three directions.
terminal: false  # End the episode after one step in a goal. Otherwise every step in a goal pays 1.
gamma: 0.95  # Discount γ, for the families that read one.
horizon: 20  # Horizon H, for the families that read one.
