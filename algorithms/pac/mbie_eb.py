"""Model-based interval estimation with an exploration bonus (Strehl and Littman, 2008).

After every sample the learner solves  Q = R̂ + C / √n(s,a) + γ P̂ max Q  and acts greedily.
Unvisited pairs stay at (1 + C)/(1-γ), which no visited pair exceeds. At 1/(1-γ) they would rank
below any pair whose reward and bonus sum to more than 1, as most do in a model of costs.
"""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.algorithms.pac.learner import NEVER, Analysis, Setup, Table
from bellmark.algorithms.pac.shared.empirical_model import (
    DEFAULT_TOLERANCE,
    EmpiricalModel,
    add_sample,
    init_model,
    replan,
)
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Count, Range


@dataclass(frozen=True)
class Params:
    scale: Annotated[float, Range(at_least=0, at_most=1e4)] = 0.4
    """Bonus constant C, for rewards in [0, 1]."""
    max_samples: Count | None = 100_000
    """Sample count at which a pair's model is frozen. null sets no limit."""
    tolerance: Annotated[float, Range(at_least=1e-6)] = DEFAULT_TOLERANCE
    """Planning error, as a fraction of the value range."""


class Learner(NamedTuple):
    table: Table
    model: EmpiricalModel
    scale: float
    max_samples: int


def start(params: Params, setup: Setup) -> Learner:
    table = setup.table((1 + params.scale) / (1 - setup.gamma))
    return Learner(
        table=table,
        model=init_model(setup, table, float(params.tolerance)),
        scale=float(params.scale),
        max_samples=params.max_samples or NEVER,
    )


@inline
def observe(
    learner: Learner, step: int, state: int, action: int, reward: float, next_state: int
) -> bool:
    model = learner.model
    if model.visit_counts[state, action] == learner.max_samples:
        return False
    add_sample(model, state, action, reward, next_state)
    bonus = learner.scale / math.sqrt(model.visit_counts[state, action])
    replan(model, learner.table, state, action, bonus)
    return True


@inline
def visits_to_change(learner: Learner, state: int, action: int) -> int:
    return NEVER if learner.model.visit_counts[state, action] == learner.max_samples else 1


def analyse(params: Params, problem: Problem, epsilon: float, steps: int) -> Analysis:
    return Analysis(
        learning_steps=(params.max_samples or math.inf) * problem.mdp.state_count,
        step_seconds=3e-8 * problem.mdp.state_count * problem.max_value,
    )
