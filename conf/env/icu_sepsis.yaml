module: bellmark.envs.icu_sepsis
summary: Sepsis care as 713 states and 25 treatments; with env.missing it stands in for MIMIC-III

missing: null  # Fraction of rewards to hide. If set, the reward is the decrease in the SOFA score.

# Defaults that the files of algorithms and families select on this environment.
prefers:
  algo:
    pool: true
    bridge: linear
