"""A combination lock: one action advances and the others reset; the last state has reward 1."""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Count, NonNegativeInt


@dataclass(frozen=True)
class Params:
    states: Count = 3
    """Number of states S."""
    actions: Count = 2
    """Number of actions A."""
    seed: NonNegativeInt | None = None
    """Seed of the combination; null makes the last action the correct one in every state."""


def build(params: Params) -> Mdp:
    row_count = params.states * params.actions
    check_model_size(row_count, row_count, "lower env.states or env.actions")
    state, action = np.ogrid[: params.states, : params.actions]
    if params.seed is None:
        combination = np.full(state.shape, params.actions - 1)
    else:
        combination = np.random.default_rng(params.seed).integers(params.actions, size=state.shape)
    is_correct = action == combination
    last = params.states - 1
    return from_transitions(
        (1, params.states, params.actions),
        state * params.actions + action,
        np.where(is_correct, np.minimum(state + 1, last), 0),
        1.0,
        is_correct & (state == last),
    )
