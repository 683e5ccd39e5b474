"""Finding the data files that a function may read, from the strings in it, without calling it.

A name that is computed, as by an f-string or `glob`, is not found.
"""

import dis
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import FunctionType

from bellmark.envs.user_code.bytecode import find_reads, walk_code

_WRITE_MODES = {"w", "a", "wb", "ab"}
_WRITE_METHODS = {"touch", "write", "write_text", "write_bytes", "dump"}
_WRITE_METHODS |= {"to_csv", "save", "savez", "savetxt", "savefig"}
_READ_PREFIXES = ("open", "read", "load", "fromfile", "genfromtxt")
#: The number of directories above a source file that `__file__` may lead to.
_MAX_PARENT_COUNT = 3


@dataclass
class _Line:
    """The global and attribute names of one source line, and its strings and paths."""

    names: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)

    @property
    def is_write(self) -> bool:
        has_write_mode = "open" in self.names and bool(self.strings & _WRITE_MODES)
        return has_write_mode or bool(self.names & _WRITE_METHODS)

    @property
    def is_read(self) -> bool:
        return any(name.startswith(_READ_PREFIXES) for name in self.names)


def find_data_files(function: FunctionType, defaults: Iterable[object]) -> list[set[Path]]:
    """Return, for each string of `function` and of its `defaults`, the files that it may name.

    A function's outputs are not its inputs, so in one that writes only the lines that read count.
    """
    lines = _list_lines(function)
    strings = _select_strings(defaults).union(*(line.strings for line in lines))
    source = Path(function.__code__.co_filename)
    directories = _find_directories(strings, source)
    if write_lines := [line for line in lines if line.is_write]:
        strings = set().union(*(line.strings for line in lines if line.is_read))
        strings = strings.difference(*(line.strings for line in write_lines))
    files = []
    for string in sorted(strings):
        candidates = {directory / string for directory in directories}
        candidates.add(Path(f"{source.with_suffix('')}{string}"))  # `Path(__file__).with_suffix`
        files.append(set(filter(is_data_file, candidates)))
    return files


def is_data_file(path: Path) -> bool:
    """Return whether `path` is an existing file with a suffix other than `.py`."""
    return path.suffix not in ("", ".py") and path.is_file()


def _list_lines(function: FunctionType) -> list[_Line]:
    lines: dict[int | None, _Line] = defaultdict(_Line)
    for value, line_number in find_reads(function):
        lines[line_number].strings |= _select_strings([value])
    for code in walk_code(function.__code__):
        for instruction, following in itertools.pairwise(dis.get_instructions(code)):
            line, value = lines[instruction.line_number], instruction.argval
            if instruction.opcode in dis.hasname:
                line.names.add(value)
            elif instruction.opname == "LOAD_CONST":
                is_subscript = following.argrepr == "[]"  # `weights["w"]` is not a mode.
                line.strings |= _select_strings([value]) - (_WRITE_MODES if is_subscript else set())
    return list(lines.values())


def _select_strings(values: Iterable[object]) -> set[str]:
    """Return the strings and paths among `values`, and among the items of their tuples."""
    items = (item for value in values for item in (value if type(value) is tuple else [value]))
    return {str(item) for item in items if isinstance(item, str | PurePath)}


def _find_directories(strings: set[str], source: Path) -> set[Path]:
    """Return the directories that `strings` lead to, from the working directory or `source`."""
    directories = {Path.cwd(), *source.absolute().parents[:_MAX_PARENT_COUNT]}
    pending = list(directories)
    for directory in pending:  # The list grows during the loop.
        for path in filter(Path.is_dir, (directory / string for string in strings)):
            if (resolved := path.resolve()) not in directories:
                directories.add(resolved)
                pending.append(resolved)
    return directories
