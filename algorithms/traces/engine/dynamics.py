"""The model as arrays for the compiled loop, with fast paths for deterministic models."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.algorithms.common.action_lists import list_actions
from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.compiling import inline
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.sampling import (
    Sampler,
    make_sampler,
    sample_initial_state,
    sample_transition,
)
from bellmark.envs.streams import Streams, draw_integer


class Dynamics(NamedTuple):
    """The read-only data that all seeds share."""

    sampler: Sampler
    action_count: int
    terminal: int  # −1 if there is none
    initial_state: int  # −1 if it is random
    #: The result of `list_actions`. Both are empty if every scored state has every action.
    available_actions: NDArray[np.int32]
    action_counts: NDArray[np.int32]
    #: [S A]: the next state of each pair. Empty unless transitions and rewards are deterministic.
    successor: NDArray[np.int32]
    optimal_q: Floats  # [S A], −inf where a pair is not scored
    scored_pair_count: int
    reward_scale: float


def build_dynamics(mdp: Mdp, scored: Bools, optimal_q: Floats, reward_scale: float) -> Dynamics:
    """`scored` and `optimal_q` are [S, A]; `reward_scale` is the maximum absolute reward."""
    available, initial_states = mdp.available[0], np.flatnonzero(mdp.initial)
    available_actions, action_counts = np.empty((0, 0), np.int32), np.empty(0, np.int32)
    if not available[scored.any(axis=1)].all():
        available_actions, action_counts = list_actions(available)
    successor = np.empty(0, np.int32)
    if mdp.successor.size == available.sum() and not mdp.bernoulli:
        successor = np.zeros(available.size, np.int32)
        successor[available.ravel()] = mdp.successor
    return Dynamics(
        sampler=make_sampler(mdp),
        action_count=mdp.action_count,
        terminal=mdp.terminal_index,
        initial_state=int(initial_states[0]) if initial_states.size == 1 else -1,
        available_actions=available_actions,
        action_counts=action_counts,
        successor=successor,
        optimal_q=np.where(scored, optimal_q, -np.inf).ravel(),
        scored_pair_count=int(scored.sum()),
        reward_scale=reward_scale,
    )


@inline
def sample_first_state(dynamics: Dynamics, streams: Streams, stream_index: int) -> int:
    if dynamics.initial_state >= 0:
        return dynamics.initial_state
    return sample_initial_state(dynamics.sampler, streams, stream_index)


@inline
def sample_uniform_action(
    dynamics: Dynamics, state: int, streams: Streams, stream_index: int
) -> tuple[int, int]:
    """Return a uniform draw from the available actions of `state`, and their count."""
    if not dynamics.action_counts.size:
        return draw_integer(streams, stream_index, dynamics.action_count), dynamics.action_count
    available_count = int(dynamics.action_counts[np.uint64(state)])
    index = np.uint64(draw_integer(streams, stream_index, available_count))
    return int(dynamics.available_actions[np.uint64(state), index]), available_count


@inline
def sample_step(
    dynamics: Dynamics, pair: int, streams: Streams, stream_index: int
) -> tuple[float, int]:
    """Return (reward, next state) for `pair` = s A + a."""
    if dynamics.successor.size:
        row = np.uint64(pair)
        return dynamics.sampler.row_reward[row], int(dynamics.successor[row])
    return sample_transition(dynamics.sampler, pair, streams, stream_index)
