"""Validating sums of rounded probabilities: 3 × 0.333 is accepted as 1, and 0.5 + 0.49 is not."""

import numpy as np

from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.mdp.model import SUM_TOLERANCE
from bellmark.envs.readers.tables.labels import suggest_label
from bellmark.envs.readers.tables.table import ParsedTable

_MAX_ROUNDING_ERROR = 0.025
_MAX_LISTED_ROWS = 6


def compute_rounding_tolerance(probabilities: Floats, groups: Ints, group_count: int) -> Floats:
    """Return the maximum rounding error of each group's sum: [group_count].

    `groups` has the group index of each of `probabilities`. Multiples of 0.05 are treated as
    exact. Other values are assumed to be rounded to two decimals, or else rounded or truncated to
    the maximum number of decimals in their group.
    """
    sums = np.bincount(groups, probabilities, group_count)
    inexact_mask = (np.abs(sums - 1) > SUM_TOLERANCE)[groups] & np.isfinite(probabilities)
    probabilities = probabilities[inexact_mask].clip(-2, 2)  # Invalid values must not overflow.
    groups = groups[inexact_mask]
    error_per_value = np.full(group_count, 0.005)
    for decimal_count in range(2, 8):
        has_more_decimals = ~_is_multiple(probabilities, 10.0**-decimal_count)
        error_per_value[groups[has_more_decimals]] = 10.0 ** -(decimal_count + 1)
    rounded_counts = np.bincount(groups, ~_is_multiple(probabilities, 0.05), group_count)
    tolerance: Floats = np.clip(
        0.999 * error_per_value * rounded_counts, SUM_TOLERANCE, _MAX_ROUNDING_ERROR
    )
    return tolerance


def normalise_probabilities(table: ParsedTable, groups: Ints, *group_columns: str) -> Floats:
    """Return the `probability` column, scaled to sum to 1 within each group: [rows].

    `groups` [rows] encodes `group_columns`. Raises `InputError` for a negative probability, or a
    sum whose difference from 1 exceeds the rounding tolerance.
    """
    probabilities = table.values["probability"]
    table.raise_first_invalid(
        probabilities < 0,
        lambda row: (
            f"{table.format_cells(row, *group_columns)} has a negative probability, "
            f"{probabilities[row]:g}; expected at least 0"
        ),
    )
    sums = np.bincount(groups, probabilities)
    invalid_mask = np.abs(sums - 1) > compute_rounding_tolerance(probabilities, groups, sums.size)

    def format_cause(row: int) -> str:
        rows = np.flatnonzero(groups == groups[row])
        row_numbers = [str(table.get_row_number(int(index))) for index in rows[:_MAX_LISTED_ROWS]]
        if rows.size > _MAX_LISTED_ROWS:
            row_numbers.append("...")
        noun = "rows" if rows.size > 1 else "row"
        hints = "".join(_suggest_label(table, row, column) for column in group_columns)
        return (
            f"the probabilities of {table.format_cells(row, *group_columns)} sum to "
            f"{sums[groups[row]]:.7g}, not 1 ({noun} {', '.join(row_numbers)}).{hints}"
        )

    table.raise_first_invalid(invalid_mask[groups], format_cause)
    normalised: Floats = probabilities / sums[groups]
    return normalised


def _suggest_label(table: ParsedTable, row: int, column: str) -> str:
    """Return a hint if the row's label may be a typo, which would split its group in two."""
    if column not in table.labels:
        return ""
    label = table.labels[column].get_label(row)
    return suggest_label(label, [name for name in table.labels[column].names if name != label])


def _is_multiple(values: Floats, unit: float) -> Bools:
    # The relative tolerance accepts decimals that were stored as float32.
    mask: Bools = np.abs(values - unit * np.rint(values / unit)) <= 1e-7 * np.abs(values)
    return mask
