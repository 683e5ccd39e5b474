"""Fitted Q-evaluation: regress r + γ q(s', π) on (s, a), and return the mean of q(s_0, π).

Over a horizon there is one regression for each step, backwards. Without a horizon, one regression
is iterated to its fixed point.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bellmark.algorithms.offline.approximation.params import (
    ModelParams,
    check_model,
    get_discounted_only_keys,
)
from bellmark.algorithms.offline.approximation.sklearn_regressors import SklearnFqe, make_regressor
from bellmark.algorithms.offline.inference.convergence import Trace, add_convergence_metrics
from bellmark.algorithms.offline.inference.default_class import complete_estimate, resolve_pooling
from bellmark.algorithms.offline.inference.fqe_interval import (
    assess_discounted_fit,
    assess_finite_horizon_fit,
)
from bellmark.algorithms.offline.inference.intervals import recentre_estimate
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.algorithms.offline.qmmr import compute_qmmr_weights, compute_stationary_weights
from bellmark.algorithms.offline.solvers.discounted import (
    ProjectedBellmanEquation,
    TransitionDesigns,
)
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.fixed_point_iteration import (
    IterationResult,
    iterate_to_fixed_point,
)
from bellmark.algorithms.offline.solvers.stages import make_stages
from bellmark.envs.arrays import Floats
from bellmark.envs.parameters import Count, OpenUnitInterval

MAX_ITERATIONS = 1_000_000

_ITERATION_LIMIT_WARNING = (
    "No estimate: the iteration is a contraction, but it reached algo.iterations before "
    "algo.tolerance. Increase algo.iterations."
)
_DIVERGENCE_WARNING = (
    "No estimate: the iteration diverges, because its spectral radius is at least 1. The logged "
    "distribution differs too much from the target policy's occupancy. Use algo=weighted_fqe with "
    "algo.temper near 1, a richer algo.model, or a larger algo.ridge."
)
_REGRESSOR_WARNING = (
    "No estimate: the iteration with algo.regressor did not converge. Increase algo.iterations, "
    "or use algo=weighted_fqe or a smoother regressor."
)


@dataclass(frozen=True)
class FitParams(ModelParams):
    pool: bool | None = None
    """Fit each step to the rows of all steps; null pools a table's steps if they are alike."""
    regressor: str | None = None
    """The qualified name of a scikit-learn regressor or Pipeline, fitted instead of algo.model."""
    regressor_args: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of the regressor's constructor."""

    def get_unused_fields(self) -> dict[str, str]:
        unused_keys = {} if self.regressor else {"regressor_args": "algo.regressor is not set"}
        return super().get_unused_fields() | unused_keys


@dataclass(frozen=True)
class Params(FitParams):
    iterations: Count | None = None
    """Maximum number of iterations, without a horizon; null iterates until convergence."""
    tolerance: OpenUnitInterval = 1e-10
    """Relative error at which the iteration stops."""
    trace: bool = False
    """Write each iteration's value to tables/trace.csv."""

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        unused_fields = get_discounted_only_keys(problem, "iterations", "tolerance", "trace")
        return super().find_unused_fields(problem) | unused_fields


def fit_q_functions(regressions: StageRegressions) -> list[Floats]:
    """Return the coefficients θ_h of q_h = φ·θ_h, for h = 0 .. H - 1.

    y_h = r + γ q_{h+1}(s', π),    θ_h = G_h⁺ Φ_hᵀ W y_h,    q_H = 0
    """
    thetas = [np.empty(0)] * len(regressions.stages)
    for stage in reversed(regressions.stages):
        targets = regressions.compute_targets(stage, thetas)
        thetas[stage.step] = regressions.regress(stage, targets)
    return thetas


def iterate_q_function(
    equation: ProjectedBellmanEquation, params: Params, callback: Callable[[Floats], None] | None
) -> IterationResult:
    """Iterate θ ← A θ + b from θ = 0, calling `callback(θ)` after each iteration.

    It converges from every starting point if and only if the spectral radius of A is below 1.
    """
    return iterate_to_fixed_point(
        apply_map=lambda theta: equation.matrix @ theta + equation.offset,
        point=np.zeros(equation.offset.size),
        norm=equation.gram.compute_norm,
        max_iterations=params.iterations or MAX_ITERATIONS,
        tolerance=params.tolerance * (1 - equation.data.gamma),
        callback=callback,
    )


def check(problem: Problem, params: FitParams) -> None:
    check_model(problem.source, params)
    if params.regressor:
        make_regressor(params.regressor, params.regressor_args)


def estimate(data: Data, params: Params, row_weights: Floats | None = None) -> Estimate:
    """Run FQE with the regression weights `row_weights` [rows], or with equal weights."""
    pool = bool(params.pool) if params.regressor else resolve_pooling(data, params, params.pool)
    if pool and params.pool is None:
        row_weights = None  # Weights by step and pair have no effect on a table.
    result = _estimate_in_class(data, replace(params, pool=pool), row_weights)
    if params.regressor and data.logs.state_count is not None:
        return result  # The regressor values the unlogged pairs.
    return complete_estimate(data, params, result, pool=pool)


def _estimate_in_class(data: Data, params: Params, row_weights: Floats | None) -> Estimate:
    regressor = None
    if params.regressor:
        regressor = SklearnFqe(data, params.regressor, params.regressor_args, row_weights)
    if data.horizon is None:
        equation = ProjectedBellmanEquation(TransitionDesigns(data, params), row_weights)
        if regressor:
            return _estimate_with_regressor(regressor, equation, params)
        return _estimate_by_iteration(equation, params)
    stages = make_stages(data, params, pool=bool(params.pool))
    result = estimate_finite_horizon(StageRegressions(data, stages, row_weights))
    if regressor:  # A regressor has no interval, so it takes that of `algo.model`.
        start_values, _ = regressor.fit_finite_horizon(bool(params.pool))
        return recentre_estimate(result, float(start_values.mean()))
    return result


def estimate_finite_horizon(regressions: StageRegressions) -> Estimate:
    """Return FQE's value over a horizon, with its interval and diagnostics."""
    thetas = fit_q_functions(regressions)
    return assess_finite_horizon_fit(regressions, thetas, compute_qmmr_weights(regressions))


def estimate_fixed_point(equation: ProjectedBellmanEquation) -> Estimate:
    """Return the value of the exact fixed point, with its interval and diagnostics."""
    return assess_discounted_fit(equation, equation.solve(), compute_stationary_weights(equation))


def _estimate_by_iteration(equation: ProjectedBellmanEquation, params: Params) -> Estimate:
    trace = Trace("q_error")

    def record(theta: Floats) -> None:
        trace.append(equation.compute_value(theta), equation.compute_q_error(theta))

    theta, iterations, converged = iterate_q_function(
        equation, params, record if params.trace else None
    )
    if converged:
        result = assess_discounted_fit(equation, theta, compute_stationary_weights(equation))
    else:
        warning = _ITERATION_LIMIT_WARNING if equation.spectral_radius < 1 else _DIVERGENCE_WARNING
        result = Estimate(metrics={"last_iterate": equation.compute_value(theta)}, notes=[warning])
    result = result.extend(metrics={"spectral_radius": equation.spectral_radius})
    return add_convergence_metrics(
        result, converged, iterations, trace, equation.compute_q_error(theta)
    )


def _estimate_with_regressor(
    regressor: SklearnFqe, equation: ProjectedBellmanEquation, params: Params
) -> Estimate:
    """Return the regressor's value, with the interval of `algo.model` extended to contain it."""
    trace = Trace("q_error")
    callback = trace.append if params.trace else None
    values, q_error = regressor.iterate(params.iterations, params.tolerance, callback)
    reference = estimate_fixed_point(equation)
    # A randomised regressor has no exact fixed point: it must stay within the sampling error.
    recent_values = values[-max(2, len(values) // 10) :]
    converged = len(values) > 1 and recent_values[-1] == recent_values[-2]
    if len(values) >= np.log(1e-3) / np.log(max(equation.data.gamma, 1e-9)):
        half_width = (reference.high - reference.low) / 2
        converged = converged or float(np.ptp(recent_values)) <= half_width
    if converged:
        result = recentre_estimate(reference, values[-1])
    else:
        result = Estimate(metrics={"last_iterate": values[-1]}, notes=[_REGRESSOR_WARNING])
    return add_convergence_metrics(result, converged, len(values), trace, q_error)
