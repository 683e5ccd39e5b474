defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.drl
family: offline
label: DRL
summary: Cross-fitted double reinforcement learning, with or without propensities
colour: 11

folds: 5  # Number of folds for cross-fitting q and the weights.
landmarks: 100  # Rank of the kernel's Nyström features.
# Fit each step to the rows of all steps; null pools a table's steps if they are alike.
pool: ${oc.select:env.prefers.algo.pool,null}
