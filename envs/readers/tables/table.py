"""The columns of a parsed table, and errors that give a row's number in the file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bellmark.envs.arrays import Array, Bools, Ints
from bellmark.envs.readers.aliases import find_suggestive_names
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import Labels
from bellmark.envs.support.errors import InputError, format_value


@dataclass
class ParsedTable:
    """The requested columns that a file contains, in file order, without empty rows.

    A row *index* is 0-based, in these columns. A row *number* is the one a spreadsheet displays.
    """

    path: Path | str
    """The file, or the name of a table in memory."""
    header_row: int
    """Row number of the header; 0 if the format has no header row."""
    row_count: int = 0
    values: dict[str, Array] = field(default_factory=dict)
    """Numeric, Boolean and datetime64 columns, each [row_count]."""
    labels: dict[str, Labels] = field(default_factory=dict)
    skipped_rows: list[int] = field(default_factory=list)
    """0-based positions, below the header, of the rows that the CSV parser skipped."""
    empty_rows: list[int] = field(default_factory=list)
    """0-based positions of the empty rows among those that the parser returned."""
    removed_rows: list[int] = field(default_factory=list)
    """The former indices of the rows that `remove_rows` removed."""
    ignored_columns: list[str] = field(default_factory=list)
    column_names: list[str] = field(default_factory=list)
    """The names of all columns, as the table spells them."""
    source_names: dict[str, str] = field(default_factory=dict)
    """The table's own name for each column that was read."""

    def __contains__(self, column: str) -> bool:
        return column in self.values or column in self.labels

    @property
    def header_location(self) -> str:
        return f"{self.path}, row {self.header_row}" if self.header_row else str(self.path)

    def get_display_name(self, column: str) -> str:
        """Return `column`, or the table's own name for it if that differs in more than style."""
        source_name = self.source_names.get(column, column)
        return column if normalise_column_name(source_name) == column else source_name

    def get_row_number(self, index: int) -> int:
        """Convert a row index to a row number."""
        for dropped_rows in (self.removed_rows, self.empty_rows, self.skipped_rows):
            next_row_indices = np.array(dropped_rows) - np.arange(len(dropped_rows))
            index += int(np.searchsorted(next_row_indices, index, "right"))
        return self.header_row + index + 1

    def remove_rows(self, row_mask: Bools) -> None:
        """Remove the rows of `row_mask`, once. The other rows keep their row numbers."""
        selected_mask = ~row_mask
        self.values = {name: values[selected_mask] for name, values in self.values.items()}
        self.labels = {
            name: labels.select_rows(selected_mask) for name, labels in self.labels.items()
        }
        self.removed_rows = np.flatnonzero(row_mask).tolist()
        self.row_count -= len(self.removed_rows)

    def make_row_error(self, index: int | np.integer[Any], cause: str) -> InputError:
        """Return the error `PATH, row NUMBER: cause.` for the row at `index`."""
        return InputError(
            f"{self.path}, row {self.get_row_number(int(index))}: {cause.rstrip('.')}."
        )

    def raise_first_invalid(self, invalid_mask: Bools, format_cause: Callable[[int], str]) -> None:
        """Raise `InputError` with `format_cause(index)` for the first row in `invalid_mask`."""
        if invalid_mask.any():
            index = int(invalid_mask.argmax())
            raise self.make_row_error(index, format_cause(index))

    def check_ignored_columns(self, meaning: str, fix: str) -> None:
        """Raise `InputError`, with `fix`, if the name of an ignored column suggests `meaning`."""
        if names := find_suggestive_names(self.ignored_columns, meaning):
            raise InputError(
                f"{self.header_location}: the column {names[0]} would be ignored. {fix}, and "
                "remove the column. If it has another meaning, rename it."
            )

    def check_unique_keys(self, keys: Ints, *key_columns: str) -> None:
        """Raise `InputError` for a duplicate in `keys` [row_count], which encode `key_columns`."""
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        self.raise_first_invalid(
            first_rows[groups] != np.arange(keys.size),
            lambda row: (
                f"{self.format_cells(row, *key_columns)} is already in row "
                f"{self.get_row_number(int(first_rows[groups[row]]))}. Remove one of the rows"
            ),
        )

    def format_cells(self, row: int, *columns: str) -> str:
        """Format a row as `state 'low', action 'wait'`. Absent `columns` are omitted."""
        cells = [f"{name} {self._format_cell(row, name)}" for name in columns if name in self]
        return ", ".join(cells)

    def _format_cell(self, row: int, column: str) -> str:
        if column in self.labels:
            return format_value(self.labels[column].get_label(row))
        value = self.values[column][row]
        if isinstance(value, np.datetime64):
            return str(np.datetime_as_string(value, "auto"))
        return f"{value:.15g}"
