"""Occupancy-weighted FQE (arXiv 2512.23805): FQE with the regression weights ω = d_b / ν.

The projection is then in the norm of the target policy's occupancy, in which the Bellman operator
contracts by γ/√b without Bellman completeness. Tempering, clipping and mixing, applied in that
order, trade this guarantee for a larger effective sample size.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bellmark.algorithms.offline import fqe
from bellmark.algorithms.offline.approximation.params import ModelParams, get_discounted_only_keys
from bellmark.algorithms.offline.fore import MIN_WEIGHT, NOT_CONVERGED_MESSAGE
from bellmark.algorithms.offline.inference.intervals import compute_ess
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.algorithms.offline.solvers.discounted import TransitionDesigns
from bellmark.algorithms.offline.solvers.occupancy_ratio import (
    ForeSolver,
    Ratio,
    fit_finite_horizon_ratio,
)
from bellmark.algorithms.offline.solvers.stages import make_stages
from bellmark.envs.arrays import Floats
from bellmark.envs.logs import LogSource
from bellmark.envs.parameters import NonNegative, Probability, Range
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class Params(fqe.Params):
    weights: Literal["fore", "exact"] = "fore"
    """The occupancy ratio: fitted by FORE, or computed from a known model."""
    occupancy: Annotated[float, Range(above=0, at_most=1)] | None = None
    """Discount b of the occupancy; null is env.gamma."""
    temper: Probability = 1.0
    """Exponent applied to the ratio."""
    clip: Annotated[float, Range(at_least=1)] | None = None
    """Maximum weight, as a multiple of the mean weight."""
    min_ess: Probability = 0.0
    """Mix in equal weights until the effective sample size is this fraction of the rows."""
    folds: Annotated[int, Range(at_least=1, at_most=100)] = 1
    """Number of folds for cross-fitting the ratio."""
    ratio_ridge: NonNegative | None = None
    """FORE's ridge penalty, with the same default as algo.ridge."""
    perturb: Annotated[float, Range(at_least=0, at_most=10)] = 0.0
    """Standard deviation of the noise added to each pair's log ratio."""

    def get_unused_fields(self) -> dict[str, str]:
        names = ("folds", "ratio_ridge") if self.weights == "exact" else ()
        return super().get_unused_fields() | dict.fromkeys(names, "exact weights are not fitted")

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        return super().find_unused_fields(problem) | get_discounted_only_keys(problem, "occupancy")


def check(problem: Problem, params: Params) -> None:
    fqe.check(problem, params)
    if params.weights == "exact" and type(problem.source).exact_ratio is LogSource.exact_ratio:
        raise InputError("algo.weights=exact needs a known model: use algo.weights=fore.")
    if params.weights == "fore" and params.occupancy == 1 and problem.objective.horizon is None:
        raise InputError(
            "algo.occupancy=1, but algo.weights=fore needs a value below 1: decrease it, or use "
            "algo.weights=exact."
        )


def estimate(data: Data, params: Params) -> Estimate:
    discount = params.occupancy if params.occupancy and data.horizon is None else data.gamma
    warnings: list[str] = []
    if params.weights == "exact":
        ratio = data.source.exact_ratio(data.objective, data.logs, discount)
        assert ratio is not None
    else:
        fit = fit_ratio(data, params, discount)
        if not fit.converged:
            return Estimate(metrics={"converged": 0.0}, notes=[NOT_CONVERGED_MESSAGE])
        ratio, warnings = fit.values, fit.get_warnings()
    if params.perturb:
        ratio = ratio * np.exp(params.perturb * _sample_noise_by_pair(data))
    weights = stabilise_weights(ratio, params)
    result = fqe.estimate(data, params, weights)
    return result.extend(
        metrics={"weight_ess": compute_ess(weights) / weights.size}, notes=warnings
    )


def stabilise_weights(ratio: Floats, params: Params) -> Floats:
    """Return `ratio` [rows] tempered, clipped and mixed with equal weights, with mean 1."""
    weights = np.maximum(ratio, MIN_WEIGHT) ** params.temper
    weights = np.minimum(weights / weights.mean(), params.clip or np.inf)
    weights /= weights.mean()
    # The weights 1 + t (w - 1) have the relative effective sample size 1 / (1 + t² variance).
    if params.min_ess * (1 + (variance := weights.var())) > 1:
        weights = 1 + (weights - 1) * np.sqrt((1 / params.min_ess - 1) / variance)
    return np.asarray(weights, float)


def fit_ratio(data: Data, params: Params, discount: float) -> Ratio:
    """Return FORE's ratio for the occupancy at `discount`, cross-fitted over `params.folds`."""
    logs = data.logs
    if logs.unit_count < params.folds:
        raise InputError(
            f"algo.folds={params.folds}; expected at most the number of episodes or clusters, "
            f"{logs.unit_count}. Decrease algo.folds."
        )
    model = ModelParams(
        model=params.model,
        ridge=params.ratio_ridge,
        degree=params.degree,
        landmarks=params.landmarks,
        bandwidth=params.bandwidth,
    )
    episode_fold = logs.unit % params.folds
    samples = [episode_fold != fold for fold in range(params.folds)] if params.folds > 1 else [None]
    if data.horizon is None:
        designs = TransitionDesigns(data, model, ratios=True)
        fits = [ForeSolver(designs, discount, sample).solve() for sample in samples]
    else:
        stages = make_stages(data, model, ratios=True)
        fits = [fit_finite_horizon_ratio(data, stages, sample) for sample in samples]
    values, row_fold = np.empty(logs.row_count), episode_fold[logs.episode]
    for fold, fit in enumerate(fits):
        # An exponential extrapolates badly, so held-out ratios are capped by the fitted ones.
        max_ratio = fit.values.max(where=row_fold != fold, initial=0) if len(fits) > 1 else np.inf
        np.copyto(values, np.minimum(fit.values, max_ratio), where=row_fold == fold)
    return Ratio(
        values=values,
        iterations=max(fit.iterations for fit in fits),
        converged=all(fit.converged for fit in fits),
        used_fallback_ridge=any(fit.used_fallback_ridge for fit in fits),
    )


def _sample_noise_by_pair(data: Data) -> Floats:
    """A standard normal for each distinct pair: a systematic error, which does not average out."""
    logs = data.logs
    if logs.state_count is None:
        return data.rng().normal(size=logs.row_count)
    noise = data.rng().normal(size=(logs.state_count, logs.action_count or 1))
    return noise[logs.state, logs.action]
