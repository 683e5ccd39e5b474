"""Gated Q(λ) (Daley, 2026), with accumulating traces.

Traces decay by γλ after a greedy action and by γλχ after any other. The gate χ = 0 gives Watkins'
Q(λ), χ = 1 Peng's, and λ = 0 one-step Q-learning. A table λ(s,a) can replace the gate.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.traces.expected import bias_bound, gated_table, modulus
from bellmark.algorithms.traces.loop import Step
from bellmark.algorithms.traces.problem import Problem
from bellmark.algorithms.traces.table import Table, add, best_value, sweep, value
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Probability


@dataclass(frozen=True)
class Params:
    alpha: Probability = 0.3
    """Step size α."""
    lam: Probability = 0.8
    """Trace decay λ."""
    gate: Probability = 0.45
    """Gate χ: the factor on the traces after a non-greedy action."""
    table: Path | None = None
    """A table of λ(s,a) with columns state,action,lam. It replaces lam and gate."""

    def get_unused_fields(self) -> dict[str, str]:
        if self.table is None:
            return {}
        return dict.fromkeys(("lam", "gate"), "algo.table gives every λ(s,a)")


class Learner(NamedTuple):
    alpha: float
    gamma: float
    lam: Floats  # [2]: λχ after a non-greedy action, and λ after a greedy one
    lam_table: Floats  # [S, A], or empty


def start(params: Params, problem: Problem) -> Learner:
    lam_table = np.empty((0, 0))
    if params.table is not None:
        lam_table = problem.read_lambda_table(params.table)
    return Learner(
        alpha=float(params.alpha),
        gamma=float(problem.gamma),
        lam=np.array([params.lam * params.gate, params.lam], float),
        lam_table=lam_table,
    )


@inline
def update(table: Table, learner: Learner, transition: Step) -> None:
    state, action = transition.state, transition.action
    q, max_q = value(table, state, action), best_value(table, state)
    target = transition.reward + learner.gamma * best_value(table, transition.next_state)
    if learner.lam_table.size:
        lam = learner.lam_table[state, action]
    else:
        lam = learner.lam[int(q == max_q)]  # An index, because a branch would be mispredicted.
    # Earlier pairs are updated with the TD error of V, and the current pair with that of Q.
    sweep(table, learner.gamma * lam, learner.alpha * (target - max_q))
    add(table, state, action, learner.alpha * (target - q), 1.0)


def fixed_point(params: Params, problem: Problem) -> Floats:
    """Return the fixed point [S, A] of the expected update."""
    return problem.fixed_point(_get_effective_lambda(params, problem))


def describe(params: Params, problem: Problem) -> dict[str, Any]:
    """Describe the expected operator, with the gate frozen at the fixed point's greedy actions."""
    if params.table is None:
        lam = gated_table(fixed_point(params, problem), params.lam, params.gate)
    else:
        lam = problem.read_lambda_table(params.table)
    effective_lam = _get_effective_lambda(params, problem)
    operator = {
        "formula": "HQ = (I − γPW)⁻¹ [r + γP((1 − c) max Q)], W = b(a|s) λ(s,a), c = Σ_a W",
        "modulus": modulus(problem.mdp, problem.gamma, lam),
        "bias_bound": bias_bound(problem.mdp, problem.gamma, problem.optimal_q, effective_lam),
        "lam": problem.format_by_label(lam),
    }
    return {"operator": operator}


def _get_effective_lambda(params: Params, problem: Problem) -> float | Floats:
    """Return the λ that determines the fixed point: λχ for a gate, or the table."""
    if params.table is None:
        return params.lam * params.gate
    return problem.read_lambda_table(params.table)
