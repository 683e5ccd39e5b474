module: bellmark.envs.mnar_continuous
summary: The two-dimensional simulation of the ProxFQE paper, with reward-dependent missingness

# Intercept c0 of the logit of observing a reward. A lower value hides more rewards.
intercept: -1.5
missing: null  # Fraction of rewards to hide. It determines env.intercept.
reward: sigmoid  # Reward function.
noise: 0.1  # Standard deviation of the transition noise.
