module: bellmark.envs.mnar_tabular
summary: Three states, with reward-dependent missingness and the next state as a shadow variable

# Intercept c0 of the logit of observing a reward. A lower value hides more rewards.
intercept: -1.0
missing: null  # Fraction of rewards to hide. It determines env.intercept.
shadow: 1.0  # Strength of the dependence of the next state on the reward; 0 is independence.
