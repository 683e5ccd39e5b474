defaults:
  - override /family@_global_.family: episodic
  - override /env@_global_.env: random_mdp

module: bellmark.algorithms.episodic.ucbvi
family: episodic
label: UCBVI
summary: Optimistic value iteration on the empirical model
colour: 7
tuning_range: {key: bonus_scale, min: 0.001, max: 1}  # The default grid of `bellmark tune`.

constants: practical  # Preset for the parameters that are null.
scale: null  # Bound on values; null: remaining for the simplified bonus, or else H (literal).
iota: null  # Logarithmic factor ι; null: 1 (practical), or computed from delta (theory).
delta: 0.05  # Failure probability δ, which determines the theory's ι.
bonus_scale: 1.0  # Factor on the whole bonus.
pool: null  # Share counts between steps; null: if the model is the same at every step.
bonus: null  # simplified, bernstein or hoeffding; null: simplified (practical), bernstein (theory).
