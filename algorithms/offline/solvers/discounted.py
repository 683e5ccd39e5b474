"""The projected Bellman equation without a horizon, for a class that is linear in θ.

    θ = A θ + b,    A = γ G⁺ ΦᵀWΦ',    b = G⁺ ΦᵀW r,    G = ΦᵀWΦ + λ I

Φ has the features φ(s, a) of the rows, Φ' has φ(s', π) or zero after termination, and W has the
regression weights over the number of rows. The value is ψ·θ, with ψ the mean of φ(s_0, π).
"""

from functools import cached_property

import numpy as np

from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.algorithms.offline.approximation.params import ModelParams, make_function_class
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.fixed_point_iteration import (
    compute_spectral_radius,
    densify_if_small,
    is_contraction,
)
from bellmark.envs.arrays import Floats
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point

_MAX_RIDGE_INCREASES = 15


class TransitionDesigns:
    """The design matrices of a log's pairs, next states and initial states.

    With `ratios`, the function class is that of the log occupancy ratio instead of Q.
    """

    def __init__(self, data: Data, params: ModelParams, *, ratios: bool = False) -> None:
        self.data = data
        self.function_class = make_function_class(data, params, slice(None), ratios=ratios)
        self.design = self.function_class.design
        self.selects_ridge = self.function_class.validated_penalty is not None
        self.next_design = self.function_class.build_target_design(data.logs.next_state, 1)
        self.start_design = self.function_class.build_target_design(data.logs.starts, 0)
        self.nonterminal = ~data.logs.terminal
        start_count = len(data.logs.starts)
        self.start_weights = np.full(start_count, 1 / start_count)


class ProjectedBellmanEquation:
    """θ = `matrix` θ + `offset`. `row_weights` is [rows], or None for equal weights."""

    def __init__(self, designs: TransitionDesigns, row_weights: Floats | None = None) -> None:
        self.designs, self.data = designs, designs.data
        logs, design, function_class = self.data.logs, designs.design, designs.function_class
        weights = (np.ones(logs.row_count) if row_weights is None else row_weights) / logs.row_count
        self.regression_weights = weights
        self.gram = function_class.compute_gram(weights)
        #: Subtracted from every reward, so that an uncovered pair earns this instead of zero.
        self.baseline = self.data.bounds.default_reward if function_class.has_constants else 0.0
        self._baseline_value = self.baseline * self.data.objective.get_effective_horizon()
        self.rewards = logs.reward - self.baseline
        nonterminal_weights = np.where(designs.nonterminal, weights, 0.0)
        cross_moment = design.compute_cross_moment(nonterminal_weights, designs.next_design)
        if designs.selects_ridge:
            self.gram = stabilise_gram(self.gram, self.data.gamma * cross_moment, self.data.gamma)
        self.matrix = densify_if_small(self.data.gamma * self.gram.solve_matrix(cross_moment))
        self.offset = self.gram.solve(design.rmatvec(weights * self.rewards))
        self.start_moments = designs.start_design.rmatvec(designs.start_weights)

    @cached_property
    def spectral_radius(self) -> float:
        return compute_spectral_radius(self.matrix)

    def solve(self) -> Floats:
        """Return the fixed point θ, which exists even if the iteration diverges."""
        return solve_affine_fixed_point(self.matrix, self.offset)

    def compute_value(self, theta: Floats) -> float:
        """Return the mean of q(s_0, π) for the original rewards."""
        return float(self.start_moments @ theta) + self._baseline_value

    def compute_q_error(self, theta: Floats) -> float | None:
        """Return the mean squared error of q, or None if the exact Q is unknown."""
        predict = self.designs.function_class.predict
        return self.data.source.q_error(
            self.data.objective,
            lambda state, action: predict(theta, state, action) + self._baseline_value,
        )


def stabilise_gram(gram: Gram, cross_moment: Floats, gamma: float) -> Gram:
    """Return `gram` with its ridge increased until the iteration contracts almost as fast as γ.

    `cross_moment` is γ ΦᵀWΦ'. A validated ridge minimises the error of one regression, but a
    spectral radius near 1 amplifies that error without bound.
    """
    max_radius = gamma + (1 - gamma) / 4
    for _ in range(_MAX_RIDGE_INCREASES):
        if is_contraction(gram.solve_matrix(cross_moment) / max_radius):
            break
        gram = Gram(gram.blocks, 4 * gram.ridge, gram.extrapolates)
    return gram
