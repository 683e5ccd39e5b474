"""Optimistic Q-learning in growing batches, as a start for your own PAC algorithm.

    run -m algo=rmax,THIS_FILE.py env=river_swim steps=1e5
    bellmark check THIS_FILE.py

The loop plays the greedy action of `table` along one unbroken trajectory, and scores it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.learner import Setup, Table, set_q
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import NonNegative

FAMILY = "pac"


@dataclass(frozen=True)
class Params:
    """Each field is a key that can be swept, such as algo.scale=0.1,1."""

    scale: NonNegative = 0.5  # the size of the bonus


class Learner(NamedTuple):
    """Numbers and arrays only. All that changes must be in an array."""

    table: Table  # q[S, A], value[S] and policy[S]; change them with set_q
    samples: Ints  # [S, A]: how many the current batch has
    total: Floats  # [S, A]: the sum of their targets
    size: Floats  # [S, A]: the samples that end it
    scale: float
    gamma: float


def start(params: Params, setup: Setup) -> Learner:
    """Plain Python, once per seed. Rewards arrive in [0, 1], so no value exceeds 1/(1-γ)."""
    table = setup.table(1 / (1 - setup.gamma))
    count, total, size = np.zeros(setup.shape, int), np.zeros(setup.shape), np.ones(setup.shape)
    return Learner(table, count, total, size, params.scale, setup.gamma)


@inline
def observe(
    learner: Learner, step: int, state: int, action: int, reward: float, next_state: int
) -> bool:
    """Compiled, and called after every step. Returns whether an update was attempted."""
    pair, gamma = (state, action), learner.gamma
    learner.samples[pair] += 1
    learner.total[pair] += reward + gamma * learner.table.value[next_state]
    count = learner.samples[pair]
    if count < learner.size[pair]:
        return False
    optimistic = learner.total[pair] / count + learner.scale / math.sqrt(count)
    set_q(learner.table, state, action, min(optimistic, 1 / (1 - gamma)))
    learner.samples[pair], learner.total[pair] = 0, 0.0
    learner.size[pair] *= 1 + (1 - gamma)
    return True
