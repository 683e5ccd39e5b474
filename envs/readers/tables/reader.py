"""Reading a table into typed columns.

Rows are converted in batches, so the whole text of a file is never in memory.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum, auto
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bellmark.envs.arrays import Array, Bools
from bellmark.envs.readers.tables import cell_parsing
from bellmark.envs.readers.tables.cell_parsing import ArrowArray, CellError
from bellmark.envs.readers.tables.columns import (
    ColumnMapping,
    flatten_mapping,
    get_item_name,
    match_columns,
    resolve_columns,
    select_present_entries,
)
from bellmark.envs.readers.tables.formats import Source, TableInput, open_table
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import LabelEncoder, join_labels
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError, format_value
from bellmark.envs.support.memory import check_memory_limit

_BYTES_PER_CELL = 16  # The parsed value and the caller's copy.
_BYTES_PER_DROPPED_ROW = 40
#: Exceeds the 1,048,576 rows of a spreadsheet, all of which an export may include.
_MAX_EMPTY_ROWS = 1_100_000
_NON_DATA_ROW_HINT = ". If this row contains units, totals or a note, remove it"


class ColumnType(Enum):
    LABEL = auto()
    LABEL_OR_EMPTY = auto()  # An empty cell has code -1.
    NUMBER = auto()
    NUMBER_OR_EMPTY = auto()  # A missing value is NaN.
    INTEGER = auto()
    BOOLEAN = auto()
    TIME = auto()  # Numbers or datetime64.
    COVARIATE = auto()  # NUMBER_OR_EMPTY if most cells are numbers, and else LABEL_OR_EMPTY.


type Schema = Mapping[str, ColumnType]

_CONVERTERS: dict[ColumnType, Callable[[ArrowArray], Array]] = {
    ColumnType.NUMBER: cell_parsing.to_numbers,
    ColumnType.NUMBER_OR_EMPTY: partial(cell_parsing.to_numbers, allow_missing=True),
    ColumnType.INTEGER: cell_parsing.to_integers,
    ColumnType.BOOLEAN: cell_parsing.to_booleans,
    ColumnType.TIME: cell_parsing.to_times,
}


def read_table(
    data: TableInput,
    schema: Schema | Callable[[list[str]], Schema],
    optional: Collection[str] = (),
    aliases: Mapping[str, str] | Callable[[list[str]], Mapping[str, str]] = frozendict(),
    columns: ColumnMapping | None = None,
    name: str = "the table",
    is_mapping_shared: bool = False,
) -> ParsedTable:
    """Read the columns of `schema` from `data`, and ignore the other columns.

    Args:
        data: The `Path` of a file or of a Parquet dataset, a DataFrame, or an Arrow table.
        schema: The type of each column, or a function from the table's names, after `columns` and
            `aliases`, to those types. It is first called with `[]`, to identify the header.
        optional: The columns of `schema` that may be absent.
        aliases: Maps an alternative name to a column of `schema`, if that column is absent.
            It may be a function of the table's normalised names.
        columns: The value of `env.columns`; keys outside `schema` have no effect. The columns of
            a list are joined into one label, unless `schema` names them with `get_item_name`.
        name: What messages call `data` if it is not a path.
        is_mapping_shared: Whether `columns` also describes another table, so that an entry whose
            columns this table lacks has no effect.

    Raises:
        InputError: The table is unreadable, invalid or too large. The message gives the row.
    """
    get_schema = schema if callable(schema) else lambda _: schema
    get_aliases = aliases if callable(aliases) else lambda _: aliases
    mapping = columns or {}
    mapped_names = map(normalise_column_name, flatten_mapping(mapping).values())
    try:
        header_names = dict.fromkeys([*get_schema([]), *mapped_names, *get_aliases([])])
        source = open_table(data, name, header_names)
        table, raw_names = source.table, source.column_names
        table.column_names = [raw_name.strip() for raw_name in raw_names]
        names = list(map(normalise_column_name, raw_names))
        if is_mapping_shared:
            mapping = select_present_entries(mapping, names)
        resolved = resolve_columns(table.header_location, raw_names, mapping, get_aliases(names))
        column_types = dict(get_schema([column.name for column in resolved]))
        item_names = _expand_label_lists(column_types, mapping)
        column_indices, table.ignored_columns = match_columns(
            table.header_location, raw_names, resolved, column_types, optional, mapping
        )
        table.source_names = {
            key: table.column_names[index] for key, index in column_indices.items()
        }
        _infer_covariate_types(source, column_indices, column_types)
        _read_batches(source, column_indices, column_types)
        for key, names in item_names.items():
            table.labels[key] = join_labels([table.labels.pop(item) for item in names])
    except (OSError, pa.ArrowException, BadZipFile, UnicodeError) as error:
        location = data if isinstance(data, Path) else name
        raise InputError(f"{location} cannot be read as a table: {error}") from None
    return table


def _expand_label_lists(
    schema: dict[str, ColumnType], mapping: ColumnMapping
) -> dict[str, list[str]]:
    """Replace each column of `schema` that is mapped to a list by its items, and return those."""
    item_names = {}
    for key, value in mapping.items():
        if key not in schema or isinstance(value, str | None):
            continue
        if schema[key] in _CONVERTERS:
            raise InputError(f"env.columns maps {key} to the list {value}; expected one column.")
        item_names[key] = [get_item_name(key, index) for index in range(len(value))]
        schema |= dict.fromkeys(item_names[key], schema.pop(key))
    return item_names


def _infer_covariate_types(
    source: Source, column_indices: dict[str, int], schema: dict[str, ColumnType]
) -> None:
    """Replace each `COVARIATE` in `schema` by the type of its first batch that has a value."""
    indices = {
        key: column_indices[key] for key in column_indices if schema[key] is ColumnType.COVARIATE
    }
    if not indices:
        return
    _check_table_size(source.table, source.estimated_row_count, len(column_indices))
    schema |= dict.fromkeys(indices, ColumnType.NUMBER_OR_EMPTY)
    unresolved_names = set(indices)
    for batch in _iter_named_batches(source, indices):
        for name in list(unresolved_names):
            if (is_numeric := cell_parsing.is_numeric(batch[name])) is not None:
                unresolved_names.remove(name)
                if not is_numeric:
                    schema[name] = ColumnType.LABEL_OR_EMPTY
        if not unresolved_names:
            return


def _iter_named_batches(
    source: Source, column_indices: dict[str, int]
) -> Iterator[dict[str, ArrowArray]]:
    unique_indices = list(dict.fromkeys(column_indices.values()))
    for columns in source.iter_batches(unique_indices):
        column_by_index = dict(zip(unique_indices, columns, strict=True))
        yield {name: column_by_index[index] for name, index in column_indices.items()}


def _read_batches(source: Source, column_indices: dict[str, int], schema: Schema) -> None:
    table = source.table
    separator_detector = cell_parsing.DecimalSeparatorDetector(source.delimiter)
    _check_table_size(table, source.estimated_row_count, len(column_indices))
    encoders = {
        name: LabelEncoder(source.estimated_row_count)
        for name in column_indices
        if schema[name] not in _CONVERTERS
    }
    capacity = 0
    for batch in _iter_named_batches(source, column_indices):
        columns = [
            column.cast(pa.string()).fill_null("")
            if pa.types.is_timestamp(column.type) and schema[name] is not ColumnType.TIME
            else column
            for name, column in batch.items()
        ]
        columns = _drop_empty_rows(table, columns)
        if not len(columns[0]):
            continue
        batch = dict(zip(column_indices, columns, strict=True))
        row_count = table.row_count + len(columns[0])
        label_bytes = sum(encoder.buffered_bytes for encoder in encoders.values())
        _check_table_size(table, row_count, len(column_indices), label_bytes)
        if row_count > capacity:
            # Overallocation is free: pages that are never written use no physical memory.
            capacity = int(max(1.5 * row_count, 1.1 * source.estimated_row_count))
        for name, column in batch.items():
            if name in encoders:
                encoders[name].add_batch(column)
                continue
            values = _convert_column(table, batch, name, schema[name])
            _append_values(table, name, values, capacity)
            if values.dtype.kind in "if" and cell_parsing.is_string(column):
                separator_detector.scan_batch(table.get_display_name(name), column, table.row_count)
        table.row_count = row_count
    if not table.row_count:
        raise InputError(f"{table.header_location}: the table has a header but no rows.")
    if ambiguity := separator_detector.find_ambiguity():
        raise table.make_row_error(*ambiguity)
    table.values = {name: values[: table.row_count] for name, values in table.values.items()}
    for name in list(encoders):
        table.labels[name] = encoders.pop(name).build_labels()  # `pop` frees the buffers.
        if schema[name] is ColumnType.LABEL:
            _check_no_empty_label(table, name)
    pa.default_memory_pool().release_unused()


def _append_values(table: ParsedTable, name: str, values: Array, capacity: int) -> None:
    start = table.row_count
    buffer = table.values.get(name, values[:0])
    if buffer.dtype != values.dtype:
        raise table.make_row_error(start, f"{name} mixes numbers and timestamps; expected one type")
    if buffer.size < capacity:
        table.values[name] = np.empty(capacity, values.dtype)
        table.values[name][:start] = buffer[:start]
    table.values[name][start : start + values.size] = values


def _check_table_size(
    table: ParsedTable, row_count: float, column_count: int, label_bytes: int = 0
) -> None:
    dropped_row_bytes = _BYTES_PER_DROPPED_ROW * (len(table.empty_rows) + len(table.skipped_rows))
    check_memory_limit(
        max(_BYTES_PER_CELL * row_count * column_count, 2 * label_bytes) + dropped_row_bytes,
        f"Reading about {row_count:,.0f} rows of {table.path}",
        "use fewer rows or columns, or shorter labels",
    )


def _check_no_empty_label(table: ParsedTable, name: str) -> None:
    codes = table.labels[name].codes
    if codes.min() < 0:
        row = codes.argmin()
        hint = _NON_DATA_ROW_HINT if row in (0, table.row_count - 1) else ""
        raise table.make_row_error(
            row, f"{table.get_display_name(name)} is empty; expected a label{hint}"
        )


def _convert_column(
    table: ParsedTable, batch: dict[str, ArrowArray], name: str, column_type: ColumnType
) -> Array:
    try:
        return _CONVERTERS[column_type](batch[name])
    except CellError as error:
        row = table.row_count + error.index
        cells = {
            key: column[error.index : error.index + 1].cast(pa.string())[0].as_py()
            for key, column in batch.items()
        }
        is_empty = cells[name] is None or not str(cells[name]).strip()
        value = "an empty cell" if is_empty else format_value(cells[name])
        cause = f"{table.get_display_name(name)} ({value}) {error.cause}"
        keys = [
            f"{key} {format_value(cells[key])}"
            for key in ("agent", "state", "action")
            if key in cells
        ]
        if keys:
            cause += f" ({', '.join(keys)})"
        if row == 0 or error.index == len(batch[name]) - 1:
            cause += _NON_DATA_ROW_HINT
        raise table.make_row_error(row, cause) from None


def _drop_empty_rows(table: ParsedTable, columns: list[ArrowArray]) -> list[ArrowArray]:
    empty_mask = np.ones(len(columns[0]), bool)
    for column in columns:
        empty_mask &= _find_empty_cells(column)
        if not empty_mask.any():
            return columns
    first_position = table.row_count + len(table.empty_rows)
    table.empty_rows += (first_position + np.flatnonzero(empty_mask)).tolist()
    if len(table.empty_rows) > _MAX_EMPTY_ROWS + 4 * table.row_count:
        raise InputError(f"{table.path} has more than {_MAX_EMPTY_ROWS:,} empty rows: remove them.")
    return [column.filter(~empty_mask) for column in columns]


def _find_empty_cells(column: ArrowArray) -> Bools:
    if not cell_parsing.is_string(column):
        mask = column.is_null()
    elif cell_parsing.get_string_buffer(column).isalnum():  # There is no padding to strip.
        return np.logical_not(np.diff(cell_parsing.get_string_offsets(column)))
    else:
        mask = pc.equal(cell_parsing.strip_padding(column), "")
    empty_mask: Bools = mask.to_numpy(zero_copy_only=False)
    return empty_mask
