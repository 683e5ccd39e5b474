module: bellmark.envs.lock
summary: Deterministic combination lock, where a wrong action resets

states: 3  # Number of states S.
actions: 2  # Number of actions A.
# Seed of the combination; null makes the last action the correct one in every state.
seed: ${oc.select:family.env_defaults.seed,null}
gamma: 0.5  # Discount γ, for the families that read one.
