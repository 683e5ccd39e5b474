"""The terms of double reinforcement learning (Kallus and Uehara, 2020) for continuous states.

    mean of q(s_0, π) + Σ w (r + γ q(s', π) - q(s, a)),    w = m(s) π(a|s) / μ(a|s)

m is the target policy's state occupancy over the logged one. A fraction α of a row's weight is
carried to the next row of its episode, and the rest is regressed on the next state: α = 1 is
importance sampling, and α = 0 is fully marginalised. A row's q and m are fitted to the other folds.
The bias is the product of the errors of q and w, where that of a fitted q alone is of first order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bellmark.algorithms.common.grouping import safe_divide
from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.approximation.replicates import ReplicatedRidge, as_chunked
from bellmark.algorithms.offline.approximation.ridge import solve_ridge
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.discounted import TransitionDesigns, stabilise_gram
from bellmark.algorithms.offline.solvers.importance_weights import compute_action_ratios
from bellmark.algorithms.offline.solvers.propensities import Propensities, get_propensities
from bellmark.algorithms.offline.solvers.stages import Stage, make_stages
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs

_RATIO_PENALTIES = np.geomspace(0.1, 1000, 5)
#: The minimum of m, as a fraction of its mean.
_MIN_RATIO = 1e-3
#: A shortfall of the mean of π/μ counts as uncovered beyond this many standard errors.
_Z_THRESHOLD = 4
_INFLATION_PER_STEP = 0.02
_MAX_INFLATION = 2.0


class CrossFit(NamedTuple):
    """Held-out terms. Those of the rows are discounted, and summed over pooled steps."""

    start_values: Floats  # [initial states]
    errors: Floats  # [rows]: w × residual
    fit_std: Floats  # [rows]: w × the standard error of the residual's fitted part
    weights: Floats  # [rows]
    step_sums: Floats  # [steps, 4], undiscounted: Σw, Σw², terminal Σw, the uncovered occupancy


def cross_fit(data: Data, params: ModelParams, fold_count: int, *, pool: bool) -> CrossFit:
    """Return the terms for the validated kernel, which `params` must select."""
    logs = data.logs
    row_fold = data.rng().permutation(logs.unit_count)[logs.unit][logs.episode] % fold_count
    if data.horizon is None and logs.unit_count < 2 * fold_count:  # Split the few long runs.
        row_fold = np.arange(logs.row_count) * fold_count // logs.row_count
    start_fold = row_fold[logs.episode_start[:-1]]
    if logs.start_state is not None:
        start_fold = np.arange(len(logs.starts)) % fold_count
    folds = _Folds(row_fold, start_fold, fold_count)
    if data.horizon is None:
        return _fit_discounted(TransitionDesigns(data, params), folds)
    return _fit_finite_horizon(data, make_stages(data, params, pool=pool), folds)


class _Folds(NamedTuple):
    row: Ints
    start: Ints
    size: int

    def make_start_weights(self) -> Floats:
        return np.full((self.start.size, self.size), 1 / self.start.size)

    def split_weights(self, weights: Floats, fold: Ints) -> Floats:
        """Return [rows, 2 × folds]: each replicate's `weights` in training, then held out."""
        is_held_out = fold[:, None] == np.arange(self.size)
        return np.hstack([np.where(is_held_out, 0.0, weights), np.where(is_held_out, weights, 0.0)])


def _fit_finite_horizon(data: Data, stages: list[Stage], folds: _Folds) -> CrossFit:
    logs = data.logs
    step_weights, step_sums = zip(*_iter_step_weights(data, stages, folds), strict=True)
    errors, fit_std, weights = np.zeros((3, logs.row_count))
    next_values = np.zeros((stages[-1].nonterminal.size, folds.size))
    for stage, regression in _iter_regressions(stages[::-1], folds):
        next_values = np.where(stage.nonterminal[:, None], next_values, 0.0)
        targets = logs.reward[stage.rows, None] + data.gamma * next_values
        thetas = regression.fit(targets, _get_penalty(stage.function_class))
        limits = data.bounds.get_return_range(stage.step)
        residuals = targets - regression.design.matmat(thetas, limits)
        discounted = data.gamma**stage.step * step_weights[stage.step]
        errors[stage.rows] += discounted * _select_held_out(residuals, folds.row[stage.rows])
        fit_std[stage.rows] += discounted * _compute_jackknife_std(residuals)
        weights[stage.rows] += discounted
        next_values = as_chunked(stage.target_design).matmat(thetas, limits)
    start_values = _select_held_out(next_values, folds.start)
    return CrossFit(start_values, errors, fit_std, weights, np.array(step_sums))


def _iter_step_weights(
    data: Data, stages: list[Stage], folds: _Folds
) -> Iterator[tuple[Floats, Floats]]:
    """Yield each step's held-out weights and its row of `step_sums`."""
    logs, propensities = data.logs, get_propensities(data)
    input_weights, input_fold = folds.make_start_weights(), folds.start
    input_flags = np.full(input_fold.size, logs.first_observed)
    has_successor = np.zeros(input_fold.size, bool)
    carry = 0.0 if isinstance(stages[0].rows, slice) else _select_carry(data)
    for stage, regression in _iter_regressions(stages, folds):
        rows, fold = stage.rows, folds.row[stage.rows]
        weights, uncovered = np.zeros((fold.size, folds.size)), 0.0
        # The target policy may depend on whether the last reward was observed.
        for flag in np.unique(input_flags).tolist():
            flag_weights = np.where((input_flags == flag)[:, None], input_weights, 0.0)
            remainder = np.where(has_successor[:, None], 1 - carry, 1.0) * flag_weights
            split_weights = folds.split_weights(remainder, input_fold)
            moments = as_chunked(stage.target_design).rmatmat(split_weights)
            ratios = _fit_state_ratios(regression, moments)
            if carry and stage.step:
                ratios += carry * flag_weights[has_successor]
            probabilities = data.target.probabilities(logs.state[rows], stage.step, flag)
            action_ratios, uncovered_fraction = _compare_policies(
                logs, rows, probabilities, propensities, _select_held_out(ratios, fold)
            )
            weights += ratios * action_ratios[:, None]
            uncovered += uncovered_fraction * _select_held_out(flag_weights, input_fold).sum()
        # Each step's weights sum to the occupancy that arrives, as they do in expectation.
        weights *= safe_divide(input_weights.sum(axis=0), weights.sum(axis=0))
        held_out = _select_held_out(weights, fold)
        held_out *= _select_held_out(input_weights, input_fold).sum() / (held_out.sum() or 1.0)
        weights[np.arange(fold.size), fold] = held_out
        sums = (held_out.sum(), held_out @ held_out, held_out @ ~stage.nonterminal, uncovered)
        yield held_out, np.array(sums)
        input_weights = np.where(stage.nonterminal[:, None], weights, 0.0)
        input_fold, input_flags = fold, logs.observed[rows]
        has_successor = stage.step + 1 < logs.lengths[logs.episode[rows]]


def _fit_discounted(designs: TransitionDesigns, folds: _Folds) -> CrossFit:
    data, logs, nonterminal = designs.data, designs.data.logs, designs.nonterminal
    regression = ReplicatedRidge(designs.design, folds.row, folds.size)
    next_design, start_design = as_chunked(designs.next_design), as_chunked(designs.start_design)
    start_moments = start_design.rmatmat(
        folds.split_weights(folds.make_start_weights(), folds.start)
    )
    thetas, coefficients = _solve_fixed_points(designs, regression, folds, start_moments)

    carry, is_first = _select_carry(data), logs.step == 0
    start_carry = carry if logs.start_state is None else 0.0
    qmmr_weights = np.where(nonterminal[:, None], regression.design.matmat(coefficients), 0.0)
    qmmr_weights[~np.roll(is_first, -1)] *= 1 - carry
    next_moments = next_design.rmatmat(folds.split_weights(qmmr_weights, folds.row))
    moments = (1 - start_carry) * start_moments + data.gamma * next_moments
    state_weights = _select_held_out(_fit_state_ratios(regression, moments), folds.row)
    state_weights[is_first] += start_carry / logs.episode_count
    # Each row receives α γ w from the row before it: a bidiagonal system.
    action_ratios = compute_action_ratios(data)
    subdiagonal = np.where(np.roll(is_first, -1), 0.0, -carry * data.gamma * action_ratios)
    bands = np.array([np.ones(logs.row_count), subdiagonal])
    state_weights = scipy.linalg.solve_banded((1, 0), bands, state_weights)
    probabilities = data.target.probabilities(logs.state, 1, True)
    _, uncovered_fraction = _compare_policies(
        logs, slice(None), probabilities, get_propensities(data), state_weights
    )
    weights = state_weights * action_ratios
    # The occupancy that leaves by discounting or termination is 1.
    weights /= float(weights @ np.where(nonterminal, 1 - data.gamma, 1.0)) or 1.0

    limits = data.bounds.get_return_range()
    next_values = np.where(nonterminal[:, None], next_design.matmat(thetas, limits), 0.0)
    targets = logs.reward[:, None] + data.gamma * next_values
    residuals = targets - regression.design.matmat(thetas, limits)
    uncovered = uncovered_fraction * max(weights.sum(), 1.0)
    return CrossFit(
        start_values=_select_held_out(start_design.matmat(thetas, limits), folds.start),
        errors=weights * _select_held_out(residuals, folds.row),
        fit_std=weights * _compute_jackknife_std(residuals),
        weights=weights,
        step_sums=np.array([[weights.sum(), weights @ weights, 0.0, uncovered]]),
    )


def _solve_fixed_points(
    designs: TransitionDesigns, regression: ReplicatedRidge, folds: _Folds, start_moments: Floats
) -> tuple[Floats, Floats]:
    """Return the coefficients of FQE's q and of Q-MMR's weights, [features, replicates]."""
    data, (_, group_count, width, _) = designs.data, regression.blocks.shape
    by_fold = regression.design.split_by_fold(folds.row, folds.size)
    cross = by_fold.compute_cross_moment(
        np.where(designs.nonterminal, data.gamma, 0.0), designs.next_design
    )
    cross = cross.reshape(folds.size, group_count * width, -1)
    reward_moments = regression.design.rmatmat(regression.row_weights * data.logs.reward[:, None])
    ridge = np.where(np.arange(width) > 0, _get_penalty(designs.function_class), 0.0)
    thetas, coefficients = np.empty((2, *reward_moments.shape))
    for fold, training_cross in enumerate(cross.sum(axis=0) - cross):
        gram = stabilise_gram(Gram(regression.blocks[fold], ridge), training_cross, data.gamma)
        system = np.eye(len(training_cross)) - gram.solve_matrix(training_cross)
        thetas[:, fold] = np.linalg.solve(system, gram.solve(reward_moments[:, fold]))
        coefficients[:, fold] = gram.solve(np.linalg.solve(system.T, start_moments[:, fold]))
    return thetas, coefficients


def _fit_state_ratios(regression: ReplicatedRidge, moments: Floats) -> Floats:
    """Return m [rows, replicates], at the ridge with the minimum held-out squared error.

    `moments` is [features, 2 × replicates], from `split_weights`. Summed over the actions, the
    moments and the Gram matrices are those of the state's features.
    """
    _, group_count, width, _ = regression.blocks.shape
    training, held_out = np.hsplit(moments.reshape(group_count, width, -1).sum(axis=0), 2)
    grams, held_out_grams = regression.blocks.sum(axis=1), regression.held_out_blocks.sum(axis=1)
    candidates = np.array([solve_ridge(grams, training, penalty) for penalty in _RATIO_PENALTIES])
    fitted_moments = (held_out_grams @ candidates.T).T
    losses = (candidates * (fitted_moments - 2 * held_out)).sum(axis=(1, 2))
    ratios = regression.design.matmat(np.tile(candidates[losses.argmin()], (group_count, 1)))
    floor = _MIN_RATIO * abs(held_out[0].sum()) / len(ratios)
    return np.asarray(np.maximum(ratios, floor), float)


def _select_carry(data: Data) -> float:
    """Return α, at which the carried weights inflate the variance by a set fraction κ.

    With v the mean of (π/μ)², κ = α² (v - 1) / (1 - α² v). It grows with the horizon, because the
    regressions' shrinkage accumulates over the steps.
    """
    inflation = min(_INFLATION_PER_STEP * data.objective.get_effective_horizon(), _MAX_INFLATION)
    mean_square = max(float(np.mean(compute_action_ratios(data) ** 2)), 1.0)
    return float(np.sqrt(inflation / (mean_square * (1 + inflation) - 1)))


def _compare_policies(
    logs: Logs,
    rows: Ints | slice,
    probabilities: Floats,
    propensities: Propensities,
    state_weights: Floats,
) -> tuple[Floats, float]:
    """Return π/μ at `rows`, and the fraction of the occupancy on actions that μ never takes.

    `probabilities` is π, [rows, actions], and `state_weights` is m, [rows].
    """
    assert propensities.unsupported is not None
    action = logs.action[rows]
    ratios = probabilities[np.arange(action.size), action] / propensities.values[rows]
    fractions = safe_divide(np.abs(state_weights), np.abs(state_weights).sum())
    # Where μ takes every action of π, the mean of π/μ is 1.
    shortfalls = fractions * (1 - ratios)
    is_significant = shortfalls.sum() > _Z_THRESHOLD * np.linalg.norm(shortfalls)
    is_absent = np.bincount(action, minlength=probabilities.shape[1]) == 0
    unsupported = probabilities.sum(axis=1, where=propensities.unsupported[rows] | is_absent)
    return ratios, max(float(fractions @ unsupported), shortfalls.sum() if is_significant else 0.0)


def _iter_regressions(
    stages: list[Stage], folds: _Folds
) -> Iterator[tuple[Stage, ReplicatedRidge]]:
    function_class = None
    for stage in stages:
        if stage.function_class is not function_class:  # Pooled stages share one.
            function_class = stage.function_class
            regression = ReplicatedRidge(function_class.design, folds.row[stage.rows], folds.size)
        yield stage, regression


def _get_penalty(function_class: FunctionClass) -> float:
    return function_class.validated_penalty or function_class.penalty


def _compute_jackknife_std(columns: Floats) -> Floats:
    std: Floats = np.sqrt((columns.shape[1] - 1) * columns.var(axis=1))
    return std


def _select_held_out(columns: Floats, fold: Ints) -> Floats:
    return columns[np.arange(fold.size), fold]
