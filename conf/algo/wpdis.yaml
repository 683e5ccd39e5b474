defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.importance_sampling
family: offline
label: WPDIS
summary: Per-decision importance sampling, with normalised weights
colour: 7
fixed:
  per_decision: true
  normalise: true
