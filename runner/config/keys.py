"""Config keys, and operations on flat mappings from keys to raw values.

A key is a top-level name, or `algo.` or `env.` and a name. Further components index a mapping.
"""

from enum import Enum
from typing import Any

#: The config groups whose options are components, and whose names are key prefixes.
COMPONENT_GROUPS = ("algo", "env")
#: Algorithm parameters whose keys have no `algo.` prefix.
UNPREFIXED_ALGORITHM_KEYS = ("beta", "epsilon", "delta", "agents")
#: The entries of a component's YAML that are not parameters.
METADATA_NAMES = frozenset(
    {
        "defaults",
        "module",
        "family",
        "label",
        "summary",
        "colour",
        "fixed",
        "prefers",
        "tuning_range",
    }
)


class Deletion(Enum):
    """The value of an override `~key`."""

    DELETED = "~"


DELETED = Deletion.DELETED


def get_config_key(prefix: str, name: str) -> str:
    """Return the key of the field `name` in the group `prefix`."""
    return name if prefix == "algo." and name in UNPREFIXED_ALGORITHM_KEYS else prefix + name


def add_key_prefix(prefix: str, values_by_field: dict[str, Any]) -> dict[str, Any]:
    """Return the values by config key."""
    return {get_config_key(prefix, name): value for name, value in values_by_field.items()}


def is_tunable_key(key: str) -> bool:
    """Return whether `key` is an algorithm's parameter that leaves the problem unchanged."""
    return key.startswith("algo.") or key == "beta"


def get_root_key(path: str) -> str:
    """Return the key that contains `path`: `env.kwargs` for `env.kwargs.is_slippery`."""
    names = path.split(".")
    return ".".join(names[:2]) if names[0] in COMPONENT_GROUPS else names[0]


def merge_values(base: Any, override: Any) -> Any:
    """Return `override`, merged recursively into `base` if both are mappings, as in OmegaConf."""
    if not isinstance(override, dict):
        return override
    merged = dict(base) if isinstance(base, dict) else {}
    for name, value in override.items():
        if value is DELETED:
            merged.pop(name, None)
        else:
            merged[name] = merge_values(merged.get(name), value)
    return merged


def nest_value(names: list[str], value: Any) -> Any:
    """Return `value` inside a mapping for each of `names`, outermost first."""
    return {names[0]: nest_value(names[1:], value)} if names else value


def nest_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values`, by dotted key, as nested mappings."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        tree = merge_values(tree, nest_value(key.split("."), value))
    return tree


def apply_overrides(values: dict[str, Any], override_values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` after each of `override_values`, whose keys may index a mapping."""
    values = dict(values)
    for path, value in override_values.items():
        key = get_root_key(path)
        if key == path and value is DELETED:
            values.pop(key, None)
        else:
            names = path.removeprefix(key).split(".")[1:]
            values[key] = merge_values(values.get(key), nest_value(names, value))
    return values
