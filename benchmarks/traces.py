"""Speed of the traces family, including the initialisation of runs and the scoring of each step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.traces import gated_q, template
from bellmark.algorithms.traces.family import FAMILY
from bellmark.algorithms.traces.gated_q import Params
from bellmark.algorithms.traces.problem import Problem
from bellmark.envs import garnet, random_walk
from benchmarks.measure import Row, compare_with_c, measure_cpu_seconds

MIN_RATIO = 0.5
GATED_PARAMS = Params(alpha=0.1, lam=0.9, gate=0.45)
#: Each method's best parameters on the published walk.
TUNED_PARAMS = {
    "gated_q": Params(alpha=0.95, lam=1, gate=0.45),
    "watkins_q": Params(alpha=1, lam=0.95, gate=0),
    "peng_q": Params(alpha=1, lam=0.7, gate=1),
    "q_learning": Params(alpha=1, lam=0, gate=0),
}


def measure_rows() -> list[Row]:
    return [*_measure_published_walk(), *_measure_walk_lengths(), *_measure_garnets()]


def build_walk_problem(state_count: int) -> Problem:
    mdp = random_walk.build(random_walk.Params(state_count))
    return FAMILY.build_problem(mdp, FAMILY.options_type())


def build_garnet_problem(state_count: int) -> Problem:
    mdp = garnet.build(garnet.Params(state_count, actions=4))
    return FAMILY.build_problem(mdp, FAMILY.options_type())


def measure_speed(
    problem: Problem, params: Any, seed_count: int, algorithm: ModuleType = gated_q, **settings: Any
) -> float:
    """Return steps per CPU second."""
    task = Task(
        problem=problem,
        algorithm=algorithm,
        params=params,
        settings=FAMILY.settings_type(**settings),
    )
    result = FAMILY.run(task, range(seed_count), 1)
    assert not result.warnings, "A diverged run stops early, so its speed would be overstated."
    seconds = measure_cpu_seconds(partial(FAMILY.run, task, range(seed_count), 1), repeats=5)
    return seed_count * task.settings.steps / seconds


def _measure_published_walk() -> Iterator[Row]:
    problem = build_walk_problem(19)
    for name, params in TUNED_PARAMS.items():
        speed = measure_speed(problem, params, 300)
        yield compare_with_c(f"{name}, 19-state walk, 300 seeds of 500 steps", speed, MIN_RATIO)
    speed = measure_speed(problem, template.Params(), 300, template)
    yield compare_with_c("template, the same", speed, MIN_RATIO)
    speed = measure_speed(problem, GATED_PARAMS, 300, exploration=0.3)
    yield compare_with_c("gated_q, the same, ε-greedy", speed)


def _measure_walk_lengths() -> Iterator[Row]:
    step_counts = {5: 500, 51: 2000, 190: 5000, 1900: 10**5, 10_000: 10**5}
    for state_count, step_count in step_counts.items():
        problem = build_walk_problem(state_count)
        speed = measure_speed(problem, GATED_PARAMS, 500_000 // step_count, steps=step_count)
        name = f"gated_q, {state_count:,}-state walk, {step_count:,} steps"
        yield compare_with_c(name, speed, MIN_RATIO)


def _measure_garnets() -> Iterator[Row]:
    small_problem, large_problem = build_garnet_problem(1000), build_garnet_problem(10_000)
    # Random transitions in a large model cause cache misses, with or without traces.
    one_step_speed = measure_speed(large_problem, replace(GATED_PARAMS, lam=0), 1, steps=10**6)
    for name, gate in (("watkins_q", 0), ("gated_q", 0.45), ("peng_q", 1)):
        small_speed, speed = (
            measure_speed(problem, replace(GATED_PARAMS, gate=gate), 1, steps=10**6)
            for problem in (small_problem, large_problem)
        )
        row = compare_with_c(f"{name}, λ = 0.9, Garnet with 10,000 states and 4 actions", speed)
        yield row
        yield replace(row, ratio=speed / small_speed, baseline="1,000 states")
        yield replace(row, ratio=speed / one_step_speed, baseline="λ = 0", min_ratio=MIN_RATIO)
