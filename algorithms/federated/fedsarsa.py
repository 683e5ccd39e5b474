"""FedSARSA (Zhang, Wang, Mitra and Anderson, 2024).

Agent i samples a' from the policy of θ_i, updates θ_i, and takes a' as its next action:

    θ_i += α (r + γ φ(s', a')ᵀθ_i - φ(s, a)ᵀθ_i) φ(s, a)

Every K steps the server replaces each θ_i by the mean over agents.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from bellmark.algorithms.federated import policies
from bellmark.algorithms.federated.linear import Features
from bellmark.algorithms.federated.policies import draw_epsilon_greedy, draw_softmax
from bellmark.algorithms.federated.protocol import (
    SoftmaxStepping,
    Transition,
    apply_td_update,
    mean_change,
)
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Probability
from bellmark.envs.streams import Streams

SPARSE = True


@dataclass(frozen=True)
class Params(SoftmaxStepping):
    policy: Literal["softmax", "epsilon_greedy", "greedy"] = "softmax"
    """Policy operator, which maps action values to probabilities."""
    explore: Probability = 0.1
    """Probability ε of a uniform action under epsilon_greedy."""

    def get_unused_fields(self) -> dict[str, str]:
        required_policies = {"tau": "softmax", "explore": "epsilon_greedy"}
        unused_keys = {
            key: f"it needs algo.policy={name}"
            for key, name in required_policies.items()
            if name != self.policy
        }
        return super().get_unused_fields() | unused_keys


class Learner(NamedTuple):
    uses_softmax: bool
    tau: float
    epsilon: float


def start(params: Params, agent_count: int, dimension: int) -> Learner:
    return Learner(
        uses_softmax=params.policy == "softmax",
        tau=params.get_temperature(),
        epsilon=_get_epsilon(params),
    )


def policy(params: Params, q: Floats) -> Floats:
    if params.policy == "softmax":
        return policies.softmax(q, params.get_temperature())
    return policies.compute_epsilon_greedy(q, _get_epsilon(params))


@inline
def act(
    learner: Learner, features: Features, theta: Floats, agent: int, state: int, streams: Streams
) -> int:
    if learner.uses_softmax:
        return draw_softmax(
            features, theta, agent, state, learner.tau, streams, features.q_bound[0]
        )
    return draw_epsilon_greedy(features, theta, agent, state, learner.epsilon, streams)


@inline
def update(
    learner: Learner,
    features: Features,
    theta: Floats,
    agent: int,
    transition: Transition,
    alpha: float,
) -> None:
    apply_td_update(features, theta, agent, transition, alpha)


@inline
def combine(learner: Learner, theta: Floats, coordinate: int, previous: float) -> float:
    return previous + mean_change(theta, coordinate, previous)


def _get_epsilon(params: Params) -> float:
    return 0.0 if params.policy == "greedy" else params.explore
