"""Loading the algorithm, environment and family that a name refers to."""

import dataclasses
import importlib
import inspect
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from bellmark.algorithms.common.family import Family
from bellmark.algorithms.common.hooks import validate_algorithm
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.loading import (
    compute_source_hash,
    get_snapshot,
    is_user_module,
    load_user_module,
    resolve_user_name,
    unload_user_modules,
)
from bellmark.envs.user_code.objects import build_object_module
from bellmark.envs.user_code.seeding import seed_hooks
from bellmark.runner.config import catalog
from bellmark.runner.config.composition import Composer, Composition, GroupChoices
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.interpolation import resolve_interpolations
lazy from bellmark.runner.config.objects import get_component_members


@dataclass(frozen=True)
class NoParams:
    """The parameters of a module that defines no `Params`."""


@dataclass(frozen=True, eq=False)
class Component:
    """An algorithm or an environment."""

    name: str
    #: The YAML entry. `module` is a dotted name, or the path of a user's file.
    metadata: dict[str, Any]
    #: The object that stands in for a user's file.
    source: NamedObject | None = None
    #: The plain-Python hooks in which a user may draw random numbers.
    seeded_hooks: ClassVar[tuple[str, ...]] = ("build",)

    @cached_property
    def module(self) -> ModuleType:
        module = self._load_module()
        if not is_builtin(module.__name__):
            snapshot = get_snapshot(module)
            snapshot.bounds_check = self.metadata.get("bounds_check", True)
            seed_hooks(module, self.seeded_hooks, snapshot.random_states)
        return module

    def _load_module(self) -> ModuleType:
        if self.source:
            members = get_component_members(self.source.value)
            return build_object_module(self.source, members, self.metadata["bounds_check"])
        if not (source := str(self.metadata.get("module", ""))):
            raise InputError(
                f"{self.name}.yaml needs `defaults: [BUILT_IN, _self_]`, or `module: FILE.py`."
            )
        if source.endswith(".py"):
            path = Path(source).expanduser()
            if copy_directory := self.metadata.get("copy_directory"):
                return load_user_module(path, Path(copy_directory))
            if not path.is_file():
                raise InputError(f"There is no file {source}.")
            return load_user_module(path)
        try:
            if is_builtin(source):
                return importlib.import_module(source)
            module: ModuleType = resolve_user_name(f"{source}:")
            return module
        except ModuleNotFoundError as error:
            raise InputError(f"Cannot load {self.name} from `module: {source}`: {error}.") from None

    @cached_property
    def params_type(self) -> type:
        params_type = getattr(self.module, "Params", NoParams)
        if not (isinstance(params_type, type) and dataclasses.is_dataclass(params_type)):
            raise InputError(f"{self.name}: put @dataclass(frozen=True) above `class Params`.")
        return params_type

    @property
    def option(self) -> str | None:
        """The option of the component's config group; None for a Python file or an object."""
        return None if self.source or self.name.endswith(".py") else self.name

    @property
    def fixed_values(self) -> dict[str, Any]:
        return dict(self.metadata.get("fixed", {}))

    @property
    def default_overrides(self) -> dict[str, Any]:
        return dict(self.metadata.get("prefers", {}))

    @cached_property
    def user_source_hashes(self) -> dict[str, str]:
        """The hash of the user's code by component name; empty for a built-in."""
        return {self.name: compute_source_hash(self.module)} if is_user_module(self.module) else {}


class Algorithm(Component):
    """A component that belongs to a family."""

    seeded_hooks = ("start", "estimate", "first_policy", "fixed_point")

    @cached_property
    def family_name(self) -> str:
        name = self.metadata.get("family") or getattr(self.module, "FAMILY", None)
        if name not in catalog.list_options("family"):
            choices = ", ".join(catalog.list_options("family"))
            raise InputError(f'{self.name} needs a line FAMILY = "...", with one of {choices}.')
        return str(name)

    @cached_property
    def family_module(self) -> ModuleType:
        return importlib.import_module(f"bellmark.algorithms.{self.family_name}.family")

    @cached_property
    def family(self) -> Family[Any, Any]:
        family: Family[Any, Any] = self.family_module.FAMILY
        validate_algorithm(self.module, self.family_name, self.name)
        return family

    @property
    def family_entry(self) -> dict[str, Any]:
        return catalog.load_entry("family", self.family_name)


class ComponentRegistry:
    """The components of one command, each loaded once."""

    def __init__(self, configs: Composer | HydraAdapter, bounds_check: bool = True) -> None:
        unload_user_modules()
        self.composer = configs if isinstance(configs, Composer) else Composer(configs)
        self._bounds_check = bounds_check
        self._components: dict[tuple[str, str], Any] = {}
        #: An object that has been loaded can also be loaded by its name.
        self._objects: dict[tuple[str, str], NamedObject] = {}

    def load_algorithm(self, name_or_path: object) -> Algorithm:
        """Return the algorithm with a built-in name, a preset name, a .py path or an object."""
        algorithm: Algorithm = self._load("algo", name_or_path, Algorithm)
        return algorithm

    def load_environment(self, name_or_path: object) -> Component:
        """Return the environment with a built-in name, a preset name, a .py path or an object."""
        environment: Component = self._load("env", name_or_path, Component)
        if not hasattr(environment.module, "build"):
            raise InputError(
                f"{environment.name} does not define build: "
                "write `def build(params)`, returning the model."
            )
        if len(inspect.signature(environment.module.build).parameters) != 1:
            raise InputError(f"{environment.name}: write `def build(params)`, with one parameter.")
        return environment

    def compose(
        self, choices: GroupChoices, algorithm: Algorithm, env: Component | None = None
    ) -> Composition:
        """Return the config of `algorithm` under `choices`, on `env` or else the files' one."""
        choices = choices | {"algo": algorithm.option}
        if algorithm.name not in catalog.list_options("algo"):
            choices["family"] = algorithm.family_name
        if env:
            # Reuse the composition that selected `env`, if there is one.
            composition = self.composer.find_composed(choices)
            if composition and composition.choices.get("env") == env.option:
                return composition
            choices["env"] = env.option
        return self.composer.compose(choices)

    def find_preset_label(self, algorithm: Algorithm) -> str | None:
        """Return the `label` that the user's YAML gives `algorithm`."""
        if algorithm.option in (None, *catalog.list_options("algo")):
            return None
        return self.composer.compose({"algo": algorithm.option}).label

    def _load_entry(self, group: str, name: str) -> dict[str, Any]:
        if entry := catalog.load_entry(group, name):
            return entry
        entry = self.composer.compose({group: name}).entries[group]
        return entry | resolve_interpolations({"module": entry.get("module", "")})

    def _load(self, group: str, value: object, component_type: type[Component]) -> Any:
        entry: dict[str, Any]
        name_or_path = str(value)
        if isinstance(value, NamedObject):
            self._objects[group, name_or_path] = value
        if source := self._objects.get((group, name_or_path)):
            name, entry = source.name, {"hash": source.hash}
        elif name_or_path.endswith(".py"):
            path = Path(name_or_path).expanduser().resolve()
            name, entry = Path(name_or_path).name, {"module": str(path)}
        else:
            name, entry = name_or_path, self._load_entry(group, name_or_path)
        entry = entry | {"bounds_check": self._bounds_check}
        component = self._components.setdefault((group, name), component_type(name, entry, source))
        if component.metadata != entry:
            raise InputError(
                f"Two files are called {name}: rename one, so that their rows can be distinguished."
            )
        return component
