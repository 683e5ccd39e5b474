"""Running batches on threads, and storing each result as it arrives."""

import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from bellmark.runner.config.error_messages import format_error
from bellmark.runner.execution.progress import ProgressCallback
from bellmark.runner.execution.run_control import RunControl, handle_signals
from bellmark.runner.execution.scheduling import SeedBatch
from bellmark.runner.execution.snapshots import SnapshotStore
from bellmark.runner.execution.worker import CancelledError, Worker, WorkerResult
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.storage.store import ResultDatabase

_COMMIT_INTERVAL_SECONDS = 0.5
#: Shorter batches that hold the GIL are slower on several threads, which contend for it.
_MIN_THREADED_SECONDS = 0.02


def run_in_threads(
    batches: list[SeedBatch],
    store: ResultDatabase,
    problems: ProblemCache,
    snapshots: SnapshotStore,
    worker_count: int,
    report_progress: ProgressCallback,
    control: RunControl | None = None,
) -> None:
    """Run `batches` on up to `worker_count` threads, and commit their results to `store`.

    The error of a failed run is stored, and the other runs continue. On SIGINT or SIGTERM the
    running batches save snapshots, and then `KeyboardInterrupt` is raised.
    """
    control = control or RunControl()
    stop_event = control.stop_event
    pending_batches = iter(batches)
    failed_keys = set()
    # Holds a batch with its result or its error message, and None when a thread exits.
    results: queue.Queue[tuple[SeedBatch, WorkerResult | str] | None] = queue.Queue(256)
    if all(batch.holds_gil and batch.seconds < _MIN_THREADED_SECONDS for batch in batches):
        worker_count = 1
    workers = [Worker(problems, snapshots, control) for _ in range(min(worker_count, len(batches)))]

    def run_worker(worker: Worker) -> None:
        try:
            threadpool_limits(1, user_api="openmp")  # OpenMP's limit applies to one thread.
            while not stop_event.is_set() and (batch := next(pending_batches, None)):
                try:
                    if batch.run.key not in failed_keys:
                        results.put((batch, worker.run_batch(batch)))
                except CancelledError:
                    break
                except (Exception, SystemExit) as error:
                    failed_keys.add(batch.run.key)
                    results.put((batch, format_error(error)))
        finally:
            results.put(None)

    obsolete_snapshots: list[Path] = []

    def commit_results() -> None:
        store.commit()
        while obsolete_snapshots:
            obsolete_snapshots.pop().unlink(missing_ok=True)

    handlers: dict[int, Callable[[], None]] = {
        signal.SIGINT: stop_event.set,
        signal.SIGTERM: control.handle_sigterm,
    }
    with handle_signals(handlers), _configure_threading():
        for worker in workers:
            threading.Thread(target=run_worker, args=(worker,), daemon=True).start()
        thread_count = len(workers)
        commit_time = last_active_time = time.monotonic()
        try:
            while (
                thread_count
                and time.monotonic() - last_active_time < control.shutdown_timeout_seconds
            ):
                try:
                    if item := results.get(timeout=0.05):
                        batch, result = item
                        obsolete_snapshots += _store_result(store, batch, result)
                    else:
                        thread_count -= 1
                except queue.Empty:
                    pass
                if time.monotonic() - commit_time > _COMMIT_INTERVAL_SECONDS:
                    commit_results()
                    report_progress(sum(worker.progress_seconds for worker in workers))
                    commit_time = time.monotonic()
                if not stop_event.is_set():
                    last_active_time = time.monotonic()
            commit_results()
            is_interrupted = stop_event.is_set()
        finally:
            stop_event.set()
    if is_interrupted:
        raise KeyboardInterrupt


def run_inline(
    batches: list[SeedBatch],
    store: ResultDatabase,
    problems: ProblemCache,
    snapshots: SnapshotStore,
) -> None:
    """Run `batches` in this thread. Errors propagate with their tracebacks."""
    worker = Worker(problems, snapshots, RunControl())
    for batch in batches:
        _store_result(store, batch, worker.run_batch(batch))
        store.commit()


def _store_result(
    store: ResultDatabase, batch: SeedBatch, result: WorkerResult | str
) -> list[Path]:
    """Store a result or an error message, and return the snapshots to delete after the commit."""
    run = batch.run
    if isinstance(result, str):
        store.record_error(run.key, result)
        return []
    if run.has_stored_rows:
        store.add_table_parts(run.key, result.table_parts)
    else:
        store.add_block(run.key, result.block, result.table_parts)
        if run.spec.recording.keep == "summary" and not result.block.is_summary:
            store.summarise_run(run.key, run.seeds)
    return [result.obsolete_snapshot] if result.obsolete_snapshot else []


@contextmanager
def _configure_threading() -> Iterator[None]:
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)  # A compiled loop that returns must not wait 5 ms for the GIL.
    try:
        with threadpool_limits(1):  # One BLAS thread keeps sums reproducible.
            yield
    finally:
        sys.setswitchinterval(previous_interval)
