"""Speed of the episodic learners with exact regret, against plain C that computes no regret."""

import importlib
import tempfile
from collections.abc import Iterator
from functools import partial

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.episodic import fedq_hoeffding
from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import garnet, random_mdp
from bellmark.envs.mdp.model import Mdp
from benchmarks.measure import (
    LARGE,
    SMALL,
    EpisodicSize,
    Row,
    compare_with_c,
    format_speed,
    measure_cpu_seconds,
)
from benchmarks.processes import measure_command

#: The minimum ratio of `ucb_hoeffding` to plain C at the same size.
HOEFFDING_MIN_RATIOS = {
    SMALL: 0.8,
    EpisodicSize(3, 6, 3, 2_000_000): 0.8,
    EpisodicSize(2, 2, 2, 4_000_000): 0.8,
    LARGE: 0.6,
    EpisodicSize(12, 9, 7, 1_000_000): 0.6,
    EpisodicSize(20, 40, 4, 300_000): 0.6,
    EpisodicSize(40, 4, 3, 200_000): 0.6,
    EpisodicSize(10, 50, 2, 300_000): 0.6,
    EpisodicSize(6, 100, 8, 300_000): 0.6,
    EpisodicSize(5, 200, 3, 200_000): 0.6,
}
#: The minimum ratio of other learners to plain C, on small models.
MIN_RATIOS = {"ucb_advantage": 0.5, "q_early_settled": 0.25, "amb": 0.15, "fedq_hoeffding": 0.5}
MODEL_FREE = (*MIN_RATIOS, "ucb_bernstein", "ulcb_hoeffding", "refined_amb", "fedq_bernstein")
MODEL_BASED = ("ucbvi", "strong_euler", "psrl", "rlsvi")
MEMORY_COMMAND = (
    "run algo=q_early_settled env=garnet env.states=10000 env.actions=4 env.successors=5 "
    "env.horizon=10 K=2000"
)


def measure_rows() -> list[Row]:
    hoeffding_rows = [
        _compare_learner("ucb_hoeffding", size, size, min_ratio)
        for size, min_ratio in HOEFFDING_MIN_RATIOS.items()
    ]
    return [
        *hoeffding_rows,
        *(compare_template(size) for size in (SMALL, LARGE)),
        *_compare_other_learners(),
        *_measure_scaling(),
        _measure_peak_memory(),
        _measure_agent_memory(),
    ]


def build_dense_mdp(size: EpisodicSize) -> Mdp:
    return random_mdp.build(random_mdp.Params(size.state_count, size.action_count, size.horizon))


def measure_dense_speed(name: str, size: EpisodicSize, **params: float) -> float:
    """Return steps per CPU second of the learner `name` on a dense random MDP."""
    return _measure_speed(name, build_dense_mdp(size), size, "exact", **params)


def measure_sparse_speed(size: EpisodicSize, regret: str) -> float:
    """Return steps per CPU second of `ucb_hoeffding` on a Garnet MDP with 5 successors."""
    mdp = garnet.build(garnet.Params(size.state_count, size.action_count, 5))
    return _measure_speed("ucb_hoeffding", mdp, size, regret)


def compare_template(size: EpisodicSize) -> Row:
    """Compare the template with `ucb_hoeffding`, at the same bonus."""
    speed = measure_dense_speed("template", size, optimism=2**0.5)
    ratio = speed / measure_dense_speed("ucb_hoeffding", size)
    return Row(f"`bellmark new episodic` at {size}", format_speed(speed), ratio, "ucb_hoeffding")


def _measure_speed(name: str, mdp: Mdp, size: EpisodicSize, regret: str, **params: float) -> float:
    algorithm = importlib.import_module(f"bellmark.algorithms.episodic.{name}")
    task = Task(
        problem=FAMILY.build_problem(mdp, FAMILY.options_type(horizon=size.horizon)),
        algorithm=algorithm,
        params=algorithm.Params(**params),
        settings=FAMILY.settings_type(episodes=size.episode_count, regret=regret),
    )
    seconds = measure_cpu_seconds(partial(FAMILY.run, task, range(1), 100), repeats=2)
    return size.horizon * size.episode_count / seconds


def _compare_learner(
    name: str, size: EpisodicSize, baseline_size: EpisodicSize, min_ratio: float | None
) -> Row:
    speed = measure_dense_speed(name, size)
    return compare_with_c(f"{name} at {size}", speed, min_ratio, baseline_size)


def _compare_other_learners() -> Iterator[Row]:
    for name in (*MODEL_FREE, *MODEL_BASED):
        small = SMALL._replace(episode_count=300_000 if name in MODEL_FREE else 100_000)
        large = LARGE._replace(episode_count=200_000 if name in MODEL_FREE else 3_000)
        yield _compare_learner(name, small, SMALL, MIN_RATIOS.get(name))
        if name in MIN_RATIOS:
            yield _compare_learner(name, EpisodicSize(4, 5, 3, 300_000), SMALL, MIN_RATIOS[name])
        yield _compare_learner(name, large, LARGE, None)


def _measure_scaling() -> Iterator[Row]:
    """Yield the speed at ten times a size, over the speed before. 0.1 means linear step time."""

    def build_row(quantity: str, speed: float, base_speed: float) -> Row:
        name = f"ucb_hoeffding, 10 × the {quantity}"
        return Row(name, format_speed(speed), speed / base_speed, "its speed before")

    base_size = EpisodicSize(5, 10, 4, 300_000)
    base_speed = measure_dense_speed("ucb_hoeffding", base_size)
    for quantity, size in {
        "episodes": base_size._replace(episode_count=3_000_000),
        "horizon": base_size._replace(horizon=50, episode_count=100_000),
        "actions": base_size._replace(action_count=40),
        "states, dense": base_size._replace(state_count=100),
    }.items():
        yield build_row(quantity, measure_dense_speed("ucb_hoeffding", size), base_speed)
    for regret, episode_count in (("exact", 3_000), ("gaps", 200_000)):
        large_speed, small_speed = (
            measure_sparse_speed(EpisodicSize(10, state_count, 4, episode_count), regret)
            for state_count in (10_000, 1_000)
        )
        yield build_row(f"states, sparse, to 10,000, regret={regret}", large_speed, small_speed)


def _measure_peak_memory() -> Row:
    with tempfile.TemporaryDirectory() as directory:
        megabytes = measure_command(MEMORY_COMMAND, directory).peak_megabytes
    name = "q_early_settled, S = 10,000, ten seeds: peak memory"
    return Row(name, f"{megabytes:.0f} MB", 1000 / megabytes, "1 GB", 1.0)


def _measure_agent_memory() -> Row:
    """Return ten times the tables' bytes at 100 agents, over those at 1,000. 1 means linear."""
    problem = FAMILY.build_problem(build_dense_mdp(LARGE), FAMILY.options_type())
    settings = FAMILY.settings_type(episodes=10_000)
    tasks = [
        Task(problem, fedq_hoeffding, fedq_hoeffding.Params(agents=agent_count), settings)
        for agent_count in (100, 1000)
    ]
    column = FAMILY.get_metric_names(tasks[0]).index("memory")
    small, large = (FAMILY.run(task, range(1), 1).values[0, -1, column] for task in tasks)
    name = f"fedq_hoeffding at {LARGE}, 1,000 agents: tables"
    return Row(name, f"{large / 1e6:.2f} MB", 10 * small / large, "10 × those of 100 agents", 1.0)
