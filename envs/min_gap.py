"""A random MDP in which every suboptimal action has the same gap, so Δ_min is a parameter.

Transitions are those of `random_mdp`. Each (h, s) draws its best action and an offset u_h(s), and

    r_h(s,a) = 3/4 + u_h(s) - P_h u_{h+1}(s,a) - gap · [a is not the best]

so that V*_h(s) = (3/4)(H - h) + u_h(s). The offsets give V* a variance. A stationary model has
none, which keeps its gap exact under every horizon and discount.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.random_kernels import check_dense_model_size, sample_transition_rows
from bellmark.envs.parameters import Count, NonNegativeInt, Range


@dataclass(frozen=True)
class Params:
    gap: Annotated[float, Range(at_least=1e-6, at_most=0.5)] = 0.1
    """Gap Δ = V*(s) - Q*(s, a) of every suboptimal action."""
    states: Count = 3
    """Number of states S."""
    actions: Annotated[int, Range(at_least=2, at_most=1e15)] = 2
    """Number of actions A."""
    horizon: Count | None = None
    """Number of steps H, each with its own rewards and transitions; null for a stationary model."""
    deterministic: bool = False
    """Give each state-action pair a single next state."""
    bernoulli: bool = False
    """Sample each reward as 0 or 1, with the same mean."""
    seed: NonNegativeInt = 0
    """Seed of the random instance."""


def build(params: Params) -> Mdp:
    layer_count, state_count, action_count = shape = (
        params.horizon or 1,
        params.states,
        params.actions,
    )
    row_count = check_dense_model_size(shape, params.deterministic)
    rng = np.random.default_rng(params.seed)
    successor, probability = sample_transition_rows(
        rng, row_count, state_count, params.deterministic
    )
    best = rng.integers(action_count, size=(layer_count, state_count, 1))
    offset = np.zeros((layer_count + 1, state_count))
    if layer_count > 1:
        offset[:-1] = rng.random((layer_count, state_count)) / 4

    row = np.arange(row_count)[:, None]
    next_offset = (probability * offset[row // (state_count * action_count) + 1, successor]).sum(
        axis=1
    )
    gaps = np.where(np.arange(action_count) == best, 0.0, params.gap)
    reward = 0.75 + offset[:-1, :, None] - next_offset.reshape(shape) - gaps
    return from_transitions(
        shape,
        row,
        successor,
        probability,
        reward.reshape(row_count, 1),
        initial=np.full(state_count, 1 / state_count),
        bernoulli=params.bernoulli,
    )
