"""Sampling random transition kernels."""

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.model import check_model_size


def sample_distinct_successors(
    rng: np.random.Generator, row_count: int, state_count: int, successor_count: int
) -> Ints:
    """Return a sorted uniform subset of the states for each row, [row_count, successor_count]."""
    if 4 * successor_count > state_count:  # Rejection sampling would be slow.
        return np.sort(rng.random((row_count, state_count)).argsort(axis=1)[:, :successor_count])
    successors = rng.integers(state_count, size=(row_count, successor_count))
    while True:
        successors.sort()
        repeated = successors[:, 1:] == successors[:, :-1]
        if not repeated.any():
            return successors
        successors[:, 1:][repeated] = rng.integers(state_count, size=int(repeated.sum()))


def check_dense_model_size(shape: tuple[int, int, int], deterministic: bool) -> int:
    """Return the row count L S A of `shape`, or raise `InputError` if the model is too large."""
    layer_count, state_count, action_count = shape
    row_count = layer_count * state_count * action_count
    fix = "lower env.states, env.actions or env.horizon, or use the sparse env=garnet"
    check_model_size(row_count * (1 if deterministic else state_count), row_count, fix)
    return row_count


def sample_transition_rows(
    rng: np.random.Generator, row_count: int, state_count: int, deterministic: bool
) -> tuple[Ints, Floats]:
    """Return successors and probabilities that broadcast to [row_count, 1 or state_count]."""
    if deterministic:
        return rng.integers(state_count, size=(row_count, 1)), np.ones((row_count, 1))
    return np.arange(state_count)[None], rng.dirichlet(np.ones(state_count), size=row_count)
