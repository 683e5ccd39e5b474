"""Q-learning with an exploration bonus: a working episodic algorithm to edit.

    run -m algo=ucb_hoeffding,THIS_FILE.py algo.optimism=0.5,1
    bellmark check THIS_FILE.py

Steps, states and actions count from 0. Rewards are mapped onto [0, 1]; results are in your units.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.episodic.learner import Setup, follow_best, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.compiling import inline

FAMILY = "episodic"


@dataclass(frozen=True)
class Params:
    """Each field is a key: `algo.optimism=2`."""

    optimism: float = 1.0
    """Coefficient of the bonus; at √2 this file equals ucb_hoeffding."""


class Learner(NamedTuple):
    """The algorithm's state. Every value that changes must be in an array."""

    optimism: float
    q: Floats  # [H, S, A]; -inf where an action is not available
    visits: Floats  # [H, S, A]
    value: Floats  # [H + 1, S]


def start(params: Params, setup: Setup) -> Learner:
    """Plain Python, called once for each seed."""
    remaining_steps = np.arange(setup.horizon, -1, -1.0)
    value = np.repeat(remaining_steps[:, None], setup.states, axis=1)
    q = np.where(setup.available, value[:-1, :, None], -np.inf)
    return Learner(params.optimism, q, np.zeros(q.shape), value)


@inline
def update(learner: Learner, policy: Policy, episode: Array) -> None:
    """Compiled by Numba, and called after each episode."""
    optimism, q, visits, value = learner
    horizon = len(episode)
    for step in range(horizon):
        state, action, reward, next_state = transition(episode, step)
        count = visits[step, state, action] = visits[step, state, action] + 1
        rate = (horizon + 1) / (horizon + count)
        bonus = optimism * (horizon - step - 1) * math.sqrt(horizon / count)
        target = reward + value[step + 1, next_state] + bonus
        q[step, state, action] = (1 - rate) * q[step, state, action] + rate * target
        max_q = follow_best(policy, step, state, q[step, state])
        value[step, state] = min(max_q, horizon - step)


@inline
def first_value(learner: Learner, state: int) -> float:
    """Optional. Return V_1(state), from which the metric `optimistic` is computed."""
    return float(learner.value[0, state])
