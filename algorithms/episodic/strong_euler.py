"""StrongEuler (Simchowitz and Jamieson 2019, Appendix E).

After each episode, for h = H, ..., 1:

    Q = min(H - h + 1, r̂ + P̂ V_{h+1} + b),   Q^L = max(0, r̂ + P̂ V^L_{h+1} - b)

V and V^L are the values of Q and Q^L at the action that maximises Q.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_max, fast_min
from bellmark.algorithms.episodic.empirical_model import (
    EmpiricalModel,
    compute_next_value_moments,
    get_observed_edges,
    init_empirical_model,
)
from bellmark.algorithms.episodic.learner import Setup, span
from bellmark.algorithms.episodic.planner import make_replanning_update
from bellmark.algorithms.episodic.shared.params import ModelBasedParams
from bellmark.algorithms.episodic.shared.tables import first_value
from bellmark.envs.compiling import inline

__all__ = ["MODEL_BASED", "Params", "bonus", "first_value", "start", "update", "update_with"]

MODEL_BASED = True


@dataclass(frozen=True)
class Params(ModelBasedParams):
    def compute_theory_iota(self, setup: Setup) -> float:
        """Return L = 2 log(10 (S A H)² n / δ) at n = 1. `bonus` adds 2 log n."""
        return 2 * math.log(10 * (setup.states * setup.actions * setup.horizon) ** 2 / self.delta)

    def resolve_constants(self, setup: Setup) -> dict[str, float]:
        slope = 2.0 if self.uses_theory_constants and self.iota is None else 0.0
        return {**super().resolve_constants(setup), "iota_per_log_visits": slope}


def start(params: Params, setup: Setup) -> EmpiricalModel:
    """Return an empty model with Q = V = H - h + 1 and V^L = 0."""
    constants = params.to_constants_record(setup)
    return init_empirical_model(setup, params.pool, constants=constants, lower_value=0.0)


@inline
def bonus(
    constants: Record,
    step: int,
    visits: float,
    reward_variance: float,
    next_variance: float,
    next_width: float,
) -> float:
    """Return b = b^rew + b^prob + b^str. `next_width` is P̂ (V_{h+1} - V^L_{h+1})²."""
    target_bound, iota = span(constants, step), constants.iota
    if constants.iota_per_log_visits:
        iota += constants.iota_per_log_visits * math.log(visits)
    iota_per_visit = iota / visits
    lower_order = 8 * iota / (3 * (visits - 1))
    reward_bonus = math.sqrt(2 * reward_variance * iota_per_visit) + lower_order
    transition_bonus = math.sqrt(2 * next_variance * iota_per_visit) + target_bound * lower_order
    transition_bonus += math.sqrt(2 * next_width * iota_per_visit)
    strong_bonus = math.sqrt(next_width * constants.states * iota_per_visit)
    strong_bonus += 8 * constants.states * target_bound * iota_per_visit / 3
    return float(
        fast_min(reward_bonus, 1.0) + fast_min(transition_bonus, target_bound) + strong_bonus
    )


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as b."""

    @inline
    def update_q(model: EmpiricalModel, step: int, pair: Record) -> None:
        constants, visits = model.constants[0], pair.visits
        if visits < 2:
            return
        next_mean, next_variance = compute_next_value_moments(model, step, pair)
        lower_value_sum = squared_width_sum = 0.0
        for edge in get_observed_edges(model, pair):
            next_entry = model.states[step + 1, edge.next_state]
            lower_value_sum += edge.count * next_entry.lower_value
            squared_width_sum += edge.count * (next_entry.value - next_entry.lower_value) ** 2
        reward_variance = pair.squared_deviation_sum / visits
        next_width = squared_width_sum / visits
        radius = constants.bonus_multiplier * bonus(
            constants, step, visits, reward_variance, next_variance, next_width
        )
        pair.q = fast_min(pair.mean_reward + next_mean + radius, constants.horizon - step)
        pair.lower_q = fast_max(pair.mean_reward + lower_value_sum / visits - radius, 0.0)

    return make_replanning_update(update_q, _update_value)


@inline
def _update_value(model: EmpiricalModel, step: int, entry: Record, greedy_pair: Record) -> bool:
    previous = (entry.value, entry.lower_value)
    entry.value, entry.lower_value = greedy_pair.q, greedy_pair.lower_q
    return bool(previous != (entry.value, entry.lower_value))


update = update_with(bonus)
