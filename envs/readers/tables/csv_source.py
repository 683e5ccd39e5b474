"""Delimited text as a source of batches of unconverted cells."""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bellmark.envs.readers.tables.cell_parsing import ArrowArray, get_string_buffer
from bellmark.envs.readers.tables.header import find_header, make_encoding_error
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit

_BLOCK_BYTES = 1 << 21
_COMPRESSED_SAMPLE_BYTES = 1 << 25
#: Each comment row costs a Python call. The limit does not apply if 10% of the rows are data.
_MAX_COMMENT_ROWS = 50_000
_UNTERMINATED_QUOTE = "a quoted field is unterminated. Remove or close the quote"


def read_first_block(path: Path) -> bytes:
    """Return the start of the file, decompressed if its suffix names a compression."""
    with pa.input_stream(path) as stream:
        return bytes(stream.read(_BLOCK_BYTES))


def _estimate_row_count(path: Path, first_block: bytes) -> float:
    """Extrapolate from the start of the file, so that memory is checked before parsing."""
    file_bytes = path.stat().st_size
    try:
        codec = pa.Codec.detect(path)
    except TypeError, ValueError:  # The suffix names no compression.
        return (first_block.count(b"\n") + 1) * max(1, file_bytes / len(first_block))
    with pa.OSFile(str(path)) as file, pa.CompressedInputStream(file, codec.name) as stream:
        line_count = stream.read(_COMPRESSED_SAMPLE_BYTES).count(b"\n") + 1
        return float(line_count * file_bytes / file.tell())


class CsvSource:
    """A delimited UTF-8 file, optionally compressed."""

    def __init__(self, path: Path, first_block: bytes, expected_names: Collection[str]) -> None:
        header = find_header(path, first_block, expected_names)
        # For an empty line, the parser allocates a cell in every column, including ignored ones.
        line_count = first_block.count(b"\n")
        check_memory_limit(
            8.0 * line_count * header.column_count,
            f"Parsing {line_count:,} lines of {path} into {header.column_count:,} columns",
            "remove its empty lines",
        )
        self.table = ParsedTable(path=path, header_row=header.row_number)
        self.estimated_row_count = _estimate_row_count(path, first_block)
        self.column_names = header.column_names
        self.delimiter = header.delimiter
        self._header = header
        self._has_rows = header.data_offset < len(first_block)
        # pyarrow does not propagate an exception from `invalid_row_handler`.
        self._row_error: InputError | None = None

    def iter_batches(self, column_indices: list[int]) -> Iterator[list[ArrowArray]]:
        """Yield the columns at `column_indices` as strings. Malformed rows raise `InputError`."""
        self.table.skipped_rows.clear()
        if not self._has_rows:  # pyarrow rejects an empty stream.
            return
        with pa.input_stream(self.table.path) as stream:
            stream.read(self._header.data_offset)
            try:
                for batch in self._parse_batches(stream):
                    self._check_row_structure(batch.columns)
                    yield [self._decode_utf8(batch[index]) for index in column_indices]
            except pa.ArrowInvalid as error:
                raise self._row_error or self.table.make_row_error(
                    self.table.row_count,
                    f"parsing failed at or after this row ({error}). Check that no row is longer "
                    "than 2 MB, and that every quote is closed",
                ) from None

    def _parse_batches(self, stream: Any) -> Iterator[Any]:
        with self._record_decoding_errors():
            batches = iter(self._open_reader(stream))
        while True:
            with self._record_decoding_errors():  # The hook is global, so it must not span a yield.
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    @contextmanager
    def _record_decoding_errors(self) -> Iterator[None]:
        """pyarrow decodes an invalid row for its handler, and would print a failure to do so."""
        previous_hook = sys.unraisablehook

        def handle_unraisable(unraisable: Any) -> None:
            is_from_handler = unraisable.object == self._handle_invalid_row
            if is_from_handler and isinstance(error := unraisable.exc_value, UnicodeDecodeError):
                row_text = error.object.decode(errors="replace")[:80]
                self._row_error = make_encoding_error(f"{self.table.path}, in {row_text!r}")
            else:
                previous_hook(unraisable)

        sys.unraisablehook = handle_unraisable
        try:
            yield
        finally:
            sys.unraisablehook = previous_hook

    def _open_reader(self, stream: Any) -> Any:
        fields = list(map(str, range(self._header.column_count)))
        return pyarrow.csv.open_csv(
            stream,
            # The parser reports row numbers only when it is single-threaded.
            pyarrow.csv.ReadOptions(
                column_names=fields, block_size=_BLOCK_BYTES, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.binary())),
        )

    def _check_row_structure(self, columns: list[ArrowArray]) -> None:
        """Reject values in columns without a header, and quoted fields that contain rows."""
        for column_index, column in enumerate(columns):
            buffer = get_string_buffer(column)
            if column_index >= len(self.column_names) and buffer.strip():
                invalid_mask = pc.match_substring_regex(column, r"\S")
                cause = (
                    f"there is a value beyond the header's {len(self.column_names)} columns. "
                    f"Name its column, or quote any cell that contains {self.delimiter!r}"
                )
            elif b"\n" in buffer or b"\r" in buffer:
                # Multiline prose is valid. Unlike CSV rows, it has a space after each comma.
                delimiter_counts = pc.count_substring_regex(column, rf"[{self.delimiter}][^ ]")
                invalid_mask = pc.and_(
                    pc.match_substring_regex(column, r"[\r\n]"),
                    pc.greater_equal(delimiter_counts, max(2, len(columns) - 2)),
                )
                cause = _UNTERMINATED_QUOTE
            else:
                continue
            if (index := pc.index(invalid_mask, True).as_py()) >= 0:
                raise self.table.make_row_error(self.table.row_count + index, cause)

    def _handle_invalid_row(self, row: Any) -> str:
        """Tell pyarrow to skip a comment or blank row, or to fail on a wrong cell count."""
        is_comment = row.actual_columns == 1 and row.text.lstrip().startswith("#")
        if is_comment or not re.search(rf'[^\s"{re.escape(self.delimiter)}]', row.text):
            self.table.skipped_rows.append(row.number - 1)
            skipped_count = len(self.table.skipped_rows)
            if skipped_count <= max(_MAX_COMMENT_ROWS, 0.9 * row.number):
                return "skip"
            self._row_error = InputError(
                f"{self.table.path}: {skipped_count:,} of the first {row.number:,} rows are "
                f"comments or blank; expected at most {_MAX_COMMENT_ROWS:,}. Remove them."
            )
            return "error"
        if row.text.count('"') % 2 and "\n" in row.text:
            cause = _UNTERMINATED_QUOTE
        else:
            fix = (
                f"Quote any cell that contains {self.delimiter!r}"
                if row.actual_columns > row.expected_columns
                else "Keep the delimiters of empty cells"
            )
            cause = (
                f"{row.text[:80]!r} has a cell count of {row.actual_columns}; expected "
                f"{row.expected_columns}. {fix}"
            )
        row_number = self._header.row_number + row.number
        self._row_error = InputError(f"{self.table.path}, row {row_number}: {cause}.")
        return "error"

    def _decode_utf8(self, column: ArrowArray) -> ArrowArray:
        if get_string_buffer(column).isascii():
            return column.view(pa.string())
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid:
            valid = [cell.decode(errors="ignore").encode() == cell for cell in column.to_pylist()]
            row_number = self.table.get_row_number(self.table.row_count + valid.index(False))
            raise make_encoding_error(f"{self.table.path}, row {row_number}") from None
