"""Delayed Q-learning (Strehl, Li and Littman, 2009).

Q starts at an admissible heuristic U, and the learner acts greedily. A pair collects m targets
r + γ max Q(s', ·), and takes their mean plus ε₁ if that lowers its Q by at least ε₁. If no pair was
updated during a pair's entire batch, that pair stops collecting until the next update.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.algorithms.pac.learner import NEVER, Analysis, Setup, Table, set_q
from bellmark.algorithms.pac.shared.delayed_q_analysis import (
    build_analysis,
    resolve_batch_params,
    summarise_instance,
)
from bellmark.algorithms.pac.shared.optimistic_init import HeuristicParams, get_optimistic_values
from bellmark.envs.arrays import Array, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Count, OpenUnitInterval, Positive

# The paper's B, l, b and LEARN, in one record so that a step reads one cache line.
_BATCH_DTYPE = np.dtype(
    [("target_sum", "f8"), ("sample_count", "i8"), ("start_step", "i8"), ("is_learning", "?")],
    align=True,
)


@dataclass(frozen=True)
class Params(HeuristicParams):
    delta: OpenUnitInterval = 0.1
    """Failure probability δ of the guarantee."""
    m: Count | None = None
    """Batch size m: samples per attempted update. null derives it from ε and δ."""
    eps1: Positive | None = None
    """Minimum decrease ε₁ of an update. null derives it from ε."""


class Learner(NamedTuple):
    table: Table
    batches: Array  # [S, A] of `_BATCH_DTYPE`
    last_update_step: Ints  # [1]: t*
    m: int
    eps1: float
    gamma: float


def start(params: Params, setup: Setup) -> Learner:
    instance = summarise_instance(params, setup.problem)
    m, eps1 = resolve_batch_params(
        instance, setup.epsilon, delta=params.delta, manual_m=params.m, manual_eps1=params.eps1
    )
    batches = np.zeros(setup.shape, _BATCH_DTYPE)
    batches["is_learning"] = True
    return Learner(
        table=setup.table(get_optimistic_values(params, setup.problem)),
        batches=batches,
        last_update_step=np.zeros(1, np.int64),
        m=NEVER if m is None else min(m, NEVER - 1),
        eps1=float(eps1),
        gamma=setup.gamma,
    )


@inline
def observe(
    learner: Learner, step: int, state: int, action: int, reward: float, next_state: int
) -> bool:
    batch, table = learner.batches[state, action], learner.table
    if not batch["is_learning"]:
        if batch["start_step"] > learner.last_update_step[0]:
            return False
        batch["is_learning"] = True
    if batch["sample_count"] == 0:
        batch["start_step"] = step
    batch["sample_count"] += 1
    batch["target_sum"] += reward + learner.gamma * table.value[next_state]
    if batch["sample_count"] < learner.m:
        return False

    mean_target = batch["target_sum"] / learner.m
    if table.q[state, action] - mean_target >= 2 * learner.eps1:
        set_q(table, state, action, mean_target + learner.eps1)
        learner.last_update_step[0] = step
    elif batch["start_step"] > learner.last_update_step[0]:
        batch["is_learning"] = False
    batch["target_sum"], batch["sample_count"] = 0.0, 0
    return True


@inline
def visits_to_change(learner: Learner, state: int, action: int) -> int:
    batch = learner.batches[state, action]
    is_inactive = not batch["is_learning"] and batch["start_step"] > learner.last_update_step[0]
    return NEVER if is_inactive or learner.m == NEVER else learner.m - int(batch["sample_count"])


def analyse(params: Params, problem: Problem, epsilon: float, steps: int) -> Analysis:
    return build_analysis(
        summarise_instance(params, problem),
        epsilon,
        steps,
        delta=params.delta,
        manual_m=params.m,
        manual_eps1=params.eps1,
        has_zero_values=not problem.optimal.v.any(),
    )
