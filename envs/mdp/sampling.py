"""Drawing transitions in constant time with Walker's alias method, from compiled code."""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import inline, jit_cached
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.streams import Streams, draw_uint64, uniform

# A record, so that a draw reads one cache line and its offset is a shift, not a multiplication.
_SLOT = np.dtype(
    [(name, "u4") for name in ("threshold", "primary_state", "alias_state", "alias_entry")],
    align=True,
)


class Sampler(NamedTuple):
    """Alias tables for a model's rows, then one more row for its initial distribution.

    Probabilities are resolved to 2^-32.
    """

    row_start: NDArray[np.uint32]  # [rows + models + 1]
    slots: Array  # [entries]
    entry_reward: Floats  # [entries]
    row_reward: Floats  # [rows], the expected reward
    reward_by_entry: bool  # False lets a draw skip the larger of the two reward tables
    bernoulli: bool


def make_sampler(*models: Mdp) -> Sampler:
    """Return a sampler of the concatenated rows of `models`, and then of each one's `initial`."""
    initial_states = [np.flatnonzero(model.initial).astype(np.int32) for model in models]
    row_lengths = np.concatenate(
        [*(np.diff(model.row_start) for model in models), list(map(len, initial_states))]
    )
    row_start = np.concatenate([[0], np.cumsum(row_lengths)]).astype(np.uint32)
    successor = np.concatenate([model.successor for model in models] + initial_states)
    probabilities = np.concatenate(
        [model.probability for model in models]
        + [model.initial[model.initial != 0] for model in models]
    )
    slots = np.empty(successor.size, _SLOT)
    _build_alias_table(
        row_start, successor, probabilities, slots, np.empty((2, row_lengths.max()), np.int64)
    )
    entry_reward = np.concatenate([model.entry_reward for model in models])
    row_reward = np.concatenate([model.reward.ravel() for model in models])
    by_entry = bool((np.repeat(row_reward, row_lengths[: row_reward.size]) != entry_reward).any())
    return Sampler(
        row_start=row_start,
        slots=slots,
        entry_reward=entry_reward,
        row_reward=row_reward,
        reward_by_entry=by_entry,
        bernoulli=models[0].bernoulli,
    )


@inline
def sample_entry(sampler: Sampler, row: int, streams: Streams, index: int) -> tuple[int, int]:
    """Return (entry index, next state) for `row`, using one draw from `streams[index]`."""
    return lookup_alias_entry(sampler, row, draw_uint64(streams, index))


@inline
def lookup_alias_entry(sampler: Sampler, row: int, bits: np.uint64) -> tuple[int, int]:
    """Return the (entry index, next state) that the 64 random `bits` select in `row`."""
    entry = _select_slot(sampler, row, bits)
    slot = sampler.slots[entry]
    # A mask instead of a branch, which would be mispredicted half of the time.
    alias_mask = np.uint64(-np.int64((bits & np.uint64(0xFFFFFFFF)) >= slot["threshold"]))
    state = np.uint64(slot["primary_state"])
    state ^= alias_mask & (state ^ np.uint64(slot["alias_state"]))
    entry ^= alias_mask & (entry ^ np.uint64(slot["alias_entry"]))
    return np.int64(entry), np.int64(state)  # type: ignore[return-value]


@inline
def sample_transition(
    sampler: Sampler, row: int, streams: Streams, index: int
) -> tuple[float, int]:
    """Return (sampled reward, next state) for `row`, drawing from `streams[index]`."""
    entry, state = sample_entry(sampler, row, streams, index)
    if sampler.reward_by_entry:
        reward = sampler.entry_reward[np.uint64(entry)]
    else:
        reward = sampler.row_reward[np.uint64(row)]
    if sampler.bernoulli:
        reward = 1.0 if uniform(streams, index) < reward else 0.0
    return reward, state


@inline
def sample_initial_state(sampler: Sampler, streams: Streams, index: int) -> int:
    """Return a state from the initial distribution, using one draw from `streams[index]`."""
    return sample_entry(sampler, sampler.row_reward.size, streams, index)[1]


@inline
def prefetch_transition(sampler: Sampler, row: int, streams: Streams, index: int) -> None:
    """Start loading the slot of `row` that the next draw from `streams[index]` will select."""
    counter = streams[index]
    _prefetch(sampler.slots, _select_slot(sampler, row, draw_uint64(streams, index)))
    streams[index] = counter


@inline
def _select_slot(sampler: Sampler, row: int, bits: np.uint64) -> np.uint64:
    first = np.uint64(sampler.row_start[np.uint64(row)])
    count = np.uint64(sampler.row_start[np.uint64(row + 1)]) - first
    return first + (((bits >> np.uint64(32)) * count) >> np.uint64(32))


def _prefetch(array: Array, index: np.uint64) -> None:
    """Hint that compiled code will read `array[index]`."""


@intrinsic  # type: ignore[untyped-decorator]
def _emit_prefetch(_context: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array_type)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = list(map(ir.IntType(32), (0, 3, 1)))  # for reading, into every level, as data
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        builder.call(function, [address, *flags])

    return numba.void(array_type, index_type), generate_code


@overload(_prefetch, jit_options={"forceinline": True})
def _overload_prefetch(array, index):  # type: ignore[no-untyped-def]  # Numba compares signatures.
    return lambda array, index: _emit_prefetch(array, index)


@jit_cached
def _build_alias_table(
    row_start: NDArray[np.uint32],
    successor: Ints,
    weights: Floats,
    slots: Array,
    stacks: Ints,
) -> None:
    """Fill `slots` by Vose's algorithm. `weights` is overwritten; `stacks` is a scratch array."""
    for row in range(row_start.size - 1):
        start, end = int(row_start[row]), int(row_start[row + 1])
        small_count = large_count = 0
        for entry in range(start, end):
            weights[entry] *= end - start
            slots[entry]["threshold"] = 0
            slots[entry]["primary_state"] = slots[entry]["alias_state"] = successor[entry]
            slots[entry]["alias_entry"] = entry
            if weights[entry] < 1:
                stacks[0, small_count] = entry
                small_count += 1
            else:
                stacks[1, large_count] = entry
                large_count += 1
        while small_count and large_count:
            small, large = stacks[0, small_count - 1], stacks[1, large_count - 1]
            slots[small]["threshold"] = int(weights[small] * 2.0**32)
            slots[small]["alias_state"] = successor[large]
            slots[small]["alias_entry"] = large
            weights[large] = max(0.0, weights[large] - (1 - weights[small]))
            if weights[large] < 1:
                stacks[0, small_count - 1] = large
                large_count -= 1
            else:
                small_count -= 1
