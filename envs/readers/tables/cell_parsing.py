"""Converting one batch of a column to numbers, integers, Booleans or timestamps."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.support.errors import format_value

ArrowArray = Any  # pyarrow has no type stubs.

MISSING_SPELLINGS = (
    "",
    "NA",
    "NaN",
    "nan",
    "N/A",
    "n/a",
    "#N/A",
    "null",
    "NULL",
    "None",
    "<NA>",
    r"\N",
)
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", ""), 0.0),
}
_DECIMAL = r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"({_DECIMAL})\s*(?:(%)|/\s*([1-9][0-9]*))?")
#: A number whose separator could be a thousands separator, such as 1,500.
_AMBIGUOUS_NUMBER = r"^\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}")
_UTC_OFFSET = re.compile(r"[T ]\d.*(Z|UTC|[-+]\d\d(:?\d\d)?)$")
_SPACED_UTC_OFFSET = re.compile(r"\d [-+]\d")
_TYPE_SAMPLE_SIZE = 1000


class CellError(Exception):
    """The cell at `index` of a batch is invalid. `cause` follows the cell's value in a message."""

    def __init__(self, index: int, cause: str) -> None:
        self.index = index
        self.cause = cause


def is_string(cells: ArrowArray) -> bool:
    return bool(pa.types.is_string(cells.type))


def get_string_offsets(cells: ArrowArray) -> Ints:
    """Return the byte offset of each string, then the end of the last: [cells + 1]."""
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def get_string_buffer(cells: ArrowArray) -> bytes:
    """Return the concatenated strings. One search of these is faster than one per cell."""
    if not len(cells):
        return b""
    offsets = get_string_offsets(cells)
    return bytes(cells.buffers()[2][int(offsets[0]) : int(offsets[-1])])


def strip_padding(cells: ArrowArray) -> ArrowArray:
    """Strip whitespace, and quotes that the CSV parser kept because whitespace preceded them."""
    if b'"' in get_string_buffer(cells):
        cells = pc.replace_substring_regex(cells, r'^\s+"(.*)"\s*$', r"\1")
    return pc.utf8_trim(cells, " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff")


def to_numbers(cells: ArrowArray, *, allow_missing: bool = False) -> Floats:
    """Return finite numbers, or raise `CellError`. With `allow_missing`, missing cells are NaN."""
    values = _parse_numbers(cells, allow_missing)
    if not np.isfinite(values).all():
        _raise_first_invalid(np.isinf(values), "is not a finite number")
        if not allow_missing:
            _raise_first_invalid(np.isnan(values), "must be a number")
    return values


def to_integers(cells: ArrowArray) -> Ints:
    """Return integers of magnitude at most 2^53, or raise `CellError`."""
    values = to_numbers(cells)
    invalid_mask = (values != np.rint(values)) | (np.abs(values) > 2**53)
    _raise_first_invalid(invalid_mask, "must be an integer")
    return values.astype(np.int64)


def to_booleans(cells: ArrowArray) -> Bools:
    """Return Booleans, with false for empty cells, or raise `CellError`."""
    if is_string(cells):
        values = _parse_unique_values(cells, _parse_boolean)
    else:
        values = pc.cast(cells, pa.float64(), safe=False).fill_null(0).to_numpy()
    _raise_first_invalid((values != 0) & (values != 1), "must be true or false, or 1 or 0")
    booleans: Bools = values == 1
    return booleans


def to_times(cells: ArrowArray) -> Array:
    """Return datetime64[ns] if the first cell is a date, and else numbers; or raise `CellError`."""
    time_zone = None
    if is_string(cells):
        first_text = strip_padding(cells[:1])[0].as_py()
        if not _DATE.match(first_text):
            if first_text and not _NUMBER.fullmatch(first_text.replace("−", "-")):
                raise CellError(0, "is not a number or an ISO 8601 timestamp, such as 2024-03-01")
            return to_numbers(cells)
        if first_text[4:5] == "/":  # With the year first, the order is unambiguous.
            cells = pc.replace_substring(cells, "/", "-")
        if first_text.endswith(" UTC"):  # BigQuery and R write this.
            cells = pc.replace_substring(cells, " UTC", "Z")
        elif _SPACED_UTC_OFFSET.search(first_text):
            cells = pc.replace_substring_regex(cells, r" ([-+])", r"\1")
        time_zone = "UTC" if _UTC_OFFSET.search(first_text) else None
    elif pa.types.is_timestamp(cells.type):
        time_zone = cells.type.tz
        if cells.null_count:
            raise CellError(pc.index(cells.is_null(), True).as_py(), "must be a timestamp")
    else:
        return to_numbers(cells)
    time_type = pa.timestamp("ns", time_zone)
    try:
        times = cells.cast(time_type)
    except pa.ArrowInvalid:
        times = _cast_timestamps(strip_padding(cells) if is_string(cells) else cells, time_type)
    return np.asarray(times.view(pa.int64())).view("datetime64[ns]")


def is_numeric(cells: ArrowArray) -> bool | None:
    """Return whether most of the cells that are not missing are numbers; None if there are none."""
    if not is_string(cells):
        return None if cells.null_count == len(cells) else not pa.types.is_timestamp(cells.type)
    cells = strip_padding(cells)
    sample = cells.filter(pc.invert(pc.is_in(cells, pa.array(MISSING_SPELLINGS))))
    texts = sample[:_TYPE_SAMPLE_SIZE].to_pylist()
    number_count = sum(
        text.lower() in ("true", "false") or bool(_NUMBER.fullmatch(text.replace("−", "-")))
        for text in texts
    )
    return 2 * number_count > len(texts) if texts else None


def _cast_timestamps(cells: ArrowArray, time_type: Any) -> ArrowArray:
    def has_invalid_cell(last_index: int) -> bool:
        try:
            cells[: last_index + 1].cast(time_type)
        except pa.ArrowInvalid:
            return True
        return False

    if has_invalid_cell(len(cells)):
        raise CellError(
            bisect_left(range(len(cells)), True, key=has_invalid_cell),
            "is not an ISO 8601 timestamp from the years 1678 to 2261. Write it like 2024-03-01 or "
            "2024-03-01 14:30:00, with a UTC offset in every row or in none",
        )
    return cells.cast(time_type)


class _Cell(NamedTuple):
    row: int
    column: str
    text: str


class DecimalSeparatorDetector:
    """Detects a point or comma that was parsed as a decimal separator but may group thousands."""

    def __init__(self, delimiter: str) -> None:
        self._first_cell_by_separator: dict[str, _Cell] = {}
        self._decimal_separators = {"," if delimiter == ";" else "."}

    def scan_batch(self, column: str, cells: ArrowArray, first_row: int) -> None:
        """Record the separators in `cells`, a batch of `column` that begins at `first_row`."""
        buffer = get_string_buffer(cells)
        for separator in ".,":
            is_resolved = (
                separator in self._first_cell_by_separator and separator in self._decimal_separators
            )
            if is_resolved or separator.encode() not in buffer:
                continue
            mask = pc.match_substring(cells, separator)
            index = pc.index(mask, True).as_py()
            cell = _Cell(row=first_row + index, column=column, text=cells[index].as_py())
            self._first_cell_by_separator.setdefault(separator, cell)
            if not pc.all(pc.match_substring_regex(cells.filter(mask), _AMBIGUOUS_NUMBER)).as_py():
                self._decimal_separators.add(separator)

    def find_ambiguity(self) -> tuple[int, str] | None:
        """Return the row index and the error's cause if a number has two interpretations."""
        if len(self._first_cell_by_separator) == 2:
            reference_cell, cell = sorted(
                self._first_cell_by_separator.values(),
                key=lambda cell: (bool(re.match(_AMBIGUOUS_NUMBER, cell.text)), cell.row),
            )
            return cell.row, (
                f"{cell.column} is {format_value(cell.text)}, but the file also has "
                f"{format_value(reference_cell.text)}. Use one decimal separator throughout, and "
                "no thousands separators"
            )
        for separator, cell in self._first_cell_by_separator.items():
            if separator not in self._decimal_separators:
                text = cell.text.strip()
                return cell.row, (
                    f"{cell.column} is {format_value(cell.text)}, where {separator!r} may separate "
                    f"decimals or thousands. Write {text.replace(separator, '')} or {text}0"
                )
        return None


def _parse_numbers(cells: ArrowArray, allow_missing: bool) -> Floats:
    """Cast `cells` in Arrow. Syntax that Arrow rejects, such as 1/4, is parsed in Python."""
    normalised = cells
    if is_string(cells):
        buffer = get_string_buffer(cells)
        if b" " in buffer:
            normalised = pc.ascii_trim_whitespace(normalised)
        if b"," in buffer:
            validity, offsets, data = normalised.buffers()
            buffers = [validity, offsets, pa.py_buffer(bytes(data).replace(b",", b"."))]
            normalised = pa.Array.from_buffers(
                normalised.type, len(normalised), buffers, offset=normalised.offset
            )
        # Every nonempty string in MISSING_SPELLINGS contains N or n.
        if allow_missing and (
            b"N" in buffer or b"n" in buffer or not np.diff(get_string_offsets(normalised)).all()
        ):
            normalised = pc.if_else(
                pc.is_in(normalised, pa.array(MISSING_SPELLINGS)), None, normalised
            )
    try:
        numbers = pc.cast(normalised, pa.float64(), safe=False)
    except pa.ArrowInvalid:
        return _parse_unique_values(cells, _parse_number)
    values: Floats = numbers.to_numpy(zero_copy_only=False)
    return values


def _parse_unique_values(cells: ArrowArray, parse: Callable[[str], float]) -> Floats:
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy()
    unique_values = []
    for code, text in enumerate(strip_padding(encoded.dictionary).to_pylist()):
        try:
            unique_values.append(parse(text))
        except ValueError as error:
            raise CellError(int((codes == code).argmax()), str(error)) from None
    values: Floats = np.array(unique_values)[codes]
    return values


def _parse_number(text: str) -> float:
    if text in MISSING_SPELLINGS:
        return math.nan
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    if match := _NUMBER.fullmatch(text.replace("−", "-")):
        number, percent, denominator = match.groups()
        return float(number.replace(",", ".")) / (100 if percent else float(denominator or 1))
    raise ValueError(
        "is not a number. Write it like -1234.5, with no units, brackets or thousands separators"
    )


def _parse_boolean(text: str) -> float:
    try:
        return _BOOLEANS[text.lower()] if text.lower() in _BOOLEANS else _parse_number(text)
    except ValueError:
        return math.nan


def _raise_first_invalid(invalid_mask: Bools, cause: str) -> None:
    if invalid_mask.any():
        raise CellError(int(invalid_mask.argmax()), cause)
