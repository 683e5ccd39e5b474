"""The states and next states of a log, sorted by episode. Absent next states are derived."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.readers.covariates import (
    Covariate,
    check_category_count,
    encode_covariates,
    get_column_slices,
)
from bellmark.envs.readers.episodes import EpisodeIndex
from bellmark.envs.readers.imputation import impute_continuous, impute_discrete
from bellmark.envs.readers.log_columns import CovariateColumns
from bellmark.envs.readers.tables.labels import (
    argsort_natural,
    merge_labels,
    parse_float_labels,
    parse_labels,
)
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError

_LABEL_SAMPLE_SIZE = 100


class States(NamedTuple):
    state: Array  # [rows] or [rows, d]
    next_state: Array
    imputed_mask: Bools  # [episodes]: whether the last next state is imputed
    labels: list[str] | None = None  # of a discrete state
    covariates: Sequence[Covariate] = ()  # of a continuous state


class StateReader:
    """Reads the states of `table`. Every method raises `InputError` for invalid states.

    `terminated` is [episodes], and `action` [rows] is sorted. `is_end_known` is whether a column
    or `env.short` says how episodes end: otherwise an empty next state may mean termination.
    """

    def __init__(
        self,
        table: ParsedTable,
        episodes: EpisodeIndex,
        terminated: Bools,
        action: Ints,
        is_end_known: bool,
    ) -> None:
        self._table, self._episodes, self._terminated = table, episodes, terminated
        self._action, self._is_end_known = action, is_end_known
        self._last_rows = episodes.offsets[1:] - 1

    def read_discrete(self) -> States:
        """Return indices of the labels in `state` and `next_state`, in natural order."""
        table, episodes, last_rows = self._table, self._episodes, self._last_rows
        _check_states_are_categorical(table)
        state, next_state = table.labels["state"], table.labels.get("next_state")
        labels = state.categories
        if next_state:
            nonterminal_mask = np.ones(table.row_count, bool)
            nonterminal_mask[episodes.last_rows[self._terminated]] = False
            if not self._are_last_next_states_missing():
                labels = merge_labels(labels, next_state.get_used_labels(nonterminal_mask))
        labels = labels.take(argsort_natural(labels))
        states = episodes.sort_column(state.map_codes(labels))
        if next_state:
            next_states = episodes.sort_column(next_state.map_codes(labels))
            self._check_not_empty("next_state", episodes.sort_column(next_state.codes < 0))
            self._check_continuity(next_states[:-1] != states[1:], "state", "next_state")
        else:
            next_states = np.roll(states, -1)
            next_states[last_rows] = -1
        imputed_mask = (next_states[last_rows] < 0) & ~self._terminated
        if imputed_mask.any():
            next_states[last_rows[imputed_mask]] = impute_discrete(
                states,
                self._action,
                next_states,
                episodes.offsets,
                self._get_donor_mask(imputed_mask),
                np.flatnonzero(imputed_mask),
            )
        np.maximum(next_states, 0, out=next_states)
        return States(states, next_states, imputed_mask, labels=labels.to_pylist())

    def read_continuous(self, columns: Sequence[CovariateColumns]) -> States:
        """Return the matrices that encode `columns`, and remove those from the table."""
        covariates, values, next_values, unknown_masks = zip(
            *map(self._read_covariate, columns), strict=True
        )
        state = encode_covariates(covariates, values)
        del values
        next_state = encode_covariates(covariates, next_values)
        imputed_mask = np.logical_or.reduce(unknown_masks)
        for names, mask, column in zip(columns, unknown_masks, next_values, strict=True):
            if names.next:  # Beside unknown next values, an empty one is unknown too.
                mask |= imputed_mask & np.isnan(column[self._last_rows])
        del next_values
        if imputed_mask.any():
            rows = self._last_rows[imputed_mask]
            donor_mask = self._get_donor_mask(imputed_mask)
            imputed = impute_continuous(state, self._action, next_state, donor_mask, rows)
            for mask, columns_slice in zip(
                unknown_masks, get_column_slices(covariates), strict=True
            ):
                selected = mask[imputed_mask]
                next_state[rows[selected], columns_slice] = imputed[selected, columns_slice]
        return States(state, next_state, imputed_mask, covariates=covariates)

    def _are_last_next_states_missing(self) -> bool:
        """Return whether every truncated episode ends in a label such as `NA`, as R writes it."""
        state, next_state = self._table.labels["state"], self._table.labels["next_state"]
        rows = self._episodes.last_rows[~self._terminated]
        return bool(
            next_state.find_missing_rows()[rows].all() and not state.find_missing_rows().any()
        )

    def _read_covariate(self, names: CovariateColumns) -> tuple[Covariate, Floats, Floats, Bools]:
        """Return its encoding, values and next values, and whose last next value is unknown."""
        last_rows = self._last_rows
        categories, values, next_values = self._pop_values(names)
        empty_mask = np.isnan(values)
        has_empty_cells = bool(empty_mask.any())
        if next_values is None or names.next is None:
            next_values = np.roll(values, -1)
            next_values[last_rows] = values[last_rows]
            is_static = values.size > last_rows.size and np.array_equal(
                values, next_values, equal_nan=has_empty_cells
            )
            unknown_mask = np.zeros(last_rows.size, bool) if is_static else ~self._terminated
        else:
            next_empty_mask = np.isnan(next_values)
            unknown_mask = np.zeros(last_rows.size, bool)
            if has_empty_cells:  # An empty cell is then a value, which the next row must repeat.
                mismatch_mask = next_empty_mask[:-1] != empty_mask[1:]
                self._check_continuity(mismatch_mask, names.current, names.next)
            elif next_empty_mask.any():
                self._check_not_empty(names.next, next_empty_mask)
                next_values[next_empty_mask] = values[next_empty_mask]
                unknown_mask = next_empty_mask[last_rows] & ~self._terminated
            # Numeric columns may have been rounded differently.
            magnitude = max(np.fmax.reduce(values), -np.fmin.reduce(values))
            tolerance = 1e-3 * magnitude if categories is None else 0
            mismatch_mask = np.abs(next_values[:-1] - values[1:]) > tolerance
            self._check_continuity(mismatch_mask, names.current, names.next)
        fill_value = None
        if has_empty_cells and categories is None:
            fill_value = 0.0 if empty_mask.all() else float(np.median(values[~empty_mask]))
        covariate = Covariate(self._table.source_names[names.current], categories, fill_value)
        return covariate, values, next_values, unknown_mask

    def _pop_values(self, names: CovariateColumns) -> tuple[Array | None, Floats, Floats | None]:
        """Return the categories, if any, and the sorted values of each of the two columns."""
        table, sort_column = self._table, self._episodes.sort_column
        present_names = list(filter(None, names))
        label_names = [name for name in present_names if name in table.labels]
        categories, columns = None, {}
        if label_names:
            labels = merge_labels(*(table.labels[name].categories for name in label_names))
            name = table.source_names[names.current]
            check_category_count(table.header_location, name, len(labels))
            labels = labels.take(argsort_natural(labels))
            categories = parse_labels(labels.to_pylist())
            for name in label_names:
                codes = table.labels.pop(name).map_codes(labels)
                columns[name] = sort_column(np.where(codes < 0, np.nan, codes))
        for name in set(present_names) - set(label_names):
            columns[name] = sort_column(table.values.pop(name))
            if label_names and not np.isnan(columns[name]).all():
                raise InputError(
                    f"{table.header_location}: {table.source_names[name]} has numbers, but "
                    f"{table.source_names[label_names[0]]} has text; expected one type. List the "
                    "covariate under categorical in env.columns."
                )
        return categories, columns[names.current], columns.get(names.next or "")

    def _get_donor_mask(self, imputed_mask: Bools) -> Bools:
        donor_mask = np.ones(self._table.row_count, bool)
        donor_mask[self._last_rows[imputed_mask | self._terminated]] = False
        return donor_mask

    def _check_not_empty(self, column: str, empty_mask: Bools) -> None:
        """Allow the sorted rows of `empty_mask` only at the end of an episode of known type."""
        invalid_mask = empty_mask.copy()
        if self._is_end_known:
            invalid_mask[self._last_rows] = False
        if invalid_mask.any():
            raise self._table.make_row_error(
                int(self._episodes.get_file_row(int(invalid_mask.argmax()))),
                f"{self._table.get_display_name(column)} is empty, but the transition is not "
                "terminal. Give a value, or say how episodes end: with a terminated column, "
                "env.short=terminated or env.short=truncated",
            )

    def _check_continuity(self, mismatch_mask: Bools, column: str, next_column: str) -> None:
        """`mismatch_mask[i]` is true if sorted row i's next state differs from row i + 1's."""
        table = self._table
        mismatch_mask[self._last_rows[:-1]] = False
        if not mismatch_mask.any():
            return
        row, next_row = map(int, self._episodes.get_file_row(mismatch_mask.argmax() + np.arange(2)))
        cause = (
            f"{table.get_display_name(next_column)} of "
            f"{table.format_cells(row, 'episode', 'step')} is not the "
            f"{table.get_display_name(column)} of its next step, in row "
            f"{table.get_row_number(next_row)}"
        )
        if column in table.labels:
            next_state_cell = table.format_cells(row, next_column)
            cause += f" ({next_state_cell}, {table.format_cells(next_row, column)})"
        raise table.make_row_error(row, cause)


def _check_states_are_categorical(table: ParsedTable) -> None:
    """Reject a continuous state in the `state` column: as a label, no value would recur."""
    labels = table.labels["state"].categories
    if len(labels) <= max(_LABEL_SAMPLE_SIZE, table.row_count // 2):
        return
    numbers = parse_float_labels(labels[:_LABEL_SAMPLE_SIZE].to_pylist())
    if numbers is not None and (numbers % 1).any():
        raise InputError(
            f"{table.header_location}: state has {len(labels):,} distinct decimal numbers, which "
            "would be read as labels. Name a continuous state's column state_0, or set "
            f"'env.columns={{state:[{table.source_names.get('state', 'COLUMN')}]}}'."
        )
