"""The confidence interval and the diagnostics of a fit in a class that is linear in θ.

FQE's coefficients θ and Q-MMR's weights u give the same value. Its error is approximately
Σ u × residual(θ), so the interval of either estimator needs both.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.inference import intervals, residual_test
from bellmark.algorithms.offline.inference.intervals import Interval
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.algorithms.offline.solvers.discounted import ProjectedBellmanEquation
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.envs.arrays import Floats

_POOLING_ADVICE = (
    " Each step is fitted to its own rows: if the dynamics do not depend on the step, "
    "algo=drl, qmmr or fqe with algo.pool=true covers more pairs."
)


class _RowTerms(NamedTuple):
    """Arrays [rows], discounted and summed over the regressions that contain the row."""

    error: Floats  # u × residual
    absorbed_std: Floats  # of the noise that the fit absorbed
    weight: Floats  # |u|
    weighted_residual: Floats  # |u| × residual


def assess_finite_horizon_fit(
    regressions: StageRegressions, thetas: Sequence[Floats], step_weights: Iterable[Floats]
) -> Estimate:
    """Return the mean of q_0(s_0, π), with its interval, diagnostics and coverage table.

    Args:
        thetas: FQE's coefficients for each stage.
        step_weights: Q-MMR's weights u_h for each stage, [rows of the stage]. They are read once.
    """
    data, first_stage = regressions.data, regressions.stages[0]
    is_tabular, episode_count = first_stage.function_class.is_tabular, data.logs.episode_count
    terms, step_sums = _accumulate_terms(regressions, thetas, step_weights)
    weight_sums, squared_sums, terminal_sums, uncovered_by_step = step_sums.T

    steps = np.arange(len(step_sums))
    uncovered = data.gamma**steps * uncovered_by_step
    assumed_reward = regressions.baseline if is_tabular else None
    error_ranges = [
        intervals.compute_uncovered_return_bounds(data, step, assumed_reward)
        for step in range(steps.size)
    ]
    start_values = first_stage.target_design.matvec(thetas[0])
    coverage = np.sqrt(squared_sums * episode_count)
    coverage_table = {
        "step": steps + data.logs.first_step,
        "coverage": coverage,
        "mass": weight_sums,
        "uncovered": uncovered_by_step,
    }
    estimate = _build_estimate(
        data,
        value=regressions.add_baseline(float(start_values.mean())),
        terms=terms,
        start_values=start_values,
        uncovered_error=uncovered @ np.array(error_ranges),
        uncovered=float(uncovered.sum()),
        ess=intervals.compute_min_ess(weight_sums, squared_sums, terminal_sums, episode_count),
        function_class=first_stage.function_class,
        metrics={"coverage": float(coverage.max())},
        coverage_advice="" if regressions.is_pooled or steps.size == 1 else _POOLING_ADVICE,
    )
    return estimate.extend(tables={"coverage": coverage_table})


def assess_discounted_fit(
    equation: ProjectedBellmanEquation, theta: Floats, weights: Floats
) -> Estimate:
    """Return the value of the fixed point `theta`, with its interval and diagnostics.

    `weights` [rows] are Q-MMR's stationary weights u.
    """
    data, designs, gram = equation.data, equation.designs, equation.gram
    is_tabular = designs.function_class.is_tabular
    next_values = np.where(designs.nonterminal, designs.next_design.matvec(theta), 0.0)
    targets = equation.rewards + data.gamma * next_values
    residual = targets - designs.design.matvec(theta)
    leverage = np.abs(equation.regression_weights * designs.design.compute_leverage(gram.inverse))
    residual_std = intervals.estimate_residual_std(
        sum_of_squares=float(residual @ residual),
        degrees_of_freedom=residual.size - leverage.sum(),
        max_residual=intervals.compute_max_residual(data, targets),
    )
    magnitudes = np.abs(weights)
    terms = _RowTerms(
        error=weights * residual,
        absorbed_std=weights * residual_std * np.sqrt(leverage),
        weight=magnitudes,
        weighted_residual=magnitudes * residual,
    )

    next_weights = np.where(designs.nonterminal, magnitudes, 0.0)
    uncovered = float(designs.start_weights @ designs.start_design.compute_uncovered_fraction(gram))
    uncovered += data.gamma * float(
        next_weights @ designs.next_design.compute_uncovered_fraction(gram)
    )
    assumed_reward = equation.baseline if is_tabular else None
    error_range = intervals.compute_uncovered_return_bounds(data, 0, assumed_reward)
    return _build_estimate(
        data,
        value=equation.compute_value(theta),
        terms=terms,
        start_values=designs.start_design.matvec(theta),
        uncovered_error=uncovered * np.array(error_range),
        uncovered=uncovered,
        ess=intervals.compute_ess(weights),
        function_class=designs.function_class,
        metrics={},
    )


def _build_estimate(
    data: Data,
    *,
    value: float,
    terms: _RowTerms,
    start_values: Floats,
    uncovered_error: Floats,
    uncovered: float,
    ess: float,
    function_class: FunctionClass,
    metrics: dict[str, float],
    coverage_advice: str = "",
) -> Estimate:
    """`uncovered_error` is [minimum, maximum] of the error from the uncovered pairs."""
    half_width = intervals.compute_half_width(data, terms.error, terms.absorbed_std, start_values)
    interval = Interval.from_half_width(value, half_width)
    interval = interval.shift_limits(uncovered_error[0], uncovered_error[1])
    row_weight = intervals.compute_size_biased_mean(terms.weight)
    interval = intervals.widen_for_rare_events(data, interval, row_weight)
    misfit = residual_test.estimate_misfit(
        data, terms.weight, terms.weighted_residual, is_tabular=function_class.is_tabular
    )
    # A table contains every Q, and the default kernel's bias is measured by debiasing.
    if not (function_class.is_tabular or function_class.is_debiased):
        interval = interval.shift_limits(-misfit, misfit)
    estimate = intervals.build_estimate(
        data,
        interval,
        ess=ess,
        uncovered=min(uncovered, 1.0),
        notes=residual_test.get_misfit_warnings(data, misfit, half_width, function_class),
        coverage_advice=coverage_advice,
        episode_terms=intervals.compute_episode_terms(data, terms.error, start_values),
    )
    return estimate.extend(metrics=metrics | {"misfit": misfit})


def _accumulate_terms(
    regressions: StageRegressions, thetas: Sequence[Floats], step_weights: Iterable[Floats]
) -> tuple[_RowTerms, Floats]:
    """Return the row terms, and [steps, 4]: Σu, Σu², terminal Σu and the uncovered occupancy."""
    data, aggregated = regressions.data, regressions.aggregated
    row_count = aggregated.weights.size if aggregated else data.logs.row_count
    signed_weight, error, absorbed_std, weight, weighted_residual = np.zeros((5, row_count))
    input_weights, target_design, step_sums = regressions.start_weights, None, []
    for stage, weights in zip(regressions.stages, step_weights, strict=True):
        step, design, gram = stage.step, stage.function_class.design, regressions.grams[stage.step]
        targets = regressions.compute_targets(stage, thetas)
        residual = targets - design.matvec(thetas[step])
        # Pooled stages share one design, and often one target design.
        if not (step and regressions.is_pooled):
            leverage = design.compute_leverage(gram.inverse)
            leverage = np.abs(regressions.regression_weights[step] * leverage)
            sample_size = data.logs.row_count if aggregated else residual.size
            degrees_of_freedom = sample_size - leverage.sum()
        if stage.target_design is not target_design:
            target_design = stage.target_design
            uncovered_fraction = target_design.compute_uncovered_fraction(gram)

        discounted = data.gamma**step * weights
        if aggregated:
            sum_of_squares = aggregated.sum_squared_residuals(residual)
            squared_sum = weights @ (weights * aggregated.concentration)
            signed_weight += discounted
        else:
            sum_of_squares = float(residual @ residual)
            squared_sum = weights @ weights
        max_residual = intervals.compute_max_residual(data, targets, step)
        residual_std = intervals.estimate_residual_std(
            sum_of_squares, degrees_of_freedom, max_residual
        )
        rows = slice(None) if aggregated else stage.rows
        error[rows] += discounted * residual
        absorbed_std[rows] += discounted * residual_std * np.sqrt(leverage)
        weight[rows] += np.abs(discounted)
        weighted_residual[rows] += np.abs(discounted) * residual
        uncovered = float(np.abs(input_weights) @ uncovered_fraction)
        step_sums.append((weights.sum(), squared_sum, weights @ ~stage.nonterminal, uncovered))
        input_weights = stage.mask_terminal(weights)
    if aggregated:
        error = aggregated.disaggregate_terms(error, signed_weight)
        absorbed_std = aggregated.disaggregate(absorbed_std, power=1.5)
        weighted_residual = aggregated.disaggregate_terms(weighted_residual, weight)
        weight = aggregated.disaggregate(weight)
    terms = _RowTerms(
        error=error, absorbed_std=absorbed_std, weight=weight, weighted_residual=weighted_residual
    )
    return terms, np.array(step_sums)
