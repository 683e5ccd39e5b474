import numpy as np
import pytest

from bellmark.algorithms.common.simd import allocate_aligned_zeros, fast_max, fast_min


@pytest.mark.parametrize("dtype", [np.uint8, np.float64, np.dtype([("q", "f8"), ("n", "u4")])])
@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 32)])
def test_allocation_is_aligned_and_padded(shape, dtype):
    array = allocate_aligned_zeros(shape, dtype)
    np.testing.assert_array_equal(array, np.zeros(shape, dtype), strict=True)
    assert array.ctypes.data % 64 == 0
    offset = array.ctypes.data - array.base.ctypes.data
    assert min(offset, array.base.nbytes - offset - array.nbytes) >= 128


@pytest.mark.parametrize(("function", "expected"), [(fast_max, 2.0), (fast_min, 1.0)])
def test_min_and_max_return_the_second_argument_if_either_is_nan(function, expected):
    assert function(1.0, 2.0) == function(2.0, 1.0) == expected
    assert function(np.nan, 3.0) == 3.0
    assert np.isnan(function(3.0, np.nan))
