"""R-max (Brafman and Tennenholtz, 2002), in the discounted form of Strehl, Li and Littman (2009).

A pair keeps Q = U until it has m samples. Its empirical model is then frozen, and the learner
replans.
"""

from dataclasses import dataclass
from typing import NamedTuple

from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.algorithms.pac.learner import NEVER, Analysis, Setup, Table
from bellmark.algorithms.pac.shared.empirical_model import (
    EmpiricalModel,
    add_sample,
    init_model,
    replan,
)
from bellmark.algorithms.pac.shared.optimistic_init import HeuristicParams, get_optimistic_values
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Count


@dataclass(frozen=True)
class Params(HeuristicParams):
    m: Count = 16
    """Sample count m at which a pair becomes known."""


class Learner(NamedTuple):
    table: Table
    model: EmpiricalModel
    m: int


def start(params: Params, setup: Setup) -> Learner:
    table = setup.table(get_optimistic_values(params, setup.problem))
    return Learner(table=table, model=init_model(setup, table), m=params.m)


@inline
def observe(
    learner: Learner, step: int, state: int, action: int, reward: float, next_state: int
) -> bool:
    model = learner.model
    if model.visit_counts[state, action] == learner.m:
        return False
    add_sample(model, state, action, reward, next_state)
    if model.visit_counts[state, action] < learner.m:
        return False
    replan(model, learner.table, state, action, 0.0)
    return True


@inline
def visits_to_change(learner: Learner, state: int, action: int) -> int:
    missing_count = learner.m - int(learner.model.visit_counts[state, action])
    return missing_count if missing_count else NEVER


def analyse(params: Params, problem: Problem, epsilon: float, steps: int) -> Analysis:
    get_optimistic_values(params, problem)  # Rejects an inadmissible U before the run starts.
    return Analysis(learning_steps=10 * params.m * problem.available.size)
