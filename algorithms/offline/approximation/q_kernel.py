"""The default class of Q for continuous states: a kernel that is validated on FQE's own targets.

Tuning runs FQE on a bounded sample, with consecutive steps pooled into a few blocks.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation.kernel_tuning import (
    PENALTIES,
    Kernel,
    KernelFit,
    sample_tuning_rows,
    tune_kernel,
)
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.support.cache import ThreadSafeLruCache

_MAX_BLOCK_ITERATIONS = 30
_CACHE = ThreadSafeLruCache(8)


class QKernel(NamedTuple):
    kernel: Kernel
    penalties: Floats  # [logged steps], on the sum of squares


def tune_q_kernel(data: Data, landmark_count: int) -> QKernel:
    """Return the validated kernel. Estimators on one log and target share it."""
    key = (data.content_hash, landmark_count)
    return _CACHE.get_or_compute(key, lambda: _tune(data, landmark_count))


def _tune(data: Data, landmark_count: int) -> QKernel:
    logs, rng = data.logs, data.rng()
    rows, step_block = sample_tuning_rows(logs, rng)
    if data.horizon is None:
        step_block[:] = 0
    bellman = _SampledBellmanEquation(data, rows, step_block)
    fit = tune_kernel(
        logs.state[rows],
        bellman.block,
        logs.action[rows],
        bellman.compute_targets,
        landmark_count,
        rng,
    )
    targets = bellman.compute_targets(fit)
    indices = [fit.select_penalty(block, targets) for block in range(len(fit.paths))]
    return QKernel(fit.basis.kernel, PENALTIES[indices][step_block])


class _SampledBellmanEquation:
    def __init__(self, data: Data, rows: Ints, step_block: Ints) -> None:
        logs = data.logs
        self.block = step_block[logs.step[rows]]
        self._reward, self._next_state = logs.reward[rows], logs.next_state[rows]
        has_next = ~logs.terminal[rows]
        if not data.target.stationary:  # It need not be defined past the horizon.
            has_next &= logs.step[rows] + 1 < (data.horizon or np.inf)
        next_rows = rows[has_next]
        #: γ π(a|s'), [rows, actions].
        self._continuation = np.zeros((rows.size, logs.action_count or 1))
        self._continuation[has_next] = data.gamma * data.target.probabilities(
            logs.next_state[next_rows], logs.step[next_rows] + 1, logs.observed[next_rows]
        )
        step_counts = np.bincount(step_block)
        if data.horizon is None:
            step_counts[0] = min(2 * data.objective.get_effective_horizon(), _MAX_BLOCK_ITERATIONS)
        self._iteration_counts = np.minimum(step_counts, _MAX_BLOCK_ITERATIONS)

    def compute_targets(self, fit: KernelFit) -> Floats:
        """Return r + γ q(s', π), [rows, 1], from the backward recursion in the class of `fit`."""
        next_features, targets = fit.basis(self._next_state), np.zeros((self.block.size, 1))
        theta, value_range = np.zeros((fit.width, self._continuation.shape[1])), (0.0, 0.0)
        for block in reversed(range(len(fit.paths))):
            mask = self.block == block
            features, continuation = next_features[mask], self._continuation[mask]
            for iteration in range(self._iteration_counts[block]):
                # Clipping to the previous targets' range keeps the recursion from diverging.
                next_values = (np.clip(features @ theta, *value_range) * continuation).sum(axis=1)
                targets[mask, 0] = values = self._reward[mask] + next_values
                if iteration.bit_count() <= 1:  # The targets change slowly after the first few.
                    penalty = fit.select_penalty(block, targets)
                theta[:], value_range = 0.0, (values.min(), values.max())
                theta[0] = values.mean()
                for action, rows, path in fit.paths[block]:
                    theta[:, action] = path.fit(targets[rows], penalty)[:, 0]
        return targets
