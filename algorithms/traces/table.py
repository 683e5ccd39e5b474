"""One seed's action values Q and eligibility traces z, for compiled code.

An algorithm reads them with `value`, `best_value` and `trace`, and modifies them with `sweep` and
`add`. The table can therefore defer updates, and track Σ(Q − Q*)² without a pass over Q. Functions
that take a state or an action raise `InputError` if it is out of range.

A sweep, z ← d z and Q ← Q + u z, writes to no pair. An update buffer has one slot for each recent
sweep, with the cumulative decay and the value increment per unit of trace since then. A pair
stores Q and z as of its slot, so that

    Q = stored Q + stored z · value_increments[slot],    z = stored z · decay_factors[slot].

When the buffer is full, it is flushed to the active pairs: those with a trace. No cumulative value
is ever divided or subtracted, so very small traces keep their precision.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.algorithms.common.simd import fast_max
from bellmark.algorithms.traces.engine.deferred_updates import (
    SLOT_COUNT,
    allocate_update_buffers,
    defer_trace_update,
)
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.compiling import inline
from bellmark.envs.support.errors import InputError

BYTES_PER_PAIR = 29
# Slot 0 marks a pair that is not in `active_pairs`.
_INACTIVE_SLOT, _FIRST_SLOT = 0, 1
# A pair's columns are adjacent, so that reading it costs one cache miss.
_COLUMN_COUNT = 3
_Q, _Z, _OPTIMAL_Q = range(_COLUMN_COUNT)
_MIN_TRACE = 1e-290  # Slightly below this, arithmetic becomes subnormal and slow.


class Table(NamedTuple):
    """Shapes are for one seed; a batch has a leading seed axis. Pair (s, a) has index s A + a."""

    entries: Floats  # [3 S A]: Q, z and Q* of each pair; Q* is −inf if the pair is not scored
    slots: NDArray[np.uint8]  # [S A]
    active_pairs: NDArray[np.uint32]  # [S A + 1]: the pairs that have a trace
    update_buffer: Array  # [1]: a record, defined in `engine.deferred_updates`
    states: int
    actions: int
    value_scale: float  # the maximum absolute TD error of a run that does not diverge


def allocate_tables(
    seed_count: int, state_count: int, action_count: int, value_scale: float
) -> Table:
    """Return a batch of tables. Call `init_entry` for each pair, then `recompute_squared_error`."""
    pair_count = state_count * action_count
    return Table(
        entries=np.zeros((seed_count, _COLUMN_COUNT * pair_count)),
        slots=np.zeros((seed_count, pair_count), np.uint8),
        active_pairs=np.zeros((seed_count, pair_count + 1), np.uint32),
        update_buffer=allocate_update_buffers(seed_count),
        states=state_count,
        actions=action_count,
        value_scale=value_scale,
    )


def copy_q_values(table: Table) -> Floats:
    """Return one seed's Q [S, A], from Python. It is −inf where a pair cannot be visited."""
    columns = table.entries.reshape(-1, _COLUMN_COUNT)
    increments = table.update_buffer[0]["value_increments"][table.slots]
    q: Floats = columns[:, _Q] + columns[:, _Z] * increments
    return q.reshape(table.states, table.actions)


@inline
def value(table: Table, state: int, action: int) -> float:
    """Return Q(`state`, `action`), which is −inf if the action is unavailable."""
    return _get_q(table, _get_pair_index(table, state, action))


@inline
def best_value(table: Table, state: int) -> float:
    """Return V(`state`) = max_a Q(`state`, a), which is 0 for the terminal state."""
    first_pair = _get_pair_index(table, state, 0)
    # Unrolled for the common case of two actions. The argument order propagates a NaN in action 0.
    second_pair = first_pair + (1 if table.actions > 1 else 0)
    max_q = fast_max(_get_q(table, second_pair), _get_q(table, first_pair))
    for action in range(2, table.actions):
        max_q = fast_max(_get_q(table, first_pair + action), max_q)
    return max_q


@inline
def trace(table: Table, state: int, action: int) -> float:
    """Return z(`state`, `action`)."""
    return _get_trace(table, _get_pair_index(table, state, action))


@inline
def sweep(table: Table, decay: float, amount: float) -> None:
    """Multiply every trace by `decay`, then add `amount` times its trace to every Q-value."""
    buffer = table.update_buffer[0]
    slot = buffer["current_slot"]
    defer_trace_update(buffer["decay_factors"], buffer["value_increments"], slot, decay, amount)
    error_trace_product = buffer["error_trace_product"] * decay
    squared_trace = buffer["squared_trace"] * (decay * decay)
    buffer["squared_error"] += amount * (2 * error_trace_product + amount * squared_trace)
    buffer["error_trace_product"] = error_trace_product + amount * squared_trace
    buffer["squared_trace"] = squared_trace
    buffer["current_slot"] = slot + 1
    if slot + 1 == SLOT_COUNT:
        _flush_updates(table)


@inline
def add(table: Table, state: int, action: int, amount: float, mark: float) -> None:
    """Add `amount` to Q(`state`, `action`), and `mark` to its trace.

    Raises `InputError` if the pair is not in `problem.scored`.
    """
    buffer, pair = table.update_buffer[0], _get_pair_index(table, state, action)
    optimal_q = table.entries[_get_offset(pair, _OPTIMAL_Q)]
    if optimal_q == -np.inf:
        raise InputError(
            "add received an action that is not available, or a state that is terminal or "
            "unreachable. Update only the pairs in problem.scored."
        )
    q, z, active_count = _get_q(table, pair), _get_trace(table, pair), buffer["active_count"]
    # Written unconditionally, because a branch would often be mispredicted.
    table.active_pairs[np.uint64(active_count)] = pair
    is_inactive = table.slots[np.uint64(pair)] == _INACTIVE_SLOT
    buffer["active_count"] = active_count + (1 if is_inactive else 0)
    _store_entry(table, pair, q + amount, z + mark, buffer["current_slot"])
    old_error, new_error = q - optimal_q, q + amount - optimal_q
    buffer["squared_error"] += new_error * new_error - old_error * old_error
    buffer["error_trace_product"] += new_error * (z + mark) - old_error * z
    buffer["squared_trace"] += mark * (2 * z + mark)


@inline
def init_entry(table: Table, pair: int, initial_q: float, optimal_q: float) -> None:
    """Set Q and Q* of `pair` = s A + a in a newly allocated table."""
    table.entries[_get_offset(pair, _Q)] = initial_q
    table.entries[_get_offset(pair, _OPTIMAL_Q)] = optimal_q


@inline
def get_squared_error(table: Table, tolerance: float) -> float:
    """Return Σ(Q − Q*)² over the scored pairs.

    A running sum keeps the round-off of its peak value. It is therefore recomputed once it is far
    below its peak, unless the peak is at most `tolerance`.
    """
    buffer = table.update_buffer[0]
    squared_error, peak = buffer["squared_error"], buffer["peak_squared_error"]
    buffer["peak_squared_error"] = fast_max(squared_error, peak)
    if 256 * squared_error < peak and peak > tolerance:
        return recompute_squared_error(table)
    return fast_max(0.0, squared_error)  # The argument order propagates a NaN.


@inline
def recompute_squared_error(table: Table) -> float:
    """Return Σ(Q − Q*)² from a full pass over Q, and reset the running sum to it."""
    _flush_updates(table)
    total = 0.0
    for pair in range(table.slots.size):
        optimal_q = table.entries[_get_offset(pair, _OPTIMAL_Q)]
        if optimal_q > -np.inf:
            total += (table.entries[_get_offset(pair, _Q)] - optimal_q) ** 2
    buffer = table.update_buffer[0]
    buffer["squared_error"] = buffer["peak_squared_error"] = total
    return total


@inline
def compute_squared_distance(table: Table, reference: Floats) -> float:
    """Return Σ(Q − `reference`)² over the scored pairs, without a flush. `reference` is [S A]."""
    total = 0.0
    for pair in range(reference.size):
        if table.entries[_get_offset(pair, _OPTIMAL_Q)] > -np.inf:
            total += (_get_q(table, pair) - reference[pair]) ** 2
    return total


@inline
def _flush_updates(table: Table) -> None:
    """Apply the buffer to the active pairs, and drop traces too small to change their Q."""
    buffer = table.update_buffer[0]
    active_count, error_trace_product, squared_trace = 0, 0.0, 0.0
    significance_scale = table.value_scale * 2.0**54  # An update below 2^-54 Q rounds to nothing.
    for index in range(buffer["active_count"]):
        pair = int(table.active_pairs[index])
        q, z = _get_q(table, pair), _get_trace(table, pair)
        if abs(z) * significance_scale > abs(q) and abs(z) > _MIN_TRACE:
            _store_entry(table, pair, q, z, _FIRST_SLOT)
            table.active_pairs[np.uint64(active_count)] = pair
            active_count += 1
            error_trace_product += (q - table.entries[_get_offset(pair, _OPTIMAL_Q)]) * z
            squared_trace += z * z
        else:
            _store_entry(table, pair, q, 0.0, _INACTIVE_SLOT)
    for slot in range(_FIRST_SLOT + 1):
        buffer["decay_factors"][slot], buffer["value_increments"][slot] = 1.0, 0.0
    buffer["error_trace_product"], buffer["squared_trace"] = error_trace_product, squared_trace
    buffer["current_slot"], buffer["active_count"] = _FIRST_SLOT, active_count


@inline
def _get_pair_index(table: Table, state: int, action: int) -> int:
    if not (_is_in_range(state, table.states) and _is_in_range(action, table.actions)):
        raise InputError(
            "The algorithm used a state or an action that does not exist; expected "
            "0 <= state < table.states and 0 <= action < table.actions. transition.next_action "
            "needs ON_POLICY = True."
        )
    return state * table.actions + action


@inline
def _is_in_range(index: int, size: int) -> bool:
    """Return whether 0 ≤ `index` < `size`, in one comparison."""
    return bool(np.uint64(np.int64(index)) < np.uint64(size))


@inline
def _get_q(table: Table, pair: int) -> float:
    increment = table.update_buffer[0]["value_increments"][table.slots[np.uint64(pair)]]
    stored_z = table.entries[_get_offset(pair, _Z)]
    q: float = table.entries[_get_offset(pair, _Q)] + stored_z * increment
    return q


@inline
def _get_trace(table: Table, pair: int) -> float:
    decay_factor = table.update_buffer[0]["decay_factors"][table.slots[np.uint64(pair)]]
    z: float = table.entries[_get_offset(pair, _Z)] * decay_factor
    return z


@inline
def _store_entry(table: Table, pair: int, q: float, z: float, slot: int) -> None:
    table.entries[_get_offset(pair, _Q)] = q
    table.entries[_get_offset(pair, _Z)] = z
    table.slots[np.uint64(pair)] = slot


@inline
def _get_offset(pair: int, column: int) -> np.uint64:
    return np.uint64(_COLUMN_COUNT * pair + column)  # Unsigned, to skip the negative-index test.
