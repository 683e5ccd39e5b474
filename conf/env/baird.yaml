module: bellmark.envs.baird
summary: Baird-style chain on which linear FQE diverges although its feature represents Q

gamma: ${oc.select:family.env_defaults.gamma,0.95}  # Discount factor γ.
lower_mass: 0.05  # Fraction of the logged transitions that start in a lower state.
# Copies of the lower state: entered equally often, each logged half as often as the last.
copies: 1
noise: 0.0  # Standard deviation of a logged reward.
stratified: false  # Log each transition in its exact proportion, without sampling.
