"""Exact values without a horizon for 0 ≤ γ ≤ 1. At γ = 1 the value is the expected total reward.

That total is finite for a policy that, with probability 1, ends the episode or enters a set of
states that it never leaves and in which every expected reward is 0. Such a policy is *proper*, and
the optimum is the best proper policy.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
lazy from scipy.sparse.csgraph import connected_components, dijkstra

from bellmark.envs.arrays import Array, Bools, Floats, Ints, Sparse
from bellmark.envs.compiling import jit_cached
from bellmark.envs.mdp.bellman_backups import (
    MIN_IMPROVEMENT,
    get_csr_arrays,
    run_gauss_seidel_sweeps,
)
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import (
    Solution,
    as_probabilities,
    build_policy_matrix,
    compute_q_backup,
    evaluate_discounted,
    solve_discounted,
)
from bellmark.envs.support.errors import InputError, format_value

_FIX = "Mark the transitions that end an episode as terminal, or set gamma below 1 or a horizon."


class Optimum(NamedTuple):
    """Q* [S, A], V* [S], and actions [S] that attain V*."""

    q: Floats
    v: Floats
    policy: Ints


class UnboundedValueError(InputError):
    """The expected total reward from some state is infinite, or does not converge."""


def solve_infinite_horizon(mdp: Mdp, gamma: float) -> Optimum:
    """Return the optimum of a stationary model for 0 ≤ `gamma` ≤ 1.

    At `gamma` = 1, the lowest greedy action may never end the episode, so `policy` can differ from
    it. Raises `UnboundedValueError` if the optimal value of a state is not finite.
    """
    if gamma != 1:
        solution = solve_discounted(mdp, gamma)
        return Optimum(solution.q, solution.v, solution.policy)
    mdp.check_stationary("An undiscounted value")
    policy = _find_proper_policy(mdp)
    v, magnitude = _compute_total_reward(mdp, policy, "a policy")
    while True:
        # Strict improvements of a proper policy are proper, unless they close a cycle that gains.
        next_policy = policy.copy()
        # Each state has its own scale, so that a large penalty does not hide gains elsewhere.
        scale = magnitude + MIN_IMPROVEMENT * magnitude.max()
        pair_scale = np.repeat(scale, mdp.action_count) + mdp.kernels[0] @ scale
        run_gauss_seidel_sweeps(
            get_csr_arrays(mdp), mdp.action_count, pair_scale, v.copy(), next_policy
        )
        if np.array_equal(next_policy, policy):
            break
        next_v, magnitude = _compute_total_reward(mdp, next_policy, "the best policy")
        if (next_v <= v + MIN_IMPROVEMENT * scale).all():  # The improvement was round-off.
            break
        policy, v = next_policy, next_v
    return Optimum(np.where(mdp.available[0], compute_q_backup(mdp, v, 1.0), -np.inf), v, policy)


def evaluate_infinite_horizon(mdp: Mdp, policy: Array, gamma: float) -> Solution:
    """Return the Q [S, A] and V [S] of `policy`, as `evaluate_discounted`, for 0 ≤ `gamma` ≤ 1.

    Raises `UnboundedValueError` if the value of a state is not finite.
    """
    if gamma != 1:
        return evaluate_discounted(mdp, policy, gamma)
    mdp.check_stationary("An undiscounted value")
    v, _ = _compute_total_reward(mdp, policy, "the policy")
    return Solution(compute_q_backup(mdp, v, 1.0), v)


def find_recurrent_states(chain: Sparse) -> Bools:
    """Return the mask [S] of the states in the closed classes of the sparse `chain` [S, S]."""
    component_count, component = connected_components(chain, connection="strong")
    sources, targets = (component[states] for states in chain.nonzero())
    is_closed = np.ones(component_count, bool)
    is_closed[sources[sources != targets]] = False
    return np.asarray(is_closed[component])


def solve_transient_values(chain: Sparse, reward: Floats, recurrent_mask: Bools) -> Floats:
    """Return the expected total `reward` [S] until `chain` [S, S] enters `recurrent_mask` [S]."""
    v = np.zeros(reward.size)
    if (transient := np.flatnonzero(~recurrent_mask)).size:
        v[transient] = solve_affine_fixed_point(chain[transient][:, transient], reward[transient])
    return v


def _compute_total_reward(mdp: Mdp, policy: Array, policy_name: str) -> tuple[Floats, Floats]:
    """Return the expected sums [S] of the rewards and of their absolute values."""
    probabilities = as_probabilities(policy, mdp.action_count)
    chain = build_policy_matrix(probabilities) @ mdp.kernels[0]
    reward = (probabilities * mdp.reward[0]).sum(axis=1)
    recurrent_mask = find_recurrent_states(chain)
    if (unbounded_mask := recurrent_mask & (reward != 0)).any():
        state = int(unbounded_mask.argmax())
        raise UnboundedValueError(
            f"With gamma=1 the value is unbounded: {policy_name} returns to state "
            f"{format_value(mdp.get_state_label(state))} forever, with expected reward "
            f"{reward[state]:g} at each visit. {_FIX}"
        )
    v = solve_transient_values(chain, reward, recurrent_mask)
    # One step of iterative refinement makes small values accurate beside large ones.
    v += solve_transient_values(chain, reward + chain @ v - v, recurrent_mask)
    if reward.min() >= 0 or reward.max() <= 0:
        return v, np.abs(v)
    return v, np.abs(solve_transient_values(chain, np.abs(reward), recurrent_mask))


def _find_proper_policy(mdp: Mdp) -> Ints:
    """Return actions [S] that keep rewards at 0 forever, or else move towards such states."""
    staying_mask = mdp.available[0] & (mdp.reward[0] == 0)
    predecessors = mdp.kernels[0].tocsc()
    _remove_leaving_pairs(predecessors.indptr, predecessors.indices, staying_mask)
    goal_mask = staying_mask.any(axis=1)
    source = mdp.entry_row // mdp.action_count
    edges = (mdp.probability, (mdp.successor, source.astype(np.int32)))
    reversed_graph = scipy.sparse.csr_array(edges, shape=(mdp.state_count, mdp.state_count))
    distance = dijkstra(
        reversed_graph, indices=np.flatnonzero(goal_mask), unweighted=True, min_only=True
    )
    if np.isinf(distance).any():
        raise UnboundedValueError(
            "With gamma=1 the value is unbounded: no policy ends the episode from state "
            f"{format_value(mdp.get_state_label(int(distance.argmax())))}, and nonzero rewards "
            f"recur forever. {_FIX}"
        )
    closer_probability = np.where(distance[mdp.successor] < distance[source], mdp.probability, 0)
    progress = np.bincount(mdp.entry_row, closer_probability, staying_mask.size)
    scores = np.where(goal_mask[:, None], staying_mask, progress.reshape(staying_mask.shape))
    return np.asarray(scores.argmax(axis=1))


@jit_cached
def _remove_leaving_pairs(column_start: Ints, entering_pairs: Ints, pair_mask: Bools) -> None:
    """Reduce `pair_mask` [S, A] to its largest subset whose next states all have a pair in it.

    `column_start` and `entering_pairs` are the kernel [S A, S] in CSC format.
    """
    state_count, action_count = pair_mask.shape
    pair_counts = np.zeros(state_count, np.int64)
    stack, stack_size = np.empty(state_count, np.int64), 0
    for state in range(state_count):
        for action in range(action_count):
            pair_counts[state] += 1 if pair_mask[state, action] else 0
        if pair_counts[state] == 0:
            stack[stack_size] = state
            stack_size += 1
    while stack_size:
        stack_size -= 1
        removed_state = stack[stack_size]
        for entry in range(column_start[removed_state], column_start[removed_state + 1]):
            state, action = divmod(entering_pairs[entry], action_count)
            if pair_mask[state, action]:
                pair_mask[state, action] = False
                pair_counts[state] -= 1
                if pair_counts[state] == 0:
                    stack[stack_size] = state
                    stack_size += 1
