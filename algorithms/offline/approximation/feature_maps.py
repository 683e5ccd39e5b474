"""Bases of continuous points [rows, d]. They depend on the points only, not on the rewards."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
import scipy.linalg

from bellmark.algorithms.offline.approximation.gram import RCOND
from bellmark.envs.arrays import Floats

#: Points [rows, d] -> features [rows, width]. The first feature is the constant 1.
Basis = Callable[[Floats], Floats]

_MAX_SCALING_ROWS = 50_000
#: The maximum number of landmarks of one coordinate's kernel.
_MAX_KNOTS = 5


def make_polynomial_features(points: Floats, degree: int) -> Basis:
    """Every monomial of the standardised coordinates, up to `degree`."""
    standardise = _fit_standardiser(points)
    terms = [
        list(term)
        for order in range(2, degree + 1)
        for term in combinations_with_replacement(range(1, points.shape[1] + 1), order)
    ]

    def compute_features(rows: Floats) -> Floats:
        linear_count = rows.shape[1] + 1
        features = np.empty((len(rows), linear_count + len(terms)), order="F")
        features[:, 0], features[:, 1:linear_count] = 1.0, standardise(rows)
        for column, term in enumerate(terms, linear_count):
            features[:, column] = features[:, term].prod(axis=1)
        return features

    return compute_features


def make_nystrom_features(
    points: Floats, landmark_count: int, bandwidth: float, rng: np.random.Generator
) -> Basis:
    """Features of k(x, y) = 1 + u·v + exp(-|u - v|² / (2 bandwidth²)) + mean_j k_j(x_j, y_j).

    u and v are the standardised points over √d, and the landmarks are distinct points drawn from
    `points`. In high dimensions a few landmarks cannot represent a nonlinear function of one
    coordinate, so for d ≥ 3 each coordinate also has a Gaussian kernel k_j.
    """
    standardise, sqrt_dimension = _fit_standardiser(points), np.sqrt(points.shape[1])
    candidates = points[
        rng.choice(len(points), min(len(points), 4 * landmark_count), replace=False)
    ]
    centres = (
        standardise(rng.permutation(np.unique(candidates, axis=0))[:landmark_count])
        / sqrt_dimension
    )
    whitening = compute_inverse_sqrt(compute_gaussian_kernel(centres, centres, bandwidth))

    knot_count = (
        min(_MAX_KNOTS, 2 * landmark_count // points.shape[1]) if points.shape[1] > 2 else 0
    )
    additive_features = _make_additive_features(
        standardise(_subsample(points)), knot_count, bandwidth
    )

    def compute_features(rows: Floats) -> Floats:
        standard = standardise(rows)
        scaled = standard / sqrt_dimension
        kernel_features = compute_gaussian_kernel(scaled, centres, bandwidth) @ whitening
        return np.column_stack(
            [
                np.ones(len(rows)),
                scaled,
                kernel_features,
                additive_features(standard) / sqrt_dimension,
            ]
        )

    return compute_features


def _make_additive_features(
    points: Floats, knot_count: int, bandwidth: float
) -> Callable[[Floats], Floats]:
    """Features of a Gaussian kernel on each coordinate, with landmarks at the quantiles."""
    if not knot_count:
        return lambda rows: rows[:, :0]
    quantiles = (
        np.linspace(0.02, 0.98, knot_count)
        if knot_count > 2
        else (1 + np.arange(knot_count)) / (knot_count + 1)
    )
    knots_by_coordinate = [
        np.unique(knots) for knots in np.quantile(points, quantiles, axis=0, method="nearest").T
    ]
    kernels = (
        compute_gaussian_kernel(knots[:, None], knots[:, None], bandwidth)
        for knots in knots_by_coordinate
    )
    whitening = scipy.linalg.block_diag(*map(compute_inverse_sqrt, kernels))
    coordinate = np.repeat(
        np.arange(len(knots_by_coordinate)), [knots.size for knots in knots_by_coordinate]
    )
    centres = np.concatenate(knots_by_coordinate)
    return lambda rows: (
        np.exp(-0.5 * ((rows[:, coordinate] - centres) / bandwidth) ** 2) @ whitening
    )


def compute_gaussian_kernel(left: Floats, right: Floats, bandwidth: float) -> Floats:
    """exp(-|x - y|² / (2 bandwidth²)) for each row x of `left` and y of `right`."""
    exponent = left @ right.T
    exponent -= np.einsum("ij,ij->i", left, left)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", right, right) / 2
    exponent /= bandwidth**2
    kernel: Floats = np.exp(exponent, out=exponent)
    return kernel


def compute_inverse_sqrt(kernel: Floats) -> Floats:
    """W such that k(x, landmarks) W are the kernel's features, given its matrix on them."""
    values, vectors = np.linalg.eigh(kernel)
    mask = values > RCOND * values[-1]
    whitening: Floats = vectors[:, mask] / np.sqrt(values[mask])
    return whitening


def _subsample(points: Floats) -> Floats:
    return points[:: 1 + len(points) // _MAX_SCALING_ROWS]


def _fit_standardiser(points: Floats) -> Callable[[Floats], Floats]:
    sample = _subsample(points)
    centre, std = sample.mean(axis=0), sample.std(axis=0)
    scale = 1 / np.where(std > 1e-12 * np.abs(centre), std, 1.0)

    def standardise(rows: Floats) -> Floats:
        # By columns, as NumPy is slow to broadcast along a short last axis.
        scaled = np.array(rows, float, order="F")
        scaled -= centre
        scaled *= scale
        return scaled

    return standardise
