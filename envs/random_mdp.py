"""The random MDP of the regret papers: uniform rewards, and rows uniform on the simplex.

With a horizon every step has its own rewards and transitions; without one the model is
stationary. Episodes start in a uniform state.
"""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.random_kernels import check_dense_model_size, sample_transition_rows
from bellmark.envs.parameters import Count, NonNegativeInt


@dataclass(frozen=True)
class Params:
    states: Count = 3
    """Number of states S."""
    actions: Count = 2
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
    shape = (params.horizon or 1, params.states, params.actions)
    row_count = check_dense_model_size(shape, params.deterministic)
    rng = np.random.default_rng(params.seed)
    reward = rng.random((row_count, 1))
    successor, probability = sample_transition_rows(
        rng, row_count, params.states, params.deterministic
    )
    return from_transitions(
        shape,
        np.arange(row_count)[:, None],
        successor,
        probability,
        reward,
        initial=np.full(params.states, 1 / params.states),
        bernoulli=params.bernoulli,
    )
