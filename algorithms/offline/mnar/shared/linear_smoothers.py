"""The linear-smoother (dual) form of one step's regression.

A regression's prediction is linear in its targets, so the mean prediction over the input states is
Σ weight × target over the partition's rows. `compute_weights` returns those weights. The columns
are the replicates, then a copy of replicate 0 without fallback values for the pairs that the
partition lacks, which measures their occupancy.
"""

import numpy as np

from bellmark.algorithms.common.grouping import build_aggregation_matrix, safe_divide
from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.approximation.replicates import as_chunked
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.policies import Policy


def append_no_fallback_column(columns: Floats) -> Floats:
    return np.column_stack([columns, columns[:, 0]])


class TableSmoother:
    """Means by pair. A pair without rows falls back to its state's mean, then the overall mean."""

    def __init__(self, partition: RowPartition) -> None:
        pairs, self._pair = np.unique(
            partition.state.astype(np.int64) * partition.action_count + partition.action,
            return_inverse=True,
        )
        self._action = pairs % partition.action_count
        self._states, self._state = np.unique(pairs // partition.action_count, return_inverse=True)
        self._row_weight = append_no_fallback_column(partition.get_replicate_weights())
        self._count = build_aggregation_matrix(self._pair, pairs.size) @ self._row_weight
        self._by_state = build_aggregation_matrix(self._state, self._states.size)

    def compute_weights(
        self,
        target: Policy,
        step: int,
        state: Array,
        previous_observed: Array,
        input_weights: Floats,
    ) -> Floats:
        """Return the row weights [rows, columns] for `input_weights` [states, columns]."""
        state_count = self._states.size
        index = np.minimum(np.searchsorted(self._states, state), state_count - 1)
        slot = np.where(
            self._states[index] == state,
            np.where(previous_observed, index + state_count, index),
            2 * state_count,
        )
        state_weights = (build_aggregation_matrix(slot, 2 * state_count + 1) @ input_weights)[
            :-1
        ].reshape(2, state_count, -1)
        pair_weights = np.zeros_like(self._count)
        for observed, flag_weights in zip((False, True), state_weights, strict=True):
            probability = target.probabilities(self._states, step, observed)[
                self._state, self._action
            ]
            pair_weights += flag_weights[self._state] * probability[:, None]

        rate = safe_divide(pair_weights, self._count)
        no_fallback_rate = rate[:, -1].copy()
        uncovered_weights = state_weights.sum(axis=0) - self._by_state @ (rate * self._count)
        rate += safe_divide(uncovered_weights, self._by_state @ self._count)[self._state]
        rate += safe_divide(
            input_weights.sum(axis=0) - (rate * self._count).sum(axis=0), self._count.sum(axis=0)
        )
        rate[:, -1] = no_fallback_rate
        weights: Floats = rate[self._pair] * self._row_weight
        return weights


class RidgeSmoother:
    """Ridge regression in `function_class`, with one penalty per step."""

    def __init__(
        self, partition: RowPartition, function_class: FunctionClass, penalties: Floats
    ) -> None:
        self._function_class, self._penalties = function_class, penalties
        self._regression = partition.make_regression(function_class.design, extra_count=1)
        self._is_logged_action = np.bincount(partition.action, minlength=partition.action_count) > 0

    def compute_weights(
        self,
        target: Policy,
        step: int,
        state: Array,
        previous_observed: Array,
        input_weights: Floats,
    ) -> Floats:
        """Return the row weights [rows, columns] for `input_weights` [states, columns]."""
        probabilities = target.probabilities(state, step, previous_observed)
        moments = self._compute_moments(state, probabilities, input_weights)
        if not self._is_logged_action.all():
            logged = np.where(self._is_logged_action, probabilities, 0.0)
            moments[:, -1:] = self._compute_moments(state, logged, input_weights[:, -1:])
        weights = self._regression.compute_weights(moments, self._penalties[step])
        if self._function_class.is_validated:  # An action without rows takes the others' mean.
            weights[:, :-1] *= safe_divide(input_weights.sum(axis=0), weights.sum(axis=0))[:-1]
        return weights

    def _compute_moments(self, state: Array, probabilities: Floats, weights: Floats) -> Floats:
        if not len(state):
            return np.zeros((self._regression.feature_count, weights.shape[1]))
        actions = np.broadcast_to(np.arange(probabilities.shape[1]), probabilities.shape)
        design = self._function_class.build_expected_design(
            state, lambda _, rows: (actions[rows], probabilities[rows])
        )
        return as_chunked(design).rmatmat(weights)
