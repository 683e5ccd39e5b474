"""The names that the offline family reads from an algorithm's module."""

from bellmark.algorithms.common.hooks import Constant, Hook, HookSet
lazy from bellmark.algorithms.offline.protocol import Needs

HOOKS = HookSet(
    Hook("estimate", ("data", "params"), required=True),
    Hook("check", ("problem", "params")),
    Hook("cost", ("problem", "params", "rows")),
    Constant(
        "NEEDS",
        "a Needs, such as Needs(horizon=True)",
        lambda value: isinstance(value, Needs),
        lambda: Needs(),
    ),
)
