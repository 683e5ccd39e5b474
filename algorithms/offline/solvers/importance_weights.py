"""Importance weights: c_h, the product of π(a_t|s_t) / μ(a_t|s_t) over an episode's steps to h.

A censored episode has weight zero after its last row. The episodes that continue take its weight,
by the inverse of their probability of continuing.
"""

import numpy as np

from bellmark.algorithms.offline.inference.intervals import Interval, compute_size_biased_mean
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.censoring import find_censored_episodes, fit_continuation
from bellmark.algorithms.offline.solvers.propensities import get_propensities
from bellmark.envs.arrays import Floats

_CHUNK_ROWS = 1 << 16


def compute_action_ratios(data: Data) -> Floats:
    """Return π(a|s) / μ(a|s) for each row."""
    logs = data.logs
    probabilities = np.empty(logs.row_count)
    for start in range(0, logs.row_count, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        probabilities[rows] = data.target.probability_of(
            logs.state[rows], logs.action[rows], logs.step[rows], logs.previous_observed[rows]
        )
    return probabilities / get_propensities(data).values


class ImportanceWeights:
    """The weights c_h, kept as logarithms so that long episodes neither overflow nor vanish."""

    def __init__(self, data: Data) -> None:
        self.data, logs = data, data.logs
        with np.errstate(divide="ignore"):
            log_weights = np.log(compute_action_ratios(data))
        self.is_censored = find_censored_episodes(logs)
        if self.is_censored.any():
            log_weights[1:] -= np.log(fit_continuation(logs, self.is_censored)[:-1])
        for rows in logs.rows_by_step[1:]:
            log_weights[rows] += log_weights[rows - 1]
        last_rows = logs.episode_start[1:] - 1
        is_last_row = np.zeros(logs.row_count, bool)
        is_last_row[last_rows] = ~self.is_censored
        #: Each row's weight over its step's total, which includes the episodes that have ended.
        self.normalised = np.zeros(logs.row_count)
        log_totals, squares, ended_log_total, ended_log_squares = [], [], -np.inf, -np.inf
        for rows in logs.rows_by_step:
            step_log_weights = log_weights[rows]
            total = float(np.logaddexp(ended_log_total, _log_sum_exp(step_log_weights)))
            log_totals.append(total)
            if total > -np.inf:
                self.normalised[rows] = normalised = np.exp(step_log_weights - total)
                squares.append(normalised @ normalised + np.exp(ended_log_squares - 2 * total))
            else:
                squares.append(np.inf)
            last_log_weights = step_log_weights[is_last_row[rows]]
            ended_log_total = float(np.logaddexp(ended_log_total, _log_sum_exp(last_log_weights)))
            ended_log_squares = float(
                np.logaddexp(ended_log_squares, _log_sum_exp(2 * last_log_weights))
            )
        self.last_log = np.where(self.is_censored, -np.inf, log_weights[last_rows])
        self.log_total = np.array(log_totals)
        #: Each episode's last weight, over their total.
        self.final = (
            np.exp(self.last_log - ended_log_total)
            if ended_log_total > -np.inf
            else np.zeros(logs.episode_count)
        )
        #: The mean weight and the effective sample size at each step.
        self.mean = np.exp(np.minimum(self.log_total - np.log(logs.episode_count), 300))
        self.ess = 1 / np.array(squares)
        self.discount = data.gamma ** np.arange(logs.max_episode_length)

    def sum_by_episode(self, terms: Floats) -> Floats:
        sums: Floats = np.add.reduceat(terms, self.data.logs.episode_start[:-1])
        return sums

    def compute_size_biased_mean(self, per_decision: bool = True) -> float:
        """Return the typical weight of one reward in the value."""
        logs = self.data.logs
        normalised = self.normalised if per_decision else self.final[logs.episode]
        return compute_size_biased_mean(normalised * self.discount[logs.step])

    def compute_uncovered_mass(self, *, per_decision: bool = True) -> float:
        """The shortfall in the mean weight that sampling noise does not explain."""
        episode_count = self.data.logs.episode_count
        relative_variance = np.maximum(1 / np.maximum(self.ess, 1.0) - 1 / episode_count, 0.0)
        by_step = 1 - self.mean * (1 + 4 * np.sqrt(relative_variance))
        shortfall = float((by_step * (self.discount if per_decision else 1.0)).max())
        return shortfall if shortfall > 1e-9 else 0.0

    def widen_for_missing_weight(self, interval: Interval, assumed_returns: Floats) -> Interval:
        """Widen `interval` by the worst case over the shortfall of the mean weight from 1.

        `assumed_returns` is [steps]: the return that the estimate assumes from each step on.
        """
        shortfall = np.maximum.accumulate(np.maximum(1 - self.mean, 0.0))
        uncovered_mass = self.discount * np.diff(shortfall, prepend=0.0)
        low, high = np.array(
            [self.data.bounds.get_return_range(step) for step in range(uncovered_mass.size)]
        ).T
        return interval.shift_limits(
            float(uncovered_mass @ np.minimum(low - assumed_returns, 0)),
            float(uncovered_mass @ np.maximum(high - assumed_returns, 0)),
        )


def _log_sum_exp(logs: Floats) -> float:
    """`scipy.special.logsumexp` is 3 to 15 times slower, and this runs three times per step."""
    max_log = float(logs.max(initial=-np.inf))
    return max_log + float(np.log(np.exp(logs - max_log).sum())) if max_log > -np.inf else max_log
