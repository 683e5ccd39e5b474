defaults:
  - override /family@_global_.family: episodic
  - override /env@_global_.env: random_mdp

module: bellmark.algorithms.episodic.ucb_advantage
family: episodic
label: UCB-Advantage
summary: Stage-wise Q-learning with a reference-advantage decomposition
colour: 1
tuning_range: {key: bonus_scale, min: 0.001, max: 1}  # The default grid of `bellmark tune`.

constants: practical  # Preset for the parameters that are null.
scale: null  # Bound on values: the number of remaining steps, or H (literal).
iota: null  # Logarithmic factor ι; null: 1 (practical), or computed from delta (theory).
delta: 0.05  # Failure probability δ, which determines the theory's ι.
bonus_scale: 1.0  # Factor on the whole bonus.
c1: null  # Coefficient of the Hoeffding bonus.
c2: null  # Coefficient of the variance terms of the bonus.
c3: null  # Coefficient of the lower-order terms of the bonus.
beta: 0.05  # Target accuracy β of a settled reference, which determines N0.
n0: null  # Number of visits N0 to a state at which its reference is set; null: computed from beta.
