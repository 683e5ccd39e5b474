defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: mnar_tabular

module: bellmark.algorithms.offline.mnar.naive
family: offline
label: Naive
summary: "Missing-reward baseline: FQE on the observed rows"
colour: 1

resamples: 20  # Number of jackknife groups; 0 gives no interval.
regression: auto  # Function class of Q; auto is a table, or else a kernel chosen by validation.
landmarks: 64  # Rank of the nystrom class, and of the validated kernel if it is above 100.
trend: true  # Add linear features to a kernel.
# Fit to the rows of all steps. The dynamics must not depend on the step.
pool: ${oc.select:env.prefers.algo.pool,false}
