"""The exact value of the policy that is greedy for a learner's Q."""

import numpy as np

from bellmark.algorithms.traces.problem import Problem
from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.mdp.markov_chains import find_reachable_states
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.mdp.undiscounted import find_recurrent_states, solve_transient_values


def compute_greedy_value(problem: Problem, q: Floats) -> float:
    """Return the value, from the initial distribution, of a uniform greedy action of `q` [S, A]."""
    available_q = np.where(problem.available, q, -np.inf)
    greedy_mask = problem.available & (available_q == available_q.max(axis=1, keepdims=True))
    return problem.policy_value_cache.get_or_compute(
        np.packbits(greedy_mask).tobytes(), lambda: _evaluate_policy(problem, greedy_mask)
    )


def _evaluate_policy(problem: Problem, action_mask: Bools) -> float:
    mdp = problem.mdp
    policy = action_mask / action_mask.sum(axis=1, keepdims=True)
    chain = build_policy_matrix(policy) @ mdp.kernels[0]
    reward = (policy * mdp.reward[0]).sum(axis=1)
    states = np.flatnonzero(find_reachable_states(chain, mdp.initial))
    chain, reward, initial = chain[states][:, states], reward[states], mdp.initial[states]
    if problem.gamma < 1:
        return float(initial @ solve_affine_fixed_point(problem.gamma * chain, reward))
    recurrent_mask = find_recurrent_states(chain)
    if reward[recurrent_mask].any():  # Q* is finite, so no cycle has a positive mean reward.
        return -np.inf
    return float(initial @ solve_transient_values(chain, reward, recurrent_mask))
