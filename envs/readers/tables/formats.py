"""Opening a file, a directory or a table in memory as a source of batches of unconverted cells."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd
lazy from pyarrow.dataset import dataset
lazy from pyarrow.parquet import ParquetFile

from bellmark.envs.readers.tables.cell_parsing import ArrowArray
from bellmark.envs.readers.tables.csv_source import CsvSource, read_first_block
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.readers.tables.workbooks import read_worksheet
from bellmark.envs.support.errors import InputError

#: A `Path`, a `pandas.DataFrame`, or an object that `pyarrow.table` accepts.
type TableInput = Any
type BatchReader = Callable[[list[int]], Iterable[Sequence[ArrowArray]]]

_BATCH_ROWS = 1 << 17
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_EXPORT_ADVICE = "Export the table as Parquet or CSV"
#: The name of each unsupported format and the fix, by the first bytes of a file.
_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": ("a ZIP archive", "Extract the table, or name a workbook *.xlsx"),
    b"\xfd7zXZ\x00": ("compressed with xz", "Run unxz on it, or use .gz, .bz2 or .zst"),
    b"7z\xbc\xaf": ("a 7-Zip archive", "Extract the table"),
    b"\x1f\x8b": ("compressed with gzip", "Add .gz to its name"),
    b"\x89HDF": (
        "an HDF5 file",
        "Load it with pandas.read_hdf or h5py, and save a table with DataFrame.to_parquet, or a "
        "model's arrays with numpy.savez",
    ),
    b"MATLAB ": (
        "a MATLAB file",
        "Save a table with writetable, or load a model's arrays with scipy.io.loadmat and save "
        "them with numpy.savez",
    ),
    b"SQLite format": ("an SQLite database", _EXPORT_ADVICE),
    b"\x80\x04\x95": ("a pickle, which is never loaded", _EXPORT_ADVICE),
    b"\x80\x05\x95": ("a pickle, which is never loaded", _EXPORT_ADVICE),
    b"\x93NUMPY": ("a NumPy array", _EXPORT_ADVICE),
}


class ArrowSource:
    """Typed columns, with the interface of `CsvSource`."""

    delimiter = ","  # Selects the point as the decimal separator of string columns.

    def __init__(
        self, table: ParsedTable, names: list[str], row_count: int, read_batches: BatchReader
    ) -> None:
        self.table = table
        self.column_names = names
        self.estimated_row_count = row_count
        self._read_batches = read_batches

    def iter_batches(self, column_indices: list[int]) -> Iterator[list[ArrowArray]]:
        """Yield the columns at `column_indices` as floats, integers, timestamps or strings."""
        names = [self.column_names[index] for index in column_indices]
        for columns in self._read_batches(column_indices):
            yield list(map(self._normalise_column, names, columns, strict=True))

    def _normalise_column(self, name: str, column: ArrowArray) -> ArrowArray:
        column.validate(full=True)  # The offsets in a corrupt Arrow file would crash the process.
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.storage
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{self.table.path}: the column {name} has type {column.type}; expected scalars. "
                f"Split it into columns {name}_0, {name}_1 and so on."
            )
        if pa.types.is_floating(column.type):
            if pa.types.is_float16(column.type):
                column = column.cast(pa.float32())
            return pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
            return column
        if pa.types.is_duration(column.type):
            return column.cast(pa.int64())
        if pa.types.is_fixed_size_binary(column.type):  # A UUID is not valid UTF-8.
            encoded = column.dictionary_encode()
            labels = pa.array([cell.hex() for cell in encoded.dictionary.to_pylist()], pa.string())
            column = labels.take(encoded.indices)
        return column.cast(pa.string()).fill_null("")


type Source = CsvSource | ArrowSource


def open_table(data: TableInput, name: str, expected_names: Collection[str]) -> Source:
    """Return the source for the format of `data`.

    Args:
        data: A file, a directory of Parquet files, or a table in memory.
        name: What messages call a table in memory.
        expected_names: Normalised column names, which identify the header of text or a worksheet.
    """
    if not isinstance(data, Path):
        return _open_object(data, name)
    table = ParsedTable(path=data, header_row=0)
    if data.is_dir():
        return _open_dataset(table, dataset(data, format="parquet", partitioning="hive"))
    if data.suffix.lower() in _WORKBOOK_SUFFIXES:
        return _open_arrow_table(*read_worksheet(data, expected_names))
    # pandas compresses the columns of a `.parquet.gz`, not the file.
    with data.open("rb") as file:
        signature = file.read(6)
    if signature.startswith(b"PAR1"):
        return _open_parquet(table, ParquetFile(data))
    if signature == b"ARROW1":
        return _open_dataset(table, dataset(data, format="arrow"))
    if signature.startswith(b"\xff\xff\xff\xff"):
        return _open_arrow_table(table, pa.ipc.open_stream(pa.memory_map(str(data))).read_all())
    first_block = read_first_block(data)
    if first_block.startswith(b"PAR1"):
        raise InputError(f"{data} is a compressed Parquet file. Decompress it.")
    for prefix, (description, fix) in _UNSUPPORTED_FORMATS.items():
        if first_block.startswith(prefix) and b"\0" in first_block[:512]:
            raise InputError(f"{data} is {description}. {fix}.")
    return CsvSource(data, first_block, expected_names)


def _open_object(data: TableInput, name: str) -> ArrowSource:
    table = ParsedTable(path=name, header_row=0)
    if isinstance(data, pd.DataFrame):
        return _open_data_frame(table, data)
    try:
        return _open_arrow_table(table, pa.table(data))
    except TypeError, ValueError:
        raise InputError(
            f"{name} has type {type(data).__name__}; expected a path, a DataFrame or an Arrow "
            "table."
        ) from None


def _open_data_frame(table: ParsedTable, frame: pd.DataFrame) -> ArrowSource:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame

    def read_batches(indices: list[int]) -> Iterator[list[ArrowArray]]:
        # Only these columns are converted: an ignored column may hold any objects.
        arrays = [_convert_series(frame.iloc[:, index]) for index in indices]
        for batch in pa.table(arrays, list(map(str, indices))).to_batches(_BATCH_ROWS):
            yield batch.columns

    return ArrowSource(table, list(map(str, frame.columns)), len(frame), read_batches)


def _convert_series(series: pd.Series[Any]) -> ArrowArray:
    if isinstance(series.dtype, pd.CategoricalDtype) and isinstance(
        series.cat.categories, pd.IntervalIndex
    ):
        series = series.cat.rename_categories(str)  # The bins of `pandas.cut` are labels.
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:  # Mixed types, such as labels 1 and "end".
        return pa.array(series.astype("string"))


def _open_arrow_table(table: ParsedTable, data: Any) -> ArrowSource:
    def read_batches(indices: list[int]) -> Iterator[list[ArrowArray]]:
        return (batch.columns for batch in data.select(indices).to_batches(_BATCH_ROWS))

    return ArrowSource(table, data.column_names, data.num_rows, read_batches)


def _open_parquet(table: ParsedTable, file: Any) -> ArrowSource:
    names = file.schema_arrow.names

    def read_batches(indices: list[int]) -> Iterator[list[ArrowArray]]:
        fields = [names[index] for index in indices]
        for batch in file.iter_batches(_BATCH_ROWS, columns=fields, use_threads=False):
            yield [batch[name] for name in fields]

    return ArrowSource(table, names, file.metadata.num_rows, read_batches)


def _open_dataset(table: ParsedTable, data: Any) -> ArrowSource:
    if not data.files:
        raise InputError(f"{table.path} is a directory without Parquet files; expected a table.")
    names = data.schema.names

    def read_batches(indices: list[int]) -> Iterator[list[ArrowArray]]:
        fields = [names[index] for index in indices]
        batches = data.to_batches(columns=fields, batch_size=_BATCH_ROWS, use_threads=False)
        return (batch.columns for batch in batches)

    return ArrowSource(table, names, data.count_rows(), read_batches)
