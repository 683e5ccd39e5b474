defaults:
  - override /family@_global_.family: pac
  - override /env@_global_.env: chain

module: bellmark.algorithms.pac.rmax
family: pac
label: R-max
summary: Plans on an empirical model, optimistic about pairs with fewer than m samples
colour: 1
tuning_range: {key: m, min: 1, max: 1000}  # The default grid of `bellmark tune`.

# Initial values U in reward units: a number, or a table with columns state,action,value.
heuristic: null
tightness: 0.0  # Oracle for experiments: the fraction of U - V* by which U is lowered.
m: 16  # Sample count m at which a pair becomes known.
