"""The exact quantities of a traces problem that `bellmark describe` prints."""

from typing import Any

import numpy as np

from bellmark.algorithms.traces.problem import Problem
from bellmark.envs.arrays import Floats


def describe_problem(problem: Problem) -> dict[str, Any]:
    return {
        "states": problem.mdp.nonterminal_state_count,
        "actions": problem.actions,
        "scored_pairs": problem.scored_pair_count,
        "gamma": problem.gamma,
        "optimal_value": _compute_initial_value(problem, problem.optimal_q),
        "optimal_rms": _compute_optimal_rms(problem),
        "optimal_q": problem.format_by_label(problem.optimal_q),
    }


def describe_fixed_point(problem: Problem, q: Floats) -> dict[str, Any]:
    """Return the value, score and bias of the fixed point `q` [S, A]."""
    rms_bias = problem.compute_rmse(q, problem.optimal_q)
    return {
        "value": _compute_initial_value(problem, q),
        "score": 1 - rms_bias / _compute_optimal_rms(problem),
        "rms_bias": rms_bias,
        "max_bias": float(np.abs(problem.optimal_q[problem.scored] - q[problem.scored]).max()),
        "q": problem.format_by_label(q),
    }


def _compute_initial_value(problem: Problem, q: Floats) -> float:
    return float(problem.mdp.initial @ q.max(axis=1))


def _compute_optimal_rms(problem: Problem) -> float:
    return problem.compute_rmse(problem.optimal_q, np.zeros_like(problem.optimal_q))
