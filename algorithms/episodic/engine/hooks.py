"""The names that the episodic family reads from an algorithm's module."""

from bellmark.algorithms.common.hooks import Hook, HookSet, declare_custom_metrics, declare_flag
lazy from bellmark.algorithms.episodic.engine.default_hooks import first_value

HOOKS = HookSet(
    Hook("start", ("params", "setup"), required=True),
    Hook("update", ("learner", "policy", "episode"), required=True),
    Hook("first_policy", ("learner",)),
    Hook("first_value", ("learner", "state"), get_default=lambda: first_value),
    *declare_custom_metrics(),
    # The learner stores counts for each transition, which the cost estimate includes.
    declare_flag("MODEL_BASED"),
)
