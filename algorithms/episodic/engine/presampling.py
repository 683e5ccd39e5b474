"""One seed's random transitions, sampled in advance to take their latency out of each step.

Each row's next outcome is sampled one visit early, which changes no distribution. If only next
states are sampled, their random bits are generated hundreds at a time, in SIMD lanes. The outcomes
equal those of `sample_entry` on the same stream.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.algorithms.common.records import allocate_records
from bellmark.algorithms.common.simd import allocate_aligned_zeros
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline, jit_cached
from bellmark.envs.mdp.sampling import Sampler, sample_entry, sample_transition
from bellmark.envs.streams import Streams, draw_uint64

#: The increment of a stream's counter per draw.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)


class SamplerState(NamedTuple):
    streams: Streams
    presampled_transitions: Array  # [rows]: records of `reward` and `next_state`


class RandomBuffer(NamedTuple):
    """A stream's next draws. The stream itself advances only in `refill_buffer`."""

    bits: NDArray[np.uint64]
    consumed_count: NDArray[np.uint64]  # [1]


def init_sampler_state(
    sampler: Sampler, has_sampled_rewards: bool, streams: Streams
) -> SamplerState:
    """Return the state with every row's first outcome sampled from stream 0 of `streams`."""
    transitions = allocate_records(len(sampler.row_reward), reward=0.0, next_state=np.uint32(0))
    state = SamplerState(streams=streams, presampled_transitions=transitions)
    with np.errstate(over="ignore"):  # Without the JIT, the stream's wrap-around would warn.
        _presample_transitions(sampler, has_sampled_rewards, state)
    return state


def allocate_random_buffer(horizon: int) -> RandomBuffer:
    """Return a buffer for at least 8 episodes of `horizon` + 1 draws. Refill it before use."""
    episode_count = max(8, 512 // (horizon + 1))
    return RandomBuffer(
        bits=np.empty(episode_count * (horizon + 1), np.uint64),
        consumed_count=allocate_aligned_zeros(1, np.uint64),
    )


@inline
def refill_buffer(buffer: RandomBuffer, streams: Streams) -> None:
    """Advance stream 0 past the consumed draws, and fill `buffer` with the next ones."""
    counter = streams[0] = streams[0] + buffer.consumed_count[0] * _STRIDE
    buffer.consumed_count[0] = 0
    for index in range(len(buffer.bits)):
        buffer.bits[index] = counter + np.uint64(index) * _STRIDE
        buffer.bits[index] = draw_uint64(buffer.bits, index)


@inline
def reserve_draws(buffer: RandomBuffer, streams: Streams, count: int) -> np.uint64:
    """Consume `count` draws, and return the index of the first in `buffer.bits`."""
    if buffer.consumed_count[0] + np.uint64(count) > np.uint64(len(buffer.bits)):
        refill_buffer(buffer, streams)
    first_index: np.uint64 = buffer.consumed_count[0]
    buffer.consumed_count[0] = first_index + np.uint64(count)
    return first_index


@jit_cached
def _presample_transitions(
    sampler: Sampler, has_sampled_rewards: bool, state: SamplerState
) -> None:
    for row in range(len(state.presampled_transitions)):
        if sampler.row_start[row] == sampler.row_start[row + 1]:
            continue
        outcome = state.presampled_transitions[row]
        if has_sampled_rewards:
            outcome.reward, outcome.next_state = sample_transition(sampler, row, state.streams, 0)
        else:
            outcome.reward = sampler.row_reward[row]
            outcome.next_state = sample_entry(sampler, row, state.streams, 0)[1]
