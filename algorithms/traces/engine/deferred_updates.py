"""The buffer of deferred trace updates, with the running sums of one table.

For so short a loop, Numba's vectoriser emits more checks than arithmetic. A sweep is therefore
written as operations on one wide LLVM vector, which LLVM splits to suit the processor.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from bellmark.algorithms.common.simd import allocate_aligned_zeros, emit_splat
from bellmark.envs.arrays import Array, Floats

SLOT_COUNT = 32

_UPDATE_BUFFER_DTYPE = np.dtype(
    [
        ("decay_factors", "f8", SLOT_COUNT),  # the cumulative trace decay since each slot
        ("value_increments", "f8", SLOT_COUNT),  # the change of Q since then, per unit of trace
        ("squared_error", "f8"),  # Σ (Q − Q*)²
        ("peak_squared_error", "f8"),  # its maximum since it was last recomputed
        ("error_trace_product", "f8"),  # Σ (Q − Q*) z
        ("squared_trace", "f8"),  # Σ z²
        ("current_slot", "i8"),
        ("active_count", "i8"),  # the number of pairs that have a trace
        ("padding", "f8", 2),  # to a multiple of the cache line
    ],
    align=True,
)


def allocate_update_buffers(seed_count: int) -> Array:
    """Return records [seeds, 1], each aligned to a cache line."""
    return allocate_aligned_zeros((seed_count, 1), _UPDATE_BUFFER_DTYPE)


def defer_trace_update(
    decay_factors: Floats, value_increments: Floats, current_slot: int, decay: float, amount: float
) -> None:
    """Apply a sweep to the slots up to `current_slot`, and reset the later ones."""
    used_mask = np.arange(SLOT_COUNT) <= current_slot
    new_factors = decay_factors * decay
    value_increments[:] = np.where(used_mask, value_increments + new_factors * amount, 0.0)
    decay_factors[:] = np.where(used_mask, new_factors, 1.0)


@intrinsic  # type: ignore[untyped-decorator]
def _emit_trace_update(
    _context: Any, factors_type: Any, increments_type: Any, _slot: Any, _decay: Any, _amount: Any
) -> Any:
    float_vector = ir.VectorType(ir.DoubleType(), SLOT_COUNT)
    index_vector = ir.VectorType(ir.IntType(32), SLOT_COUNT)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def get_pointer(array: Any) -> Any:
            data = context.make_array(factors_type)(context, builder, array).data
            return builder.bitcast(data, float_vector.as_pointer())

        factors_pointer, increments_pointer = map(get_pointer, arguments[:2])
        slot, decay, amount = (emit_splat(builder, scalar, SLOT_COUNT) for scalar in arguments[2:])
        used_mask = builder.icmp_signed("<=", index_vector(list(range(SLOT_COUNT))), slot)
        factors = builder.fmul(builder.load(factors_pointer, align=8), decay)
        increments = builder.fadd(
            builder.load(increments_pointer, align=8), builder.fmul(factors, amount)
        )
        zeros, ones = float_vector(None), float_vector([1.0] * SLOT_COUNT)
        builder.store(builder.select(used_mask, increments, zeros), increments_pointer, align=8)
        builder.store(builder.select(used_mask, factors, ones), factors_pointer, align=8)
        return context.get_dummy_value()

    signature = numba.none(factors_type, increments_type, numba.int32, numba.float64, numba.float64)
    return signature, generate


@overload(defer_trace_update, jit_options={"forceinline": True})
def _overload_trace_update(decay_factors, value_increments, current_slot, decay, amount):  # type: ignore[no-untyped-def]
    return lambda decay_factors, value_increments, current_slot, decay, amount: _emit_trace_update(
        decay_factors, value_increments, current_slot, decay, amount
    )
