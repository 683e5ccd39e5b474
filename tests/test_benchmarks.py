"""Runs each benchmark suite's workloads at a tiny size, so that a stale name fails a test."""

import importlib
import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from bellmark.algorithms.offline.mnar import naive
from bellmark.algorithms.pac import delayed_q
from bellmark.envs import garnet

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def benchmarks():
    """Every module of benchmarks/, by name."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(ROOT)
        importlib.import_module("benchmarks")
    names = [path.stem for path in (ROOT / "benchmarks").glob("*.py") if path.stem != "__init__"]
    return SimpleNamespace({name: importlib.import_module(f"benchmarks.{name}") for name in names})


def assert_positive(values, expected_count):
    assert [0 < value < math.inf for value in values] == [True] * expected_count


def test_every_suite_is_registered(benchmarks):
    suites = {name for name, module in vars(benchmarks).items() if hasattr(module, "measure_rows")}
    assert suites == set(benchmarks.__main__.SUITES)


def test_table_marks_a_ratio_below_its_minimum(benchmarks, capsys):
    measure = benchmarks.measure
    measure.print_table([measure.Row("a", "1 s", 0.5, "C", minimum) for minimum in (None, 0.5, 2)])
    assert capsys.readouterr().out.splitlines()[2:] == [
        f"| a | 1 s | 0.5 × | C | {minimum} |" for minimum in ("", "0.5", "2 MISSED")
    ]


def test_command_usage_has_the_peak_memory_of_the_command(benchmarks, tmp_path):
    usage = benchmarks.processes.measure_command("python -c \"b'x' * 100_000_000\"", tmp_path)
    assert 100 < usage.peak_megabytes < 150


def test_federated_suite_runs(benchmarks):
    command = "algo=fedsarsa env=garnet agents=2 steps=10"
    suite = benchmarks.federated
    assert_positive([suite.measure_speed(command), suite.measure_setup(command).ratio], 2)


def test_episodic_suites_run(benchmarks):
    size = benchmarks.measure.EpisodicSize(2, 5, 2, 10)
    values = [
        benchmarks.episodic.measure_dense_speed("ucb_hoeffding", size),
        benchmarks.episodic.measure_sparse_speed(size, "gaps"),
        benchmarks.episodic_peers.measure_numpy_speed(size),
    ]
    assert_positive(values, 3)


def test_pac_suite_runs(benchmarks):
    suite = benchmarks.pac
    speed = suite.measure_speed(suite.build_garnet(3), 0.5, delayed_q, 10, **suite.PRACTICAL_PARAMS)
    assert_positive([speed], 1)


def test_traces_suite_runs(benchmarks):
    suite = benchmarks.traces
    problems = [suite.build_walk_problem(5), suite.build_garnet_problem(5)]
    speeds = [suite.measure_speed(problem, suite.GATED_PARAMS, 1, steps=10) for problem in problems]
    assert_positive(speeds, 2)


def test_offline_suite_runs(benchmarks):
    suite = benchmarks.offline
    rows = suite.measure_estimators({"algo=wis": 1.0}, 200, continuous=False)
    speed = suite.measure_simulation_speed(2, 3, 2, step_count=10)
    assert_positive([speed, *(row.ratio for row in rows)], 3)


def test_mnar_suite_runs(benchmarks):
    suite = benchmarks.mnar
    datasets = [
        suite.sample_continuous_data(20),
        suite.sample_tabular_data(20),
        suite.sample_high_dimensional_data(5),
        suite.sample_random_walk_data(5),
    ]
    assert [data.logs.episode_start.size - 1 for data in datasets] == [20, 20, 5, 5]
    assert_positive([suite.measure_estimator(naive, datasets[1])], 1)


def test_policies_suite_runs(benchmarks):
    assert_positive([benchmarks.policies.measure_speed(200).ratio], 1)


@pytest.mark.parametrize("name", ["plain", "clustered", "censored"])
def test_paired_intervals_cover_together_and_are_narrow(benchmarks, name):
    suite = benchmarks.policies
    coverage = suite.measure_coverage(suite.SCENARIOS[name], range(20))
    assert coverage.joint >= 0.85  # At 95%, over 3 misses in 20 have probability 0.016.
    assert coverage.width < 8


def test_readers_suite_runs(benchmarks, tmp_path):
    suite = benchmarks.readers
    rows = [
        *suite.measure_log_readers(tmp_path, 200),
        *suite.measure_estimates(tmp_path, 200),
        *suite.measure_pair_tables(tmp_path, 5),
        suite.measure_mdp_table(tmp_path, 5),
        suite.measure_mdp_archive(tmp_path, 5),
    ]
    assert_positive([row.ratio for row in rows], 16)


def test_solvers_suite_runs(benchmarks):
    rows = benchmarks.solvers.compare_solvers("tiny", garnet.build(garnet.Params(3, 2, 2)))
    assert_positive([row.ratio for row in rows], 2)


def test_sweeps_suite_has_valid_commands(benchmarks, run_cli):
    suite = benchmarks.sweeps
    for sweep, run_count in ((suite.TINY_SWEEP, "10"), (suite.PLOTTED_SWEEP, "8")):
        header, row, *_ = map(str.split, run_cli(f"run -m {sweep} dry_run=true").out.splitlines())
        assert row[header.index("runs")] == run_count
