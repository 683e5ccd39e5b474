import signal
from pathlib import Path

import pandas as pd
import pytest

import bellmark
from bellmark.envs.support.errors import InputError
from bellmark.runner.execution import launchers, scheduling, sweep_runner

SWEEP = "run -m algo=fedsarsa,constant.py env=garnet agents=1,3 T=200 seeds=6 figures=false"


def test_joblib_gives_the_same_bytes_from_a_bounded_number_of_jobs(
    run_cli, spawn_cli, constant_estimator_path, read_results_bytes
):
    run_cli(f"{SWEEP} keep=seeds,summary out=local")
    process = spawn_cli(f"{SWEEP} keep=seeds,summary hydra/launcher=joblib jobs=2 out=launched")
    assert process.wait() == 0, process.stderr.read()
    assert read_results_bytes("launched") == read_results_bytes("local")
    (logs,) = Path("launched/store/logs").iterdir()
    assert sorted(path.name for path in logs.iterdir() if path.is_dir()) == ["0", "1"]


def test_estimators_in_processes_give_the_same_bytes(
    run_cli, constant_estimator_path, replace_text, monkeypatch, read_results_bytes
):
    replace_text(
        constant_estimator_path,
        "    value =",
        "    Path(f\"{__import__('os').getpid()}.pid\").touch()\n    value =",
    )
    monkeypatch.setattr(sweep_runner, "_MIN_SUBPROCESS_SECONDS", 0)
    monkeypatch.setattr(scheduling, "count_usable_cores", lambda: 2)
    for workers in (1, 2):
        result = run_cli(
            f"{SWEEP} algo.level=1,13 algo.slope=1 workers={workers} out={workers}", code=1
        )
        assert "unlucky level" in result.err
    assert read_results_bytes("2") == read_results_bytes("1")
    assert len(list(Path().glob("*.pid"))) == 1 + 2


@pytest.mark.skipif(scheduling.count_usable_cores() < 2, reason="One core needs no processes.")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_processes_end_with_their_command(
    spawn_cli, constant_estimator_path, wait_until, stop_signal
):
    process = spawn_cli("run algo=constant.py seeds=1e4 episodes=2e5 workers=2 out=a")
    jobs = Path("a/store/jobs")
    wait_until(
        lambda: sum(float(path.read_text() or 0) > 0 for path in jobs.glob("*.progress")) == 2
    )
    process.send_signal(stop_signal)
    assert "Traceback" not in process.communicate()[1]  # Its processes hold these pipes too.
    assert 0 < bellmark.load("a").runs["seeds_done"].item() < 1e4


def test_a_failure_inside_a_job_is_listed(spawn_cli, constant_estimator_path):
    process = spawn_cli(
        "run -m algo=constant.py algo.level=12,13 hydra/launcher=joblib jobs=1 out=a"
    )
    assert process.wait() == 1
    assert "unlucky level" in process.stderr.read()
    assert set(pd.read_csv("a/results.csv")["algo.level"]) == {12}


@pytest.mark.parametrize(
    ("overrides", "has_warning"),
    [
        ("jobs=1", True),
        ("jobs=8", False),
        ("jobs=1 hydra.launcher.cpus_per_task=8", False),
        ("jobs=1 hydra.launcher.max_num_timeout=7", False),
        ("jobs=8 hydra.launcher.signal_delay_s=590", True),
    ],
)
def test_timeout_warning_precedes_submission(run_cli, monkeypatch, overrides, has_warning):
    def reject_submission(*_):
        raise InputError("Not submitted.")

    monkeypatch.setattr(launchers.Launcher, "run_batches", reject_submission)
    monkeypatch.setattr(
        scheduling.SeedBatch, "seconds", property(lambda batch: 300 * len(batch.seeds))
    )
    result = run_cli(
        "run algo=fedsarsa env=garnet T=1e9 seeds=8 hydra/launcher=submitit_slurm "
        f"hydra.launcher.timeout_min=10 {overrides} out=a",
        code=1,
    )
    assert "Not submitted." in result.err
    assert ("timeout_min is 10" in result.err) == has_warning
