"""Linear dynamics with quadratic costs and Gaussian policies, from arXiv 2512.23805.

    s' = B s + C a + N(0, 0.12² I)         r = -(1.25 s₁² + 0.55 s₂² + 0.35 a²)
    target:     a ~ N(K s, 0.10²)
    behaviour:  a ~ N((K + shift D) s, 0.15²)

Logs are independent transitions from the behaviour's stationary distribution. The initial
distribution is the target's stationary one, which is therefore its occupancy at every discount.
With x = (s, a), Q = -xᵀM x - c.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Annotated, Any

import numpy as np
import scipy.linalg

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import LogProperties, Logs, LogSource, Objective
from bellmark.envs.parameters import Discount, Range
from bellmark.envs.policies import Policy
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash

DYNAMICS = np.array([[0.9, 0.05, 0.8], [0.0, 0.8, 0.25]])  # [B C]
COST = np.diag([1.25, 0.55, 0.35])
GAIN, SHIFT = np.array([-0.9, -0.3]), np.array([0.495, 0.11])
STATE_NOISE, TARGET_NOISE, BEHAVIOUR_NOISE = 0.12, 0.10, 0.15

# Gauss-Hermite quadrature of a standard normal, exact up to degree 9.
NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
QUADRATURE_WEIGHTS = _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()


@dataclass(frozen=True)
class Params:
    gamma: Discount = 0.95
    """Discount factor γ."""
    shift: Annotated[float, Range(at_least=0, at_most=2.06)] = 1.0
    """Shift of the behaviour's gain. Slightly above the limit, its dynamics are unstable."""
    degree: Annotated[int, Range(at_least=1, at_most=2)] = 2
    """Degree of the polynomial features. Q has degree 2."""


class GaussianPolicy(Policy):
    """The target, as the quadrature nodes of its action."""

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        return np.broadcast_to(QUADRATURE_WEIGHTS, (len(state), QUADRATURE_WEIGHTS.size))

    def get_action_support(self, state: Array, count: int) -> Array:
        actions: Array = (state @ GAIN)[:, None] + TARGET_NOISE * NODES
        return actions


class LinearGaussian(LogSource):
    properties = LogProperties(discrete=False, propensities=False, trajectories=False)
    target = GaussianPolicy()
    default_model = "linear"
    default_episodes = 4000

    def __init__(self, params: Params) -> None:
        self.params = params
        self.features = lambda state, action, step: _build_monomials(state, action, params.degree)
        self.ratio_features = lambda state, action, step: _build_monomials(state, action, 2)
        self.instance_hash = compute_hash(repr(params))
        self.target_covariance = _compute_stationary_covariance(GAIN, TARGET_NOISE)
        self.logged_covariance = _compute_stationary_covariance(
            GAIN + params.shift * SHIFT, BEHAVIOUR_NOISE
        )
        transition, noise = _build_closed_loop_dynamics(GAIN, TARGET_NOISE)
        self.curvature = scipy.linalg.solve_discrete_lyapunov(
            np.sqrt(params.gamma) * transition.T, COST
        )
        self.offset = params.gamma / (1 - params.gamma) * np.trace(self.curvature @ noise)

    def compute_q_values(self, pairs: Floats) -> Floats:
        """Return the target's exact action values at rows of (s₁, s₂, a)."""
        values: Floats = -_evaluate_quadratic_form(pairs, self.curvature) - self.offset
        return values

    def objective(self, horizon: int | None, gamma: float | None) -> Objective:
        if horizon is not None:
            raise InputError(
                f"env.horizon is {horizon}, but env=linear_gaussian is a discounted problem: "
                "remove the key."
            )
        return Objective(None, self.params.gamma)

    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        draws = np.random.default_rng(seed).normal(size=(episodes, 7))
        pairs = draws[:, :3] @ np.linalg.cholesky(self.logged_covariance).T
        next_state = pairs @ DYNAMICS.T + STATE_NOISE * draws[:, 3:5]
        starts = draws[:, 5:] @ np.linalg.cholesky(self.target_covariance[:2, :2]).T
        return Logs(
            episode_start=np.arange(episodes + 1),
            state=pairs[:, :2],
            action=pairs[:, 2],
            reward=-_evaluate_quadratic_form(pairs, COST),
            next_state=next_state,
            terminated=np.zeros(episodes, bool),
            state_count=None,
            action_count=None,
            start_state=starts,
        )

    def truth(self, objective: Objective) -> float:
        return float(-np.trace(self.curvature @ self.target_covariance) - self.offset)

    def exact_ratio(self, objective: Objective, logs: Logs, discount: float) -> Floats:
        target, logged = self.target_covariance, self.logged_covariance
        precision = np.linalg.inv(target) - np.linalg.inv(logged)
        scale = np.sqrt(np.linalg.det(logged) / np.linalg.det(target))
        pairs = np.column_stack([logs.state, logs.action])
        ratio: Floats = scale * np.exp(-_evaluate_quadratic_form(pairs, precision) / 2)
        return ratio

    def q_error(self, objective: Objective, q: Callable[[Array, Array], Floats]) -> float:
        grid = np.array(list(product(range(NODES.size), repeat=3)))
        pairs = NODES[grid] @ np.linalg.cholesky(self.target_covariance).T
        squares = (q(pairs[:, :2], pairs[:, 2]) - self.compute_q_values(pairs)) ** 2
        return float(QUADRATURE_WEIGHTS[grid].prod(axis=1) @ squares)

    def describe(self, objective: Objective) -> dict[str, Any]:
        return {"q_curvature": self.curvature.tolist(), "q_offset": float(self.offset)}


def build(params: Params) -> LinearGaussian:
    return LinearGaussian(params)


def _build_closed_loop_dynamics(gain: Floats, action_noise: float) -> tuple[Floats, Floats]:
    """Return T and N in x' = T x + N(0, N)."""
    lift = np.vstack([np.eye(2), gain])
    return lift @ DYNAMICS, STATE_NOISE**2 * lift @ lift.T + np.diag([0, 0, action_noise**2])


def _compute_stationary_covariance(gain: Floats, action_noise: float) -> Floats:
    covariance: Floats = scipy.linalg.solve_discrete_lyapunov(
        *_build_closed_loop_dynamics(gain, action_noise)
    )
    return covariance


def _evaluate_quadratic_form(pairs: Floats, matrix: Floats) -> Floats:
    values: Floats = np.einsum("ij,ij->i", pairs @ matrix, pairs)
    return values


def _build_monomials(state: Array, action: Array, degree: int) -> Floats:
    factors = (np.ones(len(state)), state[:, 0], state[:, 1], action)
    terms = combinations_with_replacement(factors, degree)
    return np.column_stack([np.prod(term, axis=0) for term in terms])
