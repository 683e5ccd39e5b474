"""The names that the federated family reads from an algorithm's module."""

from bellmark.algorithms.common.hooks import Hook, HookSet, declare_custom_metrics, declare_flag

HOOKS = HookSet(
    Hook("start", ("params", "agent_count", "dimension"), required=True),
    Hook("policy", ("params", "q"), required=True),
    Hook("act", ("learner", "features", "theta", "agent", "state", "streams"), required=True),
    Hook("update", ("learner", "features", "theta", "agent", "transition", "alpha"), required=True),
    Hook("combine", ("learner", "theta", "coordinate", "previous"), required=True),
    *declare_custom_metrics(),
    # `update` changes only the coordinates of φ(state, action), so the server skips the others.
    declare_flag("SPARSE"),
    # Every action of a state has the same features.
    declare_flag("STATE_FEATURES"),
    requires_params=True,
)
