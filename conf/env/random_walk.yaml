module: bellmark.envs.random_walk
summary: Chain that starts in the middle and terminates with reward -1 or +1

states: 19  # Number of states n, without the terminal state.
gamma: 0.99  # Discount γ, for the families that read one.

# Defaults that the files of algorithms and families select on this environment.
prefers:
  episodic:
    horizon: 20  # Number of steps H per episode.
