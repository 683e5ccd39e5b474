"""Double reinforcement learning (Kallus and Uehara, 2020): a fitted value, debiased by weights.

    E_n[q_0(s_0, π) + Σ γ^h w_h (r_h + γ q_{h+1}(s_{h+1}, π) - q_h(s_h, a_h))]

w is the ratio of the target policy's occupancy to the logged one. For continuous states, q and w
are cross-fitted: see `solvers/cross_fitting.py`. A table contains both exactly and is not tuned, so
it needs no folds: its correction is zero, and the estimate is that of `fqe`.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated

from bellmark.algorithms.offline import model_based
from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.inference import debiasing
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.envs.parameters import Range
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class Params:
    folds: Annotated[int, Range(at_least=2, at_most=20)] = debiasing.DEFAULT_FOLDS
    """Number of folds for cross-fitting q and the weights."""
    landmarks: Annotated[int, Range(at_least=1, at_most=5000)] = 100
    """Rank of the kernel's Nyström features."""
    pool: bool | None = None
    """Fit each step to the rows of all steps; null pools a table's steps if they are alike."""

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        names = ("folds", "landmarks") if problem.source.properties.discrete else ()
        return dict.fromkeys(names, "it is for continuous states")


def estimate(data: Data, params: Params) -> Estimate:
    if data.logs.state_count is not None:
        return model_based.estimate(data, model_based.Params(pool=params.pool))
    if data.logs.action_count is None:
        raise InputError("algo=drl needs a finite set of actions: use algo=qmmr or fqe.")
    if data.source.default_model is not None:  # Cross-fitting needs the default kernel.
        data = replace(data, source=copy(data.source))
        data.source.default_model = None
    model = ModelParams(landmarks=params.landmarks)
    fit = debiasing.get_cross_fit(data, model, params.folds, pool=bool(params.pool))
    return debiasing.assess_cross_fit(data, fit)
