"""A state of numeric, categorical and partly empty columns, as a matrix of finite numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from bellmark.envs.arrays import Array, Floats
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit

MAX_CATEGORIES = 1000
_BLOCK_ROWS = 1 << 14  # A block of states fits in the CPU cache.


class Covariate(NamedTuple):
    """How one column of a log is encoded. Its values are floats, with NaN for an empty cell.

    A numeric covariate has one column in the matrix and, if it has a `fill_value`, an indicator
    of empty cells. The values of a categorical one index `categories`, and it has an indicator
    for each.
    """

    name: str  # as the log spells it
    categories: Array | None = None
    fill_value: float | None = None

    @property
    def width(self) -> int:
        if self.categories is not None:
            return max(1, len(self.categories))
        return 1 if self.fill_value is None else 2

    def encode(self, values: Floats) -> Array:
        """Return `values` [rows] as [rows, width]."""
        if self.categories is not None:
            indicators: Array = values[:, None] == np.arange(self.width)
            return indicators
        if self.fill_value is None:
            return values[:, None]
        empty_mask = np.isnan(values)
        return np.column_stack([np.where(empty_mask, self.fill_value, values), empty_mask])

    def decode(self, matrix: Floats) -> Any:
        """Return the log's values, as an array or a Series, for `matrix` [rows, width]."""
        if self.categories is not None:
            codes = np.where(matrix.any(axis=1), matrix.argmax(axis=1), -1)
            return pd.Series(self.categories).reindex(codes).reset_index(drop=True)
        if self.fill_value is None:
            return matrix[:, 0]
        return np.where(matrix[:, 1] == 1, np.nan, matrix[:, 0])


def get_column_slices(covariates: Sequence[Covariate]) -> list[slice]:
    """Return the columns of the matrix that each of `covariates` occupies."""
    ends = np.cumsum([covariate.width for covariate in covariates]).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def check_category_count(location: str, name: str, category_count: int) -> None:
    """Raise `InputError` if the categorical covariate `name` has over `MAX_CATEGORIES` values."""
    if category_count > MAX_CATEGORIES:
        raise InputError(
            f"{location}: the covariate {name} has {category_count:,} categories; expected at "
            f"most {MAX_CATEGORIES:,}. Merge its rare values, or omit it from the state."
        )


def encode_covariates(covariates: Sequence[Covariate], columns: Sequence[Floats]) -> Floats:
    """Return the matrix [rows, total width]. Raises `InputError` if it exceeds the memory limit."""
    row_count, slices = len(columns[0]), get_column_slices(covariates)
    width = slices[-1].stop
    check_memory_limit(
        16.0 * row_count * width,  # The states and the next states.
        f"Encoding {row_count:,} states as {width:,} numbers each",
        "use fewer rows, covariates or categories",
    )
    matrix = np.empty((row_count, width))
    for start in range(0, row_count, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        for covariate, values, column_slice in zip(covariates, columns, slices, strict=True):
            matrix[rows, column_slice] = covariate.encode(values[rows])
    return matrix


def decode_covariates(covariates: Sequence[Covariate], matrix: Floats) -> list[Any]:
    """Return each covariate's values in the states `matrix`, as the log has them."""
    slices = get_column_slices(covariates)
    return [
        covariate.decode(matrix[:, column_slice])
        for covariate, column_slice in zip(covariates, slices, strict=True)
    ]
