"""Each file reader against `pandas.read_csv`.

`python -m benchmarks.readers full` times ten million logged rows instead, from file to estimate.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from threadpoolctl import threadpool_limits

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.offline import fqe, qmmr
from bellmark.algorithms.offline.family import FAMILY
from bellmark.envs import file, garnet, log_file
from bellmark.envs.readers.policy_table import read_policy_table
from bellmark.envs.readers.state_action_table import read_state_action_values
from benchmarks.input_files import (
    ACTION_COUNT,
    build_log_table,
    build_policy_table,
    export_log_table,
    write_csv,
    write_policy,
)
from benchmarks.measure import Row, compare_functions, measure_interleaved, print_table
from benchmarks.processes import measure_command

PANDAS = "pandas.read_csv"
MIN_LOG_RATIO = 1 / 3
MIN_EXPORTED_RATIO = 1 / 1.5


def measure_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        directory = Path(name)
        return [
            *measure_log_readers(directory, 1_000_000),
            *measure_estimates(directory, 1_000_000),
            *measure_exported_logs(directory, 1_000_000),
            measure_mdp_table(directory, 2_000),
            measure_mdp_table(directory, 20_000),
            *measure_pair_tables(directory, 20_000),
            measure_mdp_archive(directory, 1_000),
        ]


def measure_full_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        return [
            *measure_estimates(Path(name), 10_000_000, include_commands=True),
            *measure_exported_logs(Path(name), 10_000_000, repeats=1),
        ]


def measure_log_readers(directory: Path, row_count: int) -> Iterator[Row]:
    def compare_reader(name: str, path: Path, continuous: bool = False, **dialect: Any) -> Row:
        params = log_file.Params(path, write_policy(directory, continuous=continuous))
        read_csv = partial(pd.read_csv, path.with_suffix(".csv"), **dialect)
        read_log = partial(log_file.build, params)
        return compare_functions(name, read_log, PANDAS, read_csv, MIN_LOG_RATIO)

    path = directory / "log.csv"
    for count in (row_count // 10, row_count):
        yield compare_reader(f"Log, {count:,} rows", write_csv(build_log_table(count), path))
    pyarrow.parquet.write_table(build_log_table(row_count), path.with_suffix(".parquet"))
    yield compare_reader("The same as Parquet", path.with_suffix(".parquet"))
    path.write_bytes(path.read_bytes().replace(b",", b";").replace(b".", b","))
    yield compare_reader("The same with decimal commas", path, sep=";", decimal=",")
    write_csv(build_log_table(row_count, shuffled=True), path)
    yield compare_reader("The same shuffled", path)
    count = 3 * row_count // 10
    write_csv(build_log_table(count, continuous=True), path)
    yield compare_reader(f"Log, {count:,} rows of continuous states", path, continuous=True)


def measure_estimates(
    directory: Path, row_count: int, *, include_commands: bool = False
) -> Iterator[Row]:
    """Time a file to an estimate; with `include_commands`, also the whole `run` command."""
    for kind in ("sorted", "shuffled", "continuous"):
        continuous = kind == "continuous"
        table = build_log_table(row_count, continuous=continuous, shuffled=kind == "shuffled")
        path = write_csv(table, directory / "log.csv")
        del table  # At ten million rows it takes about 1 GB.
        policy_path = write_policy(directory, continuous=continuous)
        model = "linear" if continuous else "tabular"
        params = log_file.Params(path, policy_path)
        pandas_seconds, qmmr_seconds, fqe_seconds = measure_interleaved(
            partial(pd.read_csv, path),
            partial(_estimate_from_file, params, qmmr, model),
            partial(_estimate_from_file, params, fqe, model),
            repeats=1 if include_commands else 3,
        )
        for algo, seconds in (("qmmr", qmmr_seconds), ("fqe", fqe_seconds)):
            name = f"{row_count:,} {kind} rows to {model} {algo}"
            yield Row(name, f"{seconds:.3g} s", pandas_seconds / seconds, PANDAS, MIN_LOG_RATIO)
        if include_commands:
            overrides = f"algo.model={model} env.policy={policy_path.name} out={kind}"
            yield from _measure_qmmr_command(directory, overrides)


def measure_exported_logs(directory: Path, row_count: int, repeats: int = 3) -> Iterator[Row]:
    """Time the reading of a log with mapped columns, timestamps and derived next states."""
    for kind in ("sorted", "shuffled", "continuous"):
        continuous = kind == "continuous"
        table = build_log_table(row_count, continuous=continuous, shuffled=kind == "shuffled")
        policy_path = write_policy(directory, continuous=continuous)
        clean = log_file.Params(write_csv(table, directory / "log.csv"), policy_path)
        table, columns = export_log_table(table)
        path = write_csv(table, directory / "exported.csv")
        del table
        exported = log_file.Params(path, policy_path, columns=columns)
        clean_seconds, seconds = measure_interleaved(
            partial(log_file.build, clean), partial(log_file.build, exported), repeats=repeats
        )
        name = f"{row_count:,} {kind} rows as exported"
        ratio = clean_seconds / seconds
        yield Row(name, f"{seconds:.3g} s", ratio, "the clean file", MIN_EXPORTED_RATIO)


def measure_mdp_table(directory: Path, state_count: int) -> Row:
    mdp = garnet.build(garnet.Params(state_count, ACTION_COUNT, 5))
    state, action = np.divmod(mdp.entry_row, ACTION_COUNT)
    columns = {
        "state": state,
        "action": action,
        "next_state": mdp.successor,
        "probability": mdp.probability,
        "reward": mdp.entry_reward,
    }
    path = write_csv(pa.table(columns), directory / "mdp.csv")
    read_mdp = partial(file.build, file.Params(path))
    name = f"MDP table, {state.size:,} rows"
    return compare_functions(name, read_mdp, PANDAS, partial(pd.read_csv, path), 1 / 4)


def measure_pair_tables(directory: Path, state_count: int) -> Iterator[Row]:
    mdp = garnet.build(garnet.Params(state_count, ACTION_COUNT, 5))
    path = write_csv(build_policy_table(state_count), directory / "pairs.csv")
    state_labels, action_labels = (list(map(str, range(count))) for count in mdp.shape[1:])
    readers = {
        "Policy table": partial(read_policy_table, path, state_labels, action_labels),
        "Values per pair": partial(read_state_action_values, path, mdp, "probability"),
    }
    for kind, reader in readers.items():
        name = f"{kind}, {state_count * ACTION_COUNT:,} rows"
        yield compare_functions(name, reader, PANDAS, partial(pd.read_csv, path), 1 / 8)


def measure_mdp_archive(directory: Path, state_count: int) -> Row:
    mdp = garnet.build(garnet.Params(state_count, ACTION_COUNT, 5))
    path = directory / "mdp.npz"
    kernel = mdp.kernels[0].toarray().reshape(state_count, ACTION_COUNT, -1)
    np.savez(path, P=kernel, R=mdp.reward[0])
    read_mdp = partial(file.build, file.Params(path))
    name = f"Archive, {state_count:,} states"
    return compare_functions(name, read_mdp, "numpy.load", lambda: dict(np.load(path)), 1 / 8)


def _estimate_from_file(params: log_file.Params, algorithm: ModuleType, model: str) -> None:
    task = Task(
        problem=FAMILY.build_problem(log_file.build(params), FAMILY.options_type()),
        algorithm=algorithm,
        params=algorithm.Params(model=model),
        settings=FAMILY.settings_type(),
    )
    FAMILY.run(task, range(1), 1)


def _measure_qmmr_command(directory: Path, overrides: str) -> Iterator[Row]:
    usage = measure_command(f"run algo=qmmr env=logs env.path=log.csv {overrides}", directory)
    baseline = measure_command(f"python -c \"import pandas; {PANDAS}('log.csv')\"", directory)
    ratio = baseline.cpu_seconds / usage.cpu_seconds
    yield Row("The whole qmmr command", f"{usage.cpu_seconds:.3g} s", ratio, PANDAS, MIN_LOG_RATIO)
    gigabytes = usage.peak_megabytes / 1000
    yield Row("Its peak memory", f"{gigabytes:.2f} GB", 4 / gigabytes, "4 GB", 1)


if __name__ == "__main__":
    print_table(measure_full_rows() if sys.argv[1:] == ["full"] else measure_rows())
