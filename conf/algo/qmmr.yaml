defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.qmmr
family: offline
label: Q-MMR
summary: Per-transition weights by recursive moment matching; needs no propensities
colour: 0

# Function class; auto is a table, or for continuous states a kernel chosen by validation.
model: auto
ridge: null  # Ridge penalty λ on the mean Gram matrix; null is 0, 0.01/n for kernel, or validated.
degree: 1  # Degree of the polynomial in a continuous state.
landmarks: 100  # Rank of the kernel's Nyström features.
bandwidth: 1.0  # Kernel bandwidth, in standard deviations of the state.
# Fit each step to the rows of all steps; null pools a table's steps if they are alike.
pool: ${oc.select:env.prefers.algo.pool,null}
radius: null  # Bound B on the norm of Q's coefficients.
# Concentration inequality of the bound. Choose it before inspecting the logs.
inequality: martingale
solver: exact  # The closed form, or projected gradient descent against a discriminator.
rounds: 1000  # Iterations of the no-regret solver at each step.
cap: 5.0  # The no-regret solver's bound C on the norm of each step's weights.
critic: null  # A Python file that defines the no-regret solver's discriminator class.
save_weights: null  # Write tables/weights.csv; null writes it for seed 0, unless the log is large.
