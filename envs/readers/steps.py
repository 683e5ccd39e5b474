"""The `step` column, which may be 0-based or 1-based."""

import numpy as np

from bellmark.envs.arrays import Ints
from bellmark.envs.readers.tables.table import ParsedTable


def get_step_origin(table: ParsedTable) -> int:
    """Return the minimum of the `step` column. Raises `InputError` unless it is 0 or 1."""
    steps = table.values["step"]
    origin = int(steps.min())
    if origin not in (0, 1):
        raise table.make_row_error(
            steps.argmin(), f"the minimum step is {origin}; expected 0 or 1. Renumber the steps"
        )
    return origin


def get_layer_indices(table: ParsedTable) -> tuple[Ints, int]:
    """Return the 0-based step of each row, and the step count: 1 without a `step` column.

    Raises `InputError` if the steps are not consecutive.
    """
    if "step" not in table:
        return np.zeros(table.row_count, np.int64), 1
    layers = table.values["step"] - get_step_origin(table)
    unique_layers = np.unique(layers)
    table.raise_first_invalid(
        np.searchsorted(unique_layers, layers) != layers,
        lambda row: (
            f"{table.format_cells(row, 'step')} is listed, but an earlier step has no rows. "
            "Number the steps consecutively"
        ),
    )
    return layers, unique_layers.size
