"""Declaring the names that a family reads from an algorithm's module, and validating a module.

Each family declares its hooks and constants as `HOOKS` in `FAMILY/engine/hooks.py`. Validation
imports every family's declaration, so those files import their defaults and types lazily.
"""

import difflib
import importlib
import inspect
import symtable
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.loading import get_snapshot, is_user_module
from bellmark.envs.user_code.origins import is_installed
lazy from bellmark.algorithms.common.default_hooks import measure

#: The `difflib` ratio from which a name is a misspelling: analyze for analyse has 0.857.
_MIN_SIMILARITY = 0.85


@dataclass(frozen=True)
class Hook:
    """A function that the family calls with positional arguments."""

    name: str
    parameters: tuple[str, ...]
    required: bool = False
    get_default: Callable[[], Any] = lambda: None
    #: A name that the module must define if it defines this one.
    requires: str | None = None

    def find_error(self, value: object) -> str | None:
        expected = f"`def {self.name}({', '.join(self.parameters)})`"
        if not callable(value):
            return f"`{self.name}` is a {type(value).__name__}: write {expected}, or rename it."
        signature = inspect.signature(value)
        try:
            signature.bind(*self.parameters)
        except TypeError:
            return (
                f"`{self.name}` takes ({', '.join(signature.parameters)}), but is called with "
                f"{len(self.parameters)} positional arguments: write {expected}."
            )
        return None


@dataclass(frozen=True)
class Constant:
    """A module-level value that the family reads."""

    name: str
    expected: str  # the valid values, for the error message
    is_valid: Callable[[Any], bool]
    get_default: Callable[[], Any]
    required: bool = False
    requires: str | None = None

    def find_error(self, value: object) -> str | None:
        if self.is_valid(value):
            return None
        return f"`{self.name}` is {value!r:.80}: set it to {self.expected}."


def declare_flag(name: str) -> Constant:
    """Return a Boolean constant that is False by default."""
    return Constant(name, "True or False", lambda value: value in (True, False), bool)


def declare_custom_metrics() -> tuple[Hook, Constant]:
    """Return `measure(learner, out)`, and `METRICS`, which names the values that it writes."""
    return (
        Hook("measure", ("learner", "out"), get_default=lambda: measure, requires="METRICS"),
        Constant(
            "METRICS",
            'a tuple of names, such as ("visits",)',
            _is_name_sequence,
            tuple,
            requires="measure",
        ),
    )


def _is_name_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(name, str) for name in value)


class HookSet:
    """The hooks and constants of one family."""

    def __init__(self, *declarations: Hook | Constant, requires_params: bool = False) -> None:
        self.required = ["Params"] if requires_params else []
        self.required += [declaration.name for declaration in declarations if declaration.required]
        self.declarations = {declaration.name: declaration for declaration in declarations}

    def is_defined(self, module: ModuleType, name: str) -> bool:
        """Return whether `module` defines `name`. Raises `KeyError` if `name` is not declared."""
        return hasattr(module, self.declarations[name].name)

    def get_value(self, module: ModuleType, name: str) -> Any:
        """Return the module's hook or constant `name`, or the declared default."""
        if self.is_defined(module, name):
            return getattr(module, name)
        return self.declarations[name].get_default()

    def get_defining_module(self, module: ModuleType, name: str) -> ModuleType:
        """Return `module` if it defines the hook `name`, or else the module of its default.

        A compiled loop closes over the result and calls its attribute `name` (see `jit_cached`),
        so the declared default must be a module-level function of that name.
        """
        if self.is_defined(module, name):
            return module
        return importlib.import_module(self.declarations[name].get_default().__module__)


def validate_algorithm(module: ModuleType, family_name: str, algorithm_name: str) -> None:
    """Raise `InputError` if a hook or constant is missing, malformed, or would be ignored."""
    hooks = _load_hook_sets()[family_name]
    defined = {name for name in hooks.declarations if hooks.is_defined(module, name)}
    errors = list(_find_ignored_names(module, family_name))
    if missing := [name for name in hooks.required if not hasattr(module, name)]:
        summary = (
            f"{algorithm_name} does not define {', '.join(missing)}: "
            f"`bellmark new {family_name} FILE.py` shows how."
        )
        raise InputError(" ".join([summary, *errors]))
    for name, declared in hooks.declarations.items():
        if name not in defined:
            continue
        if error := declared.find_error(getattr(module, name)):
            errors.append(error)
        if declared.requires and declared.requires not in defined:
            errors.append(f"`{name}` needs `{declared.requires}`: define both or neither.")
    if errors:
        raise InputError(f"{algorithm_name}: {' '.join(errors)}")


@cache
def _load_hook_sets() -> dict[str, HookSet]:
    names = sorted(
        path.parents[1].name for path in Path(__file__).parents[1].glob("*/engine/hooks.py")
    )
    return {
        name: importlib.import_module(f"bellmark.algorithms.{name}.engine.hooks").HOOKS
        for name in names
    }


def _find_ignored_names(module: ModuleType, family_name: str) -> Iterator[str]:
    """Yield an error for each name that resembles a hook or constant, and that nothing reads.

    A name that the module's own code references is a helper, whatever it is called.
    """
    errors = {
        name: error
        for name in vars(module).copy()
        if not name.startswith("_") and (error := _describe_ignored(module, name, family_name))
    }
    if not errors:
        return
    unreferenced = _find_unreferenced_names(module)
    for name, error in errors.items():
        if name in unreferenced:
            yield f"{error} If it is unrelated, rename it `_{name}`."


def _find_unreferenced_names(module: ModuleType) -> set[str]:
    if is_user_module(module) and (names := get_snapshot(module).referenced_names) is not None:
        return vars(module).keys() - names
    path = Path(inspect.getfile(module))
    table = symtable.symtable(decode_source(path.read_bytes()), str(path), "exec")
    # `from x import *` binds names that the table does not list.
    return set(table.get_identifiers()) - set(_find_global_references(table))


def _describe_ignored(module: ModuleType, name: str, family_name: str) -> str | None:
    hook_sets = _load_hook_sets()
    hooks = hook_sets[family_name]
    if name in hooks.declarations:
        return None
    normalized = _normalise_name(name)
    for declared in hooks.declarations.values():
        matcher = difflib.SequenceMatcher(None, normalized, _normalise_name(declared.name))
        if (
            not hooks.is_defined(module, declared.name)
            and matcher.ratio() >= _MIN_SIMILARITY
            and _has_same_kind(module, name, declared)
        ):
            return f"`{name}` would be ignored: the {family_name} family reads `{declared.name}`."
    if normalized in map(_normalise_name, hooks.declarations):
        return None
    families = [
        other_name
        for other_name, hook_set in hook_sets.items()
        for declared in hook_set.declarations.values()
        if _normalise_name(declared.name) == normalized and _has_same_kind(module, name, declared)
    ]
    if not families:
        return None
    return (
        f"`{name}` would be ignored: it belongs to the {' or '.join(families)} family, and the "
        f"{family_name} family reads only {', '.join(hooks.declarations)}. Remove it."
    )


def _normalise_name(name: str) -> str:
    return name.lower().replace("_", "")


def _has_same_kind(module: ModuleType, name: str, declared: Hook | Constant) -> bool:
    """Return whether the value could be meant as `declared`: an imported class or module cannot."""
    value = getattr(module, name)
    if isinstance(value, type | ModuleType):
        return False
    if not callable(value):
        return isinstance(declared, Constant)
    # An unused import from a library, such as `scipy.stats.describe`, is not a hook.
    return isinstance(declared, Hook) and not _is_library_function(value)


def _is_library_function(function: Callable[..., Any]) -> bool:
    function = inspect.unwrap(function)
    if (code := getattr(function, "__code__", None)) is None:
        return True
    return not is_builtin(function.__module__) and is_installed(code.co_filename)


def _find_global_references(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _find_global_references(child)
