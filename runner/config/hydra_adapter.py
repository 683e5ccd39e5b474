"""The calls to Hydra: the search path, composition, and running as a Hydra application."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.composition_cache import load_or_compose
from bellmark.runner.config.keys import COMPONENT_GROUPS, nest_value
from bellmark.runner.config.overrides import format_override_value

_GROUP_NOUNS = {"algo": "algorithm", "env": "environment", "experiment": "experiment"}
_BASE_CONFIG = "config"
#: The name under which Hydra composes the user's primary config on top of `_BASE_CONFIG`.
_STORED_CONFIG = "bellmark_primary"
#: Hydra 1.4 has no compatibility levels, and deprecates the argument.
_VERSION_ARGUMENTS: dict[str, Any] = {"version_base": "1.3"} if hydra.__version__ < "1.4" else {}


class ConfigFile(NamedTuple):
    path: Path
    #: The content, nested in its package.
    tree: dict[str, Any]


@dataclass(frozen=True)
class HydraAdapter:
    """Bellmark's configs, followed on the search path by the user's directories.

    The fields are the flags `--config-dir`, `--config-path` and `--config-name`.
    """

    config_dir: Path | None = None
    config_path: Path | None = None
    config_name: str | None = None

    def __post_init__(self) -> None:
        for flag, path in (("--config-dir", self.config_dir), ("--config-path", self.config_path)):
            if path and not path.is_dir():
                raise InputError(f"{flag} {path} is not a directory.")

    @cached_property
    def primary_path(self) -> Path | None:
        """The user's primary config. The working directory is searched last."""
        if not self.config_name:
            path = self.config_path and self.config_path / f"{_BASE_CONFIG}.yaml"
            return path if path and path.is_file() else None
        name = self.config_name.removesuffix(".yaml")
        directories = [*filter(None, (self.config_path, self.config_dir)), Path()]
        for directory in directories:
            if (directory / f"{name}.yaml").is_file():
                return directory / f"{name}.yaml"
        if name != _BASE_CONFIG:
            raise InputError(
                f"--config-name {self.config_name}: there is no {name}.yaml in "
                f"{' or '.join(map(str, directories))}. Give its directory with --config-path."
            )
        return None

    @cached_property
    def search_path(self) -> list[str]:
        """The user's entries of Hydra's search path."""
        directories = (
            self.config_path,
            self.config_dir,
            self.primary_path and self.primary_path.parent,
        )
        entries = [f"file://{directory.resolve()}" for directory in directories if directory]
        entries += self._primary_tree.get("hydra", {}).get("searchpath") or []
        return list(dict.fromkeys(entries))

    @cached_property
    def primary_choices(self) -> dict[str, Any]:
        """The components that the primary config selects by value: `algo.name`, or `algo: NAME`."""
        nodes = {group: self._primary_tree.get(group) for group in COMPONENT_GROUPS}
        names = {
            group: node.get("name") if isinstance(node, dict) else node
            for group, node in nodes.items()
        }
        return {group: name for group, name in names.items() if name}

    def is_user_group(self, name: str) -> bool:
        """Return whether `name` is a config group that only the user's directories have."""
        return name not in (*_GROUP_NOUNS, "family") and bool(self._list_user_options(name))

    def list_options(self, group: str) -> list[str]:
        """Return the built-in options of `group`, and the user's."""
        return sorted({*catalog.list_options(group), *self._list_user_options(group)})

    def find_collisions(self) -> dict[tuple[str, str], str]:
        """Return a message, by (group, option), for each user's file that a built-in hides."""
        return {
            (group, name): f"{path} has the name of the built-in {group}={name}, which Hydra "
            "finds first, so the file is not read. Rename it."
            for group in (*_GROUP_NOUNS, "family")
            for name, path in self._list_user_options(group).items()
            if name in catalog.list_options(group)
        }

    def check_option(self, group: str, name: str) -> None:
        """Raise `InputError` unless `group` has the option `name`."""
        if name in catalog.list_options(group) or self._find_user_file(f"{group}/{name}"):
            return
        suggestion = catalog.find_similar_name(name, self.list_options(group))
        if group != "experiment" and Path(f"{name}.py").is_file():
            suggestion = f"{name}.py"
        elif group == "env" and Path(name).suffix:
            suggestion = f"file env.path={name}"
        question = f"Did you mean {group}={suggestion}? " if suggestion else ""
        noun = _GROUP_NOUNS.get(group, group)
        raise InputError(f"There is no {noun} '{name}'. {question}See `bellmark list`.")

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the base config under `overrides`. Raises `InputError` if Hydra rejects them."""
        with _initialize_hydra():
            return hydra.compose(_BASE_CONFIG, self._add_search_path(overrides), True)

    def compose_primary(self, overrides: Sequence[str]) -> tuple[DictConfig, list[ConfigFile]]:
        """Return the primary config under `overrides`, and the user's files in merge order.

        Of the node `hydra`, only `mode`, `runtime.choices` and `sweeper` are always present.
        """
        if not self.search_path:
            tree = load_or_compose(overrides, lambda: self._compose_for_planning(overrides))
            return OmegaConf.create(tree), []
        overrides = self._add_search_path(overrides)
        with _initialize_hydra():
            primary_node = self._build_primary_node()
            # Hydra 1.4 warns if a stored config is replaced.
            ConfigStore.instance().repo.pop(f"{_STORED_CONFIG}.yaml", None)
            ConfigStore.instance().store(_STORED_CONFIG, primary_node)
            loader = GlobalHydra.instance().config_loader()
            defaults_list = loader.compute_defaults_list(_STORED_CONFIG, overrides, RunMode.RUN)
            files = []
            for default in defaults_list.defaults:
                if default.primary and self.primary_path:
                    files.append(ConfigFile(self.primary_path, primary_node))
                elif path := self._find_user_file(default.config_path):
                    package = default.package.split(".") if default.package else []
                    content = _load_yaml(path)
                    content.pop("defaults", None)
                    files.append(ConfigFile(path, nest_value(package, content)))
            return hydra.compose(_STORED_CONFIG, overrides, return_hydra_config=True), files

    def run_application(
        self, task: Callable[[DictConfig], object], arguments: Sequence[str]
    ) -> None:
        """Run `task` as a Hydra application of the base config, with these arguments."""
        # Completion ignores overrides, so a single directory is passed as a flag.
        has_one_entry = self.config_dir and len(self.search_path) == 1
        prefix = (
            ["--config-dir", str(self.config_dir)] if has_one_entry else self._add_search_path([])
        )
        original_argv, sys.argv = sys.argv, ["run", *prefix, *arguments]
        try:
            with _suspend_callers_hydra():
                hydra.main(str(catalog.CONF), _BASE_CONFIG, **_VERSION_ARGUMENTS)(task)()
        finally:
            sys.argv = original_argv

    @cached_property
    def _primary_tree(self) -> dict[str, Any]:
        return _load_yaml(self.primary_path) if self.primary_path else {}

    @cached_property
    def _user_directories(self) -> list[Path]:
        entries = (entry.removeprefix("file://") for entry in self.search_path)
        return [Path(entry) for entry in entries if "://" not in entry]

    def _compose_for_planning(self, overrides: Sequence[str]) -> dict[str, Any]:
        tree = to_container(self.compose(overrides))
        node = tree["hydra"]
        runtime = {"choices": node["runtime"]["choices"]}
        return tree | {
            "hydra": {"mode": str(node["mode"]), "runtime": runtime, "sweeper": node["sweeper"]}
        }

    def _build_primary_node(self) -> dict[str, Any]:
        """Return the user's primary config as an extension of the base config.

        The base config orders the built-in groups, so a choice of one becomes an override.
        """
        node = dict(self._primary_tree)
        includes: list[Any] = [_BASE_CONFIG]
        group_overrides = []
        for entry in node.pop("defaults", []):
            if not isinstance(entry, dict):
                includes += [] if entry.lstrip("/") == _BASE_CONFIG else [entry]
                continue
            for key, option in entry.items():
                group = key.removeprefix("optional ").lstrip("/")
                if group in _GROUP_NOUNS:
                    # Hydra 1.4 rejects `override optional`, so a missing option is dropped here.
                    is_missing = key.startswith("optional ") and option not in self.list_options(
                        group
                    )
                    if option != "???" and not is_missing:
                        group_overrides.append(
                            {f"override {key.removeprefix('optional ')}": option}
                        )
                elif key.startswith("override "):
                    group_overrides.append({key: option})
                else:
                    includes.append({key: option})
        includes += [] if "_self_" in includes else ["_self_"]
        for group in self.primary_choices:
            parameters = node[group] if isinstance(node[group], dict) else {}
            node[group] = {name: value for name, value in parameters.items() if name != "name"}
        return node | {"defaults": includes + group_overrides}

    def _add_search_path(self, overrides: Sequence[str]) -> list[str]:
        override = f"hydra.searchpath={format_override_value(self.search_path)}"
        return [*overrides, override] if self.search_path else list(overrides)

    def _list_user_options(self, group: str) -> dict[str, Path]:
        return {
            path.stem: path
            for directory in reversed(self._user_directories)
            for path in (directory / group).glob("*.yaml")
        }

    def _find_user_file(self, config_path: str) -> Path | None:
        """Return the file that Hydra reads for `config_path`, unless it is a built-in."""
        name = f"{config_path.removesuffix('.yaml')}.yaml"
        if (catalog.CONF / name).is_file():
            return None
        paths = (directory / name for directory in self._user_directories)
        return next(filter(Path.is_file, paths), None)


def to_container(config: DictConfig) -> dict[str, Any]:
    """Return `config` as plain data, with its interpolations unresolved."""
    return cast(dict[str, Any], OmegaConf.to_container(config))


def _load_yaml(path: Path) -> dict[str, Any]:
    try:
        config = OmegaConf.load(path)
    except (OmegaConfBaseException, YAMLError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(config, DictConfig):
        raise InputError(f"{path} is a list, but a config is a mapping: write `key: value` lines.")
    tree = to_container(config)
    for name in (*COMPONENT_GROUPS, "defaults", "hydra"):
        if name in tree and tree[name] is None:
            raise InputError(
                f"{path} has `{name}:` with no entries: add some, or remove that line."
            )
    return tree


@contextmanager
def _initialize_hydra() -> Iterator[None]:
    """Enable Hydra's compose API, and raise its errors as `InputError`."""
    try:
        with (
            _suspend_callers_hydra(),
            hydra.initialize_config_dir(str(catalog.CONF), **_VERSION_ARGUMENTS),
        ):
            yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        reason = (str(error) or str(error.__cause__)).partition("Config search path")[0].strip()
        if match := re.search(r"(?s)In '([^']+)':.* '([\w/]+)@(?:experiment|algo|env)\.", reason):
            reason = (
                f"{match[1]}.yaml overrides the group {match[2]}, which is outside its package: "
                "make `# @package _global_` its first line."
            )
        elif "hydra/launcher" in reason:
            reason += "\nFor more launchers, install bellmark[slurm] or bellmark[joblib]."
        raise InputError(reason) from None


@contextmanager
def _suspend_callers_hydra() -> Iterator[None]:
    """Hydra's state is global, and the caller may be a Hydra application itself."""
    instance, config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = instance, config
