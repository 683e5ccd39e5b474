"""A learner that never changes Q, and sums its features weighted by draws from `setup.rng`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.learner import NEVER, Table
from bellmark.envs.compiling import inline

FAMILY = "pac"
METRICS = ("weighted_sum",)


@dataclass(frozen=True)
class Params:
    pass


class Learner(NamedTuple):
    table: Table
    rng: np.random.Generator
    features: np.ndarray
    total: np.ndarray


def start(params, setup):
    return Learner(setup.table(1.0), setup.rng, setup.features, np.zeros(1))


@inline
def observe(learner, step, state, action, reward, next_state):
    learner.total[0] += learner.rng.random() * learner.features[state, action].sum()
    return False


@inline
def visits_to_change(learner, state, action):
    return NEVER


@inline
def measure(learner, out):
    out[0] = learner.total[0]
