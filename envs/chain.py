"""The chain: moving back to the first state has reward 2, and forward in the last state 10."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Probability, Range


@dataclass(frozen=True)
class Params:
    states: Annotated[int, Range(at_least=2, at_most=1e15)] = 5
    """Number of states S."""
    slip: Probability = 0.2
    """Probability that the other action is executed."""


def build(params: Params) -> Mdp:
    check_model_size(4 * params.states, 2 * params.states, "lower env.states")
    state, chosen, executed = np.ogrid[: params.states, :2, :2]
    forward = executed == 0
    last = params.states - 1
    return from_transitions(
        (1, params.states, 2),
        2 * state + chosen,
        np.where(forward, np.minimum(state + 1, last), 0),
        np.where(chosen == executed, 1 - params.slip, params.slip),
        np.where(forward, np.where(state == last, 10, 0), 2),
        action_labels=("forward", "back"),
    )
