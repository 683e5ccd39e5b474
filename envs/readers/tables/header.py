"""Finding the header of a table."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bellmark.envs.support.errors import InputError

_DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 100
_LETTER = re.compile(r"[^\W\d]")


class Header(NamedTuple):
    column_names: list[str]  # as the file spells them
    delimiter: str
    row_number: int  # 1-based
    data_offset: int  # in bytes
    column_count: int  # of a data row; trailing delimiters make it differ from the header's


@lru_cache(1024)
def normalise_column_name(raw_name: str) -> str:
    """Convert to snake case: `Next State`, `nextState` and `# next-state` give `next_state`."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", raw_name))
    return "_".join(re.findall(r"[^\W_]+", spaced_name.lower()))


def find_header(path: Path, first_block: bytes, expected_names: Collection[str]) -> Header:
    """Return the first row of `first_block` that contains the most of `expected_names`.

    Raises `InputError` if the file is empty or has no header.
    """
    raw_lines = first_block.splitlines(keepends=True)[: 5 * MAX_HEADER_ROW]
    # Only the cells that are read must be valid UTF-8, and `CsvSource` validates those.
    lines = [line.decode("utf-8-sig", "replace") for line in raw_lines]
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty; expected a header and at least one row.")
    rows_by_delimiter = {delimiter: _parse_rows(lines, delimiter) for delimiter in _DELIMITERS}
    scores = {
        (delimiter, index): (score_header(cells, expected_names), -index)
        for delimiter, rows in rows_by_delimiter.items()
        for index, (cells, _) in enumerate(rows)
    }
    if not any(match_count for match_count, _ in scores.values()):
        if b"\0" in first_block:
            raise make_encoding_error(path)
        # With none of the names, the first row is the header if it has no numbers.
        delimiter = max(_DELIMITERS, key=lines[0].count)
        cells = rows_by_delimiter[delimiter][0][0] if rows_by_delimiter[delimiter] else []
        if len(cells) < 2 or not all(_LETTER.search(cell) for cell in cells if cell):
            raise make_header_error(path, expected_names)
        scores = {(delimiter, 0): (0, 0)}
    delimiter, index = max(scores, key=scores.__getitem__)
    (cells, line_count), *data_rows = rows_by_delimiter[delimiter][index:]
    data_cells = next((row for row, _ in data_rows if "".join(row[1:]).strip()), cells)
    unmatched_text = "".join([*data_cells[len(cells) :], *cells[len(data_cells) :]])
    return Header(
        column_names=cells,
        delimiter=delimiter,
        row_number=index + 1,
        data_offset=sum(map(len, raw_lines[:line_count])),
        column_count=len(cells if unmatched_text.strip() else data_cells),
    )


def score_header(cells: Iterable[str], expected_names: Collection[str]) -> int:
    """Return the number of distinct `expected_names` among `cells`."""
    names = {normalise_column_name(cell) for cell in cells if _LETTER.search(cell)}
    # A one-letter alias such as `a` is also a common label, so it cannot identify a header.
    return sum(name in expected_names and len(name) > 1 for name in names)


def make_header_error(path: Path, expected_names: Collection[str]) -> InputError:
    return InputError(
        f"{path}, row 1: found no header. One of the first {MAX_HEADER_ROW} rows must name the "
        f"columns ({', '.join(islice(expected_names, 5))}, ...). In text, separate them by "
        "commas, semicolons or tabs."
    )


def make_encoding_error(location: Path | str) -> InputError:
    return InputError(
        f'{location}: the content is neither UTF-8 text nor Parquet. Save it as "CSV UTF-8".'
    )


def _parse_rows(lines: list[str], delimiter: str) -> list[tuple[list[str], int]]:
    """Return the cells of each row, and the number of the line on which the row ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # With the wrong delimiter, a quoted field may be unterminated.
        for cells in islice(reader, MAX_HEADER_ROW):
            rows.append((cells, reader.line_num))
    return rows
