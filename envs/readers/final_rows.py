"""A trajectory's final row, which has a state but no action or reward, as its last next state."""

from collections.abc import Sequence

import numpy as np

from bellmark.envs.arrays import Bools
from bellmark.envs.readers.episodes import EpisodeIndex
from bellmark.envs.readers.log_columns import CovariateColumns
from bellmark.envs.readers.tables.table import ParsedTable


def merge_final_rows(
    table: ParsedTable, episodes: EpisodeIndex, covariates: Sequence[CovariateColumns]
) -> tuple[EpisodeIndex, list[CovariateColumns]]:
    """Remove the final rows from `table`, after moving their states and flags to the previous rows.

    Returns `episodes` and `covariates` for the changed table. Raises `InputError` for any other
    row without an action.
    """
    final_mask = _find_final_rows(table, episodes)
    if not final_mask.any():
        return episodes, list(covariates)
    row_order = episodes.get_file_row(np.arange(table.row_count))
    successor_rows = np.empty(table.row_count, np.int64)
    successor_rows[row_order] = np.roll(row_order, -1)
    last_rows = episodes.last_rows
    for name in {"terminated", "truncated"} & table.values.keys():
        flags = table.values[name]
        table.values[name] = flags | (flags & final_mask)[successor_rows]

    def add_next_column(name: str) -> str:
        next_name = f"next_{name}"
        if name in table.labels:
            codes = table.labels[name].codes[successor_rows]
            codes[last_rows] = -1
            table.labels[next_name] = table.labels[name]._replace(codes=codes)
        else:
            table.values[next_name] = table.values[name][successor_rows]
            table.values[next_name][last_rows] = np.nan
        table.source_names[next_name] = f"the next {table.get_display_name(name)}"
        return next_name

    if not covariates and "next_state" not in table:
        add_next_column("state")
    covariates = [
        names._replace(next=names.next or add_next_column(names.current)) for names in covariates
    ]
    table.remove_rows(final_mask)
    new_rows = np.cumsum(~final_mask) - 1
    episodes = episodes._replace(
        offsets=episodes.offsets - np.cumsum(np.append(0, final_mask[last_rows])),
        row_order=new_rows[row_order[~final_mask[row_order]]],
    )
    return episodes, covariates


def _find_final_rows(table: ParsedTable, episodes: EpisodeIndex) -> Bools:
    action = table.labels["action"]
    missing_mask = action.find_missing_rows()
    if not missing_mask.any():
        return missing_mask
    last_mask = np.zeros(table.row_count, bool)
    last_mask[episodes.last_rows[np.diff(episodes.offsets) > 1]] = True
    final_mask: Bools = missing_mask & last_mask & np.isnan(table.values["reward"])
    if (missing_mask & ~final_mask).any():  # A label such as `None` is then an action.
        final_mask &= action.codes < 0
    table.raise_first_invalid(
        (action.codes < 0) & ~final_mask,
        lambda _: (
            f"{table.get_display_name('action')} is empty; expected a label. Only an episode's "
            "final state, after at least one step, may have no action, and then its reward must be "
            "empty too: a reward belongs in the row of the action that earned it"
        ),
    )
    return final_mask
