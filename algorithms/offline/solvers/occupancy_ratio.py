"""Fitted occupancy-ratio evaluation (FORE, arXiv 2607.05375): the ratio ω as a fixed point.

    g_{k+1} = argmin_g  E_n[exp g] - (1 - b) E_start[g] - b E_n[ω_k (1 - terminal) g(s', π)]

with ω = exp g and g linear in features that include a constant. Without termination the constant
keeps E_n ω at 1, and this is the paper's normalised KL projection. With termination E_n ω is
below 1, as it should be. Over a horizon, each step's ratio is one projection of the step before.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.discounted import TransitionDesigns
from bellmark.algorithms.offline.solvers.fixed_point_iteration import (
    densify_if_small,
    iterate_to_fixed_point,
)
from bellmark.algorithms.offline.solvers.stages import Stage
from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.linear_systems import subtract_from_identity

#: The ridges tried, to bound the objective when the target's moments lie outside the logs' hull.
FALLBACK_RIDGES = (1e-4, 1e-2, 1.0)
_FALLBACK_RIDGE_WARNING = (
    "The target policy's mean features lie outside the convex hull of the logged features, so the "
    "ratio was fitted with an added ridge penalty and understates the distribution shift."
)
_MAX_LOG_RATIO = 30.0
_MAX_NEWTON_STEPS = 60
#: An accelerated iteration is cycling if its residual has not decreased for this many iterations.
_MAX_STALLED_ITERATIONS = 20


class Ratio(NamedTuple):
    values: Floats  # [rows], including the rows outside the fitted sample
    iterations: int
    converged: bool
    used_fallback_ridge: bool = False

    def get_warnings(self) -> list[str]:
        return [_FALLBACK_RIDGE_WARNING] if self.used_fallback_ridge else []


class LogLinearRatioModel:
    """Ratios exp(Φθ) over the rows of `function_class`, which have the weights `base_weights`."""

    def __init__(
        self, function_class: FunctionClass, base_weights: Floats, extra_ridge: float = 0.0
    ) -> None:
        self.function_class, self.design = function_class, function_class.design
        self.base_weights, self.extra_ridge = base_weights, extra_ridge
        self.base_gram = self.compute_hessian(base_weights)
        self.penalty = np.tile(self.base_gram.ridge, len(self.base_gram.blocks))

    def compute_ratio(self, theta: Floats) -> Floats:
        ratio: Floats = np.exp(np.minimum(self.design.matvec(theta), _MAX_LOG_RATIO))
        return ratio

    def compute_hessian(self, row_weights: Floats) -> Gram:
        return self.function_class.compute_gram(row_weights, self.extra_ridge)

    def compute_gradient(self, theta: Floats, row_weights: Floats, moments: Floats) -> Floats:
        gradient: Floats = self.design.rmatvec(row_weights) - moments + self.penalty * theta
        return gradient

    def project(self, moments: Floats, theta: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Return the KL projection, by Newton's method from `theta`, and whether it exists."""

        def compute_objective(point: Floats) -> tuple[float, Floats]:
            row_weights = self.base_weights * self.compute_ratio(point)
            return float(
                row_weights.sum() - moments @ point + self.penalty @ point**2 / 2
            ), row_weights

        loss, row_weights = compute_objective(theta)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = self.compute_gradient(theta, row_weights, moments)
            if (residual_norm := self.base_gram.compute_dual_norm(gradient)) <= tolerance:
                break
            direction = self.compute_hessian(row_weights).solve(gradient)
            for step_size in 0.5 ** np.arange(50):
                trial, trial_weights = compute_objective(theta - step_size * direction)
                if trial <= loss - step_size * (gradient @ direction) / 4 + 1e-13 * (1 + abs(loss)):
                    break
            else:
                break
            theta, loss, row_weights = theta - step_size * direction, trial, trial_weights
        return theta, residual_norm <= max(tolerance, 1e-7)


def fit_finite_horizon_ratio(data: Data, stages: list[Stage], sample: Bools | None = None) -> Ratio:
    """Each step's ratio, fitted to the episodes in `sample`."""
    logs, values, converged, used_fallback_ridge = (
        data.logs,
        np.empty(data.logs.row_count),
        True,
        False,
    )
    previous_weights = np.ones(logs.episode_count) if sample is None else sample.astype(np.float64)
    previous_weights /= previous_weights.sum()
    row_base_weights = previous_weights[logs.episode]
    for stage in stages:
        base_weights, function_class = row_base_weights[stage.rows], stage.function_class
        moments = stage.target_design.rmatvec(previous_weights)
        if function_class.is_tabular:
            ratio = function_class.design.matvec(
                function_class.compute_gram(base_weights).solve(moments)
            )
        else:
            for extra_ridge in (0.0, *FALLBACK_RIDGES):
                model = LogLinearRatioModel(function_class, base_weights, extra_ridge)
                theta, is_bounded = model.project(moments, np.zeros(moments.size), 1e-11)
                if is_bounded:
                    break
                used_fallback_ridge = True
            ratio, converged = model.compute_ratio(theta), converged and is_bounded
        values[stage.rows] = ratio
        previous_weights = stage.mask_terminal(base_weights * ratio)
    return Ratio(values, len(stages), converged, used_fallback_ridge)


class ForeSolver:
    """The discounted fixed point, fitted to the episodes in `sample`."""

    def __init__(
        self, designs: TransitionDesigns, discount: float, sample: Bools | None = None
    ) -> None:
        self.designs, self.discount = designs, discount
        logs, starts = designs.data.logs, designs.start_weights
        self.base_weights = (
            np.ones(logs.row_count) if sample is None else sample[logs.episode].astype(float)
        )
        self.base_weights /= self.base_weights.sum()
        if sample is not None and logs.start_state is None:
            starts = sample / sample.sum()
        self.start_moments = (1 - discount) * designs.start_design.rmatvec(starts)

    def solve(
        self,
        max_iterations: int | None = None,
        tolerance: float = 1e-10,
        *,
        accelerate: bool = True,
        callback: Callable[[Floats], None] | None = None,
    ) -> Ratio:
        """Return the ratio. `callback` receives the ratio [rows] after each iteration."""
        tolerance *= 1 - self.discount
        unaccelerated_iterations = 100 + math.ceil(
            4 * math.log(tolerance) / math.log(max(self.discount, 0.1))
        )
        if self.designs.function_class.is_tabular:
            return self._solve_tabular(
                max_iterations or unaccelerated_iterations, tolerance, callback
            )
        solve_log_linear = partial(
            self._solve_log_linear,
            max_iterations=max_iterations or (200 if accelerate else unaccelerated_iterations),
            tolerance=max(tolerance, 1e-13),
            accelerate=accelerate,
            callback=callback,
        )
        function_class, zero = self.designs.function_class, np.zeros(self.start_moments.size)
        model = LogLinearRatioModel(function_class, self.base_weights)
        if solved := solve_log_linear(model, zero):
            return solved[0]
        for ridge in FALLBACK_RIDGES:
            bounded = solve_log_linear(
                LogLinearRatioModel(function_class, self.base_weights, ridge), zero
            )
            if bounded and bounded[0].converged:
                # Often only the first iterates lie outside the hull, and the fixed point does not.
                solved = solve_log_linear(model, bounded[1])
                if solved and solved[0].converged:
                    return solved[0]
                return bounded[0]._replace(used_fallback_ridge=True)
        return Ratio(np.ones(self.base_weights.size), 0, False)

    def _apply_adjoint_bellman(self, row_weights: Floats) -> Floats:
        """The moments of the adjoint Bellman map's image."""
        return self.start_moments + self.discount * self.designs.next_design.rmatvec(
            np.where(self.designs.nonterminal, row_weights, 0.0)
        )

    def _solve_tabular(
        self, max_iterations: int, tolerance: float, callback: Callable[[Floats], None] | None
    ) -> Ratio:
        """A table's projection is exact, so the iteration is linear in the empirical model."""
        designs, design = self.designs, self.designs.design
        gram = designs.function_class.compute_gram(self.base_weights)
        cross = design.compute_cross_moment(
            np.where(designs.nonterminal, self.base_weights, 0.0), designs.next_design
        )
        matrix = densify_if_small(self.discount * gram.solve_matrix(cross.T))
        start_moments = gram.solve(self.start_moments)
        result = iterate_to_fixed_point(
            lambda ratio: matrix @ ratio + start_moments,
            np.ones(start_moments.size),
            gram.compute_norm,
            max_iterations,
            tolerance,
            None if callback is None else lambda ratio: callback(design.matvec(ratio)),
        )
        return Ratio(design.matvec(result.point), result.iterations, result.converged)

    def _solve_log_linear(
        self,
        model: LogLinearRatioModel,
        theta: Floats,
        max_iterations: int,
        tolerance: float,
        accelerate: bool,
        callback: Callable[[Floats], None] | None,
    ) -> tuple[Ratio, Floats] | None:
        """The last iterate and its coefficients, or None if a projection was unbounded."""
        row_weights, min_residual_norm, best_iteration = (
            self.base_weights * model.compute_ratio(theta),
            np.inf,
            0,
        )
        for iteration in range(1, max_iterations + 1):
            theta, is_bounded = model.project(
                self._apply_adjoint_bellman(row_weights), theta, tolerance / 2
            )
            if not is_bounded:
                return None
            if accelerate:
                theta = self._apply_newton_step(model, theta)
            ratio = model.compute_ratio(theta)
            row_weights = self.base_weights * ratio
            if callback is not None:
                callback(ratio)
            # Rounding in the moments grows with the largest ratio that enters them.
            threshold = tolerance * float((row_weights / self.base_weights.max()).max())
            if (
                residual_norm := model.base_gram.compute_dual_norm(
                    self._compute_residual(model, theta, row_weights)
                )
            ) <= threshold:
                return Ratio(ratio, iteration, True), theta
            if residual_norm < min_residual_norm:
                min_residual_norm, best_iteration = residual_norm, iteration
            elif accelerate and iteration - best_iteration >= _MAX_STALLED_ITERATIONS:
                break
        return Ratio(ratio, iteration, False), theta

    def _compute_residual(
        self, model: LogLinearRatioModel, theta: Floats, row_weights: Floats
    ) -> Floats:
        return model.compute_gradient(theta, row_weights, self._apply_adjoint_bellman(row_weights))

    def _apply_newton_step(self, model: LogLinearRatioModel, theta: Floats) -> Floats:
        """Apply a Newton step on the fixed-point equation, if it reduces the residual."""
        designs, row_weights = self.designs, self.base_weights * model.compute_ratio(theta)
        residual, hessian = (
            self._compute_residual(model, theta, row_weights),
            model.compute_hessian(row_weights),
        )
        cross = designs.design.compute_cross_moment(
            np.where(designs.nonterminal, row_weights, 0.0), designs.next_design
        )
        system = subtract_from_identity(self.discount * hessian.solve_matrix(cross.T))
        direction = np.linalg.solve(system, hessian.solve(residual))
        residual_norm = model.base_gram.compute_dual_norm(residual)
        for step_size in (1.0, 0.5, 0.25, 0.125):
            trial = theta - step_size * direction
            trial_weights = self.base_weights * model.compute_ratio(trial)
            if (
                model.base_gram.compute_dual_norm(
                    self._compute_residual(model, trial, trial_weights)
                )
                < (1 - step_size / 4) * residual_norm
            ):
                return trial
        return theta
