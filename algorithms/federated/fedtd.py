"""FedTD(0) (Wang, Mitra, Hassani, Pappas and Anderson, 2023).

Agents evaluate one fixed policy with state features. Every K steps the server adds their mean
change, times a global step size, to its θ.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bellmark.algorithms.federated import fedsarsa
from bellmark.algorithms.federated.linear import Features
from bellmark.algorithms.federated.policies import compute_epsilon_greedy, draw_uniform
from bellmark.algorithms.federated.protocol import Stepping, mean_change
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline
from bellmark.envs.mdp.solvers import as_probabilities
from bellmark.envs.parameters import Positive
from bellmark.envs.streams import Streams

STATE_FEATURES = True
SPARSE = True


@dataclass(frozen=True)
class Params(Stepping):
    evaluates: Literal["uniform", "first"] = "uniform"
    """Policy to evaluate: uniform over the available actions, or always the first one."""
    global_step: Positive = 1.0
    """Global step size α_g of the server."""


class Learner(NamedTuple):
    is_uniform: bool
    global_step: float


def start(params: Params, agent_count: int, dimension: int) -> Learner:
    return Learner(is_uniform=params.evaluates == "uniform", global_step=params.global_step)


def policy(params: Params, q: Floats) -> Floats:
    if params.evaluates == "uniform":
        return compute_epsilon_greedy(q, epsilon=1.0)
    return as_probabilities((q > -np.inf).argmax(axis=1), q.shape[1])


@inline
def act(
    learner: Learner, features: Features, theta: Floats, agent: int, state: int, streams: Streams
) -> int:
    if learner.is_uniform:
        return draw_uniform(features, state, streams, agent)
    return int(features.available_actions[state, 0])


# With state features, the SARSA update is the TD(0) update.
update = fedsarsa.update


@inline
def combine(learner: Learner, theta: Floats, coordinate: int, previous: float) -> float:
    return previous + learner.global_step * mean_change(theta, coordinate, previous)
