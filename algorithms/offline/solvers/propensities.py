"""The behaviour policy's probability of each logged action: from the log, or else estimated."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from bellmark.algorithms.common.grouping import factorise_rows
from bellmark.algorithms.offline.approximation.kernel_tuning import (
    KernelFit,
    sample_tuning_rows,
    tune_kernel,
)
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.support.cache import ThreadSafeLruCache

#: A step's action frequencies are shrunk towards those of all steps, which count as this many rows.
_PRIOR_ROWS = 10
#: An action is unsupported in a region if it was not taken in this many rows there.
_MIN_UNSUPPORTED_ROWS = 250
_LANDMARK_COUNT = 64
_MAX_FITTED_ROWS = 100_000
_CHUNK_ROWS = 1 << 14
_CACHE = ThreadSafeLruCache(4)


class Propensities(NamedTuple):
    values: Floats  # [rows]: μ(a|s) of the logged action
    #: [rows, actions]: true where μ is detectably zero. It is None for discrete states.
    unsupported: Bools | None = None


def get_propensities(data: Data) -> Propensities:
    """Return the logged propensities, or an estimate that estimators on one log share."""
    logs = data.logs
    if logs.state_count is not None:
        return Propensities(
            _compute_frequencies(logs) if logs.propensity is None else logs.propensity
        )
    if logs.propensity is None:
        return _CACHE.get_or_compute(data.log_hash, lambda: _fit_classifier(data))
    is_other_action = logs.action[:, None] != np.arange(logs.action_count or 1)
    return Propensities(logs.propensity, is_other_action & (logs.propensity[:, None] >= 1))


def _compute_frequencies(logs: Logs) -> Floats:
    def count_equal_rows(*columns: Ints) -> Ints:
        index = factorise_rows(*columns)
        return np.bincount(index)[index]

    prior = count_equal_rows(logs.state, logs.action) / count_equal_rows(logs.state)
    counts = count_equal_rows(logs.step, logs.state, logs.action) + _PRIOR_ROWS * prior
    return counts / (count_equal_rows(logs.step, logs.state) + _PRIOR_ROWS)


def _fit_classifier(data: Data) -> Propensities:
    """Regress the actions' indicators on a validated kernel, then calibrate the held-out scores.

    Isotonic calibration keeps 1/μ finite without a clipping threshold (van der Laan et al., 2024).
    """
    logs, rng = data.logs, data.rng()
    one_hot = np.eye(logs.action_count or 1)
    rows, step_block = sample_tuning_rows(logs, rng)
    points, targets, zeros = logs.state[rows], one_hot[logs.action[rows]], np.zeros_like(rows)
    block = step_block[logs.step]
    fit = tune_kernel(points, block[rows], zeros, lambda _: targets, _LANDMARK_COUNT, rng)
    if KernelFit(fit.basis, points, zeros, zeros).compute_loss(targets) < fit.compute_loss(targets):
        block = np.zeros_like(block)

    rows = np.union1d(rows, rng.permutation(logs.row_count)[:_MAX_FITTED_ROWS])
    fit = KernelFit(fit.basis, logs.state[rows], block[rows], np.zeros_like(rows))
    targets, scores = one_hot[logs.action[rows]], np.empty((logs.row_count, len(one_hot)))
    propensities, unsupported = np.empty(logs.row_count), np.zeros(scores.shape, bool)
    for index, [(_, fitted, path)] in enumerate(fit.paths):
        penalty, block_rows = fit.select_penalty(index, targets), np.flatnonzero(block == index)
        coefficients = path.fit(targets[fitted], penalty)
        for chunk in np.split(block_rows, range(_CHUNK_ROWS, block_rows.size, _CHUNK_ROWS)):
            scores[chunk] = fit.basis(logs.state[chunk]) @ coefficients
        errors = path.compute_errors(targets[fitted])[:, penalty].T
        scores[rows[fitted]] = targets[fitted] - errors
        for action, action_scores in enumerate(scores[block_rows].T):
            is_taken = logs.action[block_rows] == action
            probabilities = _calibrate(action_scores, is_taken)
            propensities[block_rows[is_taken]] = probabilities[is_taken]
            if (probabilities == 0).sum() >= min(_MIN_UNSUPPORTED_ROWS, block_rows.size / 4):
                unsupported[block_rows, action] = probabilities == 0
    return Propensities(propensities, unsupported)


def _calibrate(scores: Floats, labels: Bools) -> Floats:
    """Return the isotonic regression of `labels` on `scores`, [rows]."""
    _, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(index, labels) / counts, weights=counts)
    return np.asarray(fit.x[index], float)
