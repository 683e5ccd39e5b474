module: bellmark.envs.min_gap
summary: Random MDP whose minimum gap is a parameter

gap: 0.1  # Gap Δ = V*(s) - Q*(s, a) of every suboptimal action.
states: 3  # Number of states S.
actions: 2  # Number of actions A.
# Number of steps H, each with its own rewards and transitions; null for a stationary model.
horizon: ${oc.select:family.env_defaults.horizon,null}
deterministic: false  # Give each state-action pair a single next state.
bernoulli: false  # Sample each reward as 0 or 1, with the same mean.
seed: 0  # Seed of the random instance.

# Defaults that the files of algorithms and families select on this environment.
prefers:
  episodic:
    horizon: 5  # Number of steps H per episode.
