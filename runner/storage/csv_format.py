"""Formatting values as CSV cells. Strings are escaped so that a spreadsheet does not run them."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

NUMBER_PATTERN = r"-?((0|[1-9]\d*)(\.\d*[1-9])?(e[+-]\d+)?|inf)"
#: A spreadsheet would run a cell that starts with one of these, so an apostrophe goes before it.
_FORMULA_PATTERN = r"^('*[=+\-@\t\r])"
ESCAPED_FORMULA_PATTERN = r"^'('*[=+\-@\t\r])"


def format_value(value: Any) -> str:
    """Return `value` as on the command line; an empty string for None and NaN."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def format_cell(value: Any) -> str:
    """Return `format_value(value)`, with the formula escape and CSV quoting."""
    text = format_value(value)
    if isinstance(value, str) and re.match(_FORMULA_PATTERN, text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[,"\r\n]', text) else text


def format_row(values: Iterable[Any]) -> bytes:
    """Return one CSV line in UTF-8."""
    return (",".join(map(format_cell, values)) + "\n").encode(errors="replace")


def format_column(column: Any) -> Any:
    """Return `format_cell` of each item of an Arrow or NumPy `column`, as an Arrow array."""
    column = column if isinstance(column, pa.Array) else pa.array(column)
    if pa.types.is_dictionary(column.type):
        return format_column(column.dictionary).take(column.indices).fill_null("")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        encoded = column.dictionary_encode()
        cells = pa.array(map(format_cell, encoded.dictionary.to_pylist()), pa.string())
        return cells.take(encoded.indices).fill_null("")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string()).fill_null("")


def write_lines(file: BinaryIO, columns: list[Any]) -> None:
    """Write `columns`, each an Arrow array of formatted cells or one cell for every row."""
    last_column = pc.binary_join_element_wise(columns[-1], "\n", "")
    lines = pc.binary_join_element_wise(*columns[:-1], last_column, ",")
    file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py() or 0])
