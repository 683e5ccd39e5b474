"""Code of the running program in place of a user's file.

A file is executed afresh, but an object's functions read the program's globals as they are now.
Numba's record of `Dispatcher.signatures` shows which of them hold machine code.
"""

import inspect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from numba.core.dispatcher import Dispatcher

from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.bytecode import walk_code
from bellmark.envs.user_code.code_hash import Traversal
from bellmark.envs.user_code.import_isolation import FreshImports, executed_files
from bellmark.envs.user_code.loading import USER_PREFIX, Snapshot
from bellmark.envs.user_code.origins import is_user_namespace
from bellmark.envs.user_code.seeding import get_states, seed_generators

#: A loop is compiled for each module, so an unchanged object keeps its module.
_modules = ThreadSafeLruCache(64)
#: The hash and the signature count of each user's compiled function, when last known current.
_compiled_versions: WeakKeyDictionary[Any, tuple[str, int]] = WeakKeyDictionary()


def hash_live_code(*roots: object) -> str:
    """Return `hash_code(*roots)`, and make the compiled functions that they reach agree with it."""
    traversal = Traversal(roots)
    _recompile_stale_functions(traversal.objects)
    executed_files.update(
        Path(function.__code__.co_filename) for function in _list_functions(traversal.objects)
    )
    return traversal.hash


def get_members(source: type | ModuleType, read_names: Collection[str]) -> dict[str, Any]:
    """Return the attributes of `source`; of the main program, only those in `read_names`."""
    is_main_program = isinstance(source, ModuleType) and source.__name__ == "__main__"
    return {
        name: getattr(source, name)
        for name in dir(source)
        if name in read_names or not (is_main_program or name.startswith("_"))
    }


def build_object_module(
    source: NamedObject, members: Mapping[str, Any], bounds_check: bool
) -> ModuleType:
    """Return a user's module with `members`, so that seeding its hooks does not modify `source`."""

    def create_module() -> ModuleType:
        module = ModuleType(USER_PREFIX + source.hash)
        objects = Traversal([dict(members)]).objects
        functions = _list_functions(objects)
        imports = FreshImports()
        if text := _join_sources(functions):
            imports.sources[Path(source.name)] = text.encode()
        with seed_generators(None):
            random_states = get_states(objects)
        snapshot = Snapshot(
            hash=source.hash,
            imports=imports,
            random_states=random_states,
            referenced_names=frozenset(
                name
                for function in functions
                for code in walk_code(function.__code__)
                for name in (*code.co_names, *code.co_freevars)
            ),
        )
        vars(module).update(members, __file__=source.name, __snapshot__=snapshot)
        return module

    if not is_code(source.value):
        return create_module()
    # The cache holds the members, so their ids are not reused.
    key = (source, bounds_check, *map(id, members.values()))
    module, _ = _modules.get_or_compute(key, lambda: (create_module(), members))
    return module


def is_code(value: object) -> bool:
    """Return whether `value` can hold the names of an algorithm's or an environment's file."""
    return isinstance(value, type | ModuleType)


def _list_functions(objects: Iterable[object]) -> list[FunctionType]:
    functions = (value.py_func if isinstance(value, Dispatcher) else value for value in objects)
    return [
        function
        for function in functions
        if isinstance(function, FunctionType) and is_user_namespace(function.__globals__)
    ]


def _join_sources(functions: Iterable[FunctionType]) -> str:
    sources = []
    for function in functions:
        with suppress(OSError):  # Generated functions have no source.
            sources.append(inspect.getsource(function))
    return "\n\n".join(sources)


def _recompile_stale_functions(objects: Iterable[object]) -> None:
    """Machine code keeps the globals of its compilation, which a later cell may have replaced."""
    traversals = {
        value: Traversal([value])
        for value in objects
        if isinstance(value, Dispatcher) and is_user_namespace(value.py_func.__globals__)
    }
    # A callee reaches fewer objects than its caller, and so is recompiled first.
    for dispatcher in sorted(traversals, key=lambda item: len(traversals[item].objects)):
        version = (traversals[dispatcher].hash, len(dispatcher.signatures))
        if dispatcher.signatures and _compiled_versions.get(dispatcher) != version:
            dispatcher.recompile()
        _compiled_versions[dispatcher] = version
