"""FORE: the rewards reweighted by a fitted occupancy ratio ω, E_n[ω r] / (1 - γ).

At the fixed point ω balances the features, so the value equals that of ω-weighted FQE in the same
class, whose interval it takes. The two iterations are transposes, and have the same spectrum.
"""

from dataclasses import dataclass

import numpy as np

from bellmark.algorithms.offline import fqe
from bellmark.algorithms.offline.approximation.params import (
    ModelParams,
    check_model,
    get_discounted_only_keys,
)
from bellmark.algorithms.offline.inference.convergence import Trace, add_convergence_metrics
from bellmark.algorithms.offline.inference.default_class import complete_estimate, resolve_pooling
from bellmark.algorithms.offline.inference.intervals import recentre_estimate
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.algorithms.offline.solvers.discounted import (
    ProjectedBellmanEquation,
    TransitionDesigns,
)
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.fixed_point_iteration import compute_spectral_radius
from bellmark.algorithms.offline.solvers.occupancy_ratio import (
    ForeSolver,
    Ratio,
    fit_finite_horizon_ratio,
)
from bellmark.algorithms.offline.solvers.stages import make_stages
from bellmark.envs.arrays import Floats
from bellmark.envs.parameters import Count, OpenUnitInterval

#: The minimum regression weight, so that a weighted fit includes every logged pair.
MIN_WEIGHT = 1e-8
NOT_CONVERGED_MESSAGE = (
    "No estimate: the occupancy ratio did not converge. The log may not cover the target policy's "
    "occupancy, or the function class may not contain the ratio's logarithm: try a larger ridge "
    "or another algo.model."
)


@dataclass(frozen=True)
class Params(ModelParams):
    iterations: Count | None = None
    """Maximum number of iterations, without a horizon; null iterates until convergence."""
    tolerance: OpenUnitInterval = 1e-10
    """Relative error at which the iteration stops."""
    accelerate: bool = True
    """Follow each projection with a Newton step towards the fixed point."""
    trace: bool = False
    """Write each iteration's value to tables/trace.csv."""

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        names = ("iterations", "tolerance", "accelerate", "trace")
        return super().find_unused_fields(problem) | get_discounted_only_keys(problem, *names)


def check(problem: Problem, params: Params) -> None:
    check_model(problem.source, params)


def estimate(data: Data, params: Params) -> Estimate:
    exact_ratio = data.source.exact_ratio(data.objective, data.logs, data.gamma)
    pool = resolve_pooling(data, params, None)
    if data.horizon is None:
        result, ratio = _estimate_discounted(data, params, exact_ratio)
    else:
        stages = make_stages(data, params, ratios=True)
        ratio = fit_finite_horizon_ratio(data, stages)
        if not ratio.converged:
            return Estimate(metrics={"converged": 0.0}, notes=[NOT_CONVERGED_MESSAGE])
        regressions = StageRegressions(data, stages, np.maximum(ratio.values, MIN_WEIGHT))
        rewards = data.gamma**data.logs.step * (data.logs.reward - regressions.baseline)
        value = regressions.add_baseline(float(ratio.values @ rewards) / data.logs.episode_count)
        if pool:  # A table's ratio is exact, so its value is that of FQE.
            pooled = StageRegressions(data, make_stages(data, params, pool=True))
            result = fqe.estimate_finite_horizon(pooled)
        else:
            result = recentre_estimate(fqe.estimate_finite_horizon(regressions), value)
    if exact_ratio is not None:
        result = result.extend(metrics={"ratio_error": _compute_rmse(ratio.values, exact_ratio)})
    return complete_estimate(data, params, result, pool=pool).extend(notes=ratio.get_warnings())


def _estimate_discounted(
    data: Data, params: Params, exact_ratio: Floats | None
) -> tuple[Estimate, Ratio]:
    designs = TransitionDesigns(data, params, ratios=True)
    baseline = data.bounds.default_reward
    centred_rewards = data.logs.reward - baseline
    trace = Trace("ratio_error")

    def compute_value(ratio: Floats) -> float:
        mean_reward = float(ratio @ centred_rewards) / centred_rewards.size + baseline
        return mean_reward * data.objective.get_effective_horizon()

    def record(ratio: Floats) -> None:
        error = None if exact_ratio is None else _compute_rmse(ratio, exact_ratio)
        trace.append(compute_value(ratio), error)

    ratio = ForeSolver(designs, data.gamma).solve(
        params.iterations,
        params.tolerance,
        accelerate=params.accelerate,
        callback=record if params.trace else None,
    )
    value = compute_value(ratio.values)
    if ratio.converged:
        equation = ProjectedBellmanEquation(designs, np.maximum(ratio.values, MIN_WEIGHT))
        result = recentre_estimate(fqe.estimate_fixed_point(equation), value)
        result = result.extend(metrics={"spectral_radius": _compute_local_radius(equation)})
    else:
        result = Estimate(metrics={"last_iterate": value}, notes=[NOT_CONVERGED_MESSAGE])
    return add_convergence_metrics(result, ratio.converged, ratio.iterations, trace), ratio


def _compute_local_radius(equation: ProjectedBellmanEquation) -> float:
    """The convergence rate near the fixed point, without the mode of a conserved total weight."""
    moments = equation.designs.design.rmatvec(equation.regression_weights)
    constant = equation.gram.solve(moments)
    image = equation.matrix @ constant
    if not np.allclose(image, equation.data.gamma * constant, rtol=0, atol=1e-7):
        return equation.spectral_radius
    deflation = (image, moments / (moments @ constant))
    return compute_spectral_radius(equation.matrix, deflation)


def _compute_rmse(ratio: Floats, exact_ratio: Floats) -> float:
    return float(np.sqrt(np.mean((ratio - exact_ratio) ** 2)))
