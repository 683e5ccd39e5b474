"""Agent-steps per CPU second of the federated loop, and the cost of exact fixed points."""

import tracemalloc
from dataclasses import replace
from functools import partial

from bellmark.algorithms.federated.engine.problem import EnvOptions
from benchmarks.measure import (
    Row,
    compare_with_c,
    measure_cpu_seconds,
    measure_interleaved,
)
from benchmarks.tasks import build_task

HETEROGENEOUS = "algo=fedsarsa agents=40 env.eps_p=0.5 env.eps_r=0.5"
GARNET = "algo=fedsarsa agents=10 env=garnet steps=1e5"
LARGE_GARNET = f"{GARNET} env.states=10000"
#: The minimum ratio to plain C, by command.
MIN_RATIOS = {
    "algo=fedsarsa agents=40": 0.3,
    HETEROGENEOUS: 0.3,
    "algo=fedsarsa agents=400": 0.3,
    "algo=fedsarsa agents=1 steps=1e6": 0.3,
    "algo=fedsarsa agents=13 K=37 env.states=61 env.classes=4 steps=1e5": 0.3,
    GARNET: 0.3,
    f"{GARNET} algo.policy=epsilon_greedy": 0.3,
    f"{GARNET} env.features=random": None,
    f"{GARNET} env.states=1000": None,
    LARGE_GARNET: None,
    "algo=fedtd agents=40": 0.3,
}


def measure_rows() -> list[Row]:
    rows = [
        compare_with_c(command, measure_speed(command), min_ratio)
        for command, min_ratio in MIN_RATIOS.items()
    ]
    rows += [compare_given_agents(), measure_memory()]
    return [*rows, measure_setup(HETEROGENEOUS), measure_setup(LARGE_GARNET)]


def measure_speed(command: str) -> float:
    """Return agent-steps per CPU second."""
    family, task = build_task(command)
    seeds = range(2)
    step_count = len(seeds) * task.settings.agents * sum(family.get_phase_lengths(task))
    return step_count / measure_cpu_seconds(partial(family.run, task, seeds, 10))


def compare_given_agents() -> Row:
    """Time generated agents against the same models as a list, which `env=file` would give."""
    family, task = build_task(f"{HETEROGENEOUS} env=garnet steps=1e4 agent_tables=false")
    models = [agent.model for agent in task.problem.get_distinct_agents(task.settings.agents)]
    given_task = replace(task, problem=family.build_problem(models, EnvOptions()))
    run_given, run_generated = (partial(family.run, t, range(2), 10) for t in (given_task, task))
    # Many short runs: both execute one loop, so the minima must resolve a small difference.
    seconds, generated_seconds = measure_interleaved(run_given, run_generated, repeats=30)
    ratio, baseline = generated_seconds / seconds, "the same models, generated"
    return Row("40 agents with given models", f"{1e3 * seconds:.3g} ms", ratio, baseline, 0.9)


def measure_memory() -> Row:
    """Compare the peak memory per agent of 1,000 different agents with that of 100."""
    bytes_per_agent = {}
    for agent_count in (2, 100, 1000):  # The first run compiles.
        family, task = build_task(f"algo=fedsarsa env=garnet env.eps_p=0.5 T=100 N={agent_count}")
        tracemalloc.start()
        family.run(task, range(1), 10)
        bytes_per_agent[agent_count] = tracemalloc.get_traced_memory()[1] / agent_count
        tracemalloc.stop()
    measured = f"{bytes_per_agent[1000] / 1e3:.3g} kB"
    ratio = bytes_per_agent[100] / bytes_per_agent[1000]
    return Row("peak memory per agent, of 1,000 agents", measured, ratio, "of 100 agents", 0.9)


def measure_setup(command: str) -> Row:
    """Compare a first run, which builds the models and the fixed points, with a second run."""
    family, task = build_task(command)
    run_seeds = partial(family.run, task, range(10), 100)
    first_seconds, second_seconds = measure_interleaved(run_seeds, run_seeds, repeats=1)
    name = f"with models and fixed points: {command}"
    return Row(name, f"{first_seconds:.2f} s", second_seconds / first_seconds, "the loop alone")
