"""The config keys that an algorithm and an environment read, with their types and defaults."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from bellmark.algorithms.common.checkpoints import Spacing
from bellmark.envs.parameters import (
    NonNegativeInt,
    Range,
    describe_annotation,
    get_field_converters,
    get_field_defaults,
    get_field_types,
)
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.loading import compute_source_hash
from bellmark.runner.config import catalog
from bellmark.runner.config.components import Algorithm, Component
from bellmark.runner.config.keys import METADATA_NAMES, add_key_prefix, get_config_key
from bellmark.runner.config.overrides import convert_raw_value


@dataclass(frozen=True)
class RecordingOptions:
    """What to repeat and record. The family's YAML has the defaults of the first two fields."""

    seeds: Annotated[int, Range(at_least=1, at_most=1e7)]
    """Number of repetitions."""
    checkpoints: Annotated[int, Range(at_least=1, at_most=1e7)]
    """Number of points recorded per curve."""
    checkpoint_spacing: Spacing = "linear"
    """Equal differences between checkpoints, or equal ratios."""
    seed: NonNegativeInt = 0
    """Seed of the first repetition."""
    keep: Literal["seeds", "summary"] = "seeds"
    """Rows of every seed, or only means and intervals."""
    save_tables: bool = False
    """Write each seed's learned values to tables/q_values.csv."""

    def get_unused_fields(self) -> dict[str, str]:
        return {"save_tables": "it changes no row, and so is not in the run id"}


class ParamGroup:
    """A parameter dataclass, with the config key of each field.

    `prefix` precedes field names in keys, and `owner` is the override that error messages name.
    """

    def __init__(self, params_type: type, prefix: str, owner: str) -> None:
        self.params_type = params_type
        self.types = get_field_types(params_type)
        self.keys = {name: get_config_key(prefix, name) for name in self.types}
        self._owner = owner
        self._converters = get_field_converters(params_type)
        self._defaults = dict(get_field_defaults(params_type))
        for name, value in self._defaults.items():
            with suppress(InputError):  # A default of 1 must have the run id of an override 1.0.
                self._defaults[name] = self._converters[name](name, value)

    @property
    def defaults_by_key(self) -> dict[str, Any]:
        return {self.keys[name]: value for name, value in self._defaults.items()}

    def build_params(self, values: dict[str, Any]) -> Any:
        """Return an instance from raw `values` by key. Raises `InputError` on an invalid one."""
        fields = dict(self._defaults)
        for name, key in self.keys.items():
            if isinstance(values.get(key), NamedObject) and is_builtin(self.params_type.__module__):
                fields[name] = values[key]  # The built-in reader takes it in place of a path.
            elif key in values:
                value = convert_raw_value(self._converters[name], key, values[key])
                fields[name] = _normalise_path(value) if isinstance(value, Path) else value
            elif name not in fields:
                raise InputError(
                    f"{self._owner} needs {key}: give {describe_annotation(self.types[name])}."
                )
        return self.params_type(**fields)

    def update_config(
        self, params: Any, config: dict[str, Any], unused_keys: dict[str, str]
    ) -> None:
        """Add each used field of `params` to `config`, and each unused one to `unused_keys`.

        A key that an earlier group has set to a value other than None is kept.
        """
        unused_fields = params.get_unused_fields() if hasattr(params, "get_unused_fields") else {}
        for name, key in self.keys.items():
            if name in unused_fields:
                unused_keys[key] = unused_fields[name]
            elif config.get(key) is None:
                value = getattr(params, name)
                config[key] = str(value) if isinstance(value, Path | NamedObject) else value


class RunSchema:
    """The keys of `algorithm` on `env`. Raises `InputError` if their YAML sets an unknown key."""

    def __init__(self, algorithm: Algorithm, env: Component) -> None:
        self.algorithm = algorithm
        self.env = env
        self.family = algorithm.family
        algorithm_owner, env_owner = f"algo={algorithm.name}", f"env={env.name}"
        self.env_group = ParamGroup(env.params_type, "env.", env_owner)
        #: In the order of the fields of `RunSpec`.
        self.groups = (
            ParamGroup(algorithm.params_type, "algo.", algorithm_owner),
            self.env_group,
            ParamGroup(self.family.options_type, "env.", env_owner),
            ParamGroup(self.family.settings_type, "", env_owner),
            ParamGroup(RecordingOptions, "", env_owner),
        )
        self.fixed_values = add_key_prefix("algo.", algorithm.fixed_values)
        all_keys = {key for group in self.groups for key in group.keys.values()}
        self.keys = all_keys - set(self.fixed_values)
        _check_builtin_entry("algo", algorithm, ())
        option_names = get_field_types(self.family.options_type)
        _check_builtin_entry("env", env, (*option_names, "horizon", "gamma"))

    @cached_property
    def code_hash(self) -> str:
        return compute_source_hash(
            self.algorithm.module, self.algorithm.family_module, self.env.module
        )


def _check_builtin_entry(group: str, component: Component, shared_names: Iterable[str]) -> None:
    """Raise `InputError` if a built-in's YAML has a name that is not a parameter."""
    known_names = {*METADATA_NAMES, *get_field_types(component.params_type), *shared_names}
    if unknown_names := sorted(catalog.load_entry(group, component.name).keys() - known_names):
        raise InputError(
            f"conf/{group}/{component.name}.yaml sets unknown {unknown_names}: "
            "correct or remove those keys."
        )


def _normalise_path(path: Path) -> Path:
    """Give one file one run id: relative inside the working directory, and absolute outside."""
    path = path.parent.resolve() / path.name
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
