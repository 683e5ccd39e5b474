"""FedQ-Hoeffding (Zheng, Gao, Xue and Yang 2024, Algorithms 1 and 2).

Each visit adds UCB-Hoeffding's bonus b_n to its target. `shared/federated_rounds.py` has the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.shared.federated_rounds import (
    METRICS,
    AgentParams,
    Federation,
    init_federation,
    make_federated_update,
    measure,
)
from bellmark.algorithms.episodic.shared.tables import first_value
from bellmark.algorithms.episodic.ucb_hoeffding import bonus
from bellmark.envs.compiling import inline

__all__ = ["METRICS", "Params", "bonus", "first_value", "measure", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(AgentParams, ucb_hoeffding.Params):
    """UCB-Hoeffding's parameters and presets, and the number of agents."""


def start(params: Params, setup: Setup) -> Federation:
    """Return the tables with Q = V = C."""
    return init_federation(params.to_constants_record(setup), setup)


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus(constants, step, visits)` as b_n."""

    @inline
    def record_visit(constants: Record, step: int, pair: Record, next_value: float) -> float:
        return float(constants.bonus_multiplier * bonus(constants, step, pair.visits))

    return make_federated_update(record_visit, _compute_round_bonus)


@inline
def _compute_round_bonus(constants: Record, step: int, pair: Record, decay: float) -> float:
    return 0.0


update = update_with(bonus)
