"""Building blocks of fast loops: LLVM vectors, cache-line-aware allocation, and min and max."""

from typing import Any

import numpy as np
from llvmlite import ir

from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline

CACHE_LINE_BYTES = 64
#: Processors prefetch cache lines in pairs.
_PADDING_BYTES = 2 * CACHE_LINE_BYTES


def emit_splat(builder: Any, value: Any, width: int) -> Any:
    """Emit an LLVM vector that holds the scalar `value` in each of its `width` lanes."""
    undefined = ir.VectorType(value.type, width)(ir.Undefined)
    first_lane = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(ir.IntType(32), width)(None))


def allocate_aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return zeros that start on a cache line and share none with another allocation.

    Alignment keeps a vector load within one line; padding prevents false sharing between threads.
    """
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + 2 * _PADDING_BYTES + CACHE_LINE_BYTES, np.uint8)
    offset = _PADDING_BYTES + -buffer.ctypes.data % CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


@inline
def fast_max(first: float, second: float) -> float:
    """Return the maximum in one instruction, unlike `max`; `second` if either is NaN."""
    return first if first > second else second


@inline
def fast_min(first: float, second: float) -> float:
    """Return the minimum in one instruction, unlike `min`; `second` if either is NaN."""
    return first if first < second else second
