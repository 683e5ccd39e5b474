"""Record arrays: the fields of one state-action pair have names and share a cache line."""

from functools import cache
from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, overload

from bellmark.algorithms.common.simd import allocate_aligned_zeros
from bellmark.envs.arrays import Array

Record = Any  # one element of a table; its fields are attributes
Index = Any  # an integer typed so that compiled code omits the negative-index check


def allocate_records(shape: int | tuple[int, ...], **fields: Any) -> Array:
    """Return a record array of `shape`. `fields` gives each field's initial value and dtype."""
    values = {name: np.asarray(value) for name, value in fields.items()}
    dtype = _get_record_dtype(tuple((name, value.dtype) for name, value in values.items()))
    table = allocate_aligned_zeros(shape, dtype)
    for name, value in values.items():
        table[name] = value
    return table


def copy_to_stack(record: Record) -> Record:
    """Return a copy of `record` for reading, which compiled code can keep in registers."""
    return record


@intrinsic  # type: ignore[untyped-decorator]
def _copy_to_stack(_context: Any, record_type: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        copy = cgutils.alloca_once(builder, context.get_data_type(record_type))
        copy.align = 8
        cgutils.raw_memcpy(builder, copy, arguments[0], cgutils.intp_t(1), record_type.size)
        return copy

    return record_type(record_type), generate


@overload(copy_to_stack, inline="always")  # The copy must be in the caller's stack frame.
def _overload_copy_to_stack(record):  # type: ignore[no-untyped-def]
    return lambda record: _copy_to_stack(record)


@cache  # Numba dispatches fast only on a dtype object that it has cached.
def _get_record_dtype(fields: tuple[tuple[str, Any], ...]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields), align=True)))
