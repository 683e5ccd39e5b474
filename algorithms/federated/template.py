"""FedSARSA with momentum at the server. Edit it into your own federated algorithm.

`theta[agent]` is an agent's parameter vector. Functions marked @inline are compiled by Numba:
use numbers, arrays and loops in them. Runs are scored against the exact fixed point of `policy`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.federated.linear import Features, add_features, value
from bellmark.algorithms.federated.policies import draw_softmax, softmax
from bellmark.algorithms.federated.protocol import SoftmaxStepping, Transition, mean_change
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Discount
from bellmark.envs.streams import Streams

FAMILY = "federated"


@dataclass(frozen=True)
class Params(SoftmaxStepping):
    """Each field is a key, such as algo.momentum=0.5. The base class adds alpha, tau and more."""

    momentum: Discount = 0.3
    """Fraction of its previous update that the server repeats."""


class Learner(NamedTuple):
    """One seed's constants and arrays. Every mutable value must be in an array."""

    tau: float
    momentum: float
    velocity: Floats


def start(params: Params, agent_count: int, dimension: int) -> Learner:
    """Return the initial state of one seed, which all its agents and the server share."""
    tau = params.get_temperature()
    return Learner(tau=tau, momentum=params.momentum, velocity=np.zeros(dimension))


def policy(params: Params, q: Floats) -> Floats:
    """Return the probabilities [S, A] that `act` samples from, for action values `q` [S, A]."""
    return softmax(q, params.get_temperature())


@inline
def act(
    learner: Learner, features: Features, theta: Floats, agent: int, state: int, streams: Streams
) -> int:
    """Return the action of `agent` in `state`."""
    return draw_softmax(features, theta, agent, state, learner.tau, streams)


@inline
def update(
    learner: Learner,
    features: Features,
    theta: Floats,
    agent: int,
    transition: Transition,
    alpha: float,
) -> None:
    """Apply the local update of `agent` to `theta[agent]`."""
    q = value(features, theta, agent, transition.state, transition.action)
    next_q = value(features, theta, agent, transition.next_state, transition.next_action)
    td_error = transition.reward + transition.discount * next_q - q
    add_features(features, theta, agent, transition.state, transition.action, alpha * td_error)


@inline
def combine(learner: Learner, theta: Floats, coordinate: int, previous: float) -> float:
    """Return the server's new value of one coordinate, which is then copied to every agent."""
    agents_delta = mean_change(theta, coordinate, previous)
    delta = learner.momentum * learner.velocity[coordinate] + agents_delta
    learner.velocity[coordinate] = delta
    return previous + float(delta)
