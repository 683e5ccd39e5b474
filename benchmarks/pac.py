"""The PAC family against plain C, and Delayed Q-learning against simple_rl's."""

import importlib.util
import io
import random
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from types import ModuleType
from typing import Any

import matplotlib
import numpy as np

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.pac import delayed_q, mbie_eb, rmax, template
from bellmark.algorithms.pac.family import FAMILY
from bellmark.envs import chain, garnet, lock, river_swim, six_arms
from bellmark.envs.mdp.model import Mdp
from benchmarks.measure import Row, compare_with_c, format_speed, measure_cpu_seconds

#: Delayed Q-learning's parameters for learning within a short run, unlike those of its proof.
PRACTICAL_PARAMS = {"m": 20, "eps1": 0.01}


def measure_rows() -> list[Row]:
    rows = [*_measure_delayed_q(), *_measure_other_learners(), *_measure_scaling()]
    if importlib.util.find_spec("simple_rl") is None:
        print("simple_rl is not installed, so its rows are omitted: pip install 'bellmark[bench]'")
        return rows
    return [*rows, *_compare_with_simple_rl()]


def build_garnet(state_count: int, action_count: int = 4, successor_count: int = 3) -> Mdp:
    return garnet.build(garnet.Params(state_count, action_count, successor_count))


def measure_speed(
    mdp: Mdp, gamma: float, algorithm: ModuleType, step_count: int, **params: Any
) -> float:
    """Return steps per CPU second, with every step sampled and scored."""
    task = Task(
        problem=FAMILY.build_problem(mdp, FAMILY.options_type(gamma=gamma)),
        algorithm=algorithm,
        params=algorithm.Params(**params),
        settings=FAMILY.settings_type(steps=step_count, early_stop=False),
    )
    return step_count / measure_cpu_seconds(partial(FAMILY.run, task, range(1), 100), repeats=2)


def measure_simple_rl_speed(mdp: Mdp, gamma: float, step_count: int) -> float:
    """Return steps per CPU second of simple_rl's agent, unscored. Rewards must be non-negative."""
    # Importing it prints warnings about its optional packages, and changes Matplotlib's fonts.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), matplotlib.rc_context():
        from simple_rl.agents import DelayedQAgent

    rows = np.split(np.arange(mdp.successor.size), mdp.row_start[1:-1])
    entries = [row.tolist() for row in rows]
    cdfs = [mdp.probability[row].cumsum().tolist() for row in rows]
    rewards = (mdp.entry_reward / mdp.reward_range[1]).tolist()
    next_states = mdp.successor.tolist()

    def run_agent() -> None:
        actions, rng = list(range(mdp.action_count)), random.Random(0)
        agent = DelayedQAgent(
            actions, gamma=gamma, m=PRACTICAL_PARAMS["m"], epsilon1=PRACTICAL_PARAMS["eps1"]
        )
        state, reward = 0, 0.0
        for _ in range(step_count):
            row = state * mdp.action_count + agent.act(state, reward)
            (entry,) = rng.choices(entries[row], cum_weights=cdfs[row])
            state, reward = next_states[entry], rewards[entry]

    return step_count / measure_cpu_seconds(run_agent, repeats=2)


def _measure_delayed_q() -> Iterator[Row]:
    for name, mdp in {
        "chain": chain.build(chain.Params()),
        "lock of 40 states": lock.build(lock.Params(states=40)),
        "RiverSwim of 25 states": river_swim.build(river_swim.Params(25)),
        "Garnet 70 × 8": build_garnet(70, 8, 10),
    }.items():
        speed = measure_speed(mdp, 0.8, delayed_q, 30_000_000)
        yield compare_with_c(f"delayed_q, {name}", speed, min_ratio=1)
    small_speed = measure_speed(build_garnet(700), 0.8, delayed_q, 20_000_000)
    yield compare_with_c("delayed_q, Garnet 700 × 4", small_speed, min_ratio=1)
    large_speed = measure_speed(build_garnet(7000), 0.8, delayed_q, 20_000_000)
    yield compare_with_c("delayed_q, Garnet 7,000 × 4", large_speed)
    ratio = large_speed / small_speed
    yield Row("delayed_q, ten times the states", format_speed(large_speed), ratio, "700 states")


def _measure_other_learners() -> Iterator[Row]:
    mdp = river_swim.build(river_swim.Params())
    yield compare_with_c("rmax, RiverSwim", measure_speed(mdp, 0.95, rmax, 10_000_000))
    yield compare_with_c("mbie_eb, RiverSwim", measure_speed(mdp, 0.95, mbie_eb, 5000))
    mdp = six_arms.build(six_arms.Params())
    yield compare_with_c("mbie_eb, SixArms", measure_speed(mdp, 0.95, mbie_eb, 5000, scale=0.8))
    speed = measure_speed(chain.build(chain.Params()), 0.8, template, 30_000_000)
    yield compare_with_c("pac template, chain", speed, min_ratio=1)


def _measure_scaling() -> Iterator[Row]:
    # The step counts grow with the model, so that both sizes are timed while they learn.
    for name, algorithm, steps_per_state, params in (
        ("delayed_q m=20", delayed_q, 2000, PRACTICAL_PARAMS),
        ("rmax", rmax, 100, {}),
        ("mbie_eb", mbie_eb, 20, {}),
    ):
        small_speed, large_speed = (
            measure_speed(build_garnet(count), 0.9, algorithm, count * steps_per_state, **params)
            for count in (70, 700)
        )
        yield compare_with_c(f"{name}, Garnet 70 × 4", small_speed)
        ratio = large_speed / small_speed
        yield Row(f"{name}, ten times the states", format_speed(large_speed), ratio, "70 states")


def _compare_with_simple_rl() -> Iterator[Row]:
    models = {"RiverSwim": river_swim.build(river_swim.Params()), "Garnet 70 × 4": build_garnet(70)}
    for name, mdp in models.items():
        baseline_speed = measure_simple_rl_speed(mdp, 0.95, 100_000)
        speed = measure_speed(mdp, 0.95, delayed_q, 100_000, **PRACTICAL_PARAMS)
        baseline = f"simple_rl, {format_speed(baseline_speed)}"
        yield Row(f"delayed_q m=20, {name}", format_speed(speed), speed / baseline_speed, baseline)
