"""A damaged store, a symbolic link or an interruption never loses a result."""

import errno
import fcntl
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bellmark
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.runner import cli
from bellmark.runner.execution import sweep_runner, worker
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.output_directory import OutputDirectory
from bellmark.runner.storage.store import open_store

RUN = "run -m algo=constant.py algo.slope=1 episodes=5 figures=false workers=1 out=a"
LOOP = "run algo=fedsarsa env=garnet agents=1 seeds=1 checkpoints=10 figures=false"
DATABASE = Path("a/store/rows.sqlite")
FORMAT_1 = Path(__file__).parents[1] / "format_1"

pytestmark = pytest.mark.usefixtures("constant_estimator_path")


def read_files(directory, pattern="*"):
    return {path: path.read_bytes() for path in Path(directory).rglob(pattern) if path.is_file()}


def flip_stored_bit(path, value):
    data = bytearray(path.read_bytes())
    data[data.index(np.float64(value).tobytes())] ^= 1
    path.write_bytes(data)


def read_first_value(metric):
    return bellmark.load("a").rows.query("metric == @metric")["value"].iloc[0]


def run_interrupted(command, run_cli, monkeypatch, seed_limit=0):
    """Run `command` until the batches below `seed_limit` are stored."""
    execute = sweep_runner.run_in_threads

    def execute_partly(batches, *arguments):
        execute([batch for batch in batches if batch.seeds.stop <= seed_limit], *arguments)
        raise bellmark.InputError("interrupted")

    with monkeypatch.context() as patched:
        patched.setattr(sweep_runner, "run_in_threads", execute_partly)
        assert "interrupted" in run_cli(command, code=1).err


@pytest.mark.parametrize("has_checksum", [True, False])
def test_damage_at_fifty_offsets_changes_no_stored_value(run_cli, capsys, has_checksum):
    if has_checksum:
        run_cli(f"{RUN} algo.level=1,2,3 keep=seeds,summary seeds=8")
    else:
        shutil.copytree(FORMAT_1, "a")
    shutil.copytree("a", "original")
    addition = f"{RUN} algo.level=4 seeds=1"
    csvs_before, data = read_files("a", "*.csv"), DATABASE.read_bytes()
    run_cli(addition)
    expected = read_files("a", "results.csv") | read_files("a", "summary.csv")
    rng, rejection_count = random.Random(0), 0
    # Most of a small database is unused zeros, where damage would test nothing.
    for index, offset in enumerate(rng.sample(np.flatnonzero(list(data)).tolist(), 50)):
        shutil.rmtree("a")
        shutil.copytree("original", "a")
        patch = bytes([data[offset] ^ 1 << rng.randrange(8)]) if index % 3 else rng.randbytes(16)
        suffix = patch + data[offset + len(patch) :] if index % 5 else b""
        DATABASE.write_bytes(data[:offset] + suffix)
        if cli.run(addition.split()[1:]):
            rejection_count += 1
            assert f"{DATABASE} is damaged" in capsys.readouterr().err, offset
            assert read_files("a", "*.csv") == csvs_before, offset
        else:
            assert {path: path.read_bytes() for path in expected} == expected, offset
    assert rejection_count > 25


@pytest.mark.parametrize("damage", ["truncated", "empty", "bit", "row", "older", "diverged"])
def test_damaged_store_is_rejected_and_both_recoveries_work(run_cli, damage):
    run_cli(f"{RUN} seeds=2")
    shutil.copytree("a", "older")
    run_cli(f"{RUN} seeds=4")
    csvs, backup = read_files("a", "*.csv"), DATABASE.read_bytes()
    match damage:
        case "truncated" | "empty":
            DATABASE.write_bytes(backup[: -2000 if damage == "truncated" else 0])
        case "bit":
            flip_stored_bit(DATABASE, read_first_value("estimate"))
        case "row":
            with closing(sqlite3.connect(DATABASE, autocommit=True)) as connection:
                connection.execute("DELETE FROM blocks WHERE rowid = 1")
        case "older" | "diverged":
            if damage == "diverged":
                run_cli(f"{RUN.replace('out=a', 'out=older')} seed=10 seeds=9")
            shutil.copy("older/store/rows.sqlite", DATABASE)
    damaged = DATABASE.read_bytes()
    Path("a/store/unmerged").touch()
    for command in (f"{RUN} algo.level=1", "bellmark plot a"):
        message = run_cli(command, code=1).err
        assert f"{DATABASE} is damaged" in message
        assert "from a backup" in message
        assert "delete a/store:" in message
        assert read_files("a", "*.csv") == csvs
        assert DATABASE.read_bytes() == damaged

    shutil.copytree("a", "without_store", ignore=shutil.ignore_patterns("store"))
    assert bellmark.load("without_store").rows["seed"].nunique() == 4
    DATABASE.write_bytes(backup)
    assert "4 of 5 seeds are already" in run_cli(f"{RUN} seeds=5").err


def test_damage_during_a_run_is_rejected(run_cli, monkeypatch):
    run_cli(f"{RUN} seeds=2")
    csvs, value, export = (
        read_files("a", "*.csv"),
        read_first_value("estimate"),
        sweep_runner.export_checked_store,
    )

    def damage_then_export(*arguments):
        flip_stored_bit(DATABASE, value)
        export(*arguments)

    monkeypatch.setattr(sweep_runner, "export_checked_store", damage_then_export)
    assert "checksum" in run_cli(f"{RUN} seeds=3", code=1).err
    assert read_files("a", "*.csv") == csvs


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_format_1_store_is_compared_with_its_csvs_then_gains_a_checksum(run_cli, is_interrupted):
    shutil.copytree(FORMAT_1, "a")
    before, original = bellmark.load("a").rows, DATABASE.read_bytes()
    if is_interrupted:
        Path("a/store/unmerged").touch()
    flip_stored_bit(DATABASE, before["value"][0])
    assert "differ from a/results.csv" in run_cli(f"{RUN} seeds=1", code=1).err
    DATABASE.write_bytes(original)
    run_cli(f"{RUN} seeds=1")
    after = bellmark.load("a").where(algo="fedsarsa").rows
    assert after["value"].tolist() == before["value"].tolist()
    flip_stored_bit(DATABASE, before["value"][0])
    assert "checksum" in run_cli(f"{RUN} seeds=1", code=1).err


@pytest.mark.parametrize("damage", ["truncated", "bit"])
def test_damaged_job_store_is_named_and_its_seeds_are_recomputed(
    run_cli, read_results_bytes, damage
):
    run_cli(f"{RUN} seeds=4")
    expected, value = read_results_bytes("a"), read_first_value("estimate")
    Path("a").rename("complete")
    run_cli(f"{RUN} seed=2 seeds=2")
    csvs, job_store = read_files("a", "*.csv"), Path("a/store/jobs/job-0.sqlite")
    job_store.parent.mkdir()
    shutil.copy("complete/store/rows.sqlite", job_store)
    if damage == "bit":
        flip_stored_bit(job_store, value)
    else:
        os.truncate(job_store, 10_000)
    for command in (f"{RUN} seeds=4", "bellmark plot a"):
        message = run_cli(command, code=1).err
        assert f"{job_store} is damaged" in message
        assert "Delete that file" in message
    assert read_files("a", "*.csv") == csvs
    job_store.unlink()
    run_cli(f"{RUN} seeds=4")
    assert read_results_bytes("a") == expected


@pytest.mark.parametrize(
    "name",
    [
        *("store", "store/jobs", "store/states", "store/code", "store/logs", "figures", "tables"),
        "configs",
        *("store/rows.sqlite", "store/rows.sqlite-journal", "store/unmerged", "bellmark.lock"),
        *("store/jobs/job-0.progress", "compare.csv", "claims.csv", "figures/.automatic"),
        *(".compare.csv.partial", ".results.csv.partial", "figures/..automatic.partial"),
    ],
)
def test_nothing_is_written_through_a_symbolic_link(run_cli, working_directory, monkeypatch, name):
    monkeypatch.setattr(
        "bellmark.runner.figures.panel_figure.PanelFigure.save", lambda *_: None
    )  # For speed.
    run_cli(f"{RUN} algo.level=1,2 seeds=2")
    Path("a/store/unmerged").touch()
    link, target = Path("a", name), working_directory / "outside/target"
    target.parent.mkdir()
    if link.exists():
        link.rename(target)
    elif name in ("store/jobs", "store/states", "store/logs", "figures", "tables", "configs"):
        target.mkdir()
        (target / "thesis.json").write_text("unrelated")
    else:
        target.write_text("unrelated")
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(target)
    before = read_files("outside")
    cli.bellmark(["plot", "a"])
    cli.bellmark(["compare", "a"])
    is_rejected = name.startswith(("store", "configs")) or name in (
        "figures",
        "tables",
        "bellmark.lock",
    )
    message = run_cli(f"{RUN} seeds=3", code=int(is_rejected)).err
    assert (f"{link} is a symbolic link" in message) == is_rejected
    assert read_files("outside") == before


def test_out_itself_and_launcher_logs_may_be_symbolic_links(run_cli, working_directory):
    Path("elsewhere").mkdir()
    Path("a").symlink_to("elsewhere")
    run_cli(f"{RUN} seeds=1")
    Path("a/store/logs/launch").mkdir(parents=True)
    Path("a/store/logs/launch/submission.sh").symlink_to(working_directory / "constant.py")
    assert "1 of 2 seeds are already" in run_cli(f"{RUN} seeds=2").err


def test_interrupted_request_does_not_widen_the_next(run_cli, monkeypatch):
    run_interrupted(f"{RUN} seeds=100000", run_cli, monkeypatch)
    run_cli(f"{RUN} seeds=2")
    assert bellmark.load("a").runs[["seeds", "seeds_done"]].to_numpy().tolist() == [[2, 2]]


@pytest.mark.parametrize("keep", ["seeds", "summary"])
def test_seeds_finished_before_an_interruption_stay(run_cli, monkeypatch, read_results_bytes, keep):
    run_interrupted(f"{RUN} keep={keep} seeds=40", run_cli, monkeypatch, seed_limit=20)
    finished_count = bellmark.load("a").runs["seeds_done"].item()
    assert 2 < finished_count <= 20
    run_cli(f"{RUN} keep={keep} seeds=2")
    run_cli(f"{RUN.replace('out=a', 'out=b')} keep={keep} seeds={finished_count}")
    assert read_results_bytes("a") == read_results_bytes("b")


def write_mdp(name, reward=1, newline="\n"):
    table = f"state,action,next_state,probability,reward\ns,a,s,1,{reward}\n"
    Path(name).write_text(table, newline=newline)


def test_undoing_a_change_of_line_ends_restores_every_run(run_cli, read_results_bytes):
    command = f"{RUN} seeds=1 env=file env.path=m.csv env.horizon=2"
    write_mdp("m.csv")
    run_cli(f"{command} algo.level=1,2,3")
    expected = read_results_bytes("a")
    for newline in ("\r\n", "\n"):
        write_mdp("m.csv", newline=newline)
        run_cli(f"{command} algo.level=1")
    assert read_results_bytes("a") == expected


def test_run_is_restored_only_when_all_its_files_are(
    run_cli, constant_estimator_path, replace_text, read_results_bytes
):
    command = f"{RUN} seeds=1 env=file env.path=m.csv env.horizon=2"
    write_mdp("m.csv")
    run_cli(f"{command} algo.level=1,2,3")
    expected = read_results_bytes("a")
    write_mdp("m.csv", reward=5)
    replace_text(constant_estimator_path, "value = params", "value = 100 + params")
    run_cli(f"{command} algo.level=1")
    replace_text(constant_estimator_path, "100 + ", "")
    run_cli(f"{RUN} seeds=1")
    assert bellmark.load("a").runs["env"].tolist().count("file") == 0
    write_mdp("m.csv")
    run_cli(f"{command} algo.level=1")
    restored = bellmark.load("a").where(env="file").metric("estimate")
    assert restored["value"].tolist() == [2, 3, 4]
    assert read_results_bytes("a") != expected  # The run on the default environment stays too.


@pytest.mark.parametrize("damage", ["truncated", "empty", "bit", "stray copy"])
def test_damaged_snapshot_restarts_its_seed(run_cli, monkeypatch, damage):
    monkeypatch.setattr(worker, "MIN_SNAPSHOT_SECONDS", 0)
    run_cli(f"{LOOP} T=1000 out=a")
    (path,) = Path("a/store/states").iterdir()
    if damage == "bit":
        with np.load(path) as saved:
            value = saved["values"].ravel()[1]
        flip_stored_bit(path, value)
    elif damage == "stray copy":
        for name in (f"{path.stem} - Copy.npz", "notes.npz", f"._{path.name}"):
            shutil.copy(path, path.with_name(name))
    else:
        os.truncate(path, path.stat().st_size // 2 if damage == "truncated" else 0)
    positions, advance = [], BatchRun.advance

    def record_position(batch_run, end):
        positions.append(batch_run.position)
        advance(batch_run, end)

    monkeypatch.setattr(BatchRun, "advance", record_position)
    message = run_cli(f"{LOOP} T=3000 out=a").err
    expected = (999, False) if damage == "stray copy" else (0, True)
    assert (positions[0], f"{path} is damaged" in message) == expected
    run_cli(f"{LOOP} T=3000 out=b")
    resumed = bellmark.load("a").where(steps=3000).rows
    assert resumed["value"].tolist() == bellmark.load("b").rows["value"].tolist()


@pytest.mark.parametrize("has_line_counts", [True, False])
@pytest.mark.parametrize("name", ["runs.csv", "results.csv", "summary.csv"])
def test_truncated_csv_is_named_and_rewritten(run_cli, name, has_line_counts):
    command, path = f"{RUN} algo.level=1,2 keep=seeds,summary seeds=2", Path("a", name)
    run_cli(command)
    if not has_line_counts:
        Path("a/bellmark.json").write_text('{"format": 1}')
    lines = path.read_bytes().splitlines(keepends=True)
    for line_count in (0, len(lines) // 2, len(lines) - 1):
        path.write_bytes(b"".join(lines[:line_count]))
        assert f"{path} is not as Bellmark wrote it" in run_cli("bellmark plot a", code=1).err
    path.unlink()
    run_cli(command)
    assert path.read_bytes() == b"".join(lines)


@pytest.mark.parametrize(
    ("target", "error_name", "cause"),
    [
        ((os, "fsync"), "EROFS", "read-only"),
        ((os, "fsync"), "EACCES", "permissions"),
        ((fcntl, "flock"), "ENOLCK", "does not support file locks"),
        ((fcntl, "flock"), "ENOSYS", "does not support file locks"),
    ],
)
def test_file_system_error_names_its_cause(run_cli, monkeypatch, target, error_name, cause):
    def raise_os_error(*_):
        code = getattr(errno, error_name)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(*target, raise_os_error)
    message = run_cli(f"{RUN} seeds=1", code=1).err
    assert cause in message
    assert "space" not in message


def test_load_writes_nothing_and_shows_unmerged_work(run_cli, monkeypatch):
    run_cli(f"{RUN} seeds=2")
    run_interrupted(f"{RUN} seeds=40", run_cli, monkeypatch, seed_limit=20)
    # A copy taken during a transaction has the journal that a killed writer leaves.
    with open_store(OutputDirectory(Path("a")).database) as store:
        store._db.execute("PRAGMA cache_size = 1")
        store._db.execute("UPDATE blocks SET numbers = zeroblob(100000)")
        shutil.copytree("a", "killed")
    before = read_files("killed")
    assert Path("killed/store/rows.sqlite-journal") in before
    results = bellmark.load("killed")
    assert 2 < results.runs["seeds_done"].item() <= 20
    pd.testing.assert_frame_equal(results.rows, bellmark.load("a").rows)
    assert read_files("killed") == before
    run_cli(f"{RUN.replace('out=a', 'out=killed')} seeds=2")


def test_load_before_the_first_run_is_registered_reports_no_runs():
    directory = OutputDirectory(Path("a"))
    with directory.acquire_lock(), open_store(directory.database):
        directory.dirty_marker.touch()
        with pytest.raises(MissingResultsError, match="no runs yet"):
            bellmark.load("a")


def test_load_does_not_import_the_sweep_runner(working_directory):
    shutil.copytree(FORMAT_1, "a")
    Path("a/store/unmerged").touch()
    script = "import sys, bellmark; bellmark.load('a').rows; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "bellmark.runner.storage.store" in modules
    assert not {
        "bellmark.runner.execution.sweep_runner",
        "bellmark.runner.execution.job_files",
    } & set(modules)
