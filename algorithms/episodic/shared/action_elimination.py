"""Upper and lower confidence bounds with action elimination, shared by ULCB-Hoeffding and AMB.

`q` and `value` are the upper bounds. An eliminated action's bounds and `width` are -inf.
"""

import numpy as np

from bellmark.algorithms.common.records import Record
from bellmark.algorithms.common.simd import fast_max, fast_min
from bellmark.algorithms.episodic.learner import Setup, cap
from bellmark.algorithms.episodic.policy import Policy, set_action
from bellmark.algorithms.episodic.shared.params import BonusParams
from bellmark.algorithms.episodic.shared.tables import (
    Learner,
    allocate_state_action_table,
    allocate_state_table,
    get_value_bounds,
    interpolate,
)
from bellmark.envs.compiling import inline


def start(params: BonusParams, setup: Setup) -> Learner:
    """The hook that initialises the bounds to [0, C], with every available action active."""
    constants = params.to_constants_record(setup)
    bounds = get_value_bounds(constants)
    state_actions = allocate_state_action_table(setup, bounds, lower_q=0.0, width=0.0)
    state_actions["lower_q"][~setup.available] = -np.inf
    state_actions["width"] = state_actions["q"]
    states = allocate_state_table(setup, bounds, lower_value=0.0, active_count=0)
    states["active_count"][:-1] = setup.available.sum(axis=2)
    return Learner(constants=constants, state_actions=state_actions, states=states)


@inline
def update_confidence_bounds(
    pair: Record, next_entry: Record, reward: float, bonus: float, rate: float
) -> None:
    """Move Q^U towards r + V^U(s′) + b, and Q^L towards r + V^L(s′) - b."""
    pair.q = interpolate(pair.q, reward + next_entry.value + bonus, rate)
    pair.lower_q = interpolate(pair.lower_q, reward + next_entry.lower_value - bonus, rate)


@inline
def eliminate_actions(
    learner: Learner, policy: Policy, step: int, state: int, updated_pair: Record
) -> None:
    """Update V^U and V^L, eliminate actions with Q^U < V^L, and select the widest interval."""
    state_actions, entry = learner.state_actions, learner.states[step, state]
    updated_pair.width = updated_pair.q - updated_pair.lower_q
    max_upper, max_lower = -np.inf, 0.0
    for action in range(state_actions.shape[2]):
        max_upper = fast_max(state_actions[step, state, action].q, max_upper)
        max_lower = fast_max(state_actions[step, state, action].lower_q, max_lower)
    entry.value = fast_min(max_upper, cap(learner.constants[0], step))
    entry.lower_value = max_lower

    threshold = max_lower if max_upper >= max_lower else -np.inf  # One action must stay active.
    widest_action, max_width = 0, -np.inf
    for action in range(state_actions.shape[2]):
        pair = state_actions[step, state, action]
        if (pair.q < threshold) & (pair.q > -np.inf):
            pair.q = pair.lower_q = pair.width = -np.inf
            entry.active_count -= 1
        widest_action = action if pair.width > max_width else widest_action
        max_width = fast_max(pair.width, max_width)
    set_action(policy, step, state, widest_action)
