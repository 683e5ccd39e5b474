module: bellmark.envs.six_arms
summary: SixArms, whose best rooms are the hardest to enter

gamma: 0.95  # Discount γ, for the families that read one.
