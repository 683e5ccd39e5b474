"""Compiling users' hooks with bounds checks, and reporting the line of an error in one.

Numba sets bounds checking per function, and its errors have no traceback. A loop therefore calls
recompiled copies of the user's hooks and of every compiled function that they call. Bellmark's
helpers are checked when a user calls them, and stay unchecked in the built-in algorithms.

The copies are compiled by `_HookCompiler`, which is Numba's pipeline with two changes:

1. `_RedirectCalls` replaces each compiled callee by its copy, which applies this recursively.
2. `_LocationLowering` calls `_record_location` before each return that signals an exception.
   `add_error_locations` reads the record and attaches it to the exception.

Numba internals, beyond its documented custom pipelines:

- `Dispatcher.targetoptions`, `locals` and `_can_compile`, to compile a copy with equal options.
- The IR nodes `Global`, `FreeVar` and `Expr`, and `FunctionIR._definitions`, to find callees.
- `FunctionIdentity.unique_id`, which is part of a function's symbol name.
- `NativeLowering.lowering_class` and `Lower.lower_inst`, and the calling convention in which an
  exception is an early `ret` with a status code.
"""

import ctypes
import random
import threading
import uuid
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import llvmlite.binding
import llvmlite.ir
import numba
import numpy as np
from numba.core import cgutils, compiler, compiler_machinery, ir, ir_utils, lowering, typed_passes
from numba.core.dispatcher import Dispatcher
from numba.core.untyped_passes import IRProcessing

from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.bytecode import find_reads
from bellmark.envs.user_code.code_hash import hash_code
from bellmark.envs.user_code.loading import get_snapshot
from bellmark.envs.user_code.origins import is_user_namespace

_RECORD_LOCATION = "bellmark_record_location"
#: `location` is the `module:line:file` of this thread's exception in compiled code, or None.
_local = threading.local()


class _CallContext(NamedTuple):
    bounds_check: bool  # the value of the key `bounds_check`
    in_user_code: bool  # whether a user's function is on the call stack


def copy_hooks(module: ModuleType, version: str) -> ModuleType:
    """Return a copy of a user's `module` in which each compiled function is recompiled.

    `version` becomes part of the copy's name, and so of the cache key of a loop that uses it.
    """
    copy = ModuleType(f"{module.__name__}_{version}")
    context = _CallContext(bounds_check=get_snapshot(module).bounds_check, in_user_code=False)
    for name, value in vars(module).items():
        if isinstance(value, Dispatcher):
            value = _copy_dispatcher(value, context)
        if not name.startswith("__"):
            setattr(copy, name, value)
    return copy


def add_error_locations(loop: Callable[..., Any], module: ModuleType) -> Callable[..., Any]:
    """Wrap `loop` so that an exception from a hook of `module` has a `user_location` attribute."""

    @wraps(loop, updated=())
    def call_loop(*arguments: Any) -> Any:
        _local.location = None
        try:
            return loop(*arguments)
        except Exception as error:
            if _local.location:
                name, line, compiled_file = _local.location.split(":", 2)
                # A file may have moved since its code was cached.
                file = get_snapshot(module).imports.files.get(name) or compiled_file
                vars(error)["user_location"] = f"{file}, line {line}"
            raise

    return call_loop


def check_no_global_randomness(loop: Callable[..., Any], module: ModuleType) -> None:
    """Raise `InputError` if `loop` can reach `np.random` or `random` through a hook of `module`.

    A global generator's state is not saved with a run, and all seeds would draw from it.
    """
    pending: list[Any] = [loop]
    visited = set()
    for value in pending:  # The list grows during the loop.
        function = value.py_func if isinstance(value, Dispatcher) else value
        if function in visited:
            continue
        visited.add(function)
        if is_builtin(function.__module__):  # It may receive `module` as an argument.
            hooks = map(vars(module).get, function.__code__.co_names)
            pending += filter(_is_compiled, hooks)
        for read, line in find_reads(function):
            if _is_global_randomness(read):
                raise InputError(
                    f"{function.__code__.co_filename}, line {line}: np.random and random ignore "
                    "the run's seed in compiled code. Keep the NumPy Generator `setup.rng` in the "
                    "learner's tuple, and draw from it."
                )
            if _is_compiled(read) or (
                isinstance(read, FunctionType) and is_user_namespace(read.__globals__)
            ):
                pending.append(read)


def _is_compiled(value: object) -> bool:
    return isinstance(value, Dispatcher) or (
        isinstance(value, FunctionType) and hasattr(value, "is_inline")
    )


def _is_global_randomness(value: object) -> bool:
    owner = getattr(value, "__self__", None)
    return (
        value is np.random
        or value is random
        or isinstance(owner, np.random.RandomState | random.Random)
        or (callable(value) and str(getattr(value, "__module__", "")).startswith("numpy.random"))
    )


def _copy_dispatcher(original: Any, caller: _CallContext) -> Any:
    """Return the version of the compiled function `original` that `caller` must call."""
    function = original.py_func
    if not is_builtin(function.__module__) or (caller.in_user_code and caller.bounds_check):
        context = caller._replace(in_user_code=True)
    elif function.__closure__:  # Such as `update_with(bonus)`, which may hold a user's function.
        context = caller._replace(in_user_code=False)
    else:
        return original
    return _compile_copy(original, context, hash_code(original))


@cache
def _compile_copy(original: Any, context: _CallContext, content_hash: str) -> Any:
    """`content_hash` is part of the cache key: a program can replace a global of `original`."""
    boundscheck = context.bounds_check and context.in_user_code
    options = dict(original.targetoptions, boundscheck=boundscheck)
    del options["nopython"]
    if options.pop("inline", None) == "always":  # Numba's inliner would bypass this compiler.
        options["forceinline"] = True
    # Numba instantiates the pipeline class itself, so the context is a class attribute.
    pipeline = type("Compiler", (_HookCompiler,), {"call_context": context})
    signatures = None if original._can_compile else original.nopython_signatures
    decorate = numba.njit(signatures, locals=original.locals, pipeline_class=pipeline, **options)
    return decorate(original.py_func)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _RedirectCalls(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Replaces each compiled function that is read from a global, cell or module by its copy."""

    _name = "bellmark_redirect_calls"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # Numba numbers symbols per process, so two cached versions of a function could share one.
        state.func_id.unique_id = state.func_ir.func_id.unique_id = uuid.uuid4().int
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value = _resolve_constant(state.func_ir, assignment.value)
                if isinstance(value, Dispatcher):
                    copy = _copy_dispatcher(value, state.pipeline.call_context)
                    assignment.value = ir.Global(value.py_func.__name__, copy, assignment.loc)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


def _resolve_constant(function_ir: Any, node: Any) -> object:
    """Return the value of an IR node that reads a global, a cell or a module attribute."""
    if isinstance(node, ir.Global | ir.FreeVar):
        return node.value
    if isinstance(node, ir.Expr) and node.op == "getattr":
        definition = ir_utils.guard(ir_utils.get_definition, function_ir, node.value)
        if isinstance(owner := _resolve_constant(function_ir, definition), ModuleType):
            return getattr(owner, node.attr, None)
    return None


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _record_location(location: bytes) -> None:
    # The innermost function reports first.
    _local.location = getattr(_local, "location", None) or location.decode(errors="replace")


llvmlite.binding.add_symbol(_RECORD_LOCATION, ctypes.cast(_record_location, ctypes.c_void_p).value)


class _LocationLower(lowering.Lower):  # type: ignore[misc]
    """Makes each exit on an error report `module:line:file` first."""

    def lower_inst(self, inst: Any) -> None:
        first_block, block_count = self.builder.block, len(self.function.blocks)
        super().lower_inst(inst)
        if isinstance(inst, ir.Return) or self.genlower:  # A `return` or `yield` is no error.
            return
        for block in (first_block, *self.function.blocks[block_count:]):
            if isinstance(block.terminator, llvmlite.ir.Ret):
                location = f"{self.fndesc.modname}:{inst.loc.line}:{inst.loc.filename}"
                self._insert_location_call(block, location)

    def _insert_location_call(self, block: Any, location: str) -> None:
        # Called by symbol name: an address would be invalid in the disk cache.
        signature = llvmlite.ir.FunctionType(llvmlite.ir.VoidType(), [cgutils.voidptr_t])
        record = cgutils.get_or_insert_function(self.module, signature, _RECORD_LOCATION)
        record.attributes.add("cold")
        builder = llvmlite.ir.IRBuilder(block)
        builder.position_before(block.terminator)
        builder.call(record, [self.context.insert_const_string(self.module, location)])


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LocationLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "bellmark_location_lowering"
    lowering_class = _LocationLower


class _HookCompiler(compiler.CompilerBase):  # type: ignore[misc]
    call_context: _CallContext

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_RedirectCalls, IRProcessing)
        if not is_builtin(self.state.func_id.func.__module__):
            pipeline.passes = [
                (_LocationLowering if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
            ]
        pipeline.finalize()
        return [pipeline]
