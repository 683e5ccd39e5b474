module: bellmark.envs.river_swim
summary: RiverSwim, with a large reward against the current

states: 6  # Number of states S.
variant: strehl  # strehl pays 5 and 10,000. unit pays 0.005 and 1, and starts at the left end.
gamma: 0.95  # Discount γ, for the families that read one.
horizon: 20  # Horizon H, for the families that read one.
