"""Features of (coordinates, action): a constant, a linear trend, and a Gaussian kernel's.

The kernel is exp(-(|x - y|² + [a ≠ b]) / (dimension × q)) on robustly scaled coordinates, where
q is a quantile of the squared distances. Its Nyström features are k(x, L) C⁻ᵀ, for landmarks L
with k(L, L) = C Cᵀ. With every row a landmark they are the exact kernel's.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from bellmark.algorithms.offline.approximation.feature_maps import compute_gaussian_kernel
from bellmark.envs.arrays import Floats, Ints

_SCALING_ROWS = 2048
_DISTANCE_ROWS = 128
#: Each action has separate slopes if that needs at most this many features.
_MAX_SLOPES = 64
_RANK_TOLERANCE = 1e-10
_CHUNK_ROWS = 2048  # so that the temporaries stay in the cache


class StateActionFeatures:
    """Fitted to rows in random order, whose first `landmark_count` are the kernel's landmarks."""

    def __init__(
        self, points: Floats, action: Ints, action_count: int, landmark_count: int, trend: bool
    ) -> None:
        ordered = np.sort(points[:_SCALING_ROWS], axis=0)
        lower, self._centre, upper = ordered[len(ordered) * np.arange(1, 4) // 4]
        # Mostly constant columns, such as flags, have no interquartile range.
        scale = np.where(upper > lower, upper - lower, np.ptp(points, axis=0))
        self._scale = np.where(scale > 0, scale, 1.0)
        self._action_count, self._trend = action_count, trend
        self._has_action_slopes = action_count * points.shape[1] <= _MAX_SLOPES
        sample_size = max(landmark_count, _DISTANCE_ROWS)
        self._sample, self._action = self._standardise(points[:sample_size]), action[:sample_size]
        self._landmark_count = min(landmark_count, len(points))
        self._kernels: dict[float, tuple[float, Ints, Floats]] = {}

    def transform(self, points: Floats, action: Ints, quantile: float = 0.5) -> Floats:
        """The features of logged pairs, [rows, d]."""
        return self.transform_expected(
            points, np.eye(self._action_count).take(action, axis=0), quantile
        )

    def transform_expected(
        self, points: Floats, probabilities: Floats, quantile: float = 0.5
    ) -> Floats:
        """The features summed over actions with weights `probabilities`, [rows, d]."""
        first_chunk = self._compute_features(
            points[:_CHUNK_ROWS], probabilities[:_CHUNK_ROWS], quantile
        )
        features = np.empty((len(points), first_chunk.shape[1]))
        features[:_CHUNK_ROWS] = first_chunk
        for start in range(_CHUNK_ROWS, len(points), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            features[rows] = self._compute_features(points[rows], probabilities[rows], quantile)
        return features

    def _compute_features(self, points: Floats, probabilities: Floats, quantile: float) -> Floats:
        scaled = self._standardise(points)
        total_probability = probabilities @ np.ones((self._action_count, 1))
        columns = [total_probability]
        if self._trend:
            columns += [probabilities, total_probability * scaled]
            if self._has_action_slopes:
                columns += [probability[:, None] * scaled for probability in probabilities.T]
        if self._landmark_count:
            rate, pivots, whitening = self._get_kernel_factors(quantile)
            kernel = compute_gaussian_kernel(scaled, self._sample[pivots], (2 * rate) ** -0.5)
            differs = np.arange(self._action_count)[:, None] != self._action[pivots]
            kernel *= probabilities @ np.exp(-rate * differs)
            columns.append(kernel @ whitening)
        return np.concatenate(columns, axis=1)

    def _standardise(self, points: Floats) -> Floats:
        scaled: Floats = (points - self._centre) / self._scale
        return scaled

    @cached_property
    def _distances(self) -> Floats:
        products = self._sample @ self._sample.T
        distances: Floats = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
        distances += self._action[:, None] != self._action
        return distances

    @cached_property
    def _ranked_distances(self) -> Floats:
        sample = np.triu(self._distances[:_DISTANCE_ROWS, :_DISTANCE_ROWS], 1)
        distinct = np.sort(sample[sample > 1e-12])
        return distinct if distinct.size else np.ones(1)

    def _get_kernel_factors(self, quantile: float) -> tuple[float, Ints, Floats]:
        """The kernel's rate, the landmarks that add to the rank, and C⁻ᵀ."""
        if quantile not in self._kernels:
            ranked, count = self._ranked_distances, self._landmark_count
            rate = 1 / ((self._centre.size + 1) * ranked[int(quantile * ranked.size)])
            gram = np.exp(-rate * self._distances[:count, :count])
            factor, order, rank, _ = dpstrf(gram, tol=_RANK_TOLERANCE)
            inverse, _ = dtrtri(np.triu(factor[:rank, :rank]))
            self._kernels[quantile] = rate, order[:rank] - 1, inverse
        return self._kernels[quantile]
