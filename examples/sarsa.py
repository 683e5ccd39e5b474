"""SARSA(λ) with replacing traces: on-policy control in the traces family.

run -m algo=q_learning,examples/sarsa.py env=gym env.id=CliffWalking-v1 exploration=0.1 steps=2e4
"""

from dataclasses import dataclass
from typing import NamedTuple

from bellmark.algorithms.traces.loop import Step
from bellmark.algorithms.traces.problem import Problem
from bellmark.algorithms.traces.table import Table, add, sweep, trace, value
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Probability

FAMILY = "traces"
ON_POLICY = True  # `transition.next_action` is chosen before `update`, and is then taken.


@dataclass(frozen=True)
class Params:
    alpha: Probability = 0.3
    """Step size α."""
    lam: Probability = 0.0
    """Trace decay λ. 0 is one-step SARSA."""


class Learner(NamedTuple):
    alpha: float
    gamma: float
    lam: float


def start(params: Params, problem: Problem) -> Learner:
    return Learner(alpha=params.alpha, gamma=problem.gamma, lam=params.lam)


@inline
def update(table: Table, learner: Learner, transition: Step) -> None:
    state, action = transition.state, transition.action
    # The value of the next pair is 0 if the episode has ended.
    next_q = value(table, transition.next_state, transition.next_action)
    target = transition.reward + learner.gamma * next_q
    increment = learner.alpha * (target - value(table, state, action))
    # Reset the current pair's trace, update the earlier pairs, and then the current pair.
    add(table, state, action, 0.0, -trace(table, state, action))
    sweep(table, learner.gamma * learner.lam, increment)
    add(table, state, action, increment, 1.0)
