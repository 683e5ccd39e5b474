defaults:
  - override /family@_global_.family: traces
  - override /env@_global_.env: random_walk

module: bellmark.algorithms.traces.gated_q
family: traces
label: Watkins' Q(λ)
summary: Q(λ) that cuts its traces after a non-greedy action
colour: 2
tuning_range: {key: alpha, min: 0.01, max: 1}  # The default grid of `bellmark tune`.
fixed:
  gate: 0
  table: null

alpha: 0.3  # Step size α.
lam: 0.8  # Trace decay λ.
