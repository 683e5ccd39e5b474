defaults:
  - override /family@_global_.family: traces
  - override /env@_global_.env: random_walk

module: bellmark.algorithms.traces.gated_q
family: traces
label: Gated Q(λ)
summary: Q(λ) whose traces decay by a gate after a non-greedy action, or follow a table λ(s,a)
colour: 0
tuning_range: {key: alpha, min: 0.01, max: 1}  # The default grid of `bellmark tune`.

alpha: 0.3  # Step size α.
lam: 0.8  # Trace decay λ.
gate: 0.45  # Gate χ: the factor on the traces after a non-greedy action.
table: null  # A table of λ(s,a) with columns state,action,lam. It replaces lam and gate.
