"""The doubly robust estimate: a fitted value, corrected by importance-weighted residuals.

    E_n[q_0(s_0, π) + Σ γ^h c_h (r_h + γ q_{h+1}(s_{h+1}, π) - q_h(s_h, a_h))]

Each episode's q is fitted by FQE to the other folds, so the estimate is unbiased for any q.
If the log has no propensities, they are estimated, and the bias is the product of the two errors.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bellmark.algorithms.offline import fqe
from bellmark.algorithms.offline.approximation.sklearn_regressors import SklearnFqe
from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.inference.intervals import Interval
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.importance_weights import ImportanceWeights
from bellmark.algorithms.offline.solvers.stages import Stage, make_stages
from bellmark.envs.arrays import Floats
from bellmark.envs.parameters import Range

NEEDS = Needs(horizon=True)
check = fqe.check


@dataclass(frozen=True)
class Params(fqe.FitParams):
    pool: bool | None = False
    """Fit q at each step to the rows of all steps."""
    folds: Annotated[int, Range(at_least=2, at_most=100)] = 2
    """Number of folds for cross-fitting q."""
    normalise: bool = False
    """Divide each step's importance weights by their mean."""


def estimate(data: Data, params: Params) -> Estimate:
    logs, weights = data.logs, ImportanceWeights(data)
    start_values, residual = _cross_fit(data, params)
    scale = weights.discount if params.normalise else weights.discount * weights.mean
    corrections = weights.sum_by_episode(weights.normalised * scale[logs.step] * residual)
    terms = start_values / logs.episode_count + corrections
    interval = _compute_interval(weights, terms)
    return intervals.build_estimate(
        data,
        interval,
        ess=float(weights.ess.min()),
        uncovered=weights.compute_uncovered_mass(),
        episode_terms=terms,
    )


def _cross_fit(data: Data, params: Params) -> tuple[Floats, Floats]:
    """Return the held-out value of each initial state and the held-out residual of each row."""
    logs = data.logs
    stages = [] if params.regressor else make_stages(data, params, pool=bool(params.pool))
    episode_fold = logs.unit % params.folds
    start_values, residual = np.empty(logs.episode_count), np.empty(logs.row_count)
    for fold in range(min(params.folds, logs.unit_count)):
        is_training = (episode_fold != fold)[logs.episode]
        fold_values, fold_residual = _fit_q(data, params, stages, is_training.astype(float))
        np.copyto(start_values, fold_values, where=episode_fold == fold)
        np.copyto(residual, fold_residual, where=~is_training)
    return start_values, residual


def _fit_q(
    data: Data, params: Params, stages: list[Stage], row_weights: Floats
) -> tuple[Floats, Floats]:
    if params.regressor:
        regressor = SklearnFqe(data, params.regressor, params.regressor_args, row_weights)
        return regressor.fit_finite_horizon(bool(params.pool))
    regressions = StageRegressions(data, stages, row_weights)
    thetas = fqe.fit_q_functions(regressions)
    start_values = stages[0].target_design.matvec(thetas[0]) + regressions.add_baseline(0.0)
    return start_values, regressions.compute_row_residuals(thetas)


def _compute_interval(weights: ImportanceWeights, terms: Floats) -> Interval:
    """Return the interval of the sum of `terms`, [episodes]."""
    data, value = weights.data, float(terms.sum())
    variance_terms = intervals.compute_unit_variance_terms(data, terms)
    half_width = intervals.compute_satterthwaite_half_width(data, variance_terms)
    # Where importance weight is missing, q is uncorrected, and its error may span the range.
    steps = range(data.logs.max_episode_length)
    horizons = np.array([data.objective.get_effective_horizon(step) for step in steps])
    assumed_returns = np.clip(value, *data.bounds.get_return_range()) * horizons / horizons[0]
    interval = Interval.from_half_width(value, half_width)
    interval = weights.widen_for_missing_weight(interval, assumed_returns)
    return intervals.widen_for_rare_events(data, interval, weights.compute_size_biased_mean())
