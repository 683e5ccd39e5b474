"""Whether the steps of a discrete log have the same rewards and dynamics, and so may be pooled.

The outcomes of a pair (its reward, its termination and two scores of its next state) are tested for
differences between steps, and for trends, both by pair and over all pairs.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaincc

from bellmark.algorithms.common.grouping import (
    demean_by_group,
    factorise,
    factorise_rows,
    map_to_parent_group,
    safe_divide,
)
from bellmark.algorithms.offline.engine.time_limits import detect_time_limit
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.policies import TablePolicy

#: The level of each of up to 16 tests. A wrong rejection only costs precision.
_POOLING_LEVEL = 2e-3
_WARNING_LEVEL = 2e-5
_MAX_WARNING_ROWS = 50_000
#: If every pair has this many rows at each step of its state, pooling gains almost no precision.
_MIN_CELL_ROWS = 5
#: Pooled steps each pass over the distinct transitions. This limits the product.
_MAX_POOLED_WORK = 5e8

_POOLING_WARNING = (
    "algo.pool=true, but the rewards or the dynamics differ between steps. The estimate is biased, "
    "and its interval excludes the bias: set algo.pool=false, or add the step to the state."
)


def select_pooling(data: Data) -> bool:
    """Return whether the default table pools the steps: if they are sparse and alike."""
    logs = data.logs
    if data.horizon is None or logs.max_episode_length == 1 or not _has_sparse_steps(logs):
        return False
    assert logs.state_count is not None
    transition_count = min(logs.row_count, logs.state_count**2 * (logs.action_count or 1))
    # An imputed next state is read at the horizon only if the steps are pooled.
    imputed = logs.next_state_imputed
    return (
        data.horizon * transition_count <= _MAX_POOLED_WORK
        and (imputed is None or bool((logs.lengths[imputed] < data.horizon).any()))
        and detect_time_limit(logs) is None
        and _is_target_defined_at_all_steps(data)
        and compute_min_p_value(logs) > _POOLING_LEVEL
    )


def get_pooling_warnings(data: Data) -> list[str]:
    """Return a warning for `algo.pool=true` if a sample of the episodes shows that steps differ."""
    logs = data.logs
    if data.horizon is None or logs.state_count is None:
        return []
    if (stride := 1 + logs.row_count // _MAX_WARNING_ROWS) > 1:
        logs = logs.select(np.arange(0, logs.episode_count, stride))
    return [_POOLING_WARNING] if compute_min_p_value(logs) < _WARNING_LEVEL else []


def compute_min_p_value(logs: Logs) -> float:
    """Return the smallest p-value of the tests that the steps of a discrete log are alike."""
    pair = factorise_rows(logs.state, logs.action)
    cells = _Cells(pair, logs.step)
    p_values = [cells.test(outcome) for outcome in _iter_transition_outcomes(logs)]
    if (mask := logs.observed).all():
        p_values.append(cells.test(logs.reward))
    elif mask.any():
        p_values.append(_Cells(factorise(pair[mask])[1], logs.step[mask]).test(logs.reward[mask]))
    return min(p_values)


def _has_sparse_steps(logs: Logs) -> bool:
    """Return whether a logged pair has few rows at a step at which its state is logged."""
    action_count = logs.action_count or 1
    shape = (logs.max_episode_length, logs.state_count or 1, action_count)
    if np.prod(shape, dtype=float) > 8 * logs.row_count + 1000:
        # Pooling changes nothing if each state is logged at one step only.
        return bool((map_to_parent_group(logs.state, logs.step)[logs.state] != logs.step).any())
    cell = logs.step * np.int64(shape[1])
    cell += logs.state
    cell *= action_count
    cell += logs.action
    counts = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    can_gain = (counts < counts.sum(axis=0)) & counts.any(axis=2, keepdims=True)
    return bool((can_gain & (counts < _MIN_CELL_ROWS)).any())


def _is_target_defined_at_all_steps(data: Data) -> bool:
    if not isinstance(data.target, TablePolicy):
        return data.target.stationary
    logs = data.logs
    is_defined = data.target.table[:, -1].any(axis=2).all(axis=0)
    return bool(
        is_defined[logs.state].all() and (is_defined[logs.next_state] | logs.terminal).all()
    )


def _iter_transition_outcomes(logs: Logs) -> Iterator[Floats]:
    if logs.terminated.any():
        yield logs.terminal.astype(float)
    state, size = logs.state[logs.observed], logs.state_count or 1
    reward_sums = np.bincount(state, logs.reward[logs.observed], size)
    mean_rewards = safe_divide(reward_sums, np.bincount(state, minlength=size))
    for scores in (mean_rewards, np.random.default_rng(0).random(size)):
        yield np.where(logs.terminal, 0.0, scores[logs.next_state])


class _Cells:
    """The rows by pair and by cell, a pair at one step."""

    def __init__(self, pair: Ints, step: Ints) -> None:
        self._pair, self._cell = pair, factorise_rows(pair, step)
        self._cell_pair = map_to_parent_group(self._cell, pair)
        self._cell_step = map_to_parent_group(self._cell, step)
        self._pair_counts, self._cell_counts = np.bincount(pair), np.bincount(self._cell)
        mean_step = np.bincount(pair, step) / self._pair_counts
        self._centred_step = self._cell_step - mean_step[self._cell_pair]

    def test(self, outcome: Floats) -> float:
        """Return the smallest p-value of the four tests of `outcome` [rows]."""
        pair, cell_pair, counts = self._pair, self._cell_pair, self._pair_counts
        # Subtracting one of a pair's outcomes makes a constant outcome exactly zero.
        reference = np.zeros(counts.size)
        reference[pair] = outcome
        residual = demean_by_group(pair, outcome - reference[pair])
        std = np.sqrt(safe_divide(np.bincount(pair, residual**2), counts - 1))
        scores = residual * safe_divide(np.ones(std.size), std)[pair]
        kurtosis = np.maximum(np.bincount(pair, np.square(scores**2)) / counts - 3, 0.0)
        sums, varies = np.bincount(self._cell, scores), std > 0

        cell_counts = np.bincount(cell_pair)
        degrees_of_freedom = float((cell_counts - 1) @ varies)
        imbalance = np.bincount(cell_pair, 1 / self._cell_counts) - cell_counts**2 / counts
        variance = 2 * degrees_of_freedom + float(kurtosis @ imbalance)
        statistic = float(sums**2 @ (1 / self._cell_counts))
        p_values = [_compute_p_value(statistic, degrees_of_freedom, variance)]
        rows = np.where(varies[cell_pair], self._cell_counts, 0)
        for group, covariate in (
            (cell_pair, self._centred_step),
            (np.zeros_like(cell_pair), self._centred_step),
            (self._cell_step, np.ones(cell_pair.size)),
        ):
            norms = np.bincount(group, rows * covariate**2)
            statistic = safe_divide(np.bincount(group, sums * covariate) ** 2, norms).sum()
            excess = np.bincount(group, rows * kurtosis[cell_pair] * np.square(covariate**2))
            degrees_of_freedom = float(np.count_nonzero(norms))
            variance = 2 * degrees_of_freedom + safe_divide(excess, norms**2).sum()
            p_values.append(_compute_p_value(statistic, degrees_of_freedom, variance))
        return min(p_values)


def _compute_p_value(statistic: float, mean: float, variance: float) -> float:
    """Return the upper tail of the gamma distribution with this `mean` and `variance`."""
    return float(gammaincc(mean**2 / variance, statistic * mean / variance)) if mean else 1.0
