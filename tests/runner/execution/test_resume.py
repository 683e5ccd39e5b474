import errno
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import bellmark
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.runner.config.schema import RunSchema
from bellmark.runner.execution import snapshots, worker
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.output_directory import OutputDirectory

SWEEP = "run -m algo=fedsarsa agents=1,4 T=300 checkpoints=5 figures=false"
LEVELS = "run -m algo=constant.py seeds=2 episodes=5 figures=false"
ENDLESS = "run -m algo=fedsarsa agents=1 T=100,1e13 seeds=1 workers=1 out=a"


@pytest.fixture
def recorded_slices(monkeypatch):
    """Return a list that receives (seeds, start, end) of each simulated slice."""
    slices, advance = [], BatchRun.advance

    def record_slice(batch_run, end):
        slices.append((batch_run.seeds, batch_run.position, end))
        advance(batch_run, end)

    monkeypatch.setattr(BatchRun, "advance", record_slice)
    return slices


def test_fifty_kills_change_no_byte(working_directory, read_results_bytes):
    overrides = (
        "-m algo=fedsarsa env=garnet N=1,20 T=50,1e4 seeds=4 keep=seeds,summary figures=false"
    )
    script = Path(__file__).with_name("kill_and_resume.py")
    process = subprocess.run(
        [sys.executable, script, "50", *overrides.split()], capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    kill_count, directory_count = map(int, process.stdout.split())
    assert kill_count == 50
    assert {read_results_bytes(f"killed{index}") for index in range(directory_count)} == {
        read_results_bytes("whole")
    }


@pytest.mark.parametrize("keep", ["seeds", "summary"])
def test_worker_count_and_split_seed_ranges_change_no_byte(run_cli, read_results_bytes, keep):
    run_cli(f"{SWEEP} keep={keep} seeds=10 workers=1 out=one")
    run_cli(f"{SWEEP} keep={keep} seeds=10 workers=2 out=two")
    for first in (5, 0):
        run_cli(f"{SWEEP} keep={keep} seeds=5 seed={first} out=halves")
    assert read_results_bytes("one") == read_results_bytes("two") == read_results_bytes("halves")


def test_only_missing_seeds_run(run_cli, read_results_bytes, recorded_slices):
    run_cli(f"{SWEEP} seeds=3 out=a")
    recorded_slices.clear()
    assert "6 of 10 seeds are already" in run_cli(f"{SWEEP} seeds=5 out=a").err
    assert {seed for seeds, *_ in recorded_slices for seed in seeds} == {3, 4}


def test_slices_do_not_collapse_when_call_overhead_is_high(run_cli, monkeypatch, recorded_slices):
    monkeypatch.setattr(worker, "_SLICE_SECONDS", 1e-7)
    run_cli("run algo=fedsarsa env=garnet N=1 T=5000 seeds=1 figures=false")
    assert 2 < len(recorded_slices) < 1000


def test_points_added_later_give_the_whole_sweep(run_cli, read_results_bytes):
    for overrides in ("algo=fedtd agents=4", "algo=fedsarsa agents=4,1", "algo=fedtd agents=1"):
        run_cli(f"run -m {overrides} T=50 figures=false out=parts")
    run_cli("run -m algo=fedsarsa,fedtd agents=1,4 T=50 figures=false out=whole")
    assert read_results_bytes("parts") == read_results_bytes("whole")


@pytest.mark.parametrize(
    ("overrides", "is_resumed"),
    [
        ("algo=fedsarsa T={}", True),
        ("algo=gated_q T={}", True),
        ("algo=rmax T={}", True),
        ("algo=ucb_hoeffding K={} algo.constants=theory", False),
    ],
)
def test_a_larger_budget_resumes_if_no_constant_depends_on_it(
    run_cli, monkeypatch, recorded_slices, overrides, is_resumed
):
    monkeypatch.setattr(worker, "MIN_SNAPSHOT_SECONDS", 0)
    command = f"run {overrides} seeds=1 checkpoints=10 figures=false"
    run_cli(f"{command.format(1000)} out=a")
    recorded_slices.clear()
    run_cli(f"{command.format(3000)} out=a")
    assert recorded_slices[0][1] == (999 if is_resumed else 0)
    run_cli(f"{command.format(3000)} out=b")
    fresh = bellmark.load("b")
    longer = bellmark.load("a").where(run=list(fresh.runs["run"]))
    columns = ["step", "metric", "value"]
    assert longer.rows[columns].to_numpy().tolist() == fresh.rows[columns].to_numpy().tolist()


def test_a_failing_point_is_listed_and_retried(run_cli, working_directory, constant_estimator_path):
    result = run_cli(f"{LEVELS} algo.level=12,13,14 out=a", code=1)
    assert "algo.level=13 (0 of 2 seeds done) failed:" in result.err
    assert "constant.py, line 20: ValueError: unlucky level" in result.err
    assert set(pd.read_csv("a/results.csv")["algo.level"]) == {12, 14}
    assert "1 of 3 runs lack seeds" in run_cli("bellmark plot a").err
    (working_directory / "mended").touch()
    run_cli(result.err.splitlines()[-1])
    assert set(pd.read_csv("a/results.csv")["algo.level"]) == {12, 13, 14}
    assert pd.read_csv("a/runs.csv")["error"].isna().all()


def test_edited_code_runs_again_and_old_rows_stay_on_disk(
    run_cli, constant_estimator_path, replace_text, read_results_bytes
):
    run_cli(f"{LEVELS} algo.level=1,2 out=a")
    before = read_results_bytes("a")
    replace_text(constant_estimator_path, "value = params.level", "value = 100 + params.level")
    assert "2 earlier runs leave" in run_cli(f"{LEVELS} algo.level=1 out=a").err
    assert set(pd.read_csv("a/results.csv").query("metric == 'estimate'")["value"]) == {101}
    replace_text(constant_estimator_path, "100 + ", "")
    assert "4 of 4 seeds are already" in run_cli(f"{LEVELS} algo.level=1,2 out=a").err
    assert read_results_bytes("a") == before


def test_an_edited_input_file_runs_again(run_cli, working_directory, constant_estimator_path):
    for reward in (1, 3):
        table = f"state,action,next_state,probability,reward\ns,a,s,1,{reward}\n"
        (working_directory / "m.csv").write_text(table)
        run_cli(f"{LEVELS} env=file env.path=m.csv env.horizon=2 out=a")
        assert set(pd.read_csv("a/results.csv").query("metric == 'truth'")["value"]) == {2 * reward}
    result = run_cli(
        f"{LEVELS} env=file env.path={working_directory}/a/../m.csv env.horizon=2 out=a"
    )
    assert "2 of 2 seeds are already" in result.err


def test_runs_of_an_earlier_release_stay_and_are_reported(run_cli, monkeypatch):
    run_cli(f"{SWEEP} out=a")
    monkeypatch.setattr(RunSchema, "code_hash", "upgraded")
    assert "2 versions of its code" in run_cli("run algo=fedsarsa T=50 out=a figures=false").err
    assert len(bellmark.load("a").runs) == 3
    assert "versions" not in run_cli(f"{SWEEP} out=a").err


def test_work_that_cannot_fit_on_the_disk_is_rejected(run_cli, monkeypatch):
    run_cli(f"{SWEEP} out=a")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    run_cli(f"{SWEEP} out=a")
    for out in "ab":
        assert "1.0 kB free" in run_cli(f"{SWEEP} seeds=20 out={out}", code=1).err


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_saves_and_prints_the_command_that_resumes(
    run_cli, spawn_cli, wait_until, working_directory, stop_signal
):
    process = spawn_cli(ENDLESS)
    wait_until(lambda: count_finished_seeds("a") == 1)
    assert "Another command is writing" in run_cli(ENDLESS, code=1).err
    assert "1 of 2 runs lack seeds" in run_cli("bellmark plot a").err
    process.send_signal(stop_signal)
    assert process.wait() == 130
    assert shlex.split(process.stderr.read().splitlines()[-1]) == ENDLESS.split()
    assert len(list((working_directory / "a/store/states").glob("*.npz"))) == 1
    assert count_finished_seeds("a") == 1


def count_finished_seeds(directory):
    with suppress(MissingResultsError):
        return bellmark.load(directory).runs["seeds_done"].sum()
    return 0


def test_a_foreign_directory_is_not_modified(run_cli, working_directory):
    (working_directory / "a").mkdir()
    (working_directory / "a/results.csv").write_text("mine")
    assert "Bellmark did not make" in run_cli(f"{SWEEP} out=a", code=1).err
    assert "is a file" in run_cli(f"{SWEEP} out=a/results.csv/b", code=1).err
    assert "runs.csv" in run_cli("bellmark plot a", code=1).err
    assert [(path.name, path.read_text()) for path in (working_directory / "a").iterdir()] == [
        ("results.csv", "mine")
    ]


def test_a_later_format_is_rejected(run_cli, working_directory):
    run_cli(f"{SWEEP} out=a")
    (working_directory / "a/bellmark.json").write_text(json.dumps({"format": 2}))
    for command in (f"{SWEEP} out=a", "bellmark plot a"):
        assert "upgrade Bellmark" in run_cli(command, code=1).err


def test_a_directory_of_format_1_loads_completely(run_cli, working_directory):
    released = Path(__file__).parents[1] / "format_1"
    shutil.copytree(released, "a")
    assert len(bellmark.load("a").rows) == 2 * (2 + 1) * 2 * 3
    run_cli("bellmark plot a")
    run_cli("bellmark compare a")
    (working_directory / "a/results.csv").unlink()
    (working_directory / "a/store/unmerged").touch()
    before = bellmark.load("a").rows
    pd.testing.assert_frame_equal(before, bellmark.load(released).rows)
    run_cli("run algo=fedsarsa env=garnet agents=3 T=20 checkpoints=2 figures=false out=a")
    after = bellmark.load("a").where(agents=[1, 2]).rows
    assert after["value"].tolist() == before["value"].tolist()


def test_csvs_alone_can_be_plotted_but_not_added_to(run_cli, working_directory, read_results_bytes):
    run_cli(f"{SWEEP} out=a")
    shutil.copytree("a", "copy", ignore=shutil.ignore_patterns("store"))
    assert "copy/figures/mse.png" in run_cli("bellmark plot copy").out
    assert "would lose its rows" in run_cli(f"{SWEEP} seeds=11 out=copy", code=1).err
    assert read_results_bytes("copy") == read_results_bytes("a")


@pytest.mark.parametrize("failure", ["store", "csv", "permission"])
def test_a_failed_write_damages_nothing(run_cli, monkeypatch, read_results_bytes, failure):
    run_cli(f"{SWEEP} seeds=2 out=a")
    before, connect = read_results_bytes("a"), sqlite3.connect

    def connect_with_size_limit(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")  # It cannot grow past its present size.
        return database

    def raise_os_error(*_):
        number = errno.ENOSPC if failure == "csv" else errno.EACCES
        raise OSError(number, os.strerror(number))

    patches = {
        "store": (sqlite3, "connect", connect_with_size_limit),
        "csv": (os, "fsync", raise_os_error),
        "permission": (OutputDirectory, "acquire_lock", raise_os_error),
    }
    with monkeypatch.context() as patched:
        patched.setattr(*patches[failure])
        fix = "permissions" if failure == "permission" else "Free some space"
        assert fix in run_cli(f"{SWEEP} seeds=200 out=a", code=1).err
    assert read_results_bytes("a") == before
    for out in "ab":
        run_cli(f"{SWEEP} seeds=200 out={out}")
    assert read_results_bytes("a") == read_results_bytes("b")


def test_a_snapshot_resumes_despite_round_off_in_the_initial_state(
    run_cli, monkeypatch, read_results_bytes
):
    command = "run algo=fedsarsa T=300 seeds=1 figures=false"
    run_cli(f"{command} out=expected")
    positions, advance = [], BatchRun.advance

    def record_position(batch_run, end):
        positions.append(batch_run.position)
        advance(batch_run, end)

    with monkeypatch.context() as patched:  # Saves at step 299, then fails.
        patched.setattr(worker, "MIN_SNAPSHOT_SECONDS", 0)
        patched.setattr(snapshots, "_hash_state", lambda _: "another CPU")
        patched.setattr(BatchRun, "get_result", lambda _: 1 / 0)
        run_cli(f"{command} out=a", code=1)
    monkeypatch.setattr(BatchRun, "advance", record_position)
    run_cli(f"{command} out=a")
    assert positions[0] == 299
    assert read_results_bytes("a") == read_results_bytes("expected")
