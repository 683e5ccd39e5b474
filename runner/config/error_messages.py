"""Formatting the error of a failed run, with its location in the user's code if it has one."""

import linecache
import re
from pathlib import Path
from typing import NamedTuple

from numba.core.errors import NumbaError

from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import find_user_frame, get_user_files


class ErrorReport(NamedTuple):
    message: str
    #: Whether `message` names a line of the user's code.
    has_location: bool


class _CompileErrorRule(NamedTuple):
    """Rewords a common error whose first line in Numba's message does not name the cause."""

    pattern: str
    template: str
    #: The template of a pattern for the source line, if Numba's message has no location.
    source_template: str = ""


_COMPILE_ERROR_RULES = (
    _CompileErrorRule(
        r"NameError: name '(\w+)' is not defined", r"the name \1 is not defined", r"\\b\1\\b"
    ),
    _CompileErrorRule(
        r"No definition for lowering .*\)\.(\w+) = ",
        r"the field \1 cannot be assigned: make it an array, and assign to its items",
        r"^ *[\\w.]+\\.\1 *[-+*/]?=",
    ),
    _CompileErrorRule(
        r"non-precise type pyobject", "start must return a NamedTuple of numbers and NumPy arrays"
    ),
    _CompileErrorRule(r"opcode \(IMPORT_NAME\)", "imports belong at the top of the file"),
    _CompileErrorRule(
        r"Untyped global name '(\w+)'.*class 'function'", r"\1 needs @inline to be called here"
    ),
    _CompileErrorRule(r"Unknown attribute '(\w+)' of type (\w+)", r"\2 has no field \1"),
    _CompileErrorRule(r">>> (.+)", r"there is no compiled version of \1"),
)
_BOILERPLATE_PREFIXES = ("Failed in nopython", "During:")


def format_error(error: BaseException) -> str:
    """Return a message for `error` without a traceback."""
    return build_error_report(error).message


def build_error_report(error: BaseException) -> ErrorReport:
    """Return the message for `error`, and whether it names a line of the user's code."""
    is_lowering_error = isinstance(error, NotImplementedError) and "for lowering" in str(error)
    is_numba_error = isinstance(error, NumbaError) or type(error).__module__.startswith("numba")
    if is_lowering_error or is_numba_error:
        return _build_compile_error_report(re.sub(r"\x1b\[[\d;]*m", "", str(error)))
    if isinstance(error, MemoryError):
        message = "The machine ran out of memory: lower workers, or shrink the env."
        return ErrorReport(message, has_location=False)
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    location = find_user_frame(error)
    if location and location not in message:
        message = f"{location}: {message}"
    return ErrorReport(message, has_location=bool(location))


def _build_compile_error_report(numba_message: str) -> ErrorReport:
    lines = (line.strip() for line in numba_message.splitlines())
    reasons = (line for line in lines if line and not line.startswith(_BOILERPLATE_PREFIXES))
    reason = next(reasons, numba_message).rstrip(".")
    source_pattern = ""
    for rule in _COMPILE_ERROR_RULES:
        if match := re.search(rule.pattern, numba_message):
            reason = match.expand(rule.template)
            source_pattern = match.expand(rule.source_template)
            break
    if source_line := _find_source_line(numba_message, source_pattern):
        path, line_number, code = source_line
        message = f"{path}, line {line_number} cannot be compiled: {reason}.\n    {code.strip()}"
        return ErrorReport(message, has_location=True)
    message = f"The algorithm cannot be compiled: {reason}. debug=true runs it as Python."
    return ErrorReport(message, has_location=False)


def _read_lines(path: Path) -> list[str]:
    if path.exists():
        return path.read_text("utf-8", "replace").split("\n")
    return linecache.getlines(str(path))  # A notebook's cell has no file.


def _find_source_line(numba_message: str, source_pattern: str) -> tuple[Path, int, str] | None:
    """Return the first user line that Numba names, or else that matches `source_pattern`."""
    code_by_location = {
        (path, number): code
        for path in get_user_files()
        for number, code in enumerate(_read_lines(path), start=1)
    }
    citations = re.findall(r'(?:File "|Raised from )(.+?)(?:", line | \()(\d+)', numba_message)
    locations = [(Path(file).resolve(), int(number)) for file, number in citations]
    matches = [
        location
        for location, code in code_by_location.items()
        if source_pattern and re.search(source_pattern, code.split("#")[0])
    ]
    if len({path for path, _ in matches}) == 1:  # Matches in several files are ambiguous.
        locations += sorted(matches)
    for path, number in locations:
        if (path, number) in code_by_location:
            return path, number, code_by_location[path, number]
    return None
