"""A learner that applies a script of action changes, and records each episode's initial state."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.episodic.policy import set_action
from bellmark.envs.compiling import inline


@dataclass(frozen=True)
class Params:
    script: Any
    """Changes [episodes, changes per episode, 3], each a (step, state, action)."""
    initial_actions: Any = None
    """Actions [H, S] of the first episode."""


class Learner(NamedTuple):
    script: np.ndarray
    initial_states: np.ndarray
    episode_count: np.ndarray
    initial_actions: np.ndarray


def start(params, setup):
    actions = params.initial_actions
    return Learner(
        script=np.array(params.script),
        initial_states=np.zeros(len(params.script), int),
        episode_count=np.zeros(1, int),
        initial_actions=setup.available.argmax(axis=2) if actions is None else actions,
    )


def first_policy(learner):
    return learner.initial_actions


@inline
def update(learner, policy, episode):
    episode_index = learner.episode_count[0]
    learner.initial_states[episode_index] = episode[0].state
    for change in learner.script[episode_index]:
        set_action(policy, change[0], change[1], change[2])
    learner.episode_count[0] += 1
