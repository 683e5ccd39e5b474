"""What Hydra composes for one combination of config groups, as values by key."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.hydra_adapter import ConfigFile, HydraAdapter, to_container
from bellmark.runner.config.interpolation import has_interpolation
from bellmark.runner.config.keys import (
    COMPONENT_GROUPS,
    METADATA_NAMES,
    get_config_key,
    merge_values,
)
from bellmark.runner.config.overrides import format_override_value

_EXPERIMENT_METADATA_NAMES = ("summary", "analysis", "sweeps", "quick", "tuned")
#: The `hydra.*` keys that Bellmark reads itself, and does not pass to a launcher.
_PLANNING_PATHS = ("hydra.mode", "hydra.searchpath", "hydra.sweeper.params")

#: The option of each group. None deselects the group, and an absent group is left to the files.
type GroupChoices = dict[str, str | None]
type _NodePath = tuple[str, ...]


@dataclass(frozen=True)
class Composition:
    #: The selected option of each group.
    choices: dict[str, str]
    #: The nodes `algo` and `env`.
    entries: dict[str, dict[str, Any]]
    #: The values that come from built-in components and families. A run may leave them unread.
    defaults: dict[str, Any]
    #: The values that come from an experiment or from the user's files.
    explicit_values: dict[str, Any]
    #: The `label` that a user's file gives the algorithm.
    label: str | None
    #: `sweeps`, `quick` and `tuned`, if a file has them.
    experiment: dict[str, Any]
    sweeper_params: dict[str, Any]
    #: The launcher and the other `hydra.*` values that the user's files set.
    hydra_overrides: list[str]
    is_multirun: bool


class Composer:
    """Composes each combination of groups of one command once."""

    def __init__(self, hydra: HydraAdapter) -> None:
        self.hydra = hydra
        self._compositions: dict[frozenset[tuple[str, str | None]], Composition] = {}

    def compose(self, choices: GroupChoices) -> Composition:
        """Raises `InputError` if an option is unknown or a file is invalid."""
        key = frozenset(choices.items())
        if key not in self._compositions:
            overrides = tuple(self._format_choice(*item) for item in sorted(choices.items()))
            self._compositions[key] = (
                _build_composition(self.hydra, overrides)
                if self.hydra.search_path
                else _compose_builtins(overrides)
            )
        return self._compositions[key]

    def find_composed(self, choices: GroupChoices) -> Composition | None:
        """Return the composition of `choices` if this command has already needed it."""
        return self._compositions.get(frozenset(choices.items()))

    def _format_choice(self, group: str, option: str | None) -> str:
        if option is None:
            return f"~{group}"
        self.hydra.check_option(group, option)
        is_new = self.hydra.is_user_group(group) and group not in self.compose({}).choices
        return f"{'+' if is_new else ''}{group}={format_override_value(option)}"


@cache
def _compose_builtins(overrides: tuple[str, ...]) -> Composition:
    return _build_composition(HydraAdapter(), overrides)


def _build_composition(hydra: HydraAdapter, overrides: tuple[str, ...]) -> Composition:
    config, files = hydra.compose_primary(overrides)
    tree = to_container(config)
    hydra_node = tree.pop("hydra")
    _check_packages(tree, files)
    # An experiment without a `@package` header has its keys under `experiment`.
    experiment_node = tree.pop("experiment", None) or {}
    experiment = _pop_experiment_metadata(tree) | _pop_experiment_metadata(experiment_node)
    experiment_hydra_node = experiment_node.pop("hydra", {})
    hydra_node = merge_values(hydra_node, experiment_hydra_node)

    values = dict(_iter_values(tree))
    explicit_paths = _find_explicit_paths(values, files)
    defaults = {
        _get_key(path): _resolve_default(config, path, value)
        for path, value in values.items()
        if path not in explicit_paths and value != "???"
    }
    explicit_values = {_get_key(path): values[path] for path in explicit_paths}
    explicit_values = merge_values(
        explicit_values, {_get_key(path): value for path, value in _iter_values(experiment_node)}
    )
    choices = hydra_node["runtime"]["choices"]
    user_tree: dict[str, Any] = {}
    for file in files:
        user_tree = merge_values(user_tree, file.tree)
    user_hydra_node = merge_values(user_tree.get("hydra") or {}, experiment_hydra_node)
    return Composition(
        choices={group: option for group, option in choices.items() if option},
        entries={group: tree.get(group) or {} for group in COMPONENT_GROUPS},
        defaults=defaults,
        explicit_values=explicit_values,
        label=(user_tree.get("algo") or {}).get("label"),
        experiment=experiment,
        sweeper_params=hydra_node["sweeper"].get("params") or {},
        hydra_overrides=_format_hydra_overrides(choices["hydra/launcher"], user_hydra_node),
        is_multirun=str(hydra_node["mode"]).endswith("MULTIRUN"),
    )


def _check_packages(tree: dict[str, Any], files: list[ConfigFile]) -> None:
    """Raise `InputError` if a file has put a component outside its node."""
    for file in files:
        for group in COMPONENT_GROUPS:
            for node in (file.tree, file.tree.get("experiment") or {}):
                if not isinstance(name := node.get(group, {}), dict):
                    raise InputError(
                        f"{file.path} has `{group}: {name}`, but {group} is a config group: "
                        f"write `- override /{group}: {name}` under `defaults:`."
                    )
    if "module" in tree:
        raise InputError(
            f"A built-in is composed at the top level of {files[0].path}. Under "
            "`# @package _global_`, name it with its group, as in "
            "`defaults: [/algo/fedsarsa, _self_]`."
        )


def _pop_experiment_metadata(node: dict[str, Any]) -> dict[str, Any]:
    """Remove the metadata from `node` and return it. A Boolean `quick` is the execution option."""
    return {
        name: node.pop(name)
        for name in _EXPERIMENT_METADATA_NAMES
        if name in node and not isinstance(node[name], bool)
    }


def _iter_values(tree: dict[str, Any]) -> Iterator[tuple[_NodePath, Any]]:
    """Yield the path and the value of each key in `tree`, without metadata."""
    for name, node in tree.items():
        if name in COMPONENT_GROUPS:
            yield from (((name, key), node[key]) for key in node if key not in METADATA_NAMES)
        elif name != "family":
            yield (name,), node


def _find_explicit_paths(values: dict[_NodePath, Any], files: list[ConfigFile]) -> list[_NodePath]:
    """Return the paths that `files` set. Raises `InputError` if a built-in has reset one."""
    sources: dict[_NodePath, tuple[Path, Any]] = {
        path: (file.path, value)
        for file in files
        for path, value in _iter_values(file.tree)
        if path in values and value != "???"
    }
    for path, (file_path, value) in sources.items():
        if not isinstance(value, dict) and repr(value) != repr(values[path]):
            raise InputError(
                f"{file_path} sets {'.'.join(path)}={value}, but Hydra merges a built-in's "
                f"default ({values[path]}) after it. Put `_self_` last under `defaults:`, or set "
                "the key in the algorithm's preset or in an experiment."
            )
    return list(sources)


def _get_key(path: _NodePath) -> str:
    key = get_config_key(f"{path[0]}.", path[1]) if len(path) == 2 else str(path[0])
    return catalog.KEY_ALIASES.get(key, key)


def _resolve_default(config: DictConfig, path: _NodePath, value: Any) -> Any:
    """Resolve a selection from metadata. Any other interpolation may depend on a swept key."""
    if has_interpolation(value) and ("prefers." in str(value) or "family." in str(value)):
        value = OmegaConf.select(config, ".".join(path))
        return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
    return value


def _format_hydra_overrides(launcher: str, node: dict[str, Any]) -> list[str]:
    def iter_overrides(path: str, value: Any) -> Iterator[str]:
        if path in _PLANNING_PATHS:
            return
        if isinstance(value, dict):
            for name, item in value.items():
                yield from iter_overrides(f"{path}.{name}", item)
        else:
            yield f"++{path}={format_override_value(value)}"

    launcher_overrides = [] if launcher == "basic" else [f"hydra/launcher={launcher}"]
    return [*launcher_overrides, *iter_overrides("hydra", node)]
