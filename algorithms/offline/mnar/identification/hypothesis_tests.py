"""Hypothesis tests of the relation between the next state and the reward."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, chndtr

from bellmark.algorithms.common.grouping import (
    demean_by_group,
    map_to_parent_group,
    safe_divide,
)
from bellmark.envs.arrays import Array, Bools, Floats, Ints

#: With one degree of freedom this requires F > 10.8, the usual threshold for an instrument.
SIGNIFICANCE_LEVEL = 1e-3
#: A group inherits the pooled test's result unless it is significantly this many times weaker.
_MAX_STRENGTH_RATIO = 4


class IdentificationStatus(IntEnum):
    """What is known about a missing reward. All but the first two leave it unidentified."""

    BRIDGED = 0
    DETERMINED = 1
    NO_REWARD = 2
    UNRELATED = 3
    NO_SOLUTION = 4
    CENSORED = 5
    NEW_OUTCOME = 6


class ChiSquareTest(NamedTuple):
    """One statistic per group of rows, which is χ²-distributed if there is no relation."""

    statistic: Floats
    degrees_of_freedom: Floats
    row_count: Floats

    @property
    def p_value(self) -> Floats:
        probability = chdtrc(np.maximum(self.degrees_of_freedom, 1), np.maximum(self.statistic, 0))
        return np.where(self.degrees_of_freedom > 0, probability, 1.0)

    @property
    def is_significant(self) -> Bools:
        return self.p_value <= SIGNIFICANCE_LEVEL

    @property
    def strength(self) -> Floats:
        """The statistic's excess over its null expectation, per row."""
        return safe_divide(np.maximum(self.statistic - self.degrees_of_freedom, 0), self.row_count)

    def take(self, index: Ints) -> ChiSquareTest:
        return ChiSquareTest(*(column[index] for column in self))

    def is_consistent_with(self, pooled: ChiSquareTest) -> Bools:
        """Return whether each statistic is plausible under a relation similar to `pooled`."""
        expected = np.minimum(pooled.strength * self.row_count / _MAX_STRENGTH_RATIO, 1e6)
        probability = chndtr(
            np.maximum(self.statistic, 1e-3), np.maximum(self.degrees_of_freedom, 1), expected
        )
        return np.asarray((probability > SIGNIFICANCE_LEVEL) | (expected < 1))


class IdentificationReport(NamedTuple):
    status: Ints  # for the rows of all partitions in order
    #: The fraction of the observed rewards' variance, given (S, A), that S' explains.
    strength: float
    table: dict[str, Any]


def run_anova(group: Ints, level: Ints, deviation: Floats, group_count: int) -> ChiSquareTest:
    """Return a one-way analysis of variance in each `group`, over the levels nested in it."""
    level_group, size = map_to_parent_group(level, group), np.bincount(level)
    between = np.bincount(
        level_group, safe_divide(np.bincount(level, deviation) ** 2, size), group_count
    )
    total, row_count = (
        np.bincount(group, deviation**2, group_count),
        np.bincount(group, minlength=group_count),
    )
    level_counts = np.bincount(level_group, size > 0, group_count)
    degrees_of_freedom = np.where(total > 0, np.maximum(level_counts - 1, 0), 0.0)
    return ChiSquareTest(
        (row_count - 1) * safe_divide(between, total), degrees_of_freedom, row_count.astype(float)
    )


def run_sargan_test(group: Ints, bins: Ints, error: Floats, max_squared_error: Array) -> Bools:
    """Return by group whether Sargan's test rejects that `error`, b - R, has mean 0 in each bin.

    A rejection also needs an explained sum of squares above `max_squared_error`.
    """
    error = demean_by_group(group, error)
    misfit = run_anova(group, bins, error, max_squared_error.size)
    explained_fraction = safe_divide(misfit.statistic - misfit.degrees_of_freedom, misfit.row_count)
    return misfit.is_significant & (
        explained_fraction * np.bincount(group, error**2, max_squared_error.size)
        > max_squared_error
    )
