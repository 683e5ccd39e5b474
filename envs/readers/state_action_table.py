"""A table `state,action,VALUE` that uses the labels of a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.readers.tables.labels import suggest_label
from bellmark.envs.readers.tables.reader import ColumnType, read_table
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError, format_value

_MAX_LISTED_LABELS = 5


def read_state_action_values(
    path: Path,
    mdp: Mdp,
    column: str,
    *,
    within: tuple[float, float] = (-np.inf, np.inf),
) -> Floats:
    """Return `column` of the table at `path` as an array [S, A], indexed like `mdp`.

    Unavailable actions, and the added terminal state, have the value 0.

    Raises:
        InputError: A label is unknown, an available state-action pair is missing or duplicated,
            an unavailable one has a nonzero value, or a value is outside the closed interval
            `within`.
    """
    table = read_table(
        path, {"state": ColumnType.LABEL, "action": ColumnType.LABEL, column: ColumnType.NUMBER}
    )
    state_labels = list(map(mdp.get_state_label, range(mdp.state_count)))
    action_labels = list(map(mdp.get_action_label, range(mdp.action_count)))
    states = map_labels_to_indices(table, "state", state_labels)
    actions = map_labels_to_indices(table, "action", action_labels)
    row_values = table.values[column]
    min_value, max_value = within
    table.raise_first_invalid(
        (row_values < min_value) | (row_values > max_value),
        lambda row: (
            f"{table.format_cells(row, column)} is out of range; expected {min_value:g} to "
            f"{max_value:g}"
        ),
    )
    table.check_unique_keys(states.astype(np.int64) * mdp.action_count + actions, "state", "action")
    available_mask = mdp.available.any(axis=0)
    table.raise_first_invalid(
        ~available_mask[states, actions] & (row_values != 0),
        lambda row: (
            f"{table.format_cells(row, 'state', 'action')} is not available in the model. "
            "Remove the row"
        ),
    )
    missing_mask = np.array(available_mask)
    missing_mask[states, actions] = False
    if missing_mask[: mdp.terminal].any():
        state, action = np.argwhere(missing_mask)[0]
        raise InputError(
            f"{path} has no row for state {format_value(state_labels[state])}, action "
            f"{format_value(action_labels[action])}. Give a {column} for every available "
            "state-action pair."
        )
    values = np.zeros(available_mask.shape)
    values[states, actions] = row_values
    return values


def map_labels_to_indices(table: ParsedTable, column: str, model_labels: Sequence[str]) -> Ints:
    """Return the index of each row's label in `model_labels`, or raise `InputError`."""
    labels = table.labels[column]
    indices = labels.map_codes(model_labels)
    examples = ", ".join(map(format_value, model_labels[:_MAX_LISTED_LABELS]))
    if len(model_labels) > _MAX_LISTED_LABELS:
        examples += ", ..."
    table.raise_first_invalid(
        indices < 0,
        lambda row: (
            f"the model has no {table.format_cells(row, column)}; expected one of {examples}."
            + suggest_label(labels.get_label(row), model_labels)
        ),
    )
    return indices
