"""The exact fixed points that federated TD methods converge to.

With π the policy of θ, μ_i agent i's stationary distribution under it, and d_i = μ_i(s) π(a|s):

    A_i = Σ d_i φ (φ - γ E_i[φ'])ᵀ,    b_i = Σ d_i r_i φ.

θ is a fixed point of a set of agents when it solves (Σ A_i) θ = Σ b_i. A terminal transition has
φ' = 0, and the agent restarts from the initial distribution.

A_i is stored in the factored form C_i - F_i G: the covariance C_i = Σ d_i φ φᵀ [d, d], the
next-state weights F_i = γ Σ d_i φ P_i [d, S], and each state's expected features G [S, d]. With
tabular features the product F_i G can have A times as many entries as the model.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Array, Bools, Floats, Sparse
from bellmark.envs.mdp.heterogeneity import AgentModel
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point, solve_linear
from bellmark.envs.mdp.markov_chains import SeveralRecurrentClasses, compute_stationary_distribution
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.mdp.sparse_products import multiply_sparse

#: Maps action values [S, A], which are -inf for unavailable actions, to probabilities [S, A].
PolicyOperator = Callable[[Floats], Floats]

#: An eigenvalue of the covariance below this fraction of the largest one counts as 0.
RANK_TOLERANCE = 1e-12
_MAX_ITERATIONS = 300
_RELATIVE_TOLERANCE = 1e-11
_MIN_DAMPING = 0.05
#: The reciprocal of a smaller probability could overflow.
_MIN_FEATURE_PROBABILITY = 1e-290


class FixedPoint(NamedTuple):
    theta: Floats  # [d]
    #: [d], the coordinates with positive stationary probability. The others are 0 and not scored.
    identified: Bools
    #: w = (1 - γ) × the smallest eigenvalue of Σ d φφᵀ, a lower bound on that of (A + Aᵀ) / 2.
    contraction: float
    iteration_count: int
    residual: float
    #: The reason, if no fixed point was found.
    failure: str | None = None


class LinearSystem(NamedTuple):
    """C, F and b of the module's docstring."""

    covariance: Sparse
    next_state_weights: Sparse
    reward_vector: Floats


class _Solution(NamedTuple):
    theta: Floats
    identified: Bools
    min_eigenvalue: float  # of the covariance, on the identified subspace


def solve_fixed_point(
    agents: Sequence[AgentModel],
    feature_table: Array,
    available: Bools,
    gamma: float,
    policy: PolicyOperator,
) -> FixedPoint:
    """Return the joint fixed point of `agents`, by damped iteration from θ = 0.

    `feature_table` has one-hot indices [S, A] or vectors [S, A, d], and `available` is [S, A].
    If no fixed point is found, the result's `failure` gives the reason.
    """
    phi = build_feature_matrix(feature_table)
    solve_system = _solve_one_hot_system if feature_table.ndim == 2 else _solve_dense_system
    theta = np.zeros(phi.shape[1])
    damping = 1.0
    previous_residual = np.inf
    for iteration in range(1, _MAX_ITERATIONS + 1):
        probabilities = policy(compute_action_values(phi, available, theta))
        try:
            system = _build_mean_system(agents, phi, probabilities, gamma)
        except SeveralRecurrentClasses:
            return FixedPoint(
                theta=theta,
                identified=theta != 0,
                contraction=np.nan,
                iteration_count=iteration,
                residual=np.inf,
                failure="the policy induces several recurrent classes",
            )
        state_features = average_features(phi, probabilities, agents[0].model.terminal)
        solution = solve_system(system, state_features)
        residual = float(np.abs(solution.theta - theta).max())
        fixed_point = FixedPoint(
            theta=solution.theta,
            identified=solution.identified,
            contraction=(1 - gamma) * solution.min_eigenvalue,
            iteration_count=iteration,
            residual=residual,
        )
        if residual <= _RELATIVE_TOLERANCE * np.abs(solution.theta).max():
            return fixed_point
        if residual >= previous_residual:
            damping = max(damping / 2, _MIN_DAMPING)
        else:
            damping = min(damping * 1.1, 1.0)
        theta = theta + damping * (solution.theta - theta)
        previous_residual = residual
    failure = f"the solver did not converge in {iteration} iterations (residual {residual:.2g})"
    return fixed_point._replace(failure=failure)


def compute_action_values(phi: Sparse, available: Bools, theta: Floats) -> Floats:
    """Return φᵀθ [S, A], with -inf where an action is not `available`."""
    return np.where(available, (phi @ theta).reshape(available.shape), -np.inf)


def build_feature_matrix(feature_table: Array) -> Sparse:
    """Return Φ [S A, d], from one-hot indices [S, A] or vectors [S, A, d]."""
    if feature_table.ndim == 3:
        return scipy.sparse.csr_array(feature_table.reshape(-1, feature_table.shape[2]))
    pair_count = feature_table.size
    return scipy.sparse.csr_array(
        (np.ones(pair_count), feature_table.ravel(), np.arange(pair_count + 1)),
        shape=(pair_count, int(feature_table.max()) + 1),
    )


def iter_linear_systems(
    agents: Sequence[AgentModel], phi: Sparse, probabilities: Floats, gamma: float
) -> Iterator[LinearSystem]:
    """Yield the system of each of `agents` under the fixed policy `probabilities` [S, A]."""
    policy_matrix = build_policy_matrix(probabilities)
    weighted_phi = phi.T.tocsr()
    phi_entries = weighted_phi.data
    for agent in agents:
        chain, model = agent.apply_kernel(policy_matrix), agent.model
        distribution = compute_stationary_distribution(chain, model.initial, model.terminal)
        occupancy = (distribution[:, None] * probabilities).ravel()
        weighted_phi.data = phi_entries * occupancy[weighted_phi.indices]
        yield LinearSystem(
            covariance=multiply_sparse(weighted_phi, phi),
            next_state_weights=gamma * agent.apply_kernel(weighted_phi),
            reward_vector=weighted_phi @ agent.reward,
        )


def average_features(phi: Sparse, probabilities: Floats, terminal: int | None) -> Sparse:
    """Return G [S, d]: each state's expected features under a policy, and 0 for `terminal`."""
    averages = build_policy_matrix(probabilities) @ phi
    if terminal is not None:
        averages.data[averages.indptr[terminal] : averages.indptr[terminal + 1]] = 0
    return averages


def _build_mean_system(
    agents: Sequence[AgentModel], phi: Sparse, probabilities: Floats, gamma: float
) -> LinearSystem:
    total = reduce(_add_systems, iter_linear_systems(agents, phi, probabilities, gamma))
    return LinearSystem._make(term / len(agents) for term in total)


def _add_systems(left: LinearSystem, right: LinearSystem) -> LinearSystem:
    return LinearSystem._make(map(operator.add, left, right, strict=True))


def _solve_dense_system(system: LinearSystem, state_features: Sparse) -> _Solution:
    """Solve in the span of the visited features, which θ never leaves because it starts at 0."""
    covariance = _to_dense(system.covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_positive = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
    basis = eigenvectors[:, is_positive]
    matrix = covariance - _to_dense(system.next_state_weights @ state_features)
    coefficients = solve_linear(basis.T @ matrix @ basis, basis.T @ system.reward_vector)
    return _Solution(
        theta=basis @ coefficients,
        identified=np.ones(eigenvalues.size, bool),
        min_eigenvalue=float(eigenvalues[is_positive].min(initial=eigenvalues[-1])),
    )


def _solve_one_hot_system(system: LinearSystem, state_features: Sparse) -> _Solution:
    identified = system.covariance.diagonal() > _MIN_FEATURE_PROBABILITY
    visited = np.flatnonzero(identified)
    probabilities = system.covariance.diagonal()[visited]
    # Dividing each equation by its probability keeps rare coordinates well conditioned.
    kernel = scipy.sparse.diags_array(1 / probabilities) @ system.next_state_weights[visited]
    reward = system.reward_vector[visited] / probabilities
    state_features = state_features[:, visited]
    theta = np.zeros(identified.size)
    if visited.size <= state_features.shape[0]:
        theta[visited] = solve_affine_fixed_point(kernel @ state_features, reward)
    else:  # The system for the state values G θ is smaller.
        state_values = solve_affine_fixed_point(state_features @ kernel, state_features @ reward)
        theta[visited] = reward + kernel @ state_values
    return _Solution(theta=theta, identified=identified, min_eigenvalue=float(probabilities.min()))


def _to_dense(matrix: Sparse) -> Floats:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)
