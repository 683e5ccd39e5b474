"""Policy operators, as probabilities for the exact solver and as samplers for compiled code.

Action values `q` are [S, A], with -inf for unavailable actions. A sampler reads `theta[agent]`,
and draws from stream `agent` of `streams`.
"""

import math

import numpy as np

from bellmark.algorithms.federated.linear import Features, get_max_q, sample_available_action, value
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.compiling import inline
from bellmark.envs.streams import Streams, draw_uint64, uniform


def softmax(q: Floats, tau: float) -> Floats:
    """Return probabilities [S, A] proportional to exp(q / tau)."""
    weights = np.exp((q - q.max(axis=1, keepdims=True)) / tau)
    return _normalise_rows(weights)


def compute_epsilon_greedy(q: Floats, epsilon: float) -> Floats:
    """Return the ε-greedy probabilities [S, A]. Tied greedy actions are equally likely."""
    greedy = _normalise_rows(q == q.max(axis=1, keepdims=True))
    probabilities: Floats = (1 - epsilon) * greedy + epsilon * _normalise_rows(q > -np.inf)
    return probabilities


@inline
def draw_uniform(features: Features, state: int, streams: Streams, agent: int) -> int:
    """Return a uniformly random available action of `state`."""
    return sample_available_action(features, state, draw_uint64(streams, agent))


@inline
def draw_softmax(
    features: Features,
    theta: Floats,
    agent: int,
    state: int,
    tau: float,
    streams: Streams,
    q_bound: float = math.inf,
) -> int:
    """Return an action of `state` drawn from `softmax` at temperature `tau`.

    This is rejection sampling: a uniform action is accepted with probability exp((Q - max Q) / τ).
    `q_bound` ≥ max Q accepts most first proposals without computing max Q, and changes no draw.
    """
    action, threshold = _propose_action(features, state, streams, agent)
    q = value(features, theta, agent, state, action)
    if threshold < 1 + (q - q_bound) * (1 / tau):
        return action
    max_q = get_max_q(features, theta, agent, state)
    while True:
        exponent = (q - max_q) * (1 / tau)
        # 1 + x ≤ exp(x) avoids most exponentials. The negation accepts NaN, after divergence.
        if threshold < 1 + exponent or not threshold >= math.exp(exponent):
            return action
        action, threshold = _propose_action(features, state, streams, agent)
        q = value(features, theta, agent, state, action)


@inline
def draw_epsilon_greedy(
    features: Features, theta: Floats, agent: int, state: int, epsilon: float, streams: Streams
) -> int:
    """Return an action of `state` drawn from `compute_epsilon_greedy`."""
    if uniform(streams, agent) < epsilon:
        return draw_uniform(features, state, streams, agent)
    max_q = get_max_q(features, theta, agent, state)
    while True:
        action = draw_uniform(features, state, streams, agent)
        if not value(features, theta, agent, state, action) < max_q:
            return action


@inline
def _propose_action(
    features: Features, state: int, streams: Streams, agent: int
) -> tuple[int, float]:
    """Return a uniform available action, and an independent uniform number in [0, 1)."""
    bits = draw_uint64(streams, agent)
    threshold = np.int64(bits & np.uint64(0xFFFFFFFF)) * 2.0**-32
    return sample_available_action(features, state, bits), float(threshold)


def _normalise_rows(weights: Array) -> Floats:
    probabilities: Floats = weights / weights.sum(axis=1, keepdims=True)
    return probabilities
