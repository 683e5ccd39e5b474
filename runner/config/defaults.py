"""The values of a run below its overrides. docs/configs.md states the order of precedence.

Hydra has merged the files. This module adds what no composition of one run can express: Python
files' defaults, and the defaults that the algorithms of one sweep share.
"""

from dataclasses import dataclass
from typing import Any

from bellmark.envs.parameters import get_field_defaults
from bellmark.runner.config.components import Algorithm, Component, ComponentRegistry
from bellmark.runner.config.composition import GroupChoices
from bellmark.runner.config.interpolation import resolve_interpolations
from bellmark.runner.config.keys import UNPREFIXED_ALGORITHM_KEYS, add_key_prefix, apply_overrides
from bellmark.runner.config.schema import ParamGroup, RunSchema

_OBJECTIVE_KEYS = ("env.horizon", "env.gamma")
#: The keys whose fields have no default, so that `~key` restores the family's.
_FAMILY_DEFAULT_KEYS = ("seeds", "checkpoints")


@dataclass(frozen=True)
class ValueSources:
    """The values, by key, that are below and above the overrides in precedence."""

    defaults: dict[str, Any]
    #: The values from an experiment's or the user's files.
    presets: dict[str, Any]
    fixed_values: dict[str, Any]

    def merge_overrides(self, override_values: dict[str, Any]) -> dict[str, Any]:
        """Return the raw values of a run. Absent keys take the defaults of their fields."""
        fallbacks = {
            key: self.defaults[key] for key in _FAMILY_DEFAULT_KEYS if key in self.defaults
        }
        values = apply_overrides(self.defaults | self.presets, override_values)
        return fallbacks | values | self.fixed_values


def get_default_environment(
    algorithm: Algorithm, registry: ComponentRegistry, choices: GroupChoices
) -> str:
    """Return the name of the environment of a sweep that starts with `algorithm`."""
    selected_name = registry.compose(choices, algorithm).choices.get("env")
    preferred_name = algorithm.default_overrides.get("env")
    return str(preferred_name or selected_name or algorithm.family_entry["env"])


def collect_value_sources(
    schema: RunSchema,
    algorithms: list[Algorithm],
    registry: ComponentRegistry,
    choices: GroupChoices,
) -> ValueSources:
    """Return the sources for `schema` in a sweep over `algorithms` under the other `choices`."""
    env = schema.env
    composition = registry.compose(choices, schema.algorithm, env)
    # For an algorithm in a Python file, which has no YAML that selects these.
    defaults = add_key_prefix("algo.", env.default_overrides.get("algo", {}))
    defaults |= _omit_family_nulls(composition.defaults, env)
    # The algorithms share the instance and the budget, so the first one's defaults decide.
    for algorithm in reversed(algorithms):
        defaults |= _select_shared(registry.compose(choices, algorithm, env).defaults)
    defaults |= _get_environment_defaults(env)
    for algorithm in reversed(algorithms):
        defaults |= _select_shared(algorithm.default_overrides)
    defaults |= {
        key: value
        for key, value in schema.algorithm.default_overrides.items()
        if _is_algorithm_key(key)
    }
    return ValueSources(
        defaults={key: value for key, value in defaults.items() if key in schema.keys},
        presets=composition.explicit_values,
        fixed_values=schema.fixed_values,
    )


def collect_environment_sources(
    env: Component, override_values: dict[str, Any], registry: ComponentRegistry
) -> ValueSources:
    """Return the sources for `env` without an algorithm.

    The defaults have a horizon or a discount only if the presets and overrides have neither.
    """
    composition = registry.composer.compose({"family": "episodic", "env": env.option})
    defaults = _omit_family_nulls(composition.defaults, env) | _get_environment_defaults(env)
    explicit_values = apply_overrides(composition.explicit_values, override_values)
    has_objective = any(explicit_values.get(key) is not None for key in _OBJECTIVE_KEYS)
    env_defaults = get_field_defaults(env.params_type)
    if (has_objective or defaults.get("env.horizon")) and "gamma" not in env_defaults:
        defaults.pop("env.gamma", None)
    if has_objective:
        defaults.pop("env.horizon", None)
    return ValueSources(defaults=defaults, presets=composition.explicit_values, fixed_values={})


def resolve_values(
    values: dict[str, Any], groups: tuple[ParamGroup, ...], context: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return `values` with each `${key}` resolved, if necessary from `groups` or `context`."""
    defaults = {key: value for group in groups for key, value in group.defaults_by_key.items()}
    return resolve_interpolations(values, defaults | (context or {}))


def _get_environment_defaults(env: Component) -> dict[str, Any]:
    """Return the horizon and discount of a `Params` that no YAML lists, and then `prefers`."""
    field_defaults = add_key_prefix("env.", get_field_defaults(env.params_type))
    objective = {
        key: field_defaults[key]
        for key in _OBJECTIVE_KEYS
        if field_defaults.get(key) is not None and key.removeprefix("env.") not in env.metadata
    }
    return objective | env.default_overrides


def _omit_family_nulls(defaults: dict[str, Any], env: Component) -> dict[str, Any]:
    """A family's null option must not replace the default of the environment's own field."""
    return {
        key: value
        for key, value in defaults.items()
        if value is not None or not key.startswith("env.") or key[4:] in env.metadata
    }


def _select_shared(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if value is not None and not _is_algorithm_key(key) and key != "checkpoint_spacing"
    }


def _is_algorithm_key(key: str) -> bool:
    return key.startswith("algo.") or key in UNPREFIXED_ALGORITHM_KEYS
