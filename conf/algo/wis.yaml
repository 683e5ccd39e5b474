defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.importance_sampling
family: offline
label: WIS
summary: Importance sampling of full-episode returns, with normalised weights
colour: 6
fixed:
  per_decision: false
  normalise: true
