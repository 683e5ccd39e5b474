"""Hashing objects by the code and the values that they reach.

The hash is equal in every process, and changes when a reached value changes. `_get_parts` splits
each object into the parts that determine it:

    a user's function     bytecode, defaults, the values that it reads, and the files and
                          environment variables that it names in a string
    Bellmark's function   its name, its closure and the `hash_builtin` of its module
    a library's function  its name, the library's version and the defining file
    any other instance    what `pickle` would save

A file whose name is computed inside a hook is not found, and does not count.

Numba internals: `Dispatcher._can_compile` is false for a function with explicit signatures, which
then determine its behaviour, as do `targetoptions` and `locals`.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from bellmark.envs.support.hashing import compute_stream_hash
from bellmark.envs.user_code.builtin_hash import hash_builtin, is_builtin
from bellmark.envs.user_code.bytecode import find_reads, get_closure_values, walk_code
from bellmark.envs.user_code.data_files import find_data_files
from bellmark.envs.user_code.origins import is_user_namespace
from bellmark.envs.user_code.seeding import GLOBAL_GENERATORS

_SCALAR_TYPES = (type(None), bool, int, float, complex, range, type(...))


def hash_code(*objects: object) -> str:
    """Return the hash of `objects` (functions, classes, modules or values) and all they reach."""
    return Traversal(objects).hash


class Traversal:
    """A depth-first traversal of all that `roots` reach: the `objects` visited and their `hash`."""

    def __init__(self, roots: Iterable[object]) -> None:
        #: In the order of visit. The references also keep their ids from being reused.
        self.objects: list[object] = []
        self.hash = compute_stream_hash(self._iter_tokens(roots))

    def _iter_tokens(self, roots: Iterable[object]) -> Iterator[str | bytes]:
        index_by_id: dict[int, int] = {}
        stack: list[Any] = [list(roots)]
        while stack:
            value = stack.pop()
            if type(value) in (*_SCALAR_TYPES, str):
                yield f"{value!a};"
            elif type(value) is bytes:
                yield hashlib.sha256(value).digest()
            elif id(value) in index_by_id:  # A back reference, which also ends a cycle.
                yield f"@{index_by_id[id(value)]};"
            else:
                if type(value) is not tuple:  # Whether equal tuples are one object is incidental.
                    index_by_id[id(value)] = len(self.objects)
                    self.objects.append(value)
                parts = _get_parts(value)
                yield f"{type(value).__name__}:{len(parts)};"
                stack += reversed(parts)


def _get_parts(value: Any) -> list[Any]:
    """Return the objects that determine `value`, in an order that is equal in every process."""
    match value:
        case Dispatcher():
            return _get_dispatcher_parts(value)
        case FunctionType():
            return _get_function_parts(value)
        case CodeType():
            return _get_code_parts(value)
        case ModuleType() if is_user_namespace(vars(value)):
            return [item for item in sorted(vars(value).items()) if not item[0].startswith("__")]
        case ModuleType():
            return [_get_module_version(value.__name__)]
        case type():
            return _get_class_parts(value)
        case MethodType() if not isinstance(value.__func__, FunctionType):
            return [value.__qualname__, value.__self__]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
        case np.ndarray() if not isinstance(value, np.ma.MaskedArray):
            return _get_array_parts(value)
        case set() | frozenset():  # The iteration order depends on PYTHONHASHSEED.
            return sorted(map(hash_code, value))
        case MappingProxyType():
            return list(value.items())
        case PurePath():
            return [str(value)]
        case _ if type(value) in (tuple, list):
            return list(value)
        case _ if type(value) is dict:
            return list(value.items())
    return _get_instance_parts(value)


def _get_dispatcher_parts(dispatcher: Any) -> list[Any]:
    function = dispatcher.py_func
    # Compiled code freezes the globals of a library's function too, so its body counts.
    parts = [function] if is_builtin(function.__module__) else _get_body_parts(function)
    signatures = [] if dispatcher._can_compile else list(map(str, dispatcher.nopython_signatures))
    return [*parts, sorted(dispatcher.targetoptions.items()), str(dispatcher.locals), signatures]


def _get_code_parts(code: CodeType) -> list[Any]:
    """Line numbers, the file name and the docstring are left out."""
    has_docstring = code.co_flags & inspect.CO_HAS_DOCSTRING
    constants = code.co_consts[1:] if has_docstring else code.co_consts
    arity = (code.co_argcount, code.co_kwonlyargcount)
    names = (code.co_names, code.co_varnames, code.co_freevars)
    return [code.co_code, code.co_exceptiontable, constants, names, arity]


def _get_function_parts(function: FunctionType) -> list[Any]:
    if is_user_namespace(function.__globals__):
        return _get_body_parts(function)
    cells = list(get_closure_values(function).values())
    module_name = function.__globals__["__name__"]
    if not is_builtin(module_name):  # A library's decorator may keep a cache in a cell.
        cells = [cell for cell in cells if callable(cell) or isinstance(cell, _SCALAR_TYPES)]
    return [_get_module_version(module_name), function.__qualname__, cells]


def _get_body_parts(function: FunctionType) -> list[Any]:
    reads = [value for value, _ in find_reads(function)]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    inputs = _read_environment_variables(function, reads + defaults)
    for files in find_data_files(function, defaults):
        inputs += sorted(set(map(_hash_file, files)))
    return [function.__code__, defaults, reads, vars(function), inputs]


def _read_environment_variables(function: FunctionType, values: list[object]) -> list[str | None]:
    """Return the environment variables that `function` may read."""
    codes = list(walk_code(function.__code__))
    if {"environ", "getenv"}.isdisjoint(name for code in codes for name in code.co_names):
        return []
    values = values + [constant for code in codes for constant in code.co_consts]
    names = {value for value in values if isinstance(value, str) and value.isidentifier()}
    return [os.environ.get(name) for name in sorted(names)]


def _get_class_parts(cls: type) -> list[Any]:
    module = sys.modules.get(cls.__module__)
    if module and not is_user_namespace(vars(module)):
        return [_get_module_version(cls.__module__), cls.__qualname__]
    # Of the special names, only methods count: the rest is metadata, such as line numbers.
    members = [
        (name, member)
        for name, member in vars(cls).items()
        if not name.startswith(("__", "_abc_"))
        or (inspect.isfunction(inspect.unwrap(member)) and not name.startswith("__annotate"))
    ]
    return [cls.__qualname__, cls.__bases__, members]


def _get_array_parts(array: np.ndarray[Any, Any]) -> list[Any]:
    if array.dtype.names:  # The padding between fields is not initialised.
        return [(name, array[name]) for name in array.dtype.names]
    content = array.tolist() if array.dtype.hasobject else array.tobytes()
    return [array.dtype.str, array.shape, content]


def _get_instance_parts(value: Any) -> list[Any]:
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return [type(value), getattr(value, "__wrapped__", wrapped)]
    # Only the variables that a function names count, and global generators are seeded.
    if value is os.environ or any(value is generator for generator in GLOBAL_GENERATORS):
        return []
    try:
        if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
            return [value.detach().cpu().numpy()]  # A tensor's pickle holds its address.
        reduced = value.__reduce_ex__(4)
    except Exception:  # Locks, open files and the like have no value.
        return [type(value), getattr(value, "__dict__", None)]
    if isinstance(reduced, str):  # The name of a global, such as a NumPy ufunc.
        return [type(value), getattr(value, "__module__", None), reduced]
    # (constructor, arguments, state), then iterators over list items and dictionary items.
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


@cache
def _get_module_version(name: str) -> str:
    file = getattr(sys.modules.get(name), "__file__", None)
    package = name.partition(".")[0]
    if file and is_builtin(name):
        return hash_builtin(file)
    if package in sys.stdlib_module_names:
        return name
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    file_hash = _hash_file(Path(file)) if file and str(file).endswith(".py") else ""
    return f"{name} {version} {file_hash}"


def _hash_file(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
