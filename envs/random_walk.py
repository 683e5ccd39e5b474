"""A chain that starts in the middle and ends on leaving it: −1 on the left, +1 on the right.

Action 0 moves left and action 1 right. With n states, Q*(s, right) = γ^(n−1−s),
Q*(s, left) = γ^(n+1−s) for s ≥ 1, and Q*(0, left) = −1.
"""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Count


@dataclass(frozen=True)
class Params:
    states: Count = 19
    """Number of states n, without the terminal state."""


def build(params: Params) -> Mdp:
    """Return the chain of `params.states` states, followed by the terminal state."""
    state_count = params.states
    check_model_size(2 * state_count, 2 * state_count, "lower env.states")
    direction = np.array([-1, 1])
    next_state = np.arange(state_count)[:, None] + direction
    is_terminal = (next_state < 0) | (next_state == state_count)
    return from_transitions(
        (1, state_count, 2),
        np.arange(2 * state_count).reshape(state_count, 2),
        next_state.clip(0, state_count - 1),
        1.0,
        np.where(is_terminal, direction, 0),
        initial=state_count // 2,
        terminal=is_terminal,
        action_labels=("left", "right"),
    )
