"""The types and functions that a federated algorithm builds on. Its module defines:

    class Params(Stepping)                                or SoftmaxStepping, which adds `tau`
    def start(params, agent_count, dimension) -> Learner  a NamedTuple of arrays and constants
    def policy(params, q) -> probabilities                the distribution of `act`, [S, A]
    @inline act(learner, features, theta, agent, state, streams) -> action
    @inline update(learner, features, theta, agent, transition, alpha)
    @inline combine(learner, theta, coordinate, previous) -> the server's new θ[coordinate]

`engine/hooks.py` declares these, and the optional names. `start` may call `get_setup`.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bellmark.algorithms.common.features import build_dense_features
from bellmark.algorithms.federated.linear import Features, add_features, value
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import NonNegativeInt, Positive


@dataclass(frozen=True)
class Stepping:
    """The parameters that the federated loop reads."""

    alpha: Positive = 0.01
    """Step size α, or its initial value under a decaying schedule."""
    schedule: Literal["constant", "decaying"] = "constant"
    """Step-size schedule. decaying: α_t = 4 / (w (t + a)), with a = 4 / (w α)."""
    w: Positive | None = None
    """Constant w of the decaying schedule. By default it is computed from the fixed point."""
    radius: Positive | None = None
    """Radius of the Euclidean ball that the server projects θ onto."""
    control_variates: bool = False
    """Correct each agent's drift with a control variate ξ_i."""
    finetune_steps: NonNegativeInt = 0
    """Number of further steps without the server, from both a warm and a cold start."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.schedule == "decaying" else {"w": "it needs algo.schedule=decaying"}


@dataclass(frozen=True)
class SoftmaxStepping(Stepping):
    """Adds a temperature whose default scales with the model's rewards."""

    tau: Positive | None = None
    """Softmax temperature τ, in reward units. By default the range of the model's values."""

    def get_temperature(self) -> float:
        """Return `tau`. The family fills in its default before it calls `start` or `policy`."""
        if self.tau is None:
            raise ValueError("tau is None: outside a run, pass a positive tau to Params.")
        return self.tau


class Setup(NamedTuple):
    """What `start` can keep in its learner. The loop updates the arrays, which are read-only."""

    #: [1], the index of the current round, from 0. It stays 0 while fine-tuning.
    round: Ints
    #: [M], the agents of the current round. Row i of the `theta` of `combine` is `participants[i]`.
    participants: Array
    rng: np.random.Generator  # for `start` and, kept in the learner's tuple, for compiled hooks
    feature_table: Array  # `Features.table`

    @property
    def features(self) -> Floats:
        """A new read-only array φ [S, A, d]."""
        return build_dense_features(self.feature_table, *self.feature_table.shape[:2])


#: Set by the family while it calls `start`.
CURRENT_SETUP: ContextVar[Setup] = ContextVar("get_setup() outside of `start`")


def get_setup() -> Setup:
    """Return the `Setup` of the seed that is being started. Only `start` can call it."""
    return CURRENT_SETUP.get()


class Transition(NamedTuple):
    """One step (s, a, r, s', a') of one agent."""

    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    #: γ, or 0 if the transition is terminal and `next_state` starts a new episode.
    discount: float


@inline
def apply_td_update(
    features: Features, theta: Floats, agent: int, transition: Transition, alpha: float
) -> None:
    """theta[agent] += α (r + γ Q(s', a') - Q(s, a)) φ(s, a)."""
    q = value(features, theta, agent, transition.state, transition.action)
    next_q = value(features, theta, agent, transition.next_state, transition.next_action)
    td_error = transition.reward + transition.discount * next_q - q
    add_features(features, theta, agent, transition.state, transition.action, alpha * td_error)


@inline
def mean_change(theta: Floats, coordinate: int, previous: float) -> float:
    """Return the mean over rows of theta[row, coordinate] - `previous`, the server's value."""
    total = 0.0
    for agent in range(len(theta)):
        total += theta[agent, coordinate] - previous
    return total / len(theta)
