defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.dr
family: offline
label: DR
summary: Doubly robust estimate with a cross-fitted Q-function
colour: 8

# Function class; auto is a table, or for continuous states a kernel chosen by validation.
model: auto
ridge: null  # Ridge penalty λ on the mean Gram matrix; null is 0, 0.01/n for kernel, or validated.
degree: 1  # Degree of the polynomial in a continuous state.
landmarks: 100  # Rank of the kernel's Nyström features.
bandwidth: 1.0  # Kernel bandwidth, in standard deviations of the state.
pool: ${oc.select:env.prefers.algo.pool,false}  # Fit q at each step to the rows of all steps.
# The qualified name of a scikit-learn regressor or Pipeline, fitted instead of algo.model.
regressor: null
regressor_args: {}  # Keyword arguments of the regressor's constructor.
folds: 2  # Number of folds for cross-fitting q.
normalise: false  # Divide each step's importance weights by their mean.
