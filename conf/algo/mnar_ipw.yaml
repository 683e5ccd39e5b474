defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: mnar_tabular

module: bellmark.algorithms.offline.mnar.ipw
family: offline
label: IPW
summary: "Missing-reward baseline: FQE on observed rows, weighted by 1 / P(observed)"
colour: 3

resamples: 20  # Number of jackknife groups; 0 gives no interval.
regression: auto  # Function class of Q; auto is a table, or else a kernel chosen by validation.
landmarks: 64  # Rank of the nystrom class, and of the validated kernel if it is above 100.
trend: true  # Add linear features to a kernel.
# Fit to the rows of all steps. The dynamics must not depend on the step.
pool: ${oc.select:env.prefers.algo.pool,false}
# Function class of the bridge; auto is tabular for discrete states, else nystrom.
bridge: ${oc.select:env.prefers.algo.bridge,auto}
ridge: null  # c in the penalty c δ⁴; null cross-validates it, or is 0.03 for a tabular bridge.
bandwidths: 3  # Number of bandwidths to cross-validate; 1 uses the median distance.
chances: fitted  # Observation probabilities: a logistic fit, or a simulator's exact ones.
cap: 50.0  # Maximum weight.
