"""Sorting the rows of a log by episode and step, and inferring which episodes terminated."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from bellmark.envs.arrays import Array, Bools, Ints
from bellmark.envs.readers.log_columns import DONE_NAMES
from bellmark.envs.readers.tables.cell_parsing import ArrowArray
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import argsort_natural
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError

EpisodeEndType = Literal["terminated", "truncated"]
_MAPPING_FIX = "If the column only orders the steps, set 'env.columns={{step:{}}}'"


class EpisodeIndex(NamedTuple):
    """Episodes sorted by label, so that results do not depend on the file's row order."""

    offsets: Ints  # [episodes + 1]: the first sorted row of each episode, then the row count
    labels: ArrowArray  # [episodes]
    step_origin: int  # 0 or 1
    row_order: Ints | None  # [rows]: the file row of each sorted row; None if the file is sorted

    def sort_column(self, column: Array) -> Array:
        return column if self.row_order is None else column.take(self.row_order, axis=0)

    def get_file_row(self, sorted_rows: Ints | int) -> Ints:
        return np.asarray(sorted_rows) if self.row_order is None else self.row_order[sorted_rows]

    def find_step(self, column: Array, compare: np.ufunc) -> int | None:
        """Return the first file row with `compare(value, value at the previous step)`, or None."""
        values = self.sort_column(column)
        match_mask = compare(values[1:], values[:-1])
        match_mask[self.offsets[1:-1] - 1] = False
        return int(self.get_file_row(int(match_mask.argmax()) + 1)) if match_mask.any() else None

    @property
    def last_rows(self) -> Ints:
        """The file row of each episode's last step."""
        return self.get_file_row(self.offsets[1:] - 1)


def index_decisions(table: ParsedTable) -> EpisodeIndex:
    """Return an episode of one step for each row."""
    offsets = np.arange(table.row_count + 1)
    return EpisodeIndex(offsets, labels=pa.array(offsets[:-1]), step_origin=0, row_order=None)


def sort_episodes(table: ParsedTable, has_step_numbers: bool) -> EpisodeIndex:
    """Sort the rows by episode, and then by `step` or, without that column, by position.

    Raises `InputError` for a duplicate step or, with `has_step_numbers`, a missing one.
    """
    episode = table.labels["episode"]
    episode_order = argsort_natural(episode.categories)
    offsets = np.concatenate([[0], np.cumsum(np.bincount(episode.codes)[episode_order])])
    if has_step_numbers:
        step_origin = _convert_step_numbers(table)
        row_order = _order_by_step_number(table, episode_order, offsets, step_origin)
    else:
        step_origin, row_order = 0, _order_by_time(table, episode_order, offsets)
    return EpisodeIndex(
        offsets=offsets,
        labels=episode.categories.take(episode_order),
        step_origin=step_origin,
        row_order=row_order,
    )


def infer_terminated(
    table: ParsedTable, episodes: EpisodeIndex, end_type: EpisodeEndType | None
) -> Bools:
    """Return whether each episode terminated: [episodes].

    The source is the `terminated` or `truncated` column, or else `end_type` (the key `env.short`).
    Raises `InputError` if both are given, if neither is and episode lengths differ, or if a
    column is true before the last step of an episode.
    """
    last_rows = episodes.last_rows
    end_columns = [name for name in ("terminated", "truncated") if name in table]
    for name in end_columns:
        invalid_mask = table.values[name].copy()
        invalid_mask[last_rows] = False
        if invalid_mask.any():
            row = int(invalid_mask.argmax())
            raise table.make_row_error(
                row,
                f"{table.format_cells(row, 'episode', 'step')} is marked {name}, but the episode "
                f"has later steps. Set {name} only in the last row of an episode",
            )
    if end_columns and end_type:
        raise InputError(
            f"env.short={end_type} has no effect, because {table.path} has a column "
            f"{end_columns[0]}. Remove env.short."
        )
    if "terminated" in table:
        terminated = table.values["terminated"][last_rows]
        is_done = normalise_column_name(table.source_names["terminated"]) in DONE_NAMES
        if is_done and "truncated" in table:  # `done` marks both types of end.
            terminated &= ~table.values["truncated"][last_rows]
        return terminated
    if "truncated" in table:
        return ~table.values["truncated"][last_rows]
    lengths = np.diff(episodes.offsets)
    if "episode" not in table:
        return np.full(lengths.size, end_type != "truncated")
    if end_type is None and lengths.min() < lengths.max():
        row = int(last_rows[lengths.argmin()])
        raise table.make_row_error(
            row,
            f"{table.format_cells(row, 'episode')} ends after {lengths.min()} of {lengths.max()} "
            "steps, and there is no terminated or truncated column. Set env.short=terminated if "
            "episodes end in a terminal state, or env.short=truncated if only the logging stops",
        )
    return np.full(lengths.size, end_type == "terminated")


def _convert_step_numbers(table: ParsedTable) -> int:
    """Convert the `step` column to integers, and return its minimum, which must be 0 or 1."""
    steps = table.values["step"]
    fix = _MAPPING_FIX.format(table.get_display_name("step"))
    table.raise_first_invalid(
        (steps != np.rint(steps)) | (np.abs(steps) > 2**53),
        lambda row: f"{table.format_cells(row, 'step')} must be an integer. {fix}",
    )
    table.values["step"] = steps = steps.astype(np.int64)
    if (origin := int(steps.min())) not in (0, 1):
        raise table.make_row_error(
            steps.argmin(), f"the minimum step is {origin}; expected 0 or 1. {fix}"
        )
    return origin


def _order_by_time(table: ParsedTable, episode_order: Ints, offsets: Ints) -> Ints | None:
    rank_by_code = np.empty(episode_order.size, np.int32)
    rank_by_code[episode_order] = np.arange(episode_order.size)
    ranks = rank_by_code[table.labels["episode"].codes]
    times = table.values["step"] if "step" in table else np.arange(table.row_count)
    increase_mask = times[1:] > times[:-1]
    increase_mask[offsets[1:-1] - 1] = True
    if increase_mask.all() and (ranks[1:] >= ranks[:-1]).all():
        return None
    # Nonnegative floats have the order of their bits.
    keys = (times / 2 - times.min() / 2 if times.dtype.kind == "f" else times).view(np.int64)
    keys = keys - keys.min()
    if keys.min() < 0:  # Nanoseconds overflow after 292 years.
        keys = np.unique(times, return_inverse=True)[1]
    # The conversion to CSR is a counting sort by episode, and then a sort of each episode.
    matrix = csr_array(
        (np.arange(table.row_count), (ranks, keys)), shape=(episode_order.size, keys.max() + 1)
    )
    if matrix.nnz < table.row_count:
        order = np.lexsort((keys, ranks))
        index = int(((np.diff(ranks[order]) == 0) & (np.diff(keys[order]) == 0)).argmax())
        raise table.make_row_error(
            order[index + 1],
            f"{table.format_cells(int(order[index + 1]), 'episode', 'step')} is a duplicate of row "
            f"{table.get_row_number(int(order[index]))}. Remove one, or set "
            "'env.columns={step:null}' if the rows are in the order of their steps",
        )
    row_order: Ints = matrix.data
    return row_order


def _order_by_step_number(
    table: ParsedTable, episode_order: Ints, offsets: Ints, step_origin: int
) -> Ints | None:
    episode = table.labels["episode"]
    offset_by_code = np.empty_like(episode_order)
    offset_by_code[episode_order] = offsets[:-1] - step_origin
    sorted_rows = offset_by_code[episode.codes]
    sorted_rows += table.values["step"]
    # Every episode has consecutive steps if and only if sorted_rows is a permutation.
    file_rows = np.arange(table.row_count)
    if np.array_equal(sorted_rows, file_rows):
        return None
    row_order = np.full(table.row_count + 1, -1)  # The last element takes out-of-range rows.
    row_order[np.minimum(sorted_rows, table.row_count, out=sorted_rows)] = file_rows
    if row_order[:-1].min() < 0:
        raise _make_step_sequence_error(table, step_origin)
    return row_order[:-1]


def _make_step_sequence_error(table: ParsedTable, step_origin: int) -> InputError:
    episode_codes = table.labels["episode"].codes
    steps = table.values["step"]
    order = np.lexsort((steps, episode_codes))
    same_episode_mask = np.diff(episode_codes[order], prepend=-1) == 0
    expected_steps = np.where(same_episode_mask, np.roll(steps[order], 1) + 1, step_origin)
    index = int((steps[order] != expected_steps).argmax())
    row = int(order[index])
    cells = table.format_cells(row, "episode", "step")
    if steps[row] < expected_steps[index]:
        row_number = table.get_row_number(int(order[index - 1]))
        return table.make_row_error(row, f"{cells} is a duplicate of row {row_number}. Remove one")
    return table.make_row_error(
        row,
        f"{cells} is listed, but the episode has no step {expected_steps[index]}. Number the "
        f"steps of every episode consecutively from {step_origin}. "
        + _MAPPING_FIX.format(table.get_display_name("step")),
    )
