"""The worksheet of a spreadsheet workbook that contains a table, as columns of strings."""

from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import pyarrow as pa
lazy import python_calamine

from bellmark.envs.readers.tables.header import MAX_HEADER_ROW, make_header_error, score_header
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit

_BYTES_PER_CELL = 150  # calamine's cell, a Python object and an Arrow string
_BYTES_PER_XML_BYTE = 4
_SIZE_FIX = "save the table as CSV or Parquet"


def read_worksheet(path: Path, expected_names: Collection[str]) -> tuple[ParsedTable, Any]:
    """Return an empty `ParsedTable`, and the rows below the header as an Arrow table.

    The header is the row, of any worksheet, that contains the most of `expected_names`. Raises
    `InputError` if python-calamine is not installed, the workbook is invalid or too large, or
    two worksheets have equally good headers.
    """
    if not find_spec("python_calamine"):
        raise InputError(
            f"{path} is a workbook. Run pip install 'bellmark[excel]', or save it as \"CSV UTF-8\"."
        )
    if is_zipfile(path):
        with ZipFile(path) as archive:
            xml_bytes = sum(member.file_size for member in archive.infolist())
        check_memory_limit(_BYTES_PER_XML_BYTE * xml_bytes, f"Reading {path}", _SIZE_FIX)
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                for sheet in workbook.sheets_metadata
                if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
            ]
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    sheet, header_index = _find_header(path, sheets, expected_names)
    last_row, last_column = sheet.end
    check_memory_limit(
        _BYTES_PER_CELL * (last_row + 1) * (last_column + 1), f"Reading {path}", _SIZE_FIX
    )
    # Without `preserve_errors`, #DIV/0! would be an empty cell, and so a missing reward.
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)[header_index:]
    columns = [
        pa.array(list(map(_format_cell, cells)), pa.string()) for cells in zip(*rows, strict=True)
    ]
    data = pa.table([column[1:] for column in columns], [column[0].as_py() for column in columns])
    return ParsedTable(path=path, header_row=header_index + 1), data


def _find_header(path: Path, sheets: list[Any], expected_names: Collection[str]) -> tuple[Any, int]:
    candidates = []
    for sheet in sheets:
        rows = sheet.to_python(skip_empty_area=False, nrows=MAX_HEADER_ROW)
        if scores := [score_header(map(str, row), expected_names) for row in rows]:
            candidates.append((max(scores), sheet, scores.index(max(scores))))
    best_score = max((score for score, _, _ in candidates), default=0)
    # With none of the names, the header is the first row of the only worksheet.
    if not best_score and len(candidates) != 1:
        raise make_header_error(path, expected_names)
    best = [(sheet, index) for score, sheet, index in candidates if score == best_score]
    if len(best) > 1:
        raise InputError(
            f"{path}: the worksheets {best[0][0].name!r} and {best[1][0].name!r} both contain "
            "such a table; expected one. Save the intended worksheet as its own file."
        )
    return best[0]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).lower()
    return cell.value if isinstance(cell, python_calamine.CellError) else str(cell)
