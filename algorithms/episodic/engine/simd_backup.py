"""Bellman backups for many policies at once, one policy in each SIMD lane.

Numba's vectoriser keeps such a sum in memory. One wide LLVM vector keeps it in registers, and LLVM
splits that vector to suit the processor. Both backups sum a row's even and odd terms separately and
in order, so their results are bit-identical.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from bellmark.algorithms.common.simd import emit_splat
from bellmark.envs.arrays import Floats, Ints

LANE_COUNT = 32
#: The number of dense rows that are backed up together, and share each load from the table.
TILE_SIZE = 4

_intp = cgutils.intp_t


def compute_backup(
    out: Floats, lane_count: int, constant: float, weights: Floats, rows: Ints, table: Floats
) -> None:
    """Set out[l] = constant + Σ_i weights[i] table[rows[i], l] for each lane l < lane_count."""
    total = np.full(LANE_COUNT, constant)
    for weight, row in zip(weights, rows, strict=True):
        total += weight * table[row]
    out[:lane_count] = total[:lane_count]


def compute_tile_backup(
    out: Floats, tile: tuple[tuple[int, float, int], ...], weights: Floats, table: Floats
) -> None:
    """Set out[row] = constant + Σ_i weights[start + i] table[i] for each tuple in `tile`."""
    for row, constant, start in tile:
        row_weights = weights[start : start + len(table)]
        compute_backup(out[row], LANE_COUNT, constant, row_weights, np.arange(len(table)), table)


class _VectorEmitter:
    """Emits LLVM instructions on `width` lanes."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self.type = ir.VectorType(ir.DoubleType(), width)

    def splat(self, value: Any) -> Any:
        return emit_splat(self.builder, value, self.width)

    def get_pointer(self, table: Any, row: Any, lane: int = 0) -> Any:
        offset = self.builder.add(self.builder.mul(row, _intp(LANE_COUNT)), _intp(lane))
        return self.builder.bitcast(self.builder.gep(table.data, [offset]), self.type.as_pointer())

    def accumulate(self, total: Any, weights: Any, index: Any, values: Any) -> None:
        """total += weights[index] values."""
        builder, signature = self.builder, ir.FunctionType(self.type, [self.type] * 3)
        name = f"llvm.fmuladd.v{self.width}f64"
        multiply_add = cgutils.get_or_insert_function(builder.module, signature, name)
        factor = self.splat(builder.load(builder.gep(weights.data, [index])))
        builder.store(builder.call(multiply_add, [factor, values, builder.load(total)]), total)


def _get_accumulator_count(context: Any) -> int:
    """Return how many float64 accumulators fit in registers together with their operands."""
    _, _, features = context.codegen().magic_tuple()
    return 64 if "+avx512f" in features else 32


def _unpack_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(argument_type)(context, builder, value)
        if hasattr(argument_type, "layout")
        else value
        for argument_type, value in zip(signature.args, arguments, strict=True)
    ]


@intrinsic  # type: ignore[untyped-decorator]
def _emit_backup(
    _context: Any, out: Any, _lane_count: Any, _constant: Any, weights: Any, rows: Any, table: Any
) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        target, lane_count, constant, weight, row, source = _unpack_arguments(
            context, builder, *call
        )
        vectors = _VectorEmitter(builder, _get_accumulator_count(context) // 2)

        def add_term(total: Any, index: Any, lane: int) -> None:
            row_index = builder.sext(builder.load(builder.gep(row.data, [index])), _intp)
            values = builder.load(vectors.get_pointer(source, row_index, lane), align=8)
            vectors.accumulate(total, weight, index, values)

        def emit_lanes(lane: int) -> None:
            # Two accumulators, to hide the latency of the additions.
            even = cgutils.alloca_once_value(builder, vectors.splat(constant))
            odd = cgutils.alloca_once_value(builder, vectors.type(None))
            with cgutils.for_range(builder, builder.lshr(weight.nitems, _intp(1))) as loop:
                index = builder.shl(loop.index, _intp(1))
                add_term(even, index, lane)
                add_term(odd, builder.add(index, _intp(1)), lane)
            with builder.if_then(builder.trunc(weight.nitems, ir.IntType(1))):
                add_term(even, builder.sub(weight.nitems, _intp(1)), lane)
            total = builder.fadd(builder.load(even), builder.load(odd))
            index_type = ir.VectorType(lane_count.type, vectors.width)
            lane_indices = index_type([*range(lane, lane + vectors.width)])
            write_mask = builder.icmp_signed("<", lane_indices, vectors.splat(lane_count))
            pointer = vectors.get_pointer(target, _intp(0), lane)
            merged = builder.select(write_mask, total, builder.load(pointer, align=8))
            builder.store(merged, pointer, align=8)

        for lane in range(0, LANE_COUNT, vectors.width):
            with builder.if_then(builder.icmp_signed("<", lane_count.type(lane), lane_count)):
                emit_lanes(lane)
        return context.get_dummy_value()

    if all(array.layout == "C" for array in (out, weights, rows, table)):
        return numba.none(out, numba.int32, numba.float64, weights, rows, table), generate
    return None


@intrinsic  # type: ignore[untyped-decorator]
def _emit_tile_backup(_context: Any, out: Any, tile: Any, weights: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        target, tile_rows, weight, source = _unpack_arguments(context, builder, *call)
        rows = [
            cgutils.unpack_tuple(builder, row) for row in cgutils.unpack_tuple(builder, tile_rows)
        ]
        state_count = builder.extract_value(source.shape, 0)
        vectors = _VectorEmitter(builder, _get_accumulator_count(context) // TILE_SIZE)

        def emit_sums(lane: int, parity: int, initial_values: list[Any]) -> list[Any]:
            totals = [cgutils.alloca_once_value(builder, value) for value in initial_values]
            loop = cgutils.for_range_slice(builder, _intp(parity), state_count, _intp(2))
            with loop as (index, _):
                values = builder.load(vectors.get_pointer(source, index, lane), align=8)
                for total, (_, _, start) in zip(totals, rows, strict=True):
                    vectors.accumulate(total, weight, builder.add(start, index), values)
            return [builder.load(total) for total in totals]

        for lane in range(0, LANE_COUNT, vectors.width):
            even_sums = emit_sums(lane, 0, [vectors.splat(constant) for _, constant, _ in rows])
            odd_sums = emit_sums(lane, 1, [vectors.type(None)] * len(rows))
            for (row, _, _), even, odd in zip(rows, even_sums, odd_sums, strict=True):
                builder.store(
                    builder.fadd(even, odd), vectors.get_pointer(target, row, lane), align=8
                )
        return context.get_dummy_value()

    tile_type = numba.types.UniTuple(
        numba.types.Tuple((numba.intp, numba.float64, numba.intp)), len(tile)
    )
    if all(array.layout == "C" for array in (out, weights, table)):
        return numba.none(out, tile_type, weights, table), generate
    return None


@overload(compute_backup, jit_options={"forceinline": True})
def _overload_backup(out, lane_count, constant, weights, rows, table):  # type: ignore[no-untyped-def]
    return lambda out, lane_count, constant, weights, rows, table: _emit_backup(
        out, lane_count, constant, weights, rows, table
    )


@overload(compute_tile_backup, jit_options={"forceinline": True})
def _overload_tile_backup(out, tile, weights, table):  # type: ignore[no-untyped-def]
    return lambda out, tile, weights, table: _emit_tile_backup(out, tile, weights, table)
