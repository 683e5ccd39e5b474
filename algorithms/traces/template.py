"""A template for your own Q(λ): the larger an action's gap, the faster the traces decay.

    run -m algo=gated_q,THIS_FILE.py algo.softness=0.01,0.1,1
    bellmark check THIS_FILE.py

Bellmark selects the actions, clears the traces when an episode ends, and scores Q against Q*.
Set `ON_POLICY = True` to receive `transition.next_action`, as SARSA needs.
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

    alpha: Probability = 0.3
    """Step size α."""
    lam: Probability = 0.8
    """Trace decay λ after a greedy action."""
    softness: Positive = 0.1
    """The action gap that halves the traces, in units of the maximum absolute reward."""


class Learner(NamedTuple):
    """Numbers are constant. Mutable state must be in arrays, which are copied for each seed."""

    alpha: float
    gamma: float
    lam: float
    half_gap: float


def start(params: Params, problem: Problem) -> Learner:
    """Plain Python. `problem` has states, actions, gamma, reward_scale and available[S, A]."""
    return Learner(
        alpha=params.alpha,
        gamma=problem.gamma,
        lam=params.lam,
        half_gap=params.softness * problem.reward_scale,
    )


@inline
def update(table: Table, learner: Learner, transition: Step) -> None:
    """Compiled. `transition` has state, action, reward, next_state, done and chance = b(a|s)."""
    state, action = transition.state, transition.action
    q, max_q = value(table, state, action), best_value(table, state)
    # The value of the next state is 0 if the episode has ended.
    target = transition.reward + learner.gamma * best_value(table, transition.next_state)
    lam = learner.lam * learner.half_gap / (learner.half_gap + (max_q - q))
    # Multiply every trace by γλ, then update earlier pairs in proportion to their traces.
    sweep(table, learner.gamma * lam, learner.alpha * (target - max_q))
    # Update the current pair, and add 1 to its trace.
    add(table, state, action, learner.alpha * (target - q), 1.0)
