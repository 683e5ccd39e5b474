defaults:
  - override /family@_global_.family: episodic
  - override /env@_global_.env: random_mdp

module: bellmark.algorithms.episodic.rlsvi
family: episodic
label: RLSVI
summary: Value iteration on the empirical model, with Gaussian noise
colour: 13
tuning_range: {key: bonus_scale, min: 0.003, max: 3}  # The default grid of `bellmark tune`.

bonus_scale: 1.0  # Standard deviation σ of the Gaussian noise of a pair without visits.
pool: null  # Share counts between steps; null: if the model is the same at every step.
