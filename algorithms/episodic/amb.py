"""Adaptive multi-step bootstrap (Xu, Ma and Du 2021).

A state with one active action is decided. An undecided step h bootstraps from the next undecided
step h′, with R the sum of the rewards at steps h to h′ - 1:

    Q^U ← min(C, (1 - η) Q^U + η (R + V^U_{h′}(s_{h′}) + b_n))
    Q^L ← max(0, (1 - η) Q^L + η (R + V^L_{h′}(s_{h′}) - b_n))

Actions are eliminated and selected as in ULCB-Hoeffding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bellmark.algorithms.common.simd import fast_max, fast_min
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import cap, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.action_elimination import (
    eliminate_actions,
    start,
    update_confidence_bounds,
)
from bellmark.algorithms.episodic.shared.params import Preset
from bellmark.algorithms.episodic.shared.tables import Learner, compute_learning_rate, first_value
from bellmark.algorithms.episodic.ucb_hoeffding import bonus
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline

__all__ = ["Params", "bonus", "first_value", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    PRESETS: ClassVar = {"c1": Preset(practical=math.sqrt(2), theory=4.0)}


def update_with(bonus: Callable[..., float], clip_q: bool = True) -> Callable[..., None]:
    """Return the `update` hook with `bonus(constants, step, visits)` as b_n.

    `clip_q` clips Q^U to at most C and Q^L to at least 0.
    """

    @inline
    def update(learner: Learner, policy: Policy, episode: Array) -> None:
        constants = learner.constants[0]
        state_actions, states = learner.state_actions, learner.states
        # In ascending order of steps, later steps still have their values from before the episode.
        for step in range(len(episode)):
            state, action, reward_sum, next_state = transition(episode, step)
            if states[step, state].active_count == 1:
                continue
            next_step = step + 1
            while states[next_step, next_state].active_count == 1:
                _, _, reward, next_state = transition(episode, next_step)
                reward_sum += reward
                next_step += 1

            pair = state_actions[step, state, action]
            visits = pair.visits = pair.visits + 1
            radius = constants.bonus_multiplier * bonus(constants, step, visits)
            rate = compute_learning_rate(constants, visits)
            update_confidence_bounds(pair, states[next_step, next_state], reward_sum, radius, rate)
            if clip_q:
                pair.q = fast_min(pair.q, cap(constants, step))
                pair.lower_q = fast_max(pair.lower_q, 0.0)
            eliminate_actions(learner, policy, step, state, pair)

    return update


update = update_with(bonus)
