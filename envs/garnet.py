"""Garnet MDPs: each pair has a few random successors and a uniform mean reward."""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.mdp.random_kernels import sample_distinct_successors
from bellmark.envs.parameters import Count, NonNegativeInt
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class Params:
    states: Count = 10
    """Number of states S."""
    actions: Count = 3
    """Number of actions A."""
    successors: Count = 3
    """Branching factor: the number of next states of each state-action pair."""
    bernoulli: bool = False
    """Sample each reward as 0 or 1, with the same mean."""
    seed: NonNegativeInt = 0
    """Seed of the random instance."""

    def __post_init__(self) -> None:
        if self.successors > self.states:
            raise InputError(
                f"env.successors is {self.successors}; expected at most env.states={self.states}. "
                "Lower env.successors or raise env.states."
            )


def build(params: Params) -> Mdp:
    row_count = params.states * params.actions
    fix = "lower env.states, env.actions or env.successors"
    check_model_size(row_count * params.successors, row_count, fix)
    rng = np.random.default_rng(params.seed)
    return from_transitions(
        (1, params.states, params.actions),
        np.arange(row_count)[:, None],
        sample_distinct_successors(rng, row_count, params.states, params.successors),
        rng.dirichlet(np.ones(params.successors), size=row_count),
        rng.random((row_count, 1)),
        initial=np.full(params.states, 1 / params.states),
        bernoulli=params.bernoulli,
    )
