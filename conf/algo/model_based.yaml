defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.model_based
family: offline
label: Model-based
summary: Dynamic programming on empirical transitions and mean rewards
colour: 10

model: auto  # The default table, or tabular for plain counts.
# Count the transitions of all steps together; null does so if the steps are alike.
pool: ${oc.select:env.prefers.algo.pool,null}
