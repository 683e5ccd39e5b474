"""Optimistic Q-learning in growing batches: a template for your own PAC algorithm.

    run -m algo=rmax,THIS_FILE.py env=river_swim steps=1e5
    bellmark check THIS_FILE.py

Bellmark follows the greedy policy of `table` along a single trajectory, and counts its bad steps.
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

    scale: NonNegative = 0.5
    """Bonus constant."""


class Learner(NamedTuple):
    """Numbers and arrays only. Mutable state must be in an array."""

    table: Table  # q[S, A], value[S] and policy[S]; modify them with set_q
    sample_count: Ints  # [S, A]: samples in the current batch
    target_sum: Floats  # [S, A]: the sum of their targets
    batch_size: Floats  # [S, A]: the sample count that completes the batch
    scale: float
    gamma: float


def start(params: Params, setup: Setup) -> Learner:
    """Plain Python, called once per seed. Rewards are in [0, 1], so no value exceeds 1/(1-γ)."""
    return Learner(
        table=setup.table(1 / (1 - setup.gamma)),
        sample_count=np.zeros(setup.shape, int),
        target_sum=np.zeros(setup.shape),
        batch_size=np.ones(setup.shape),
        scale=params.scale,
        gamma=setup.gamma,
    )


@inline
def observe(
    learner: Learner, step: int, state: int, action: int, reward: float, next_state: int
) -> bool:
    """Compiled, and called after every step. Returns whether an update was attempted."""
    pair, gamma = (state, action), learner.gamma
    learner.sample_count[pair] += 1
    learner.target_sum[pair] += reward + gamma * learner.table.value[next_state]
    sample_count = learner.sample_count[pair]
    if sample_count < learner.batch_size[pair]:
        return False
    optimistic_q = learner.target_sum[pair] / sample_count + learner.scale / math.sqrt(sample_count)
    set_q(learner.table, state, action, min(optimistic_q, 1 / (1 - gamma)))
    learner.sample_count[pair], learner.target_sum[pair] = 0, 0.0
    learner.batch_size[pair] *= 1 + (1 - gamma)
    return True
