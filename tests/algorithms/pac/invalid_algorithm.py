"""Violates one rule of the interface, in a state where only actions 0 and 1 are available."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.learner import Table, set_action, set_q
from bellmark.envs.compiling import inline

FAMILY = "pac"


@dataclass(frozen=True)
class Params:
    violation: int = 0


class Learner(NamedTuple):
    table: Table
    violation: int


def start(params, setup):
    return Learner(table=setup.table(2.0), violation=params.violation)


@inline
def observe(learner, step, state, action, reward, next_state):
    if learner.violation == 0:
        set_q(learner.table, state + 1, action, 0.0)
    elif learner.violation == 1:
        set_q(learner.table, state, 2, 9.0)
    elif learner.violation == 2:
        set_action(learner.table, state, 2)
    elif learner.violation == 3:
        set_q(learner.table, state, action, np.nan)
    else:
        learner.table.q[state, action] = 0.0
    return True
