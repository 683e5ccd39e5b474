"""The Numba decorators of Bellmark's compiled code.

`@inline` marks a small function that compiled code calls. `@jit_cached` marks a loop that Python
calls: it releases the GIL and is cached on disk. With `NUMBA_DISABLE_JIT=1` both are plain Python.
"""

import sys
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic, overload

from bellmark.envs.support.compile_cache import enable_cache
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.code_hash import hash_code
from bellmark.envs.user_code.hook_compiler import (
    add_error_locations,
    check_no_global_randomness,
    copy_hooks,
)
from bellmark.envs.user_code.loading import compute_source_hash, get_snapshot

#: True under `bellmark check`. Compiled code sees a constant, so a branch on it costs nothing.
BOUNDS_CHECK_ENABLED = bool(numba.config.BOUNDSCHECK or numba.config.DISABLE_JIT)
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` compiled by Numba, to be inlined into its compiled callers."""
    vars(function)["is_inline"] = True  # Under `NUMBA_DISABLE_JIT=1` nothing else shows it.
    return cast(Function, numba.njit(function, forceinline=True, **_OPTIONS))


def jit_cached[Function: Callable[..., Any]](
    function: Function, *closed_over: ModuleType
) -> Function:
    """Return `function` compiled by Numba, with a disk cache that is keyed by its source hash.

    `closed_over` are the algorithm modules in the function's closure. A loop must close over the
    module, never over its functions, or they are not bounds-checked. Raises `InputError` if a
    user's compiled hook draws from a global random generator.
    """
    if not is_builtin(function.__module__):  # The globals that it reads may not exist yet.
        return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))
    user_modules = [module for module in closed_over if not is_builtin(module.__name__)]
    version = compute_source_hash(sys.modules[function.__module__], *closed_over)
    for module in user_modules:
        check_no_global_randomness(function, module)
        snapshot = get_snapshot(module)
        # Compiled code holds line numbers and the module's name, so comments and file names count.
        sources = list(snapshot.imports.sources.values())
        version = hash_code(version, module.__name__, snapshot.bounds_check, sources)
    if numba.config.DISABLE_JIT:
        return function
    loop: Any = function
    if user_modules:
        copies = {id(module): copy_hooks(module, version) for module in user_modules}
        loop = _replace_cells(loop, copies)
    suffix = "_checked" if BOUNDS_CHECK_ENABLED else ""
    loop.__qualname__ = f"{function.__name__}_{version}{suffix}"
    loop = numba.njit(loop, nogil=True, **_OPTIONS)
    # A later process has other classes than this program, so it could not use the cached code.
    if not any(get_snapshot(module).is_object for module in user_modules):
        enable_cache(loop)
    for module in user_modules:
        loop = add_error_locations(loop, module)
    return cast(Function, loop)


def _replace_cells(function: FunctionType, replacements: dict[int, ModuleType]) -> FunctionType:
    """Copy `function`, replacing each closure value whose id is a key of `replacements`."""
    contents = (cell.cell_contents for cell in function.__closure__ or ())
    closure = tuple(CellType(replacements.get(id(value), value)) for value in contents)
    return FunctionType(
        function.__code__, function.__globals__, argdefs=function.__defaults__, closure=closure
    )


def disable_refcounting[Value](value: Value) -> Value:
    """Return `value`, an array or a nested tuple of arrays, without reference counting.

    Passing tuples of arrays to inlined functions otherwise costs an atomic operation per array
    per call. Use it on a loop's arguments only: the caller must keep the arrays alive.
    """
    return value


@intrinsic  # type: ignore[untyped-decorator]
def _strip_meminfo(_context: Any, value_type: Any) -> Any:
    """Set the `meminfo` of each array and generator to null, which incref and decref skip."""

    def strip_value(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
        if isinstance(numba_type, numba.types.Array):
            array = context.make_array(numba_type)(context, builder, value=value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(numba_type, numba.types.NumPyRandomGeneratorType):
            generator = cgutils.create_struct_proxy(numba_type)(context, builder, value=value)
            generator.meminfo = generator.meminfo.type(None)
            return generator._getvalue()
        if isinstance(numba_type, numba.types.BaseTuple):
            for index, member in enumerate(numba_type):
                stripped = strip_value(
                    context, builder, member, builder.extract_value(value, index)
                )
                value = builder.insert_value(value, stripped, index)
        else:
            context.nrt.incref(builder, numba_type, value)
        return value

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return strip_value(context, builder, value_type, arguments[0])

    return value_type(value_type), generate_code


@overload(disable_refcounting, jit_options={"forceinline": True})
def _implement_disable_refcounting(value):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature.
    return lambda value: _strip_meminfo(value)
