"""Every estimator against `pandas.read_csv` on the same log, and its scaling with the row count."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from bellmark.envs import log_file
from bellmark.envs.logs import StaticLogSource
from benchmarks.input_files import build_log_table, write_csv, write_policy
from benchmarks.measure import Row, compare_with_c, measure_cpu_seconds
from benchmarks.tasks import build_task

#: The minimum ratio to the speed of `pandas.read_csv`, by command.
DISCRETE_MIN_RATIOS = {
    **{f"algo={name}": 1.0 for name in ("is", "pdis", "wis", "wpdis", "model_based", "fqe")},
    **{f"algo={name}": 0.5 for name in ("dr", "mis", "weighted_fqe", "fore")},
    "algo=qmmr algo.save_weights=false": 0.7,
    "algo=fqe env.gamma=0.9": 1.0,
    "algo=weighted_fqe env.gamma=0.9": 0.5,
    "algo=fqe algo.pool=true": 0.7,
}
LINEAR_MIN_RATIOS = {
    "algo=qmmr algo.model=linear algo.save_weights=false": 0.7,
    "algo=fqe algo.model=linear env.gamma=0.9": 0.7,
    "algo=fore algo.model=linear env.gamma=0.9": 0.1,
}
KERNEL_MIN_RATIOS = {
    "algo=qmmr algo.model=kernel algo.save_weights=false": 0.02,
    "algo=fqe algo.model=kernel env.gamma=0.9": 0.02,
}


@threadpool_limits.wrap(1)  # As under `run`.
def measure_rows() -> list[Row]:
    rows = [
        *measure_estimators(DISCRETE_MIN_RATIOS, 1_000_000, continuous=False),
        *measure_estimators(LINEAR_MIN_RATIOS, 500_000, continuous=True),
        *measure_estimators(KERNEL_MIN_RATIOS, 100_000, continuous=True),
    ]
    for size in ((5, 10, 3), (40, 2000, 8)):
        speed = measure_simulation_speed(*size, step_count=2_000_000)
        rows.append(compare_with_c(f"Simulating logs, (H, S, A) = {size}", speed, 0.1))
    return rows


def measure_estimators(
    min_ratios: dict[str, float], row_count: int, *, continuous: bool
) -> Iterator[Row]:
    """Yield two rows for each command: against pandas, and against a tenth of `row_count`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "log.csv"
        policy_path = write_policy(Path(directory), continuous=continuous)
        sources = []
        for count in (row_count // 10, row_count):
            write_csv(build_log_table(count, continuous=continuous), path)
            sources.append(log_file.build(log_file.Params(path, policy_path)))
        pandas_seconds = measure_cpu_seconds(partial(pd.read_csv, path), repeats=2)
    for command, min_ratio in min_ratios.items():
        small_seconds, seconds = (_measure_estimator(command, source) for source in sources)
        name = command.replace("algo.save_weights=false", "").replace("algo=", "").strip()
        name += f", {row_count:,} {'continuous' if continuous else 'discrete'} rows"
        measured = f"{1e3 * seconds:,.0f} ms"
        yield Row(name, measured, pandas_seconds / seconds, "pandas.read_csv", min_ratio)
        measured = f"{1e9 * seconds / row_count:,.0f} ns per row"
        yield Row(name, measured, 10 * small_seconds / seconds, "a tenth of the rows", 0.5)


def measure_simulation_speed(
    horizon: int, state_count: int, action_count: int, *, step_count: int
) -> float:
    """Return simulated steps per CPU second on a Garnet MDP."""
    sizes = f"env.states={state_count} env.actions={action_count} env.horizon={horizon}"
    problem = build_task(f"algo=fqe env=garnet {sizes}")[1].problem
    seconds = measure_cpu_seconds(
        lambda: problem.source.logs(problem.objective, step_count // horizon, 0)
    )
    return step_count / seconds


def _measure_estimator(command: str, source: StaticLogSource) -> float:
    # The task is planned on a small simulated log, which `source` then replaces.
    family, task = build_task(command)
    options = family.options_type(gamma=0.9 if "env.gamma" in command else None)
    task = replace(task, problem=family.build_problem(source, options))
    return measure_cpu_seconds(partial(family.run, task, range(1), 1), repeats=2)
