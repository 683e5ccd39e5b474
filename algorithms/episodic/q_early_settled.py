"""Q-EarlySettled-Advantage (Li, Shi, Chen, Gu and Chi 2021).

With v = V_{h+1}(s′), w = V^ref_{h+1}(s′), and X ⇐ y for X ← (1 - η) X + η y:

    Q^U ⇐ r + v + b_n,   Q^L ⇐ r + V^L_{h+1}(s′) - b_n
    Q^R ⇐ r + v - w + mean w + B′ + (1 - η)(B′ - B) / η + c3 G² ι / n^q
    Q ← min(Q, Q^U, Q^R),   V = max_a Q,   V^L ← max(V^L, max_a Q^L)

A state's V^ref is set to V at each visit until V - V^L ≤ β, and is constant afterwards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_max, fast_min
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import Setup, span, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.params import DEFAULT_BETA, Preset
from bellmark.algorithms.episodic.shared.reference_values import (
    METRICS,
    ReferenceLearner,
    init_reference_learner,
    measure,
    update_reference,
)
from bellmark.algorithms.episodic.shared.tables import (
    allocate_state_action_table,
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
from bellmark.envs.parameters import NonNegative, Positive

__all__ = ["METRICS", "Params", "bonus", "first_value", "measure", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    c2: NonNegative | None = None
    """Coefficient of the variance bonus B′."""
    c3: NonNegative | None = None
    """Coefficient of the lower-order term of the bonus."""
    beta: Positive = DEFAULT_BETA
    """Threshold β on V - V^L at which a reference settles."""
    power: Positive = 1.0
    """Exponent q of n in the lower-order term of the bonus; Li et al. use 0.75."""

    PRESETS: ClassVar = {
        **ucb_hoeffding.Params.PRESETS,
        "c2": Preset(practical=2.0, theory=2.0),
        "c3": Preset(practical=1.0, theory=2.0),
    }


def start(params: Params, setup: Setup) -> ReferenceLearner:
    """Return the tables with the lower bounds at 0 and every other estimate at C."""
    constants = params.to_constants_record(setup)
    bounds = get_value_bounds(constants)
    state_actions = allocate_state_action_table(
        setup,
        bounds,
        upper_q=bounds[:-1, None],
        lower_q=0.0,
        reference_q=bounds[:-1, None],
        reference_mean=0.0,
        reference_mean_square=0.0,
        advantage_mean=0.0,
        advantage_mean_square=0.0,
        bonus=0.0,
    )
    return init_reference_learner(
        constants, setup, state_actions, bounds, lower_value=0.0, is_settled=False
    )


@inline
def bonus(
    constants: Record,
    step: int,
    visits: float,
    reference_variance: float,
    advantage_variance: float,
) -> float:
    """Return B′ = c2 √(ι / n) (√(Var w) + √(H Var(v - w))), the bonus accumulated in Q^R."""
    iota_per_visit = constants.iota * (1 / visits)
    reference_term = math.sqrt(iota_per_visit * reference_variance)
    advantage_term = math.sqrt(iota_per_visit * constants.horizon * advantage_variance)
    return float(constants.c2 * (reference_term + advantage_term))


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as B′."""

    @inline
    def update_reference_advantage_q(
        constants: Record,
        pair: Record,
        step: int,
        rate: float,
        reward: float,
        reference: float,
        advantage: float,
    ) -> None:
        visits = pair.visits
        weight = 1 / visits
        pair.reference_mean += weight * (reference - pair.reference_mean)
        pair.reference_mean_square += weight * (reference * reference - pair.reference_mean_square)
        pair.advantage_mean = interpolate(pair.advantage_mean, advantage, rate)
        advantage_square = advantage * advantage
        pair.advantage_mean_square = interpolate(pair.advantage_mean_square, advantage_square, rate)
        reference_variance = compute_variance(pair.reference_mean, pair.reference_mean_square)
        advantage_variance = compute_variance(pair.advantage_mean, pair.advantage_mean_square)

        new_bonus = constants.bonus_multiplier * bonus(
            constants, step, visits, reference_variance, advantage_variance
        )
        decay = weight if constants.power == 1 else weight**constants.power
        lower_order = constants.c3 * span(constants, step) ** 2 * constants.iota * decay
        target = reward + advantage + pair.reference_mean + constants.bonus_multiplier * lower_order
        # The paper's increment B′ + (1 - η)(B′ - B) / η replaces B in Q^R with B′.
        pair.reference_q = interpolate(pair.reference_q - pair.bonus, target, rate) + new_bonus
        pair.bonus = new_bonus

    @inline
    def update(learner: ReferenceLearner, policy: Policy, episode: Array) -> None:
        constants = learner.constants[0]
        state_actions, states = learner.state_actions, learner.states
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            known_reward, sampled_reward = split_reward(constants, reward)
            entry, next_entry = states[step, state], states[step + 1, next_state]
            pair = state_actions[step, state, action]

            visits = pair.visits = pair.visits + 1
            rate = compute_learning_rate(constants, visits)
            hoeffding_bonus = constants.bonus_multiplier * ucb_hoeffding.bonus(
                constants, step, visits
            )
            upper_target = reward + next_entry.value + hoeffding_bonus
            lower_target = reward + next_entry.lower_value - hoeffding_bonus
            pair.upper_q = interpolate(pair.upper_q, upper_target, rate)
            pair.lower_q = interpolate(pair.lower_q, lower_target, rate)
            reference = sampled_reward + next_entry.reference
            advantage = next_entry.value - next_entry.reference
            update_reference_advantage_q(
                constants, pair, step, rate, known_reward, reference, advantage
            )
            pair.q = fast_min(pair.q, fast_min(pair.upper_q, pair.reference_q))

            entry.value = update_greedy_action(state_actions, entry, policy, step, state, pair.q)
            entry.lower_value = fast_max(entry.lower_value, pair.lower_q)
            entry.visits += 1
            if not entry.is_settled:  # V - V^L never increases, so settling is permanent.
                entry.is_settled = entry.value - entry.lower_value <= constants.beta
                update_reference(learner, entry, is_final=entry.is_settled)

    return update


update = update_with(bonus)
