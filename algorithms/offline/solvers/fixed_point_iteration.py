"""Fixed-point iteration, and the convergence rate of a linear map."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Floats, Sparse

#: An iteration has diverged once its step is this many times its first.
DIVERGENCE_FACTOR = 1e12
#: The spectral radius of a dense table is exact, at a cubic cost, so this is a low threshold.
_MAX_DENSE_ROWS = 300


class IterationResult(NamedTuple):
    point: Floats
    iterations: int
    converged: bool


def iterate_to_fixed_point(
    apply_map: Callable[[Floats], Floats],
    point: Floats,
    norm: Callable[[Floats], float],
    max_iterations: int,
    tolerance: float,
    callback: Callable[[Floats], None] | None = None,
) -> IterationResult:
    """Apply `apply_map` to `point` until the relative change is `tolerance` or it diverges.

    `callback` receives each iterate.
    """
    first_change, tolerance = 0.0, max(tolerance, 1e-15)
    for iteration in range(1, max_iterations + 1):
        previous_point, point = point, apply_map(point)
        if callback is not None:
            callback(point)
        change = norm(point - previous_point)
        first_change = first_change or change
        if change <= tolerance * norm(point):
            return IterationResult(point, iteration, True)
        if not change <= DIVERGENCE_FACTOR * first_change:
            return IterationResult(point, iteration, False)
    return IterationResult(point, max_iterations, False)


def compute_spectral_radius(
    matrix: Sparse, deflation: tuple[Floats, Floats] | None = None
) -> float:
    """Return the spectral radius of `matrix` minus the outer product of `deflation`.

    It is exact for a dense matrix of up to 1000 rows. Otherwise it is estimated from the growth of
    a vector over the powers 200 to 400.
    """
    left, right = deflation or np.zeros((2, matrix.shape[0]))
    if not scipy.sparse.issparse(matrix) and len(matrix) <= 1000:
        return float(np.abs(np.linalg.eigvals(matrix - np.outer(left, right))).max())
    vector, log_growth = 1 + np.random.default_rng(0).random(matrix.shape[0]), []
    for _ in range(400):
        vector = matrix @ vector - left * (right @ vector)
        if not (norm := np.abs(vector).max()):
            return 0.0
        vector /= norm
        log_growth.append(np.log(norm))
    return float(np.exp(np.mean(log_growth[200:])))


def is_contraction(matrix: Floats) -> bool:
    """Return whether the spectral radius is below 1. Squaring is faster than the eigenvalues."""
    for _ in range(40):
        norm = np.linalg.norm(matrix)
        if not 1 <= norm < DIVERGENCE_FACTOR:
            break
        matrix = matrix @ matrix
    return bool(norm < 1)


def densify_if_small(matrix: Sparse) -> Sparse:
    is_small = scipy.sparse.issparse(matrix) and matrix.shape[0] <= _MAX_DENSE_ROWS
    return matrix.toarray() if is_small else matrix
