"""Group-by operations on arrays of non-negative integer codes."""

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Array, Floats, Ints, Sparse


def factorise(codes: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct `codes`, and the index of each code among them."""
    max_code = codes.max(initial=0)
    if max_code > 8 * codes.size + 1000:
        return np.unique(codes, return_inverse=True)
    is_present = np.zeros(max_code + 1, bool)
    is_present[codes] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[codes]


def factorise_rows(*columns: Ints) -> Ints:
    """Return the index of each row of `columns` among the distinct rows, in lexicographic order."""
    codes = columns[0].astype(np.int64)
    for column in columns[1:]:
        codes = codes * (int(column.max(initial=0)) + 1) + column
    return factorise(codes)[1]


def map_to_parent_group(child: Ints, parents: Ints) -> Ints:
    """Return the parent group of each child group, from the two groups of each row."""
    parent_by_child = np.zeros(child.max(initial=-1) + 1, np.int64)
    parent_by_child[child] = parents
    return parent_by_child


def demean_by_group(group: Ints, values: Floats) -> Floats:
    """Return each of `values` minus the mean of its `group`."""
    means = safe_divide(np.bincount(group, values), np.bincount(group))
    deviations: Floats = values - means[group]
    return deviations


def build_aggregation_matrix(group: Ints, group_count: int) -> Sparse:
    """Return the matrix [group_count, rows] that sums the rows of each `group`."""
    csc_arrays = (np.ones(group.size), group, np.arange(group.size + 1))
    return scipy.sparse.csc_array(csc_arrays, shape=(group_count, group.size))


def safe_divide(numerator: Array, denominator: Array) -> Floats:
    """Return `numerator` / `denominator`, and 0 where `denominator` is not positive."""
    quotient: Floats = numerator / np.where(denominator > 0, denominator, np.inf)
    return quotient
