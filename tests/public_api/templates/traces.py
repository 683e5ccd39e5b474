"""A Q(λ) of your own: the larger an action's gap to the greedy one, the more it cuts the traces.

    run -m algo=gated_q,THIS_FILE.py algo.softness=0.01,0.1,1
    bellmark check THIS_FILE.py

Bellmark picks the actions, clears the traces when an episode ends, and scores Q against Q*.
"""

from dataclasses import dataclass
from typing import NamedTuple

from bellmark.algorithms.traces.loop import Step
from bellmark.algorithms.traces.problem import Problem
from bellmark.algorithms.traces.table import Table, add, best_value, sweep, value
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Positive, Probability

FAMILY = "traces"


@dataclass(frozen=True)
class Params:
    """Each field is a key, such as algo.alpha."""

    alpha: Probability = 0.3  # step size
    lam: Probability = 0.8  # trace decay after a greedy action
    softness: Positive = 0.1  # the gap, per largest reward, that halves the traces


class Agent(NamedTuple):
    """Numbers stay fixed. Keep what changes, such as counts, in arrays: each seed has its own."""

    alpha: float
    gamma: float
    lam: float
    half_gap: float


def start(params: Params, problem: Problem) -> Agent:
    """Plain Python. The problem has states, actions, gamma and available[S, A]."""
    return Agent(params.alpha, problem.gamma, params.lam, params.softness * problem.reward_scale)


@inline
def update(table: Table, agent: Agent, step: Step) -> None:
    """Compiled. `step` has state, action, reward, next_state, done and chance, which is b(a|s)."""
    chosen, best = value(table, step.state, step.action), best_value(table, step.state)
    target = step.reward + agent.gamma * best_value(table, step.next_state)  # V = 0 once done
    lam = agent.lam * agent.half_gap / (agent.half_gap + (best - chosen))
    # Multiply every trace by γλ, then move earlier pairs in proportion to their traces.
    sweep(table, agent.gamma * lam, agent.alpha * (target - best))
    # Move the current pair, and add 1 to its trace.
    add(table, step.state, step.action, agent.alpha * (target - chosen), 1.0)
