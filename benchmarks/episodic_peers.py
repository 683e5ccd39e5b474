"""UCB-Hoeffding in a plain NumPy loop and in batched JAX, against Bellmark's.

Like the C baseline, the peers compute no regret. Bellmark also evaluates every policy.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bellmark.envs.arrays import Floats
from benchmarks.episodic import build_dense_mdp, measure_dense_speed
from benchmarks.measure import LARGE, SMALL, EpisodicSize, Row, format_speed, measure_cpu_seconds

BATCH_SIZES = (1, 8, 64, 512, 4096)
_JAX_STEP_COUNT = 2_000_000  # for each batch size, over all its seeds


def measure_rows() -> list[Row]:
    rows = []
    for size in (SMALL, LARGE):
        name = f"ucb_hoeffding at {size}"
        speed = measure_dense_speed("ucb_hoeffding", size)
        numpy_speed = measure_numpy_speed(size._replace(episode_count=5000))
        baseline = f"a plain NumPy loop, {format_speed(numpy_speed)}"
        rows.append(Row(name, format_speed(speed), speed / numpy_speed, baseline))
        jax_speeds = {
            batch_size: _measure_jax_speed(size, batch_size) for batch_size in BATCH_SIZES
        }
        batch_size, jax_speed = max(jax_speeds.items(), key=lambda item: item[1])
        baseline = f"JAX scan + vmap at its best batch of {batch_size}, {format_speed(jax_speed)}"
        rows.append(Row(name, format_speed(speed), speed / jax_speed, baseline, 2.0))
    return rows


def run_numpy_loop(reward: Floats, cdf: Floats, episode_count: int) -> float:
    """Return the mean return of `episode_count` episodes."""
    horizon, state_count, _ = reward.shape
    rng, total_reward = np.random.default_rng(0), 0.0
    q, visits = np.full(reward.shape, float(horizon)), np.zeros(reward.shape)
    value = np.zeros((horizon + 1, state_count))
    value[:-1] = horizon
    for _ in range(episode_count):
        state = rng.integers(state_count)
        for step in range(horizon):
            pair = step, state, q[step, state].argmax()
            next_state = cdf[pair].searchsorted(rng.random())
            count = visits[pair] = visits[pair] + 1
            target = reward[pair] + value[step + 1, next_state] + math.sqrt(horizon**3 / count)
            q[pair] += (horizon + 1) / (horizon + count) * (target - q[pair])
            value[step, state] = min(q[step, state].max(), horizon)
            total_reward += reward[pair]
            state = next_state
    return total_reward / episode_count


def compile_jax_loop(
    reward: Floats, cdf: Floats, episode_count: int, batch_size: int
) -> Callable[[], float]:
    """Return a compiled function that runs `batch_size` seeds and returns their mean return."""
    jax = importlib.import_module("jax")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jnp, (horizon, state_count, _) = jax.numpy, reward.shape
    rewards, cdfs = jnp.asarray(reward), jnp.asarray(cdf)

    def run_step(carry: Any, inputs: Any) -> Any:
        (q, visits, value, total_reward, state), (step, draw) = carry, inputs
        pair = step, state, q[step, state].argmax()
        next_state = (cdfs[pair] < draw).sum()
        visits = visits.at[pair].add(1)
        count = visits[pair]
        target = rewards[pair] + value[step + 1, next_state] + jnp.sqrt(horizon**3 / count)
        q = q.at[pair].add((horizon + 1) / (horizon + count) * (target - q[pair]))
        value = value.at[step, state].set(jnp.minimum(q[step, state].max(), horizon))
        return (q, visits, value, total_reward + rewards[pair], next_state), None

    def run_episode(tables: Any, draws: Any) -> Any:
        initial_carry = (*tables, (draws[0] * state_count).astype(int))
        return jax.lax.scan(run_step, initial_carry, (jnp.arange(horizon), draws[1:]))[0][:-1], None

    def run_seed(key: Any) -> Any:
        value = jnp.zeros((horizon + 1, state_count)).at[:-1].set(horizon)
        tables = jnp.full(reward.shape, float(horizon)), jnp.zeros(reward.shape), value, 0.0
        draws = jax.random.uniform(key, (episode_count, horizon + 1), jnp.float32)
        return jax.lax.scan(run_episode, tables, draws)[0][-1] / episode_count

    run_batch, keys = jax.jit(jax.vmap(run_seed)), jax.random.split(jax.random.key(0), batch_size)
    return lambda: float(run_batch(keys).mean())


def build_arrays(size: EpisodicSize) -> tuple[Floats, Floats]:
    """Return rewards [H, S, A] and cumulative transition probabilities [H, S, A, S]."""
    mdp = build_dense_mdp(size)
    cdf = mdp.probability.reshape(*mdp.shape, size.state_count).cumsum(axis=3)
    cdf[..., -1] = 1.0
    return mdp.reward, cdf


def measure_numpy_speed(size: EpisodicSize) -> float:
    """Return steps per CPU second of `run_numpy_loop`."""
    reward, cdf = build_arrays(size)
    seconds = measure_cpu_seconds(lambda: run_numpy_loop(reward, cdf, size.episode_count), 2)
    return size.horizon * size.episode_count / seconds


def _measure_jax_speed(size: EpisodicSize, batch_size: int) -> float:
    episode_count = min(_JAX_STEP_COUNT // (size.horizon * batch_size), 50_000)
    reward, cdf = build_arrays(size)
    run_batch = compile_jax_loop(reward, cdf, episode_count, batch_size)
    return size.horizon * episode_count * batch_size / measure_cpu_seconds(run_batch, repeats=2)
