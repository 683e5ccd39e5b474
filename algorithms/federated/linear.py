"""Linear action values Q(s,a) = φ(s,a)·θ, for compiled code. `theta` is [N, d], a row per agent."""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.action_lists import list_actions
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.compiling import inline


class Features(NamedTuple):
    """The features φ(s, a), and the available actions of each state."""

    #: One-hot indices [S, A], or dense vectors [S, A, d].
    table: Array
    dimension: int
    available: Bools  # [S, A]
    #: The actions of state s are `available_actions[s, :available_counts[s]]`.
    available_actions: Ints
    available_counts: Ints
    #: Every action is available in every state, so those lookups can be skipped.
    all_available: bool
    #: `table` with only the distinct features of each state's available actions, for max Q.
    distinct_table: Array
    #: [1], an upper bound on every agent's Q that the loop maintains, or inf.
    q_bound: Floats


def make_features(table: Array, available: Bools) -> Features:
    """Return `Features` from one-hot indices [S, A] or vectors [S, A, d], and a mask [S, A].

    One-hot indices are renumbered to 0 .. d - 1.
    """
    if table.ndim == 2:
        table = np.unique(table, return_inverse=True)[1].reshape(table.shape).astype(np.uint32)
    table = np.ascontiguousarray(table)
    available_actions, available_counts = list_actions(available)
    return Features(
        table=table,
        dimension=table.shape[2] if table.ndim == 3 else int(table.max()) + 1,
        available=available,
        available_actions=available_actions,
        available_counts=available_counts,
        all_available=bool(available.all()),
        distinct_table=_build_distinct_table(table, available),
        q_bound=np.full(1, np.inf),
    )


@inline
def value(features: Features, theta: Floats, agent: int, state: int, action: int) -> float:
    """Return Q(state, action) = φ(state, action) · theta[agent]."""
    table, row = features.table, np.uint64(agent)
    return _compute_dot(table, theta, row, np.uint64(state), np.uint64(action))


@inline
def add_features(
    features: Features, theta: Floats, agent: int, state: int, action: int, amount: float
) -> None:
    """theta[agent] += amount × φ(state, action)."""
    table, row = features.table, np.uint64(agent)
    _add_scaled(table, theta, row, np.uint64(state), np.uint64(action), amount)


@inline
def get_max_q(features: Features, theta: Floats, agent: int, state: int) -> float:
    """Return the agent's maximum of Q(state, ·) over the available actions."""
    table, row = features.distinct_table, np.uint64(agent)
    max_q = -np.inf
    for index in range(table.shape[1]):
        q = _compute_dot(table, theta, row, np.uint64(state), np.uint64(index))
        max_q = q if q > max_q else max_q
    return max_q


@inline
def sample_available_action(features: Features, state: int, bits: np.uint64) -> int:
    """Return a uniformly random available action, using only the high 32 of the random `bits`."""
    high_bits = bits >> np.uint64(32)
    if features.all_available:
        action_count = np.uint64(features.available_actions.shape[1])
        return np.int64((high_bits * action_count) >> np.uint64(32))  # type: ignore[return-value]
    index = (high_bits * np.uint64(features.available_counts[np.uint64(state)])) >> np.uint64(32)
    return np.int64(features.available_actions[np.uint64(state), index])  # type: ignore[return-value]


# The next three take `table`, because Numba prunes a branch on `ndim` only for an argument.
@inline
def get_one_hot_index(table: Array, state: int, action: int) -> int:
    """Return the nonzero coordinate of a one-hot φ(state, action), or 0 for dense features."""
    if table.ndim == 2:
        return int(table[np.uint64(state), np.uint64(action)])
    return 0


@inline
def _compute_dot(
    table: Array, theta: Floats, row: np.uint64, state: np.uint64, action: np.uint64
) -> float:
    if table.ndim == 2:
        return float(theta[row, table[state, action]])
    total = 0.0
    for index in range(table.shape[2]):
        total += table[state, action, index] * theta[row, index]
    return total


@inline
def _add_scaled(
    table: Array, theta: Floats, row: np.uint64, state: np.uint64, action: np.uint64, scale: float
) -> None:
    if table.ndim == 2:
        theta[row, table[state, action]] += scale
    else:
        for index in range(table.shape[2]):
            theta[row, index] += scale * table[state, action, index]


def _build_distinct_table(table: Array, available: Bools) -> Array:
    """Drop unavailable actions and repeated one-hot indices. Rows are padded with their first."""
    states = np.arange(len(table))[:, None]
    is_distinct = available
    if table.ndim == 2:
        keys = np.where(available, states * table.size + table, -1)
        is_first = np.zeros_like(available)
        is_first.flat[np.unique(keys, return_index=True)[1]] = True
        is_distinct = available & is_first
    if is_distinct.all():
        return table
    actions, counts = list_actions(is_distinct)
    padded = np.where(np.arange(actions.shape[1]) < counts[:, None], actions, actions[:, :1])
    return table[states, padded]
