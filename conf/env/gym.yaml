module: bellmark.envs.gym
summary: A Gymnasium environment with a transition table (env.id)

id: FrozenLake-v1  # The registered id of the environment.
kwargs: {}  # Keyword arguments of gymnasium.make, such as {is_slippery:false}.
start: null  # The index of the initial state.
# The seed of a constructor that samples the model; null is 0.
seed: ${oc.select:family.env_defaults.seed,null}

# Defaults that the files of algorithms and families select on this environment.
prefers:
  episodic:
    horizon: 20  # Number of steps H per episode.
