"""The maximum L1 distance between corresponding rows of many transition kernels.

Two rows are at most as far apart as the sum of their distances to the mean row. Visiting the
models in descending order of that distance therefore skips most pairs, and the result is exact.
"""

import numpy as np

from bellmark.envs.arrays import Bools, Floats, Sparse
from bellmark.envs.compiling import inline, jit_cached
from bellmark.envs.mdp.sparse_products import CsrArrays, unpack_csr

#: Distances that differ by less than this are equal up to round-off.
_TOLERANCE = 1e-13


def compute_max_row_distance(kernel: Sparse, is_defined: Bools) -> float:
    """Return the maximum over rows and pairs of models for which `is_defined` [models, rows].

    `kernel` [models × rows, S] stacks the models' kernels, in CSR format without duplicates.
    """
    csr_arrays, dense_row = unpack_csr(kernel), np.zeros(kernel.shape[1])
    return min(_find_maximum(csr_arrays, is_defined, dense_row, np.empty(len(is_defined))), 2.0)


@jit_cached
def _find_maximum(kernel: CsrArrays, is_defined: Bools, dense_row: Floats, radii: Floats) -> float:
    """`dense_row` [S], which is zero, and `radii` [models] are scratch arrays."""
    model_count, row_count = is_defined.shape
    max_distance = 0.0
    for row in range(row_count):
        defined_count = 0
        for model in range(model_count):
            if is_defined[model, row]:
                defined_count += 1
                _add_row(kernel, model * row_count + row, dense_row)
        for model in range(model_count):
            radii[model] = -np.inf
            if is_defined[model, row]:
                index = model * row_count + row
                radii[model] = _compute_distance(kernel, index, dense_row, 1 / defined_count)
        for model in range(model_count):
            _clear_row(kernel, model * row_count + row, dense_row)
        for _ in range(defined_count - 1):
            farthest = 0
            for model in range(model_count):
                farthest = model if radii[model] > radii[farthest] else farthest
            radius, radii[farthest] = radii[farthest], -np.inf
            if min(2 * radius, 2.0) <= max_distance + _TOLERANCE:
                break
            _add_row(kernel, farthest * row_count + row, dense_row)
            for model in range(model_count):
                if radius + radii[model] > max_distance:
                    distance = _compute_distance(kernel, model * row_count + row, dense_row, 1.0)
                    max_distance = max(max_distance, distance)
            _clear_row(kernel, farthest * row_count + row, dense_row)
    return max_distance


@inline
def _add_row(kernel: CsrArrays, row: int, dense_row: Floats) -> None:
    row_start, columns, probabilities = kernel
    for entry in range(row_start[row], row_start[row + 1]):
        dense_row[columns[entry]] += probabilities[entry]


@inline
def _clear_row(kernel: CsrArrays, row: int, dense_row: Floats) -> None:
    row_start, columns, _ = kernel
    for entry in range(row_start[row], row_start[row + 1]):
        dense_row[columns[entry]] = 0.0


@inline
def _compute_distance(kernel: CsrArrays, row: int, dense_row: Floats, scale: float) -> float:
    """Return the L1 distance to the distribution `scale` × `dense_row`: twice the excess."""
    row_start, columns, probabilities = kernel
    excess = 0.0
    for entry in range(row_start[row], row_start[row + 1]):
        excess += max(probabilities[entry] - scale * dense_row[columns[entry]], 0.0)
    return 2 * excess
