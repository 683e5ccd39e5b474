"""Aggregating equal transitions, so that a pooled fit does not slow down with the log's size.

Pooled steps pass over every row once per step. Discrete rows with the same pair and next state
differ only in their rewards, so one row with the mean reward represents each group. Each reward's
deviation from that mean, `noise`, is added back for the interval.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.grouping import factorise
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs


class TransitionGroups(NamedTuple):
    rows: Ints  # one row of each group
    row_group: Ints


def group_equal_transitions(logs: Logs) -> TransitionGroups:
    """Group the rows of a discrete log by state, action, next state and termination."""
    assert logs.state_count is not None
    pair = factorise(logs.state.astype(np.int64) * (logs.action_count or 1) + logs.action)[1]
    outcome = np.where(logs.terminal, logs.state_count, logs.next_state)
    codes, row_group = factorise(pair * (logs.state_count + 1) + outcome)
    rows = np.empty(codes.size, np.int64)
    rows[row_group] = np.arange(logs.row_count)
    return TransitionGroups(rows, row_group)


class AggregatedRows:
    """Groups under regression weights. `row_fraction` is each row's fraction of its group's."""

    def __init__(self, groups: TransitionGroups, reward: Floats, weights: Floats) -> None:
        self._group = group = groups.row_group
        self.weights = np.asarray(np.bincount(group, weights), float)
        self.row_fraction = weights / np.where(self.weights > 0, self.weights, 1.0)[group]
        self.reward = np.asarray(np.bincount(group, self.row_fraction * reward), float)
        self.noise = reward - self.reward[group]
        #: Over each group, the sum of the squared row fractions.
        self.concentration = np.bincount(group, self.row_fraction**2)
        self._count, self._noise_sum = np.bincount(group), np.bincount(group, self.noise)
        self._noise_squares = float(self.noise @ self.noise)

    def sum_squared_residuals(self, residual: Floats) -> float:
        """The sum of the rows' squared residuals, given the groups' residuals."""
        return (
            float(residual @ (self._count * residual + 2 * self._noise_sum)) + self._noise_squares
        )

    def expand_residuals(self, residual: Floats, rows: Ints) -> Floats:
        """Return the residuals of `rows`, from the groups' `residual`."""
        row_values: Floats = residual[self._group[rows]] + self.noise[rows]
        return row_values

    def disaggregate(self, group_weights: Floats, power: float = 1.0) -> Floats:
        """Return each row's `row_fraction` ** `power` times the weight of its group."""
        return self.row_fraction**power * group_weights[self._group]

    def disaggregate_terms(self, terms: Floats, group_weights: Floats) -> Floats:
        """Return each row's weight × residual, from the groups' `terms` and `group_weights`."""
        row_values: Floats = (
            self.disaggregate(terms) + self.disaggregate(group_weights) * self.noise
        )
        return row_values
