"""Choosing a Gaussian kernel's metric, bandwidth and ridge by leave-one-out error.

An isotropic kernel of low rank cannot represent a function of a few directions among many columns.
So the metric M of exp(-(x - z)ᵀ M (x - z) / 2) is learned: after each fit, the covariance of the
fit's gradients is the next candidate (a recursive feature machine; Radhakrishnan et al., 2024).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from bellmark.algorithms.common.grouping import factorise
from bellmark.algorithms.offline.approximation.feature_maps import compute_gaussian_kernel
from bellmark.algorithms.offline.approximation.ridge import RidgePath
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs

#: Penalties on the sum of squares. They are ratios of variances, so they carry over to more rows.
PENALTIES = np.geomspace(0.01, 1000, 11)
MAX_TUNING_ROWS = 8192
_MAX_TUNING_LANDMARKS = 100
_EXTRA_CANDIDATES = 300
_RANK_TOLERANCE = 1e-8
_CHUNK_ROWS = 512  # so that the temporaries stay in the cache
_MAX_DIRECTIONS = 40
_MAX_BLOCKS = 5
_MIN_BLOCK_ROWS = 400
_METRIC_UPDATES = 3
_BANDWIDTH_FACTOR = 0.6
_BANDWIDTH_UPDATES = 3
#: A candidate must reduce the loss by this fraction, so that noise does not drive the search.
_MIN_IMPROVEMENT = 1e-3
#: Added to the correlation matrix's eigenvalues, so that whitening does not amplify round-off.
_WHITENING_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Kernel:
    """1 + a·b + exp(-|u - v|² / 2), with a = (x - centre) `linear` and u by `projection`."""

    centre: Floats  # [d]
    projection: Floats  # [d, directions]
    linear: Floats  # [d, directions]

    def scale_bandwidth(self, factor: float) -> Kernel:
        return replace(self, projection=self.projection / factor)

    def make_basis(self, points: Floats, count: int, rng: np.random.Generator) -> NystromBasis:
        """Return the features for at most `count` landmarks, drawn from `points`."""
        return NystromBasis(self, _sample_candidates(points, count, rng), count)


class NystromBasis:
    """Points [rows, d] -> the constant, the linear features, then the Gaussian kernel's."""

    def __init__(self, kernel: Kernel, candidates: Floats, count: int) -> None:
        self.kernel = kernel
        projected = (candidates - kernel.centre) @ kernel.projection
        # Pivoting spreads the landmarks, so that they also cover the tails of the states.
        gram = compute_gaussian_kernel(projected, projected, 1.0)
        factor, order, rank, _ = dpstrf(gram, tol=_RANK_TOLERANCE)
        rank = min(rank, count)
        self._centres = projected[order[:rank] - 1]
        self._centre_terms = _append_norms(self._centres).T
        self._centre_terms[[-2, -1]] = self._centre_terms[[-1, -2]]
        self._whitening, _ = dtrtri(np.triu(factor[:rank, :rank]))

    def __call__(self, points: Floats) -> Floats:
        linear_count = 1 + self.kernel.linear.shape[1]
        features = np.empty((len(points), linear_count + len(self._centres)))
        for start in range(0, len(points), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            centred = points[rows] - self.kernel.centre
            features[rows, 0], features[rows, 1:linear_count] = 1.0, centred @ self.kernel.linear
            # -|u - v|² / 2 as one product, which is faster than broadcasting the two norms.
            values = _append_norms(centred @ self.kernel.projection) @ self._centre_terms
            np.exp(values, out=values)
            np.matmul(values, self._whitening, out=features[rows, linear_count:])
        return features

    def compute_gradients(self, points: Floats, coefficients: Floats) -> Floats:
        """Return the gradients [outputs, rows, d] for `coefficients` [width, outputs]."""
        kernel = self.kernel
        projected = (points - kernel.centre) @ kernel.projection
        slopes, kernel_coefficients = np.split(coefficients[1:], [kernel.linear.shape[1]])
        values = compute_gaussian_kernel(projected, self._centres, 1.0)
        gradients = [
            values @ (weights[:, None] * self._centres) - (values @ weights)[:, None] * projected
            for weights in (self._whitening @ kernel_coefficients).T
        ]
        return np.asarray(gradients @ kernel.projection.T + (kernel.linear @ slopes).T[:, None])


class KernelFit:
    """A separate ridge regression for each `group` [rows] within each `block` [rows] of steps.

    The groups of a block share a penalty. Targets are [rows, outputs].
    """

    def __init__(self, basis: NystromBasis, points: Floats, block: Ints, group: Ints) -> None:
        self.basis, self.points, features = basis, points, basis(points)
        self.width, self.group_count = features.shape[1], int(group.max()) + 1
        #: For each block: the group, its rows and its regression.
        self.paths: list[list[tuple[int, Ints, RidgePath]]] = []
        for index in range(int(block.max()) + 1):
            labels = np.unique(group[block == index]).tolist()
            row_sets = [np.flatnonzero((block == index) & (group == label)) for label in labels]
            paths = [RidgePath(features[rows], PENALTIES) for rows in row_sets]
            self.paths.append(list(zip(labels, row_sets, paths, strict=True)))

    def compute_losses(self, block: int, targets: Floats) -> Floats:
        """Return the block's leave-one-out loss at each penalty."""
        losses = [path.compute_losses(targets[rows]) for _, rows, path in self.paths[block]]
        return np.asarray(np.sum(losses, axis=0))

    def compute_loss(self, targets: Floats) -> float:
        return sum(self.compute_losses(block, targets).min() for block in range(len(self.paths)))

    def select_penalty(self, block: int, targets: Floats) -> int:
        """Return the index of the block's best penalty; the largest one among equals."""
        return PENALTIES.size - 1 - int(self.compute_losses(block, targets)[::-1].argmin())

    def compute_gradient_moments(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the scatter of the gradients about each regression's mean, and of the means."""
        dimension = self.points.shape[1]
        scatter, mean_scatter = np.zeros((2, dimension, dimension))
        for block, paths in enumerate(self.paths):
            penalty = self.select_penalty(block, targets)
            for _, rows, path in paths:
                coefficients = path.fit(targets[rows], penalty)
                gradients = self.basis.compute_gradients(self.points[rows], coefficients)
                means = gradients.mean(axis=1)
                centred = (gradients - means[:, None]).reshape(-1, dimension)
                scatter += centred.T @ centred
                mean_scatter += rows.size * means.T @ means
        return scatter, mean_scatter


def sample_tuning_rows(logs: Logs, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return a bounded sample of the rows, and each step's block of consecutive steps.

    Every block has rows in the sample.
    """
    rows = rng.choice(logs.row_count, min(logs.row_count, MAX_TUNING_ROWS), replace=False)
    counts = np.bincount(logs.step[rows], minlength=logs.max_episode_length)
    block_count = min(max(rows.size // _MIN_BLOCK_ROWS, 1), _MAX_BLOCKS)
    middle_fraction = (np.cumsum(counts) - counts / 2) / rows.size
    step_block = np.zeros(counts.size, np.int64)
    step_block[counts > 0] = factorise((middle_fraction[counts > 0] * block_count).astype(int))[1]
    return rows, np.maximum.accumulate(step_block)


def tune_kernel(
    points: Floats,
    block: Ints,
    group: Ints,
    compute_targets: Callable[[KernelFit], Floats],
    landmark_count: int,
    rng: np.random.Generator,
) -> KernelFit:
    """Return the fit of the kernel with the minimum leave-one-out error.

    `compute_targets` may depend on the best fit so far, as the targets of a Bellman equation do.
    """
    centre = points.mean(axis=0)
    whitening, variances = _compute_whitening(points - centre, centre)
    landmark_count = min(landmark_count, _MAX_TUNING_LANDMARKS)
    candidates = _sample_candidates(points, landmark_count, rng)

    def fit_kernel(kernel: Kernel) -> KernelFit:
        return KernelFit(NystromBasis(kernel, candidates, landmark_count), points, block, group)

    def fit_metric(metric: Floats, linear_metric: Floats) -> KernelFit:
        isotropic = np.diag(np.sign(variances))
        linear_metric = _normalise(metric) + _normalise(linear_metric) + _normalise(isotropic)
        projection, linear = (whitening @ _factorise_metric(m) for m in (metric, linear_metric))
        return fit_kernel(Kernel(centre, projection, linear))

    def select_best(*fits: KernelFit) -> KernelFit:
        losses = np.array([fit.compute_loss(targets) for fit in fits])
        losses[0] *= 1 - _MIN_IMPROVEMENT
        return fits[int(losses.argmin())]

    best = fit_metric(np.diag(variances), np.diag(variances))
    targets = compute_targets(best)
    if variances.size > 1:
        whitened = (points - centre) @ whitening
        latest = fit_metric(*_compute_hessian_moments(whitened, best, targets))
        best = latest = select_best(best, latest)
        # It maps a gradient to the whitened coordinates.
        unwhitening = whitened.T @ (points - centre) / len(points)
        for _ in range(_METRIC_UPDATES):
            moments = latest.compute_gradient_moments(targets)
            latest = fit_metric(*(unwhitening @ moment @ unwhitening.T for moment in moments))
            best = select_best(best, latest)
            targets = compute_targets(best)
    for factor in (_BANDWIDTH_FACTOR, 1 / _BANDWIDTH_FACTOR):
        initial = best
        for _ in range(_BANDWIDTH_UPDATES):
            candidate = fit_kernel(best.basis.kernel.scale_bandwidth(factor))
            if select_best(best, candidate) is best:
                break
            best = candidate
        if best is not initial:
            break
    return best


def _append_norms(points: Floats) -> Floats:
    """Return the rows (u, -|u|² / 2, 1)."""
    norms = np.einsum("ij,ij->i", points, points)
    return np.column_stack([points, -norms / 2, np.ones(len(points))])


def _sample_candidates(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return the points among which `count` landmarks are chosen."""
    size = min(len(points), count + _EXTRA_CANDIDATES)
    return points[rng.choice(len(points), size, replace=False)]


def _compute_whitening(centred: Floats, centre: Floats) -> tuple[Floats, Floats]:
    """Return the map [d, d] to uncorrelated coordinates, and their variances before scaling."""
    std = centred.std(axis=0)
    scale = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-12 * np.abs(centre))
    standardised = centred * scale
    variances, directions = np.linalg.eigh(standardised.T @ standardised / len(centred))
    variances = np.where(variances > 1e-12, variances, 0.0)
    return scale[:, None] * directions / np.sqrt(variances + _WHITENING_RIDGE), variances


def _compute_hessian_moments(
    whitened: Floats, fit: KernelFit, targets: Floats
) -> tuple[Floats, Floats]:
    """Return `compute_gradient_moments` of a quadratic model, by Stein's lemma.

    These principal Hessian directions (Li, 1992) find an interaction that a first fit misses.
    """
    dimension = whitened.shape[1]
    scatter, mean_scatter = np.zeros((2, dimension, dimension))
    for _, rows, _ in (regression for paths in fit.paths for regression in paths):
        points = np.clip(whitened[rows] - whitened[rows].mean(axis=0), -3, 3)
        response = targets[rows] - targets[rows].mean(axis=0)
        slopes = np.linalg.solve(points.T @ points + np.eye(dimension), points.T @ response)
        mean_scatter += rows.size * slopes @ slopes.T
        for residual in (response - points @ slopes).T:
            hessian = (points.T * residual) @ points
            scatter += hessian @ hessian / rows.size
    # Noise adds a multiple of the identity, which the median eigenvalue estimates.
    values, vectors = np.linalg.eigh(scatter)
    noise = np.median(values) if dimension > 4 else 0.0
    metric = _normalise((vectors * np.maximum(values - noise, 0) ** 2) @ vectors.T)
    return metric + _normalise(mean_scatter) / 2, mean_scatter


def _normalise(metric: Floats) -> Floats:
    """Return `metric` scaled to trace 1, or zero."""
    return metric / max(float(np.trace(metric)), 1e-300)


def _factorise_metric(metric: Floats) -> Floats:
    """Return L [d, directions] with L Lᵀ = `metric` at trace 1, on its leading directions."""
    values, vectors = np.linalg.eigh(_normalise(metric))
    factor: Floats = (vectors * np.sqrt(np.maximum(values, 0)))[:, -_MAX_DIRECTIONS:]
    return factor
