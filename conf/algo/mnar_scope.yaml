defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: mnar_tabular

module: bellmark.algorithms.offline.mnar.scope
family: offline
label: SCOPE
summary: "Missing-reward baseline: importance sampling of shaped observed rewards"
colour: 4

resamples: 20  # Number of jackknife groups; 0 gives no interval.
cap: 50.0  # Maximum cumulative importance weight.
telescope: true  # Cancel the shaping terms; false omits φ(S_0) and keeps the last φ, as published.
