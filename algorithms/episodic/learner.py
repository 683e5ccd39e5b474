"""The public interface of episodic learners.

Steps count from 0, so the papers' step h is `step + 1`.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.features import build_dense_features
from bellmark.algorithms.common.records import Index, Record
from bellmark.algorithms.common.simd import fast_max
from bellmark.algorithms.episodic.policy import Policy, set_action
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.streams import Streams


class Setup(NamedTuple):
    """The information that a learner's `start` receives."""

    horizon: int
    states: int
    actions: int
    episodes: int
    available: Bools  # [H, S, A]
    sampled: bool  # whether rewards are sampled, not expected
    reward_scale: float  # one unit of the learner's reward, in the environment's units
    successors: Ints  # [H, S, A]: the number of possible next states
    streams: Streams  # the learner's random stream, at index 0
    rng: np.random.Generator  # for `start` and, kept in the learner's tuple, for compiled hooks
    stationary: bool  # whether every step has the same model
    model_features: Array | None  # `Mdp.features`

    @property
    def features(self) -> Floats:
        """A new read-only array φ [S, A, d]; one-hot if the model has no features."""
        return build_dense_features(self.model_features, self.states, self.actions)


@inline
def span(constants: Record, step: int) -> float:
    """Return G, the bound on the random part of the target at `step`."""
    return constants.first_span - constants.span_per_step * step  # type: ignore[no-any-return]


@inline
def cap(constants: Record, step: int) -> float:
    """Return C, the upper bound on a value at `step`."""
    return constants.horizon - constants.span_per_step * step  # type: ignore[no-any-return]


@inline
def transition(episode: Array, step: int) -> tuple[Index, Index, float, Index]:
    """Return (state, action, reward, next state) at `step` of `episode`."""
    record = episode[step]
    return (
        np.int64(record.state),
        np.int64(record.action),
        record.reward,
        np.int64(record.next_state),
    )


@inline
def follow_best(policy: Policy, step: int, state: int, scores: Floats) -> float:
    """Set the action at (`step`, `state`) to the argmax of `scores` [A], and return the maximum.

    Ties go to the lowest action. An unavailable action must have the score -inf.
    """
    best_action = 0
    max_score = scores[0]
    for action in range(1, len(scores)):
        best_action = action if scores[action] > max_score else best_action
        max_score = fast_max(scores[action], max_score)
    set_action(policy, step, state, best_action)
    return max_score  # type: ignore[no-any-return]
