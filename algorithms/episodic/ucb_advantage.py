"""UCB-Advantage (Zhang, Zhou and Ji 2020).

A pair's n visits are divided into stages of growing length m. When a stage ends, with
v = V_{h+1}(s′) and w = V^ref_{h+1}(s′):

    Q ← min(Q, r + mean v + c1 G √(ι / m), r + mean w + mean(v - w) + b_A),   V_h(s) = max_a Q

The reference w is averaged over all visits; v and the advantage v - w over the stage. A state's
V^ref is set to V once, on its N0-th visit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_min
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
    compute_variance,
    first_value,
    get_remaining_steps,
    split_reward,
    update_greedy_action,
)
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Count, NonNegative, Positive

__all__ = ["METRICS", "Params", "bonus", "first_value", "measure", "start", "update", "update_with"]

_MAX_VISITS = 2**53  # Visits are counted in float64.


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    c2: NonNegative | None = None
    """Coefficient of the variance terms of the bonus."""
    c3: NonNegative | None = None
    """Coefficient of the lower-order terms of the bonus."""
    beta: Positive = DEFAULT_BETA
    """Target accuracy β of a settled reference, which determines N0."""
    n0: Count | None = None
    """Number of visits N0 to a state at which its reference is set; null: computed from beta."""

    PRESETS: ClassVar = {
        **ucb_hoeffding.Params.PRESETS,
        "c2": Preset(practical=2.0, theory=2.0),
        "c3": Preset(practical=1.0, theory=5.0),
    }

    def get_unused_fields(self) -> dict[str, str]:
        return super().get_unused_fields() | ({"beta": "algo.n0 replaces it"} if self.n0 else {})

    def resolve_constants(self, setup: Setup) -> dict[str, float]:
        values = super().resolve_constants(setup)
        # Exact arithmetic: in floating point 0.5 / 0.05² is not 200.
        numerator = Fraction(1, 2)
        if self.uses_theory_constants:
            numerator = setup.states * setup.actions * setup.horizon**5 * Fraction(values["iota"])
        n0 = self.n0 or min(math.ceil(numerator / Fraction(str(self.beta)) ** 2), _MAX_VISITS)
        return {**values, "n0": float(n0)}


def start(params: Params, setup: Setup) -> ReferenceLearner:
    """Return the tables with Q = V = H - h + 1, V^ref = C, and a first stage of H visits."""
    initial_values = get_remaining_steps(setup)
    state_actions = allocate_state_action_table(
        setup,
        initial_values,
        reference_sum=0.0,
        reference_square_sum=0.0,
        value_sum=0.0,
        advantage_sum=0.0,
        advantage_square_sum=0.0,
        stage_length=setup.horizon,
        stage_end=float(setup.horizon),
    )
    constants = params.to_constants_record(setup)
    return init_reference_learner(constants, setup, state_actions, initial_values)


@inline
def bonus(
    constants: Record,
    step: int,
    visits: float,
    stage_visits: float,
    reference_variance: float,
    advantage_variance: float,
) -> float:
    """Return b_A, the bonus of the reference-advantage estimate.

    b_A = c2 (√(ι Var w / n) + √(ι Var(v - w) / m)) + c3 G (ι/n + ι/m + (ι/n)^¾ + (ι/m)^¾)
    """
    total_ratio = constants.iota / visits
    stage_ratio = constants.iota / stage_visits
    reference_term = math.sqrt(total_ratio * reference_variance)
    leading = reference_term + math.sqrt(stage_ratio * advantage_variance)
    lower_order = total_ratio + stage_ratio + total_ratio**0.75 + stage_ratio**0.75
    return float(constants.c2 * leading + constants.c3 * span(constants, step) * lower_order)


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as b_A."""

    @inline
    def end_stage(constants: Record, pair: Record, step: int, reward: float) -> None:
        visits, length = pair.visits, float(pair.stage_length)
        reference_mean = pair.reference_sum / visits
        advantage_mean = pair.advantage_sum / length
        reference_variance = compute_variance(reference_mean, pair.reference_square_sum / visits)
        advantage_variance = compute_variance(advantage_mean, pair.advantage_square_sum / length)

        hoeffding_bonus = constants.c1 * span(constants, step) * math.sqrt(constants.iota / length)
        advantage_bonus = constants.bonus_multiplier * bonus(
            constants, step, visits, length, reference_variance, advantage_variance
        )
        hoeffding_q = (
            reward + pair.value_sum / length + constants.bonus_multiplier * hoeffding_bonus
        )
        advantage_q = reward + reference_mean + advantage_mean + advantage_bonus
        pair.q = fast_min(pair.q, fast_min(hoeffding_q, advantage_q))

        pair.value_sum = pair.advantage_sum = pair.advantage_square_sum = 0.0
        # Integer arithmetic: floor((1 + 1/H) m) rounds incorrectly, and is constant for H = 47.
        pair.stage_length += pair.stage_length // int(constants.horizon)
        pair.stage_end += pair.stage_length

    @inline
    def update(learner: ReferenceLearner, policy: Policy, episode: Array) -> None:
        constants = learner.constants[0]
        state_actions, states = learner.state_actions, learner.states
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            known_reward, sampled_reward = split_reward(constants, reward)
            entry, next_entry = states[step, state], states[step + 1, next_state]
            next_value = sampled_reward + next_entry.value
            reference = sampled_reward + next_entry.reference
            advantage = next_value - reference

            pair = state_actions[step, state, action]
            pair.visits += 1
            pair.reference_sum += reference
            pair.reference_square_sum += reference * reference
            pair.value_sum += next_value
            pair.advantage_sum += advantage
            pair.advantage_square_sum += advantage * advantage
            if pair.visits == pair.stage_end:
                end_stage(constants, pair, step, known_reward)
                max_q = update_greedy_action(state_actions, entry, policy, step, state, pair.q)
                entry.value = max_q

            entry.visits += 1
            if entry.visits == constants.n0:
                update_reference(learner, entry, is_final=True)

    return update


update = update_with(bonus)
