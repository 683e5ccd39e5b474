defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.weighted_fqe
family: offline
label: Weighted FQE
summary: FQE weighted by the target's occupancy ratio, which restores contraction
colour: 2

# Function class; auto is a table, or for continuous states a kernel chosen by validation.
model: auto
ridge: null  # Ridge penalty λ on the mean Gram matrix; null is 0, 0.01/n for kernel, or validated.
degree: 1  # Degree of the polynomial in a continuous state.
landmarks: 100  # Rank of the kernel's Nyström features.
bandwidth: 1.0  # Kernel bandwidth, in standard deviations of the state.
# Fit each step to the rows of all steps; null pools a table's steps if they are alike.
pool: ${oc.select:env.prefers.algo.pool,null}
# The qualified name of a scikit-learn regressor or Pipeline, fitted instead of algo.model.
regressor: null
regressor_args: {}  # Keyword arguments of the regressor's constructor.
# Maximum number of iterations, without a horizon; null iterates until convergence.
iterations: null
tolerance: 1.0e-10  # Relative error at which the iteration stops.
trace: false  # Write each iteration's value to tables/trace.csv.
weights: fore  # The occupancy ratio: fitted by FORE, or computed from a known model.
occupancy: null  # Discount b of the occupancy; null is env.gamma.
temper: 1.0  # Exponent applied to the ratio.
clip: null  # Maximum weight, as a multiple of the mean weight.
min_ess: 0.0  # Mix in equal weights until the effective sample size is this fraction of the rows.
folds: 1  # Number of folds for cross-fitting the ratio.
ratio_ridge: null  # FORE's ridge penalty, with the same default as algo.ridge.
perturb: 0.0  # Standard deviation of the noise added to each pair's log ratio.
