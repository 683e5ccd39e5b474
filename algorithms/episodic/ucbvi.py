"""UCBVI (Azar, Osband and Munos 2017).

After each episode, for h = H, ..., 1:

    Q ← min(Q, r̂ + P̂ V_{h+1} + b),   V_h(s) = max_a Q

The simplified bonus (Ménard, Domingues, Shang and Valko 2021) is not a confidence bound, so a
running minimum would retain a low estimate. With it, Q = r̂ + P̂ V_{h+1} + b, V = min(C, max_a Q),
and an action without visits is played first.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_min
from bellmark.algorithms.episodic.empirical_model import (
    EmpiricalModel,
    compute_next_value_moments,
    get_observed_edges,
    init_empirical_model,
    sum_next_values,
)
from bellmark.algorithms.episodic.learner import Setup, cap, span
from bellmark.algorithms.episodic.planner import make_replanning_update
from bellmark.algorithms.episodic.shared.params import ModelBasedParams
from bellmark.algorithms.episodic.shared.tables import first_value, get_value_bounds
from bellmark.envs.compiling import inline

__all__ = ["MODEL_BASED", "Params", "bonus", "first_value", "start", "update", "update_with"]

MODEL_BASED = True

_BONUS_NAMES = ("simplified", "bernstein", "hoeffding")
_SIMPLIFIED, _BERNSTEIN, _HOEFFDING = range(3)


@dataclass(frozen=True)
class Params(ModelBasedParams):
    scale: Literal["remaining", "literal"] | None = None
    """Bound on values; null: remaining for the simplified bonus, or else H (literal)."""
    bonus: Literal["simplified", "bernstein", "hoeffding"] | None = None
    """Bonus; null: simplified (practical), or UCBVI-BF's bernstein (theory)."""

    def __post_init__(self) -> None:
        # Resolved here, so that the run's config and id name the bonus that runs.
        object.__setattr__(self, "bonus", self.bonus_name)
        object.__setattr__(self, "scale", "literal" if self.uses_literal_scale else "remaining")

    @property
    def bonus_name(self) -> str:
        return self.bonus or ("bernstein" if self.uses_theory_constants else "simplified")

    @property
    def uses_literal_scale(self) -> bool:
        return self.scale == "literal" if self.scale else self.bonus_name != "simplified"

    def compute_theory_iota(self, setup: Setup) -> float:
        """Return L = log(5 S A T / δ)."""
        return super().compute_theory_iota(setup) + math.log(5 / 2)


def start(params: Params, setup: Setup) -> EmpiricalModel:
    """Return an empty model with V = C."""
    bonus_kind = np.int8(_BONUS_NAMES.index(params.bonus_name))
    constants = params.to_constants_record(setup, bonus_kind=bonus_kind)
    # V_{H+1} = 0 is exact, so its correction is zero.
    correction = np.append(np.full(setup.horizon, float(setup.horizon**2)), 0.0)[:, None]
    model = init_empirical_model(
        setup,
        params.pool,
        constants=constants,
        initial_values=get_value_bounds(constants),
        correction=correction,
    )
    if bonus_kind == _SIMPLIFIED:
        model.state_actions["q"][setup.available] = np.inf
    return model


@inline
def bonus(
    constants: Record, step: int, visits: float, target_variance: float, correction: float
) -> float:
    """Return b.

        simplified:  min(√(L / n) + C L / n, C)
        hoeffding:   7 G L / √n
        bernstein:   √(8 L Var / n) + 14 G L / 3n + √(8 `correction` / n)

    `correction` is Σ_y P̂(y) min(100² H³ S² A L² / N_{h+1}(y), H²).
    """
    target_bound, iota = span(constants, step), constants.iota
    if constants.bonus_kind == _SIMPLIFIED:
        value_bound, iota_per_visit = cap(constants, step), iota / visits
        return fast_min(math.sqrt(iota_per_visit) + value_bound * iota_per_visit, value_bound)
    if constants.bonus_kind == _HOEFFDING:
        return float(7 * target_bound * iota / math.sqrt(visits))
    leading = math.sqrt(8 * iota * target_variance / visits)
    lower_order = 14 * target_bound * iota / (3 * visits)
    return float(leading + lower_order + math.sqrt(8 * correction / visits))


def update_with(bonus: Callable[..., float], reads_moments: bool = True) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as b.

    `reads_moments` is whether `bonus` reads its last two arguments under `algo.bonus=simplified`.
    """

    @inline
    def update_q(model: EmpiricalModel, step: int, pair: Record) -> None:
        constants = model.constants[0]
        is_simplified = constants.bonus_kind == _SIMPLIFIED
        if is_simplified and not reads_moments:
            next_mean = sum_next_values(model, step, pair) / pair.visits
            variance = correction = 0.0
        else:
            next_mean, variance, correction = _compute_moments(model, step, pair)
        radius = bonus(constants, step, pair.visits, variance, correction)
        q = pair.mean_reward + next_mean + constants.bonus_multiplier * radius
        pair.q = q if is_simplified else fast_min(pair.q, q)

    return make_replanning_update(update_q, _update_value)


@inline
def _compute_moments(model: EmpiricalModel, step: int, pair: Record) -> tuple[float, float, float]:
    """Return P̂ V_{h+1}, and the arguments `target_variance` and `correction` of `bonus`."""
    next_mean, variance = compute_next_value_moments(model, step, pair)
    if pair.squared_deviation_sum > 0:
        # The sum of the standard deviations is a bound for any correlation of r and s′.
        reward_variance = pair.squared_deviation_sum / pair.visits
        variance = (math.sqrt(variance) + math.sqrt(reward_variance)) ** 2
    correction_sum = 0.0
    for edge in get_observed_edges(model, pair):
        correction_sum += edge.count * model.states[step + 1, edge.next_state].correction
    return next_mean, variance, correction_sum / pair.visits


@inline
def _update_value(model: EmpiricalModel, step: int, entry: Record, greedy_pair: Record) -> bool:
    constants = model.constants[0]
    previous = (entry.value, entry.correction)
    entry.value = fast_min(greedy_pair.q, cap(constants, step))
    if constants.bonus_kind == _BERNSTEIN and entry.visits:
        size_factor = constants.horizon**3 * constants.states**2 * constants.actions
        correction = 1e4 * size_factor * constants.iota**2 / entry.visits
        entry.correction = fast_min(entry.correction, correction)
    return bool(previous != (entry.value, entry.correction))


update = update_with(bonus, reads_moments=False)
