defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.importance_sampling
family: offline
label: IS
summary: Importance sampling of full-episode returns
colour: 4
fixed:
  per_decision: false
  normalise: false
