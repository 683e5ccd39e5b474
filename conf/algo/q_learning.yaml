defaults:
  - override /family@_global_.family: traces
  - override /env@_global_.env: random_walk

module: bellmark.algorithms.traces.gated_q
family: traces
label: Q-learning
summary: One-step Q-learning
colour: 3
tuning_range: {key: alpha, min: 0.01, max: 1}  # The default grid of `bellmark tune`.
fixed:
  lam: 0
  gate: 0
  table: null

alpha: 0.3  # Step size α.
