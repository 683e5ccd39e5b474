"""The bridge for discrete states: one small system for each cell (step, state, action).

With P[k, s'] the observed frequency of next state s' in reward bin k, D the bins' counts and r
their mean rewards,  b = b₀ + (PᵀDP + ridge I)⁻¹ PᵀD (r - P b₀).  The start b₀ is the bridge of all
steps together, which itself starts from the mean observed reward of each next state. A reward
that the transition determines is recovered exactly. All cells form one block-diagonal system.
"""

import numpy as np
import scipy.sparse
lazy from scipy.sparse.linalg import spsolve

from bellmark.algorithms.common.grouping import factorise_rows, map_to_parent_group, safe_divide
from bellmark.algorithms.offline.mnar.shared.tabular_index import TabularIndex, bin_rewards
from bellmark.envs.arrays import Floats, Ints

DEFAULT_RIDGE = 0.03


def fit_tabular_bridge(index: TabularIndex, ridge: float) -> Floats:
    """The bridge of each slot, [slots, replicates]."""
    start = None
    if index.partition_count > 1:
        bins = bin_rewards(index.pair[index.observed], index.reward[index.observed])
        pooled = _solve_bridge(index, index.pair, index.transition, bins, ridge)
        start = pooled[map_to_parent_group(index.slot, index.transition)]
    return _solve_bridge(index, index.cell, index.slot, index.bin, ridge, start)


def _solve_bridge(
    index: TabularIndex,
    cell: Ints,
    slot: Ints,
    bins: Ints,
    ridge: float,
    start: Floats | None = None,
) -> Floats:
    """The bridge under one numbering of the rows. A cell without rewards gets the log's mean."""
    slot_cell, reward = map_to_parent_group(slot, cell), index.reward[index.observed]
    slot, slot_count = slot[index.observed], slot_cell.size
    entry = factorise_rows(bins, slot)
    entry_bin, entry_slot = map_to_parent_group(entry, bins), map_to_parent_group(entry, slot)
    # Sums by (entry, group) give every replicate from one pass over the rows.
    shape = (index.group_count + 1, entry_bin.size)
    coordinates = (index.group[index.observed], entry)
    counts = scipy.sparse.csr_array((np.ones(slot.size), coordinates), shape=shape)
    sums = scipy.sparse.csr_array((reward, coordinates), shape=shape)
    all_counts, all_sums = counts.sum(axis=0), sums.sum(axis=0)

    values = np.empty((slot_count, index.group_count + 1))
    default_mean = np.full(slot_count, reward.mean() if reward.size else 0.0)
    penalty = ridge * scipy.sparse.eye_array(bins.max(initial=-1) + 1)
    for replicate in range(index.group_count + 1):
        count, total = all_counts, all_sums
        if replicate:
            count = count - counts[[replicate - 1]].toarray()[0]
            total = total - sums[[replicate - 1]].toarray()[0]
        slot_size, slot_total = (np.bincount(entry_slot, x, slot_count) for x in (count, total))
        size, cell_total = (np.bincount(slot_cell, x)[slot_cell] for x in (slot_size, slot_total))
        mean = np.where(size > 0, safe_divide(cell_total, size), default_mean)
        if not replicate:
            default_mean = mean
        base: Floats = np.where(slot_size > 0, safe_divide(slot_total, slot_size), mean)
        if start is not None:
            base = np.where(index.is_poolable, start[:, replicate], base)
            base += safe_divide(
                np.bincount(slot_cell, slot_total - slot_size * base)[slot_cell], size
            )
        sqrt_count = np.sqrt(np.bincount(entry_bin, count))
        coo_arrays = (safe_divide(count, sqrt_count[entry_bin]), (entry_bin, entry_slot))
        design = scipy.sparse.csr_array(coo_arrays, shape=(sqrt_count.size, slot_count))
        target = safe_divide(np.bincount(entry_bin, total - count * base[entry_slot]), sqrt_count)
        dual = spsolve((design @ design.T + penalty).tocsc(), target)
        values[:, replicate] = base + design.T @ dual
    return values
