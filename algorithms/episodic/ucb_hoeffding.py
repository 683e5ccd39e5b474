"""Q-learning with a Hoeffding bonus (Jin, Allen-Zhu, Bubeck and Jordan 2018, Algorithm 1).

Q ← (1 - η) Q + η (r + V_{h+1}(s′) + b_n),   V_h(s) = min(C, max_a Q)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bellmark.algorithms.common.records import Record, copy_to_stack
from bellmark.algorithms.common.simd import fast_min
from bellmark.algorithms.episodic.learner import Setup, cap, span, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.params import BonusParams, Preset
from bellmark.algorithms.episodic.shared.tables import (
    Learner,
    allocate_state_action_table,
    allocate_state_table,
    compute_learning_rate,
    first_value,
    get_value_bounds,
    update_greedy_action,
)
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import NonNegative

__all__ = ["Params", "bonus", "first_value", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(BonusParams):
    c1: NonNegative | None = None
    """Coefficient of the Hoeffding bonus."""

    PRESETS: ClassVar = {"c1": Preset(practical=math.sqrt(2), theory=2.0)}


def start(params: Params, setup: Setup) -> Learner:
    """Return the tables with Q = V = C."""
    constants = params.to_constants_record(setup)
    bounds = get_value_bounds(constants)
    return Learner(
        constants=constants,
        state_actions=allocate_state_action_table(setup, bounds),
        states=allocate_state_table(setup, bounds, second_best_q=math.inf),
    )


@inline
def bonus(constants: Record, step: int, visits: float) -> float:
    """Return b_n = c1 G √(H ι / n)."""
    scale: float = constants.c1 * span(constants, step)
    # Written with 1 / n, so that the compiler shares the division with the callers.
    return scale * math.sqrt(constants.horizon * constants.iota * (1 / visits))


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus(constants, step, visits)` as b_n."""

    @inline
    def update(learner: Learner, policy: Policy, episode: Array) -> None:
        constants = copy_to_stack(learner.constants[0])
        state_actions, states = learner.state_actions, learner.states
        entry = states[0, episode[0].state]
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            pair, next_entry = state_actions[step, state, action], states[step + 1, next_state]

            visits = pair.visits = pair.visits + 1
            radius = constants.bonus_multiplier * bonus(constants, step, visits)
            target = reward + next_entry.value + radius
            rate = compute_learning_rate(constants, visits)
            pair.q = (1 - rate) * pair.q + rate * target
            max_q = update_greedy_action(state_actions, entry, policy, step, state, pair.q)
            entry.value = fast_min(max_q, cap(constants, step))
            entry = next_entry

    return update


update = update_with(bonus)
