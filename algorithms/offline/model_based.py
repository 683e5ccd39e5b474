"""Dynamic programming on the empirical model: transition counts and mean rewards.

It equals tabular FQE. Without a horizon, the linear system is solved directly.
"""

from dataclasses import dataclass
from typing import Literal

from bellmark.algorithms.offline import fqe
from bellmark.algorithms.offline.approximation.params import ModelParams, is_default_table
from bellmark.algorithms.offline.inference.default_class import complete_estimate, resolve_pooling
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.discounted import (
    ProjectedBellmanEquation,
    TransitionDesigns,
)
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.stages import make_stages

NEEDS = Needs(discrete=True)


@dataclass(frozen=True)
class Params:
    model: Literal["auto", "tabular", "linear", "kernel"] = "auto"
    """The default table, or tabular for plain counts."""
    pool: bool | None = None
    """Count the transitions of all steps together; null does so if the steps are alike."""

    def get_unused_fields(self) -> dict[str, str]:
        is_table = self.model in ("auto", "tabular")
        return {} if is_table else {"model": "model_based is always a table"}


def estimate(data: Data, params: Params) -> Estimate:
    # The environment's own features, which `auto` may otherwise select, are not a table.
    is_default = params.model != "tabular" and is_default_table(data.source, ModelParams())
    model = ModelParams(model="auto" if is_default else "tabular")
    pool = resolve_pooling(data, model, params.pool)
    if data.horizon is None:
        result = fqe.estimate_fixed_point(ProjectedBellmanEquation(TransitionDesigns(data, model)))
    else:
        stages = make_stages(data, model, pool=pool)
        result = fqe.estimate_finite_horizon(StageRegressions(data, stages))
    return complete_estimate(data, model, result, pool=pool)
