"""Listing the values that a function reads from outside its arguments, without calling it.

Bytecode is read in place of source, which generated functions and notebooks may not have. This
depends on these CPython instructions, as `dis` reports them:

- `LOAD_GLOBAL`, `LOAD_NAME` and `LOAD_DEREF` read a global or a closure cell.
- `LOAD_ATTR` directly after one of them reads an attribute of that value.
- `IMPORT_NAME` follows two loads: the level of a relative import, then the imported names.
"""

import dis
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

from bellmark.envs.user_code.origins import is_user_namespace


def find_reads(function: FunctionType) -> Iterator[tuple[object, int]]:
    """Yield (value, line number) for each global, closure cell and import that `function` reads.

    Nested functions are included. For `module.name`, the value is that of `name`, so the module's
    other attributes do not count as read.
    """
    cells = get_closure_values(function)
    for code in walk_code(function.__code__):
        instructions = [
            instruction
            for instruction in dis.get_instructions(code)
            if instruction.opname != "EXTENDED_ARG"
        ]
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            line = instruction.line_number or code.co_firstlineno
            if instruction.opname == "IMPORT_NAME":
                level = instructions[index - 2].argval
                yield _resolve_import(function, name, level), line
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                namespace = cells if instruction.opname == "LOAD_DEREF" else function.__globals__
                if name in namespace:
                    yield _resolve_attributes(namespace[name], instructions[index + 1 :]), line


def get_closure_values(function: FunctionType) -> dict[str, object]:
    """Return the values of the closure cells of `function` by name, without the empty cells."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _resolve_import(function: FunctionType, name: str, level: int) -> ModuleType | str:
    """Return a user's module, or a library's name: only some processes have imported it yet."""
    with suppress(ImportError):
        package = function.__globals__.get("__package__")
        name = importlib.util.resolve_name("." * level + name, package)
    module = sys.modules.get(name)
    return module if module and is_user_namespace(vars(module)) else name


def _resolve_attributes(value: object, instructions: list[dis.Instruction]) -> object:
    """Apply the leading `LOAD_ATTR` instructions for as long as `value` is a module."""
    for instruction in instructions:
        # `sys.argv` and `sys.stdout` describe the process, not the computation.
        if not isinstance(value, ModuleType) or value is sys or instruction.opname != "LOAD_ATTR":
            break
        value = getattr(value, instruction.argval, None)
    return value
