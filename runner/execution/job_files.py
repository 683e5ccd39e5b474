"""The parent's side of the file protocol with jobs. `job_main` is the child's side.

Each job has four files in store/jobs/. NAME.json is its specification, NAME.sqlite receives its
results, NAME.progress has the estimated seconds done, and it locks NAME.lock while it runs.
Deleting NAME.json cancels the job, on any machine. The jobs of one launch share a directory
STEM.inputs, which `job_inputs` writes.
"""

import json
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from bellmark.runner.execution.job_specs import JobSpec
from bellmark.runner.execution.progress import ProgressCallback
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.output_directory import OutputDirectory
from bellmark.runner.storage.store import ResultDatabase, read_store

_POLL_INTERVAL_SECONDS = 0.5


def make_stem(directory: OutputDirectory) -> Path:
    """Return a new prefix for the files of one launch, so that no job reads another's files."""
    return directory.jobs.resolve() / uuid.uuid4().hex[:8]


@contextmanager
def submit_job_specs(
    job_specs: list[JobSpec], stem: Path, report_progress: ProgressCallback
) -> Iterator[None]:
    """Write `job_specs` as STEM-0.json, STEM-1.json, ...

    Reports the progress of the jobs during the block, and cancels them when it ends.
    """
    for index, job_spec in enumerate(job_specs):
        with write_atomically(Path(f"{stem}-{index}.json")) as file:
            file.write(json.dumps(job_spec, default=str).encode())
    stop_event = threading.Event()

    def poll_progress() -> None:
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            with suppress(OSError, ValueError):  # A job may be writing its file.
                paths = stem.parent.glob("*.progress")
                report_progress(sum(float(path.read_text()) for path in paths))

    threading.Thread(target=poll_progress, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
        _cancel_jobs(stem.parent)


def merge_job_results(directory: OutputDirectory, store: ResultDatabase) -> None:
    """Cancel any running job, merge every job's results into `store`, and delete the job files."""
    _cancel_jobs(directory.jobs)
    wait_for_jobs(directory)
    for path in directory.job_stores:
        with read_store(path) as job_store:
            store.merge_from(job_store)
        path.unlink()
    for path in directory.jobs.glob("*.inputs"):
        shutil.rmtree(path)
    for path in directory.jobs.glob("*"):
        path.unlink(missing_ok=True)


def wait_for_jobs(directory: OutputDirectory) -> None:
    """Block until no job of `directory` holds its lock."""
    for path in directory.jobs.glob("*.lock"):
        with FileLock(path):
            pass


def count_unfinished_jobs(stem: Path) -> int:
    """Return the number of jobs of the launch `stem` that have not run all their batches."""
    return len(list(stem.parent.glob(f"{stem.name}-*.json")))


def _cancel_jobs(jobs_directory: Path) -> None:
    for path in jobs_directory.glob("*.json"):
        path.unlink(missing_ok=True)
