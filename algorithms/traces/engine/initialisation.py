"""The random draws before step 1: the initial Q, the first state, and any presampled actions."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bellmark.algorithms.common.array_trees import select_seed
from bellmark.algorithms.traces.engine.dynamics import Dynamics, sample_first_state
from bellmark.algorithms.traces.loop import NOISE_STREAM, TRANSITION_STREAM, BatchState
from bellmark.algorithms.traces.table import Table, init_entry, recompute_squared_error
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.streams import Streams, uniform


@jit_cached
def init_batch(
    dynamics: Dynamics, tables: Table, batch: BatchState, noise_std: float, normals: Floats
) -> None:
    """Draw each seed's Q_0 and first state.

    `normals` is standard normal noise [seeds, scored pairs], or empty to draw it here.
    """
    dynamics, tables, batch = disable_refcounting((dynamics, tables, batch))
    for seed in range(batch.state.size):
        table, streams = select_seed(tables, seed), batch.streams[seed]
        draw_count, next_normal = 0, 0.0
        for pair in range(dynamics.optimal_q.size):
            if dynamics.optimal_q[pair] == -np.inf:
                is_terminal = pair // table.actions == dynamics.terminal
                init_entry(table, pair, 0.0 if is_terminal else -np.inf, -np.inf)
                continue
            if normals.size:
                normal = normals[seed, draw_count]
            elif draw_count % 2:
                normal = next_normal
            else:
                normal, next_normal = _draw_normal_pair(streams)
            draw_count += 1
            init_entry(table, pair, noise_std * normal, dynamics.optimal_q[pair])
        batch.initial_error[seed] = np.sqrt(recompute_squared_error(table))
        batch.state[seed] = sample_first_state(dynamics, streams, TRANSITION_STREAM)


@lru_cache(maxsize=4)  # A dense grid requests the same draws at every point.
def sample_published_draws(
    seeds: range, pair_count: int, action_count: int, step_count: int
) -> tuple[Floats, NDArray[np.int32]]:
    """Return noise [seeds, pairs] and actions [seeds, steps], as the Gated Q paper's code draws."""
    normals = np.empty((len(seeds), pair_count))
    actions = np.empty((len(seeds), step_count), np.int32)
    for seed_index, seed in enumerate(seeds):
        rng = np.random.default_rng(seed << 32)
        normals[seed_index] = rng.normal(size=pair_count)
        actions[seed_index] = rng.integers(action_count, size=step_count)
    return normals, actions


@inline
def _draw_normal_pair(streams: Streams) -> tuple[float, float]:
    """Marsaglia's polar method."""
    while True:
        x, y = 2 * uniform(streams, NOISE_STREAM) - 1, 2 * uniform(streams, NOISE_STREAM) - 1
        squared_radius = x * x + y * y
        if 0 < squared_radius < 1:
            scale = np.sqrt(-2 * np.log(squared_radius) / squared_radius)
            return x * scale, y * scale
