"""The names that the traces family reads from an algorithm's module."""

from bellmark.algorithms.common.hooks import Hook, HookSet, declare_custom_metrics, declare_flag

HOOKS = HookSet(
    Hook("start", ("params", "problem"), required=True),
    Hook("update", ("table", "learner", "transition"), required=True),
    Hook("fixed_point", ("params", "problem")),
    Hook("describe", ("params", "problem")),
    *declare_custom_metrics(),
    # The next action is sampled before `update`, which receives it.
    declare_flag("ON_POLICY"),
)
