module: bellmark.envs.linear_gaussian
summary: Linear dynamics, quadratic costs and Gaussian policies, for off-policy evaluation

gamma: 0.95  # Discount factor γ.
shift: 1.0  # Shift of the behaviour's gain. Slightly above the limit, its dynamics are unstable.
degree: 2  # Degree of the polynomial features. Q has degree 2.
