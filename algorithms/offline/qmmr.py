"""Q-MMR (Li and Jiang, arXiv 2605.06474): one weight for each transition, by moment matching.

Forwards from w = 1, the weights of each step minimise

    L_h(w) = sup over f in F_h of |E_n[w f(s_h, a_h)] - E_n[w_{h-1} f(s_h, π)]|,

and the estimate is Σ γ^h E_n[w_h r_h]. It needs no propensities. For a class that is linear in its
parameters, the minimum-norm solution has a closed form, and the estimate equals FQE's.
The code uses u = w / n, with n the number of episodes, so that E_n[w f] = u·f.

Without a horizon, the moment conditions have one stationary solution for all steps. That
extension is not in the paper. Neither it nor the pooled variant has the finite-sample bound.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from bellmark.algorithms.offline.approximation.params import (
    ModelParams,
    check_model,
    resolve_function_class,
)
from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.inference.default_class import complete_estimate, resolve_pooling
from bellmark.algorithms.offline.inference.fqe_interval import (
    assess_discounted_fit,
    assess_finite_horizon_fit,
)
from bellmark.algorithms.offline.inference.qmmr_bound import Inequality, compute_noise_bound
from bellmark.algorithms.offline.inference.weights_table import add_weights_table
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.algorithms.offline.solvers import discriminators
from bellmark.algorithms.offline.solvers.discounted import (
    ProjectedBellmanEquation,
    TransitionDesigns,
)
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.stages import make_stages
from bellmark.envs.arrays import Floats
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.parameters import Count, Positive
from bellmark.envs.support.errors import InputError

#: A moment mismatch over the unit ball below this is round-off.
MOMENT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Params(ModelParams):
    pool: bool | None = None
    """Fit each step to the rows of all steps; null pools a table's steps if they are alike."""
    radius: Positive | None = None
    """Bound B on the norm of Q's coefficients."""
    inequality: Inequality = "martingale"
    """Concentration inequality of the bound. Choose it before inspecting the logs."""
    solver: Literal["exact", "no_regret"] = "exact"
    """The closed form, or projected gradient descent against a discriminator."""
    rounds: Count = 1000
    """Iterations of the no-regret solver at each step."""
    cap: Positive = 5.0
    """The no-regret solver's bound C on the norm of each step's weights."""
    critic: Path | None = None
    """A Python file that defines the no-regret solver's discriminator class."""
    save_weights: bool | None = None
    """Write tables/weights.csv; null writes it for seed 0, unless the log is large."""

    def __post_init__(self) -> None:
        if self.critic and self.solver == "exact":
            raise InputError(
                f"algo.critic={self.critic} has no closed form for algo.solver=exact: "
                "set algo.solver=no_regret."
            )
        if self.pool and self.solver == "no_regret":
            raise InputError(
                "algo.solver=no_regret does not support algo.pool=true: set algo.pool=false."
            )

    def get_unused_fields(self) -> dict[str, str]:
        unused_keys = super().get_unused_fields()
        if self.solver == "exact":
            unused_keys |= dict.fromkeys(("rounds", "cap"), "it is for algo.solver=no_regret")
        if self.pool:
            unused_keys |= dict.fromkeys(("radius", "inequality"), "algo.pool=true has no bound")
        return unused_keys

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        unused_fields = super().find_unused_fields(problem)
        if problem.objective.horizon is None:
            unused_fields |= dict.fromkeys(("radius", "inequality"), "the bound needs env.horizon")
        if self.critic or resolve_function_class(problem.source, self) == "tabular":
            unused_fields["radius"] = "it is for a linear or kernel class"
        return unused_fields


def compute_qmmr_weights(regressions: StageRegressions) -> Iterator[Floats]:
    """Yield the minimum-norm weights u_h, [rows of step h], for h = 0 .. H - 1.

    ψ_h = Σ u_{h-1} φ(s_h, π),    G_h = Φ_hᵀ W Φ_h + λ I,    u_h = W Φ_h G_h⁺ ψ_h
    """
    previous_weights = regressions.start_weights
    for stage in regressions.stages:
        target_moments = stage.target_design.rmatvec(previous_weights)
        coefficients = regressions.grams[stage.step].solve(target_moments)
        ratios = stage.function_class.design.matvec(coefficients)
        weights = regressions.regression_weights[stage.step] * ratios
        yield weights
        previous_weights = stage.mask_terminal(weights)


def compute_no_regret_weights(regressions: StageRegressions, params: Params) -> Iterator[Floats]:
    """Yield weights u_h that minimise L_h approximately, by projected gradient descent."""
    previous_weights = regressions.start_weights
    for stage in regressions.stages:
        discriminator = discriminators.make_discriminator(
            regressions, stage, previous_weights, params.critic, params.radius
        )
        weights = discriminators.run_projected_gradient_descent(
            discriminator,
            row_count=stage.nonterminal.size,
            episode_count=regressions.data.logs.episode_count,
            max_norm=params.cap,
            round_count=params.rounds,
        )
        yield weights
        previous_weights = stage.mask_terminal(weights)


def compute_stationary_weights(equation: ProjectedBellmanEquation) -> Floats:
    """Return the weights u, [rows], that match the moments of the discounted occupancy.

    ψ = ψ_0 + Aᵀ ψ,    u = W Φ G⁺ ψ
    """
    target_moments = solve_affine_fixed_point(equation.matrix.T, equation.start_moments)
    ratios = equation.designs.design.matvec(equation.gram.solve(target_moments))
    return equation.regression_weights * ratios


def compute_value(regressions: StageRegressions, step_weights: Sequence[Floats]) -> float:
    """Return Σ γ^h u_h·r_h."""
    value = 0.0
    for stage, weights in zip(regressions.stages, step_weights, strict=True):
        rewards = regressions.get_centred_rewards(stage)
        value += regressions.data.gamma**stage.step * float(weights @ rewards)
    return regressions.add_baseline(value)


def check(problem: Problem, params: Params) -> None:
    check_model(problem.source, params)
    if problem.objective.horizon is None and params.solver == "no_regret":
        raise InputError(
            "algo.solver=no_regret needs a horizon, but only env.gamma is set: set env.horizon, "
            "or use algo.solver=exact."
        )
    if params.critic:
        discriminators.load_critic(params.critic)


def estimate(data: Data, params: Params) -> Estimate:
    is_exact = params.solver == "exact"
    pool = is_exact and resolve_pooling(data, params, params.pool)
    if data.horizon is None:
        result, row_weights = _estimate_stationary(data, params)
    elif params.pool:
        result, row_weights = _estimate_pooled(data, params)
    elif pool:
        result, row_weights = _estimate_pooled_with_bound(data, params)
    else:
        with discriminators.seed_critic(params.critic, data.seed):
            result, row_weights = _estimate_per_step(data, params)
    if is_exact or data.logs.state_count is None:
        result = complete_estimate(data, params, result, pool=pool)
    return add_weights_table(data, result, row_weights, params.save_weights)


def _estimate_pooled_with_bound(data: Data, params: Params) -> tuple[Estimate, Floats]:
    """Pool the steps, and keep the form of the unpooled result: its bound, tables and weights."""
    result, row_weights = _estimate_pooled(data, params)
    per_step, _ = _estimate_per_step(data, params)
    if "bound" in per_step.metrics:
        bound = per_step.metrics["bound"] + abs(result.value - per_step.value)
        result = result.extend(metrics={"bound": bound})
    result = result.extend(tables={"mismatch": per_step.tables["mismatch"]})
    return result, row_weights / np.maximum(data.gamma**data.logs.step, 1e-100)


def _estimate_per_step(data: Data, params: Params) -> tuple[Estimate, Floats]:
    regressions = StageRegressions(data, make_stages(data, params))
    step_weights = exact_weights = list(compute_qmmr_weights(regressions))
    if params.solver == "no_regret":
        step_weights = list(compute_no_regret_weights(regressions, params))
    value = compute_value(regressions, step_weights)

    result = intervals.recentre_estimate(_assess_weights(regressions, exact_weights), value)
    result = _add_bound_and_coverage(result, regressions, step_weights, params)

    row_weights = np.empty(data.logs.row_count)
    for stage, weights in zip(regressions.stages, step_weights, strict=True):
        row_weights[stage.rows] = weights * data.logs.episode_count
    return result, row_weights


def _estimate_pooled(data: Data, params: Params) -> tuple[Estimate, Floats]:
    regressions = StageRegressions(data, make_stages(data, params, pool=True))
    # Computed twice, because storing every step's weights takes H × rows of memory.
    step_weights = enumerate(compute_qmmr_weights(regressions))
    total = np.asarray(sum(data.gamma**step * weights for step, weights in step_weights))
    result = _assess_weights(regressions, compute_qmmr_weights(regressions))
    row_weights = regressions.aggregated.disaggregate(total) if regressions.aggregated else total
    return result, row_weights * data.logs.episode_count


def _estimate_stationary(data: Data, params: Params) -> tuple[Estimate, Floats]:
    equation = ProjectedBellmanEquation(TransitionDesigns(data, params))
    weights = compute_stationary_weights(equation)
    result = assess_discounted_fit(equation, equation.solve(), weights)
    row_weights = weights * (1 - data.gamma) * data.logs.row_count
    coverage = float(np.sqrt(np.mean(row_weights**2)))
    return result.extend(metrics={"coverage": coverage}), row_weights


def _assess_weights(regressions: StageRegressions, step_weights: Iterable[Floats]) -> Estimate:
    """Return the interval of the closed-form weights, from the residuals of a fitted Q."""
    # This is `fqe.fit_q_functions`, which cannot be imported: fqe.py imports this module.
    thetas = [np.empty(0)] * len(regressions.stages)
    for stage in reversed(regressions.stages):
        thetas[stage.step] = regressions.regress(stage, regressions.compute_targets(stage, thetas))
    return assess_finite_horizon_fit(regressions, thetas, step_weights)


def _add_bound_and_coverage(
    result: Estimate, regressions: StageRegressions, step_weights: Sequence[Floats], params: Params
) -> Estimate:
    """Return `result` with the ESS, coverage, mismatch L_h and error bound of `step_weights`."""
    data, episode_count = regressions.data, regressions.data.logs.episode_count
    previous_weights, rows = regressions.start_weights, []
    for stage, weights in zip(regressions.stages, step_weights, strict=True):
        discriminator = discriminators.make_discriminator(
            regressions, stage, previous_weights, params.critic, params.radius
        )
        loss, _ = discriminator.compute_best_response(weights)
        guarantee = 0.0
        if params.solver == "no_regret":
            guarantee = params.cap * discriminator.sup_norm / np.sqrt(params.rounds)
        rows.append(
            (weights.sum(), weights @ weights, weights @ ~stage.nonterminal, loss, guarantee)
        )
        previous_weights = stage.mask_terminal(weights)
    weight_sums, squared_sums, terminal_sums, losses, guarantees = np.array(rows).T

    norms = np.sqrt(squared_sums * episode_count)
    ess = intervals.compute_min_ess(weight_sums, squared_sums, terminal_sums, episode_count)
    coverage = result.tables["coverage"]
    result = replace(result, ess=ess).extend(
        metrics={"coverage": float(norms.max())},
        tables={
            "coverage": {**coverage, "coverage": norms, "mass": weight_sums},
            "mismatch": {"step": coverage["step"], "mismatch": losses, "guarantee": guarantees},
        },
    )
    if data.logs.cluster is not None:  # The bound needs independent episodes.
        return result
    is_bounded = params.radius or params.critic or regressions.stages[0].function_class.is_tabular
    if not (is_bounded or losses.max() < MOMENT_TOLERANCE):
        if regressions.stages[0].function_class.is_validated:  # Its ridge never matches them.
            return result
        return result.extend(notes=["No bound: some moments are not matched. Set algo.radius."])
    mismatch = float(data.gamma ** np.arange(losses.size) @ losses)
    bound = mismatch + compute_noise_bound(data, norms, params.inequality)
    return result.extend(metrics={"bound": bound})
