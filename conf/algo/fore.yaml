defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.fore
family: offline
label: FORE
summary: Rewards reweighted by a fitted occupancy ratio
colour: 3

# Function class; auto is a table, or for continuous states a kernel chosen by validation.
model: auto
ridge: null  # Ridge penalty λ on the mean Gram matrix; null is 0, 0.01/n for kernel, or validated.
degree: 1  # Degree of the polynomial in a continuous state.
landmarks: 100  # Rank of the kernel's Nyström features.
bandwidth: 1.0  # Kernel bandwidth, in standard deviations of the state.
# Maximum number of iterations, without a horizon; null iterates until convergence.
iterations: null
tolerance: 1.0e-10  # Relative error at which the iteration stops.
accelerate: true  # Follow each projection with a Newton step towards the fixed point.
trace: false  # Write each iteration's value to tables/trace.csv.
