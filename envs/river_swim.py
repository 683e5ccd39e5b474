"""RiverSwim (Strehl and Littman, 2008): a sure small reward downstream, a large one upstream."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Range

LEFT, RIGHT = 0, 1


@dataclass(frozen=True)
class Params:
    states: Annotated[int, Range(at_least=3, at_most=1e15)] = 6
    """Number of states S."""
    variant: Literal["strehl", "unit"] = "strehl"
    """strehl pays 5 and 10,000. unit pays 0.005 and 1, and starts at the left end."""


def build(params: Params) -> Mdp:
    check_model_size(4 * params.states, 2 * params.states, "lower env.states")
    state, last = np.arange(params.states), params.states - 1
    down, up = np.maximum(state - 1, 0), np.minimum(state + 1, last)
    # One column per outcome: swimming left, then swimming right and going up, nowhere or down.
    action = np.array([LEFT, RIGHT, RIGHT, RIGHT])
    successor = np.column_stack([down, up, state, down])
    probability = np.tile([1.0, 0.3, 0.6, 0.1], (params.states, 1))
    probability[last] = 1.0, 0.3, 0.0, 0.7
    reward = np.zeros(successor.shape)
    if params.variant == "unit":
        reward[0, 0], reward[last, 1:] = 0.005, 1
        is_initial = state == 0
    else:
        reward[0, 0], reward[last, 1] = 5, 10_000
        is_initial = np.isin(state, (1, 2))
    return from_transitions(
        (1, params.states, 2),
        2 * state[:, None] + action,
        successor,
        probability,
        reward,
        initial=is_initial / is_initial.sum(),
        action_labels=("left", "right"),
    )
