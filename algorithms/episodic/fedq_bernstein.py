"""FedQ-Bernstein (Zheng, Gao, Xue and Yang 2024, equation 10 and Algorithms 3 and 4).

When a round ends, Q gains (B′ - α B) / 2, where B′ and B are the bonuses after and before it. The
bonus accumulated in Q is B′ / 2. `shared/federated_rounds.py` defines α, and has the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_min
from bellmark.algorithms.episodic import ucb_bernstein, ucb_hoeffding
from bellmark.algorithms.episodic.learner import Setup, span
from bellmark.algorithms.episodic.shared.federated_rounds import (
    METRICS,
    AgentParams,
    Federation,
    init_federation,
    make_federated_update,
    measure,
)
from bellmark.algorithms.episodic.shared.tables import compute_variance, first_value
from bellmark.envs.compiling import inline

__all__ = ["METRICS", "Params", "bonus", "first_value", "measure", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(AgentParams, ucb_bernstein.Params):
    """UCB-Bernstein's parameters and presets, and the number of agents."""


def start(params: Params, setup: Setup) -> Federation:
    """Return the tables with Q = V = C."""
    constants = params.to_constants_record(setup)
    return init_federation(constants, setup, value_sum=0.0, value_square_sum=0.0, bonus=0.0)


@inline
def bonus(constants: Record, step: int, visits: float, next_variance: float) -> float:
    """Return B′ = min(UCB-Bernstein's B′ + c2 ι √(M S A G⁶) / n, b_n)."""
    pair_count = constants.states * constants.actions
    agent_term = math.sqrt(constants.agents * pair_count * span(constants, step) ** 6)
    single_agent_bonus = ucb_bernstein.bonus(constants, step, visits, next_variance)
    return fast_min(
        single_agent_bonus + constants.c2 * constants.iota * agent_term / visits,
        ucb_hoeffding.bonus(constants, step, visits),
    )


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus`, which has the signature above, as B′."""

    @inline
    def compute_round_bonus(constants: Record, step: int, pair: Record, decay: float) -> float:
        visits, old_bonus = pair.visits, pair.bonus
        variance = compute_variance(pair.value_sum / visits, pair.value_square_sum / visits)
        pair.bonus = constants.bonus_multiplier * bonus(constants, step, visits, variance)
        return float((pair.bonus - decay * old_bonus) / 2)

    return make_federated_update(_record_visit, compute_round_bonus)


@inline
def _record_visit(constants: Record, step: int, pair: Record, next_value: float) -> float:
    pair.value_sum += next_value
    pair.value_square_sum += next_value * next_value
    return 0.0


update = update_with(bonus)
