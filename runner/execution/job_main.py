"""The child's side of the file protocol that `job_files` describes."""

import json
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from bellmark.runner.execution.job_inputs import JobProblemCache
from bellmark.runner.execution.job_specs import JobSpec, load_batches
from bellmark.runner.execution.run_control import RunControl, handle_signals
from bellmark.runner.execution.scheduling import SeedBatch, choose_worker_count
from bellmark.runner.execution.snapshots import SnapshotStore
from bellmark.runner.execution.thread_pool import run_in_threads
from bellmark.runner.storage.store import ResultDatabase, open_store

#: Below the 30 s that Slurm leaves by default between SIGTERM and SIGKILL.
_REQUEUE_TIMEOUT_SECONDS = 20.0


def run_job(stem: Path, requeue_signal: signal.Signals | None = None) -> None:
    """Run the job whose files are `stem` plus a suffix, until it finishes or is cancelled.

    With `requeue_signal`, the job follows submitit's protocol, in which returning reports success.
    On SIGTERM it saves and continues, until Slurm kills or requeues it. On `requeue_signal` it
    saves and stops, and then submitit's handler requeues it or raises.
    """
    control = RunControl(ignores_sigterm=requeue_signal is not None)
    is_requeue_requested = False

    def request_requeue() -> None:
        nonlocal is_requeue_requested
        is_requeue_requested = True
        control.shutdown_timeout_seconds = _REQUEUE_TIMEOUT_SECONDS
        control.stop_event.set()

    with (
        FileLock(stem.with_suffix(".lock")),
        handle_signals({requeue_signal: request_requeue} if requeue_signal else {}),
        suppress(KeyboardInterrupt),
    ):
        _run_batches(stem, control)
    if requeue_signal and is_requeue_requested and stem.with_suffix(".json").exists():
        signal.raise_signal(requeue_signal)


def _run_batches(stem: Path, control: RunControl) -> None:
    spec_path = stem.with_suffix(".json")

    def report_progress(seconds: float) -> None:
        stem.with_suffix(".progress").write_text(str(seconds))
        if not spec_path.exists():
            control.stop_event.set()

    if not spec_path.exists():
        return
    job_spec: JobSpec = json.loads(spec_path.read_bytes())
    os.chdir(job_spec["working_directory"])
    models = {run["run_id"]: run["inputs"]["model"] for run in job_spec["runs"].values()}
    with (
        open_store(stem.with_suffix(".sqlite")) as store,
        closing(JobProblemCache(models)) as problems,
    ):
        batches, errors = load_batches(job_spec)
        for key, message in errors.items():
            store.record_error(key, message)
        batches = _drop_finished_batches(batches, store)
        runs = [batch.run for batch in batches]
        worker_count = choose_worker_count(job_spec["worker_count"], runs)
        snapshots = SnapshotStore(stem.parents[1] / "states")
        run_in_threads(batches, store, problems, snapshots, worker_count, report_progress, control)
    spec_path.unlink(missing_ok=True)


def _drop_finished_batches(batches: list[SeedBatch], store: ResultDatabase) -> list[SeedBatch]:
    """A job that the cluster has requeued has already stored some of its batches."""
    missing_seeds = store.find_missing_seeds({batch.run.key: batch.run.seeds for batch in batches})
    return [
        batch
        for batch in batches
        if any(batch.seeds.start in seeds for seeds in missing_seeds.get(batch.run.key, ()))
    ]


def _run_until_parent_exits(stem: Path) -> None:
    def cancel_at_end_of_input() -> None:
        os.read(0, 1)  # The parent writes nothing, so this returns when it exits.
        stem.with_suffix(".json").unlink(missing_ok=True)

    threading.Thread(target=cancel_at_end_of_input, daemon=True).start()
    run_job(stem)


if __name__ == "__main__":
    _run_until_parent_exits(Path(sys.argv[1]))
