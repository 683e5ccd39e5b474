module: bellmark.envs.chain
summary: Chain with action noise, whose large reward is in the last state

states: 5  # Number of states S.
slip: 0.2  # Probability that the other action is executed.
gamma: 0.8  # Discount γ, for the families that read one.
