"""The record tables of the built-in learners, and the elementary updates on them."""

from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.records import Record, allocate_records
from bellmark.algorithms.common.simd import fast_max, fast_min
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.policy import Policy, set_action
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.compiling import inline


class Learner(NamedTuple):
    """The state of a model-free learner."""

    constants: Array  # one record
    state_actions: Array  # [H, S, A]
    states: Array  # [H + 1, S]


def get_value_bounds(constants: Array) -> Floats:
    """Return C for each step, followed by 0, as a column [H + 1, 1]."""
    record = constants[0]
    bounds: Floats = record.horizon - record.span_per_step * np.arange(record.horizon)
    return np.append(bounds, 0.0)[:, None]


def get_remaining_steps(setup: Setup) -> Floats:
    """Return H, H - 1, ..., 0 as a column [H + 1, 1]."""
    return np.arange(setup.horizon, -1, -1.0)[:, None]


def allocate_state_action_table(setup: Setup, initial_values: Floats, **fields: Any) -> Array:
    """Return records [H, S, A] with the fields `q`, `visits` and `fields`.

    `q` is `initial_values` [H + 1, 1] at each step, or -inf for an unavailable action.
    """
    q = np.where(setup.available, initial_values[:-1, None], -np.inf)
    return allocate_records(q.shape, q=q, visits=0.0, **fields)


def allocate_state_table(setup: Setup, initial_values: Floats, **fields: Any) -> Array:
    """Return records [H + 1, S] with `fields`, and `value` set to `initial_values` [H + 1, 1]."""
    return allocate_records((setup.horizon + 1, setup.states), value=initial_values, **fields)


@inline
def split_reward(constants: Record, reward: float) -> tuple[float, float]:
    """Return `reward` as (known part, sampled part). The latter is averaged with the next value."""
    return (0.0, reward) if constants.sampled else (reward, 0.0)


@inline
def compute_learning_rate(constants: Record, visits: float) -> float:
    """Return η = (H + 1) / (H + n)."""
    return (constants.horizon + 1) / (constants.horizon + visits)  # type: ignore[no-any-return]


@inline
def interpolate(estimate: float, target: float, rate: float) -> float:
    return (1 - rate) * estimate + rate * target


@inline
def compute_variance(mean: float, mean_square: float) -> float:
    """Return E[X²] - E[X]², clamped at 0: round-off makes it negative on deterministic models."""
    return fast_max(mean_square - mean * mean, 0.0)


@inline
def find_top_two(state_actions: Array, step: int, state: int) -> tuple[int, float, float]:
    """Return (lowest greedy action, its `q`, maximum `q` of the other actions)."""
    best_action = 0
    best_q, second_best_q = state_actions[step, state, 0].q, -np.inf
    for action in range(1, state_actions.shape[2]):
        q = state_actions[step, state, action].q
        second_best_q = fast_max(fast_min(q, best_q), second_best_q)
        best_action = action if q > best_q else best_action
        best_q = fast_max(q, best_q)
    return best_action, best_q, second_best_q


@inline
def update_greedy_action(
    state_actions: Array, entry: Record, policy: Policy, step: int, state: int, q: float
) -> float:
    """Make `policy` greedy and return max_a Q, after only the played action's Q changed to `q`.

    `entry` is the state's record. Its field `second_best_q`, initially inf, avoids most searches.
    """
    if q > entry.second_best_q:
        return q
    best_action, best_q, entry.second_best_q = find_top_two(state_actions, step, state)
    set_action(policy, step, state, best_action)
    return best_q


@inline
def first_value(learner: Any, state: int) -> float:
    """The hook that returns V_1(`state`), for a learner with a table `states`."""
    return learner.states[0, state].value  # type: ignore[no-any-return]
