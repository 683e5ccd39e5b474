"""Exact values of a known model.

    finite horizon:  Q_h = r_h + γ P_h V_{h+1},  V_H = 0,  steps h = 0 .. H-1
    discounted:      Q = r + γ P V

with V = max_a Q for the optimum, or V = Σ_a π Q for a policy π. An action that is not available
has Q = -inf in an optimal solution and Q = 0 in a policy's. Ties go to the lowest action.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Array, Floats, Ints, Sparse
from bellmark.envs.mdp.bellman_backups import (
    get_csr_arrays,
    run_backward_induction,
    run_modified_policy_iteration,
)
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit


class Solution(NamedTuple):
    """Q[S,A] and V[S] when discounted; Q[H,S,A] and V[H+1,S] over a horizon."""

    q: Floats
    v: Floats

    @property
    def policy(self) -> Ints:
        """The greedy action of each state: [S], or [H, S] over a horizon."""
        greedy: Ints = self.q.argmax(axis=-1)
        return greedy


def solve_finite_horizon(mdp: Mdp, horizon: int, gamma: float = 1.0) -> Solution:
    """Return the optimal Q [H, S, A] and V [H + 1, S] for H = `horizon`, by backward induction.

    Raises `InputError` if `horizon` does not match the model, or the tables exceed memory.
    """
    solution = _allocate_value_tables(mdp, horizon)
    run_backward_induction(
        get_csr_arrays(mdp), mdp.layer_count, float(gamma), solution.q, solution.v
    )
    return solution


def evaluate_finite_horizon(mdp: Mdp, policy: Array, horizon: int, gamma: float = 1.0) -> Solution:
    """Return the Q [H, S, A] and V [H + 1, S] of `policy` for H = `horizon`.

    `policy` is integer actions [S] or [H, S], or probabilities [S, A] or [H, S, A]. Raises
    `InputError` like `solve_finite_horizon`.
    """
    q, v = _allocate_value_tables(mdp, horizon)
    probabilities = np.broadcast_to(as_probabilities(policy, mdp.action_count), q.shape)
    for step in reversed(range(horizon)):
        q[step] = compute_q_backup(mdp, v[step + 1], gamma, mdp.get_layer_index(step))
        v[step] = (probabilities[step] * q[step]).sum(axis=1)
    return Solution(q, v)


def solve_discounted(mdp: Mdp, gamma: float) -> Solution:
    """Return the optimal Q [S, A] and V [S] for the discount `gamma`, by policy iteration.

    Backups alone converge on a fast-mixing model. Otherwise each greedy policy is evaluated by a
    linear solve. Raises `InputError` unless the model is stationary and 0 ≤ `gamma` < 1.
    """
    _check_discounted(mdp, gamma)
    q, v = np.empty(mdp.shape[1:]), np.zeros(mdp.state_count)
    evaluated_policies = set()
    while not run_modified_policy_iteration(
        get_csr_arrays(mdp), float(gamma), q, v, np.empty_like(v)
    ):
        policy = q.argmax(axis=1)
        v = _solve_policy_value(mdp, as_probabilities(policy, mdp.action_count), gamma, v)
        q = np.where(mdp.available[0], compute_q_backup(mdp, v, gamma), -np.inf)
        gain = (q.max(axis=1) - q[np.arange(mdp.state_count), policy]).max()
        # A policy can recur only through round-off.
        if gain <= 1e-12 * np.abs(v).max() or hash(policy.tobytes()) in evaluated_policies:
            return Solution(q, q.max(axis=1))
        evaluated_policies.add(hash(policy.tobytes()))
    return Solution(q, v)


def evaluate_discounted(mdp: Mdp, policy: Array, gamma: float) -> Solution:
    """Return the Q [S, A] and V [S] of `policy`: integer actions [S] or probabilities [S, A].

    Raises `InputError` like `solve_discounted`.
    """
    _check_discounted(mdp, gamma)
    v = _solve_policy_value(mdp, as_probabilities(policy, mdp.action_count), gamma, None)
    return Solution(compute_q_backup(mdp, v, gamma), v)


def compute_q_backup(mdp: Mdp, v: Floats, gamma: float, layer: int = 0) -> Floats:
    """Return r + γ P v, shape [S, A], on `layer` for the state values `v` [S]."""
    q: Floats = mdp.reward[layer] + gamma * (mdp.kernels[layer] @ v).reshape(mdp.shape[1:])
    return q


def as_probabilities(policy: Array, action_count: int) -> Floats:
    """Return integer actions [...] as one-hot rows [..., A], and probabilities unchanged."""
    if np.issubdtype(policy.dtype, np.integer):
        probabilities: Floats = (policy[..., None] == np.arange(action_count)).astype(float)
        return probabilities
    return policy


def build_policy_matrix(policy: Floats) -> Sparse:
    """Return `policy` [S, A] as the sparse matrix [S, S A] that averages over actions."""
    state_count, action_count = policy.shape
    pairs = np.flatnonzero(policy)
    row_start = np.searchsorted(pairs, np.arange(state_count + 1) * action_count)
    csr_arrays = (policy.ravel()[pairs], pairs, row_start)
    return scipy.sparse.csr_array(csr_arrays, shape=(state_count, policy.size))


def _allocate_value_tables(mdp: Mdp, horizon: int) -> Solution:
    mdp.check_horizon(horizon)
    size = 8.0 * horizon * mdp.state_count * (mdp.action_count + 1)
    check_memory_limit(size, f"A table of values over {horizon} steps", "lower env.horizon")
    return Solution(np.empty((horizon, *mdp.shape[1:])), np.zeros((horizon + 1, mdp.state_count)))


def _solve_policy_value(mdp: Mdp, policy: Floats, gamma: float, guess: Floats | None) -> Floats:
    chain = build_policy_matrix(policy) @ mdp.kernels[0]
    return solve_affine_fixed_point(gamma * chain, (policy * mdp.reward[0]).sum(axis=1), guess)


def _check_discounted(mdp: Mdp, gamma: float) -> None:
    mdp.check_stationary("A discounted value")
    if not 0 <= gamma < 1:
        raise InputError(f"gamma is {gamma}; expected at least 0 and below 1 without a horizon.")
