"""Q-learning with a Bernstein bonus (Jin, Allen-Zhu, Bubeck and Jordan 2018, Algorithm 2).

    Q ← (1 - η) Q + η (r + V_{h+1}(s′) + (B′ - (1 - η) B) / 2η),   V_h(s) = min(C, max_a Q)

B′ and B are the bonuses at this visit and the previous one. The bonus accumulated in Q is B′ / 2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_min
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import Setup, cap, span, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.params import Preset
from bellmark.algorithms.episodic.shared.tables import (
    Learner,
    allocate_state_action_table,
    allocate_state_table,
    compute_learning_rate,
    compute_variance,
    first_value,
    get_value_bounds,
    interpolate,
    split_reward,
    update_greedy_action,
)
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import NonNegative

__all__ = ["Params", "bonus", "first_value", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    c2: NonNegative | None = None
    """Coefficient of the Bernstein bonus."""

    PRESETS: ClassVar = {**ucb_hoeffding.Params.PRESETS, "c2": Preset(practical=2.0, theory=2.0)}


def start(params: Params, setup: Setup) -> Learner:
    """Return the tables with Q = V = C."""
    constants = params.to_constants_record(setup)
    bounds = get_value_bounds(constants)
    return Learner(
        constants=constants,
        state_actions=allocate_state_action_table(
            setup, bounds, value_sum=0.0, value_square_sum=0.0, bonus=0.0
        ),
        states=allocate_state_table(setup, bounds, second_best_q=math.inf),
    )


@inline
def bonus(constants: Record, step: int, visits: float, next_variance: float) -> float:
    """Return B′ = min(c2 (√(H ι (W + G) / n) + ι √(G⁷ S A) / n), b_n), with W = `next_variance`."""
    target_bound = span(constants, step)
    iota_per_visit = constants.iota * (1 / visits)
    leading = math.sqrt(constants.horizon * iota_per_visit * (next_variance + target_bound))
    lower_order = iota_per_visit * math.sqrt(target_bound**7 * constants.states * constants.actions)
    hoeffding_bonus = ucb_hoeffding.bonus(constants, step, visits)
    return fast_min(constants.c2 * (leading + lower_order), hoeffding_bonus)


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as B′."""

    @inline
    def update(learner: Learner, policy: Policy, episode: Array) -> None:
        constants = learner.constants[0]
        state_actions, states = learner.state_actions, learner.states
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            known_reward, sampled_reward = split_reward(constants, reward)
            next_value = sampled_reward + states[step + 1, next_state].value
            pair, entry = state_actions[step, state, action], states[step, state]

            visits = pair.visits = pair.visits + 1
            rate = compute_learning_rate(constants, visits)
            pair.value_sum += next_value
            pair.value_square_sum += next_value * next_value
            weight = 1 / visits
            variance = compute_variance(pair.value_sum * weight, pair.value_square_sum * weight)
            new_bonus = constants.bonus_multiplier * bonus(constants, step, visits, variance)
            # The paper's increment (B′ - (1 - η) B) / 2η replaces B / 2 in Q with B′ / 2.
            target = known_reward + next_value
            pair.q = interpolate(pair.q - pair.bonus / 2, target, rate) + new_bonus / 2
            pair.bonus = new_bonus
            max_q = update_greedy_action(state_actions, entry, policy, step, state, pair.q)
            entry.value = fast_min(max_q, cap(constants, step))

    return update


update = update_with(bonus)
