"""Products of sparse matrices whose result is small, without SciPy's overhead per call."""

import numpy as np

from bellmark.envs.arrays import Floats, Ints, Sparse
from bellmark.envs.compiling import jit_cached
from bellmark.envs.mdp.linear_systems import MAX_DENSE_SIZE

type CsrArrays = tuple[Ints, Ints, Floats]


def multiply_sparse(left: Sparse, right: Sparse) -> Sparse:
    """Return the product of two CSR matrices: dense if no dimension exceeds `MAX_DENSE_SIZE`."""
    shape = (left.shape[0], right.shape[1])
    if max(shape) > MAX_DENSE_SIZE:
        return left @ right
    product = np.zeros(shape)
    _add_product(unpack_csr(left), unpack_csr(right), product)
    return product


def unpack_csr(matrix: Sparse) -> CsrArrays:
    """Return (row starts, columns, values) in fixed types, so that a loop is compiled once."""
    row_start, columns = (np.asarray(array, np.int32) for array in (matrix.indptr, matrix.indices))
    return row_start, columns, np.asarray(matrix.data, float)


@jit_cached
def _add_product(left: CsrArrays, right: CsrArrays, product: Floats) -> None:
    left_start, left_columns, left_values = left
    right_start, right_columns, right_values = right
    for row in range(len(product)):
        for left_entry in range(left_start[row], left_start[row + 1]):
            inner, weight = left_columns[left_entry], left_values[left_entry]
            for entry in range(right_start[inner], right_start[inner + 1]):
                product[row, right_columns[entry]] += weight * right_values[entry]
