"""The parameters and hooks that PSRL and RLSVI share: each replans with new noise every episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bellmark.algorithms.episodic.empirical_model import PoolParams, record_episode
from bellmark.algorithms.episodic.planner import follow_greedy
from bellmark.algorithms.episodic.policy import Policy
from bellmark.envs.arrays import Array, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import NonNegative


@dataclass(frozen=True)
class NoiseParams(PoolParams):
    bonus_scale: NonNegative = 1.0
    """Standard deviation σ of the Gaussian noise of a pair without visits."""


def make_hooks(replan: Callable[[Any], None]) -> tuple[Callable[[Any], Ints], Callable[..., None]]:
    """Return `first_policy` and `update` from `replan(learner)`, which sets `learner.model`'s Q."""

    def first_policy(learner: Any) -> Ints:
        replan(learner)
        actions: Ints = learner.model.state_actions["q"].argmax(axis=2)
        return actions

    @inline
    def update(learner: Any, policy: Policy, episode: Array) -> None:
        record_episode(learner.model, episode)
        replan(learner)
        follow_greedy(learner.model, policy)

    return first_policy, update
