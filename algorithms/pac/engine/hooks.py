"""The names that the PAC family reads from an algorithm's module."""

from bellmark.algorithms.common.hooks import Hook, HookSet, declare_custom_metrics
lazy from bellmark.algorithms.pac.learner import Analysis, visits_to_change

HOOKS = HookSet(
    Hook("start", ("params", "setup"), required=True),
    Hook("observe", ("learner", "step", "state", "action", "reward", "next_state"), required=True),
    Hook("visits_to_change", ("learner", "state", "action"), get_default=lambda: visits_to_change),
    Hook(
        "analyse",
        ("params", "problem", "epsilon", "steps"),
        get_default=lambda: lambda *_: Analysis(),
    ),
    *declare_custom_metrics(),
)
