defaults:
  - override /family@_global_.family: pac
  - override /env@_global_.env: chain

module: bellmark.algorithms.pac.delayed_q
family: pac
label: Delayed Q
summary: Model-free PAC learner, at the batch size that its proof requires
colour: 0
tuning_range: {key: m, min: 1, max: 1000}  # The default grid of `bellmark tune`.
prefers:
  steps: 1000000000

# Initial values U in reward units: a number, or a table with columns state,action,value.
heuristic: null
tightness: 0.0  # Oracle for experiments: the fraction of U - V* by which U is lowered.
delta: 0.1  # Failure probability δ of the guarantee.
m: null  # Batch size m: samples per attempted update. null derives it from ε and δ.
eps1: null  # Minimum decrease ε₁ of an update. null derives it from ε.
