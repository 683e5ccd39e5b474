defaults:
  - override /family@_global_.family: pac
  - override /env@_global_.env: chain

module: bellmark.algorithms.pac.mbie_eb
family: pac
label: MBIE-EB
summary: Plans on an empirical model with a count-based exploration bonus
colour: 2
tuning_range: {key: scale, min: 0.003, max: 3}  # The default grid of `bellmark tune`.

scale: 0.4  # Bonus constant C, for rewards in [0, 1].
max_samples: 100000  # Sample count at which a pair's model is frozen. null sets no limit.
tolerance: 1.0e-06  # Planning error, as a fraction of the value range.
