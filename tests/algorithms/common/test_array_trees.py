import numpy as np

from bellmark.algorithms.common.array_trees import (
    count_bytes,
    count_nans,
    iter_leaves,
    list_writable_arrays,
)
from bellmark.algorithms.common.records import allocate_records


def test_leaves_are_yielded_depth_first():
    assert list(iter_leaves((1, [2, (3, "ab")], (), None))) == [1, 2, 3, "ab", None]


def test_read_only_arrays_count_as_memory_but_are_not_writable():
    writable, readonly = np.zeros(3), np.zeros(5, np.int32)
    readonly.flags.writeable = False
    tree = [(readonly, 1.5), writable]
    assert count_bytes(tree) == 3 * 8 + 5 * 4
    assert [id(array) for array in list_writable_arrays(tree)] == [id(writable)]


def test_nans_are_counted_in_plain_arrays_and_record_fields():
    records = allocate_records(3, visits=0, q=np.nan, value=np.inf)
    assert count_nans((np.array([np.nan, 0.0]), [records, np.array(["label"])])) == 4
