"""Function classes that are linear in their parameters: tabular, linear and kernel.

A class is built on the logged pairs that it will be fitted to. It provides their design matrix,
and that of any states with the action averaged under the target policy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.sparse

from bellmark.algorithms.common.grouping import factorise
from bellmark.algorithms.offline.approximation.design_matrices import (
    ChunkedDesign,
    DesignMatrix,
    IndexedDesign,
)
from bellmark.algorithms.offline.approximation.feature_maps import Basis
from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.support.memory import check_memory_limit

#: The features of a log are cached up to this many values, and recomputed beyond it.
_MAX_CACHED_FEATURES = 2e7

PairFeatures = Callable[[Array, Array], Floats]
#: (states, their indices among all input states) -> (actions, probabilities), both [rows, actions].
ActionDistribution = Callable[[Array, slice], tuple[Array, Floats]]


def get_sample_size(data: Data) -> int:
    """Return n: the number of episodes, or of transitions if there is no horizon."""
    return data.logs.row_count if data.horizon is None else data.logs.episode_count


class FunctionClass(ABC):
    design: DesignMatrix  # the pairs that it was built on
    #: Whether it is a table, which gives exactly zero to a pair that is absent from its rows.
    is_tabular = False
    #: Whether the class is known to contain the constant functions.
    has_constants = True
    ridge = 0.0
    #: Whether the first column of each group is unpenalised.
    has_free_intercept = False
    #: Whether it was chosen by validation, so that it extrapolates to every logged action.
    is_validated = False
    #: The `penalty` that predicts best, if validation chose the ridge.
    validated_penalty: float | None = None
    #: Whether the estimator's interval will allow for the class's bias by debiasing.
    is_debiased = False

    def __init__(self, data: Data) -> None:
        self.data = data

    @abstractmethod
    def build_expected_design(
        self, state: Array, get_distribution: ActionDistribution
    ) -> DesignMatrix:
        """Return the features of each state, averaged over `get_distribution`."""

    def compute_gram(self, weights: Floats, extra_ridge: float = 0.0) -> Gram:
        """Return ΦᵀWΦ + λI for the row weights `weights`, with `extra_ridge` added to λ."""
        blocks = self.design.compute_gram(weights)
        penalised = np.arange(blocks.shape[1]) >= self.has_free_intercept
        return Gram(blocks, np.where(penalised, self.ridge + extra_ridge, 0.0), self.is_validated)

    @property
    def penalty(self) -> float:
        """The ridge on the sum of squares, instead of on the mean."""
        return self.ridge * get_sample_size(self.data)

    def build_target_design(
        self, state: Array, step: int, previous_observed: Bools | None = None
    ) -> DesignMatrix:
        """Return φ(s, π) for each s in `state`, with the target policy of `step`.

        `previous_observed` is [rows]. It is for continuous states, if some rewards are missing.
        """
        target, default_flag = self.data.target, step > 0 or self.data.logs.first_observed

        def get_distribution(states: Array, rows: slice) -> tuple[Array, Floats]:
            observed = default_flag if previous_observed is None else previous_observed[rows]
            probabilities = target.probabilities(states, step, observed)
            return target.get_action_support(states, probabilities.shape[1]), probabilities

        return self.build_expected_design(state, get_distribution)

    def predict(self, theta: Floats, state: Array, action: Array) -> Floats:
        """Return φ(s, a)·`theta` for any pairs."""
        values = np.empty(len(state))
        for choice in np.unique(action):
            mask = action == choice
            values[mask] = self.build_expected_design(
                state[mask], _make_constant_policy(choice)
            ).matvec(theta)
        return values


class DiscreteClass(FunctionClass):
    """Discrete states: a table over the logged pairs, or features of each distinct pair."""

    def __init__(self, data: Data, state: Ints, action: Ints) -> None:
        super().__init__(data)
        self.action_count = data.logs.action_count or 1
        self.logged_pairs, self._index = factorise(
            state.astype(np.int64) * self.action_count + action
        )
        self.set_features(None)

    def set_features(self, features: PairFeatures | None) -> DiscreteClass:
        self.features, self.is_tabular = features, features is None
        self.design = IndexedDesign(
            self._index, None, self._get_features(self.logged_pairs), self.logged_pairs.size
        )
        return self

    def build_expected_design(
        self, state: Array, get_distribution: ActionDistribution
    ) -> DesignMatrix:
        states, index = factorise(state)
        actions, probabilities = get_distribution(states, slice(None))
        row, choice = np.nonzero(probabilities)
        pairs, action_probabilities = (
            states[row] * self.action_count + actions[row, choice],
            probabilities[row, choice],
        )
        if self.is_tabular:
            cell_pairs, column = self.logged_pairs, np.searchsorted(self.logged_pairs, pairs)
            is_logged = cell_pairs[np.minimum(column, cell_pairs.size - 1)] == pairs
            row, column, action_probabilities = (
                row[is_logged],
                column[is_logged],
                action_probabilities[is_logged],
            )
        else:
            cell_pairs, column = pairs, np.arange(pairs.size)
        csr_arrays = (
            action_probabilities,
            column,
            np.searchsorted(row, np.arange(states.size + 1)),
        )
        mixture = scipy.sparse.csr_array(csr_arrays, shape=(states.size, cell_pairs.size))
        return IndexedDesign(index, mixture, self._get_features(cell_pairs), cell_pairs.size)

    def _get_features(self, pairs: Ints) -> Floats | None:
        return (
            None if self.features is None else self.features(*np.divmod(pairs, self.action_count))
        )


class PerActionClass(FunctionClass):
    """Continuous states: the same basis of the state, with its own coefficients for each action."""

    def __init__(self, data: Data, state: Floats, action: Ints, basis: Basis, smooth: bool) -> None:
        super().__init__(data)
        self.basis, self.smooth = basis, smooth
        self._one_hot = np.eye(data.logs.action_count or 1)
        group_count, width = len(self._one_hot), basis(state[:1]).shape[1]
        self._cache_features = data.logs.row_count * (width + group_count) <= _MAX_CACHED_FEATURES
        stage_count = min(data.horizon or 1, data.logs.max_episode_length)
        byte_count = 24.0 * group_count * width**2 * (stage_count if data.horizon else group_count)
        check_memory_limit(
            byte_count, f"A class of {group_count * width} features", "lower algo.landmarks"
        )

        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            return basis(state[rows]), self._one_hot.take(action[rows], axis=1).T

        self.design = ChunkedDesign(
            len(state), compute_chunk, cache=self._cache_features, smooth=smooth
        )

    def build_expected_design(
        self, state: Array, get_distribution: ActionDistribution
    ) -> DesignMatrix:
        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            actions, probabilities = get_distribution(state[rows], rows)
            if probabilities.shape[1] < len(self._one_hot):
                probabilities = self._one_hot[actions[:, 0]]
            return self.basis(state[rows]), probabilities

        return ChunkedDesign(
            len(state), compute_chunk, cache=self._cache_features, smooth=self.smooth
        )


class JointFeatureClass(FunctionClass):
    """Continuous states, with features of the state and the action together."""

    def __init__(
        self, data: Data, state: Floats, action: Array, features: PairFeatures, smooth: bool
    ) -> None:
        super().__init__(data)
        self.features, self.smooth = features, smooth
        self._cache_features = (
            data.logs.row_count * features(state[:1], action[:1]).shape[1] <= _MAX_CACHED_FEATURES
        )
        self.design = self._build_design(state, action)

    def build_expected_design(
        self, state: Array, get_distribution: ActionDistribution
    ) -> DesignMatrix:
        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            states = state[rows]
            actions, probabilities = get_distribution(states, rows)
            columns = zip(actions.T, probabilities.T, strict=True)
            mean = sum(
                action_probabilities[:, None] * self.features(states, action)
                for action, action_probabilities in columns
            )
            return np.asarray(mean), np.ones((len(states), 1))

        return ChunkedDesign(
            len(state), compute_chunk, cache=self._cache_features, smooth=self.smooth
        )

    def predict(self, theta: Floats, state: Array, action: Array) -> Floats:
        return self.features(state, action) @ theta

    def _build_design(self, state: Array, action: Array) -> DesignMatrix:
        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            features = self.features(state[rows], action[rows])
            return features, np.ones((len(features), 1))

        return ChunkedDesign(
            len(state), compute_chunk, cache=self._cache_features, smooth=self.smooth
        )


class ExpectedFeatureClass(FunctionClass):
    """Features that `features(states, probabilities)` averages over the actions itself."""

    def __init__(
        self, data: Data, state: Array, action: Ints, features: Callable[[Array, Floats], Floats]
    ) -> None:
        super().__init__(data)
        self.features, one_hot = features, np.eye(data.logs.action_count or 1)
        self.design = self.build_expected_design(
            state, lambda _, rows: (action[rows], one_hot[action[rows]])
        )

    def build_expected_design(
        self, state: Array, get_distribution: ActionDistribution
    ) -> DesignMatrix:
        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            features = self.features(state[rows], get_distribution(state[rows], rows)[1])
            return features, np.ones((len(features), 1))

        return ChunkedDesign(len(state), compute_chunk, cache=True, smooth=False)


def _make_constant_policy(action: int) -> ActionDistribution:
    return lambda state, _: (np.full((len(state), 1), action), np.ones((len(state), 1)))
