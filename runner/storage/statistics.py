"""Means and Student-t intervals over seeds."""

from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from bellmark.envs.arrays import Floats


def compute_mean_sem_count(values: Floats) -> Floats:
    """Return [3, ...]: mean, standard error and count over axis 0. NaN is a missing value."""
    has_value = ~np.isnan(values)
    count = has_value.sum(axis=0)
    with np.errstate(all="ignore"):  # One seed has no error, and a diverged one no finite mean.
        mean = np.where(has_value, values, 0).sum(axis=0) / count
        squared_deviations = np.where(has_value, values - mean, 0) ** 2
        standard_error = np.sqrt(squared_deviations.sum(axis=0) / (count - 1) / count)
    return np.array([mean, standard_error, count])


def compute_t_half_width(standard_error: Any, count: Any, level: float = 0.95) -> Any:
    """Return the half-width of the Student-t interval at `level`; NaN where `count` is 1."""
    distinct_counts, inverse = np.unique(count, return_inverse=True)
    return (
        stdtrit(distinct_counts - 1, (1 + level) / 2)[inverse].reshape(np.shape(count))
        * standard_error
    )
