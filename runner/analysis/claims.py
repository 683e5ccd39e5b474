"""A paper's claim, evaluated on the results."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bellmark.runner.storage.csv_files import MissingResultsError


class Claim(NamedTuple):
    """A row of claims.csv: the statement, the measured value, the criterion and its outcome."""

    claim: str
    measured: float | str
    expected: str
    holds: bool | np.bool


def fit_log_log_slope(x: ArrayLike, y: ArrayLike) -> float:
    """Return the least-squares slope of log `y` against log `x`, both positive and of shape [n].

    Raises `MissingResultsError` if `x` has fewer than 2 distinct values.
    """
    if (distinct_count := np.unique(x).size) < 2:
        raise MissingResultsError(
            f"These runs have {distinct_count} distinct values of the swept key; expected at "
            "least 2 to fit a slope. Sweep more values."
        )
    return float(np.polyfit(np.log(np.asarray(x, float)), np.log(np.asarray(y, float)), 1)[0])
