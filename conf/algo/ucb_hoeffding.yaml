defaults:
  - override /family@_global_.family: episodic
  - override /env@_global_.env: random_mdp

module: bellmark.algorithms.episodic.ucb_hoeffding
family: episodic
label: UCB-Hoeffding
summary: Q-learning with a Hoeffding bonus
colour: 0
tuning_range: {key: bonus_scale, min: 0.001, max: 1}  # The default grid of `bellmark tune`.

constants: practical  # Preset for the parameters that are null.
scale: null  # Bound on values: the number of remaining steps, or H (literal).
iota: null  # Logarithmic factor ι; null: 1 (practical), or computed from delta (theory).
delta: 0.05  # Failure probability δ, which determines the theory's ι.
bonus_scale: 1.0  # Factor on the whole bonus.
c1: null  # Coefficient of the Hoeffding bonus.
