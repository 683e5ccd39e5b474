"""The expected Q(λ) operator for a table λ(s,a) and a fixed behaviour policy b.

With W[s,(s,a)] = b(a|s) λ(s,a), c(s) its row sum and V = max_a Q,

    H Q = (I − γ P W)⁻¹ [r + γ P ((1 − c) V)].

H contracts in the sup norm with modulus at most γ (1 − min c) / (1 − γ min c). Its fixed point
solves Q = r + γ P [W Q + (1 − c) V]. A gate that follows Q's greedy actions has the fixed point of
the constant table λχ, because a greedy action contributes Q = V for any λ.

The functions share these parameters, and raise `InputError` if one is invalid:

    mdp        a stationary model
    gamma      the discount, in [0, 1]; `expected_operator` needs it below 1
    lam        λ in [0, 1]: a number or [S, A]
    behaviour  b, [S, A]; by default uniform over the available actions

Q is [S, A], with −inf for unavailable actions.
"""

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.mdp.model import SUM_TOLERANCE, Mdp
from bellmark.envs.mdp.solvers import (
    as_probabilities,
    build_policy_matrix,
    compute_q_backup,
    evaluate_discounted,
)
from bellmark.envs.mdp.undiscounted import solve_infinite_horizon
from bellmark.envs.support.errors import InputError

_BACKUPS_PER_SOLVE = 20  # A backup is cheap compared with a linear solve.


def gated_table(q: Floats, lam: float, gate: float) -> Floats:
    """Return λ(s,a) [S, A]: `lam` for the greedy actions of `q`, with ties, else `lam` · `gate`."""
    return np.where(q == q.max(axis=1, keepdims=True), lam, lam * gate)


def expected_operator(
    mdp: Mdp, gamma: float, q: Floats, lam: float | Floats, behaviour: Floats | None = None
) -> Floats:
    """Return H `q` [S, A]: the expected λ-return from each pair."""
    if gamma == 1:
        raise InputError("gamma=1; expected_operator requires a discount in [0, 1).")
    weights = _compute_trace_weights(mdp, gamma, lam, behaviour)
    bootstrap = (1 - weights.sum(axis=1)) * _mask_unavailable(mdp, q).max(axis=1)
    # Solving for the λ-return from each state takes S unknowns instead of S A.
    state_kernel = build_policy_matrix(weights) @ mdp.kernels[0]
    state_returns = solve_affine_fixed_point(
        gamma * state_kernel, (weights * mdp.reward[0]).sum(axis=1) + bootstrap
    )
    return _mask_unavailable(mdp, compute_q_backup(mdp, state_returns, gamma))


def modulus(mdp: Mdp, gamma: float, lam: float | Floats, behaviour: Floats | None = None) -> float:
    """Return a bound β ≤ γ on the sup-norm Lipschitz constant of H, for a fixed `lam`.

    Q is taken to be 0 in the terminal state, which is therefore excluded from min c.
    """
    row_sums = _compute_trace_weights(mdp, gamma, lam, behaviour).sum(axis=1)
    min_row_sum = row_sums[: mdp.nonterminal_state_count].min(initial=1.0)
    if gamma == 1:
        return 1.0
    return float(gamma * (1 - min_row_sum) / (1 - gamma * min_row_sum))


def fixed_point(
    mdp: Mdp,
    gamma: float,
    lam: float | Floats,
    behaviour: Floats | None = None,
    *,
    guess: Floats | None = None,
) -> Floats:
    """Return the Q [S, A] with H Q = Q. For a gate χ, pass λχ as `lam`.

    It is the optimal value when action a is forced with probability b(a|s) λ(s,a) and the choice
    is otherwise free, so policy iteration finds it. A `guess` [S, A] such as Q* saves iterations.
    """
    weights = _compute_trace_weights(mdp, gamma, lam, behaviour)
    greedy_weights = 1 - weights.sum(axis=1)
    if gamma == 1:
        return _solve_undiscounted_fixed_point(mdp, weights, greedy_weights)
    states = np.arange(mdp.state_count)
    additive_mask = _mask_unavailable(mdp, np.zeros(weights.shape))
    q = mdp.reward[0] if guess is None else np.where(mdp.available[0], guess, 0.0)
    while True:
        for _ in range(_BACKUPS_PER_SOLVE):
            values = (weights * q).sum(axis=1) + greedy_weights * (q + additive_mask).max(axis=1)
            q = compute_q_backup(mdp, values, gamma)
        actions = (q + additive_mask).argmax(axis=1)
        policy = weights + greedy_weights[:, None] * as_probabilities(actions, mdp.action_count)
        q = evaluate_discounted(mdp, policy, gamma).q
        improvements = (q + additive_mask).max(axis=1) - q[states, actions]
        if improvements.max() <= 1e-12 * np.abs(q).max():
            return q + additive_mask


def bias_bound(
    mdp: Mdp, gamma: float, optimal: Floats, lam: float | Floats, behaviour: Floats | None = None
) -> float:
    """Return a bound on Q* − fixed point, where `optimal` is Q* [S, A]:

    γ / (1 − γ) · max_s Σ_a b(a|s) λ(s,a) (V*(s) − Q*(s,a)), which is inf at γ = 1.
    """
    gaps = np.where(mdp.available[0], optimal.max(axis=1, keepdims=True) - optimal, 0.0)
    max_loss = (_compute_trace_weights(mdp, gamma, lam, behaviour) * gaps).sum(axis=1).max()
    if gamma == 1:
        return np.inf if max_loss else 0.0
    return float(gamma * max_loss / (1 - gamma))


def _solve_undiscounted_fixed_point(mdp: Mdp, weights: Floats, greedy_weights: Floats) -> Floats:
    """Solve the model in which each chosen action is replaced by action a with `weights`[s, a]."""
    pairs = np.flatnonzero(mdp.available[0])
    states, actions = np.divmod(pairs, mdp.action_count)
    chosen_entries = (greedy_weights.clip(0)[states], (np.arange(pairs.size), pairs))
    mixture = build_policy_matrix(weights)[states] + scipy.sparse.csr_array(
        chosen_entries, shape=(pairs.size, weights.size)
    )
    mixed_mdp = from_arrays(
        mixture @ mdp.kernels[0],
        mixture @ mdp.reward.ravel(),
        mdp.initial,
        s_indices=states,
        a_indices=actions,
        state_labels=mdp.state_labels,
    )
    return _mask_unavailable(mdp, compute_q_backup(mdp, solve_infinite_horizon(mixed_mdp, 1).v, 1))


def _compute_trace_weights(
    mdp: Mdp, gamma: float, lam: float | Floats, behaviour: Floats | None
) -> Floats:
    """Validate the arguments, and return b(a|s) λ(s,a) [S, A]."""
    mdp.check_stationary("The Q(λ) operator")
    available = mdp.available[0]
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma={gamma}; the Q(λ) operator requires a discount in [0, 1].")
    if np.shape(lam) not in ((), available.shape):
        raise InputError(
            f"lam has shape {np.shape(lam)}; expected a number or shape {available.shape}."
        )
    lam_table = np.where(available, lam, 0.0)
    if (invalid_mask := ~((lam_table >= 0) & (lam_table <= 1))).any():
        raise InputError(
            f"lam contains {lam_table[invalid_mask][0]:g}; expected values between 0 and 1."
        )
    if behaviour is None:
        behaviour = mdp.build_uniform_policy()[0]
    else:
        _check_behaviour(behaviour, available)
    return behaviour * lam_table


def _check_behaviour(behaviour: Floats, available: Bools) -> None:
    if behaviour.shape != available.shape:
        raise InputError(f"behaviour has shape {behaviour.shape}; expected {available.shape}.")
    is_valid = np.where(available, behaviour >= 0, behaviour == 0).all(axis=1)
    is_valid &= np.abs(behaviour.sum(axis=1) - 1) <= SUM_TOLERANCE
    if not is_valid.all():
        state = is_valid.argmin()
        raise InputError(
            f"behaviour[{state}] is {behaviour[state]}; expected a probability distribution over "
            f"the available actions {np.flatnonzero(available[state])}."
        )


def _mask_unavailable(mdp: Mdp, q: Floats) -> Floats:
    return np.where(mdp.available[0], q, -np.inf)
