"""Square linear systems, dense or sparse, such as (I - γ P) v = r."""

import numpy as np
import scipy.sparse
lazy from scipy.sparse.linalg import gmres, spsolve

from bellmark.envs.arrays import Floats, Sparse

#: Up to this many rows and columns, dense arithmetic is faster than sparse arithmetic.
MAX_DENSE_SIZE = 400
_MAX_GMRES_CYCLES = 8


def densify_if_small(matrix: Sparse) -> Sparse:
    """Return a sparse `matrix` as a dense array if no dimension exceeds `MAX_DENSE_SIZE`."""
    if scipy.sparse.issparse(matrix) and max(matrix.shape) <= MAX_DENSE_SIZE:
        return matrix.toarray()
    return matrix


def subtract_from_identity(matrix: Sparse) -> Sparse:
    """Return I - `matrix`: in CSR format if `matrix` is sparse, and dense otherwise."""
    if scipy.sparse.issparse(matrix):
        return (scipy.sparse.eye_array(matrix.shape[0], format="csr") - matrix).tocsr()
    return np.eye(len(matrix)) - matrix


def solve_affine_fixed_point(matrix: Sparse, offset: Floats, guess: Floats | None = None) -> Floats:
    """Return the x [n] with x = `matrix` x + `offset`: a policy's values, for γ P and r."""
    return solve_linear(subtract_from_identity(matrix), offset, guess)


def solve_linear(matrix: Sparse, target: Floats, guess: Floats | None = None) -> Floats:
    """Return the x [n] with `matrix` x = `target`, to round-off.

    `matrix` is [n, n], dense or sparse. A large sparse system is solved iteratively, starting from
    `guess`. A singular dense system raises `numpy.linalg.LinAlgError`.
    """
    matrix = densify_if_small(matrix)
    if not scipy.sparse.issparse(matrix):
        return np.asarray(np.linalg.solve(matrix, target), float)

    # Fast-mixing models suit GMRES and cause fill-in in a factorisation; chains are the reverse.
    solution = np.zeros(target.size) if guess is None else guess
    for _ in range(_MAX_GMRES_CYCLES):
        tolerance = 1e-14 * np.abs(solution).max()
        solution, _ = gmres(
            matrix, target, solution, rtol=1e-14, atol=tolerance, restart=40, maxiter=1
        )
        scale = max(np.abs(target).max(), np.abs(solution).max())
        if np.abs(matrix @ solution - target).max() <= 1e-13 * scale:
            return np.asarray(solution, float)
    return np.asarray(spsolve(matrix.tocsc(), target), float)
