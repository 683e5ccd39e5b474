defaults:
  - override /family@_global_.family: offline
  - override /env@_global_.env: garnet

module: bellmark.algorithms.offline.importance_sampling
family: offline
label: PDIS
summary: Per-decision importance sampling
colour: 5
fixed:
  per_decision: true
  normalise: false
