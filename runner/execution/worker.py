"""Running one batch of seeds in short slices, between which it can be saved or cancelled."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
lazy import pyarrow as pa

from bellmark.algorithms.common import q_tables
from bellmark.algorithms.common.batch_run import BatchResult, BatchRun
from bellmark.algorithms.common.checkpoints import compute_checkpoint_steps
from bellmark.algorithms.common.family import Task
from bellmark.runner.execution.run_control import RunControl
from bellmark.runner.execution.scheduling import SeedBatch
from bellmark.runner.execution.snapshots import SnapshotStore
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.planning.validation import ValidatedRun
from bellmark.runner.storage.records import ResultBlock, TablePart

SNAPSHOT_INTERVAL_SECONDS = 60.0
#: A final state is saved if a seed's estimated time is at least this, per MB of state above 1 MB.
MIN_SNAPSHOT_SECONDS = 2.0
_SLICE_SECONDS = 0.1


def should_save_final_state(run: ValidatedRun) -> bool:
    """Return whether continuing `run` under a larger budget would justify the disk space."""
    is_long = run.cost.seconds >= MIN_SNAPSHOT_SECONDS * max(1, run.cost.memory / 1e6)
    return is_long and run.spec.schema.family.budget_key is not None


class CancelledError(Exception):
    """The stop event was set, and the batch has saved a snapshot."""


@dataclass(frozen=True)
class WorkerResult:
    block: ResultBlock
    table_parts: list[TablePart]
    #: A snapshot to delete once `block` is committed.
    obsolete_snapshot: Path | None


@dataclass
class Worker:
    """The state of one thread that runs batches."""

    problems: ProblemCache
    snapshots: SnapshotStore
    control: RunControl
    #: The estimated seconds of the work done so far.
    progress_seconds: float = 0.0
    _compiled_algorithms: set[ModuleType] = field(default_factory=set)
    _start_cpu_time: float = 0.0
    _save_request_count: int = 0
    _obsolete_snapshot: Path | None = None

    def run_batch(self, batch: SeedBatch) -> WorkerResult:
        """Run `batch` to its end. Raises `CancelledError` on an earlier stop request."""
        run = batch.run
        initial_progress = self.progress_seconds
        self._obsolete_snapshot = None
        try:
            task = self.problems.build_task(run.spec, run.instance_hash)
            self._start_cpu_time = time.thread_time()
            result = self._run_task(batch, task)
        finally:
            self.progress_seconds = initial_progress + batch.seconds
        block = ResultBlock(
            seeds=(batch.seeds,),
            seconds=time.thread_time() - self._start_cpu_time,
            notes=Counter(message for _, message in set(result.warnings)),
            metrics=result.metric_names,
            steps=result.steps,
            values=result.values,
        )
        if run.spec.recording.keep == "summary" and block.seeds == run.seeds:
            block = block.summarise()
        table_parts = [
            TablePart(name=name, seed=seed, arrow_stream=_serialise_table(columns))
            for seed, name, columns in result.tables
        ]
        return WorkerResult(
            block=block, table_parts=table_parts, obsolete_snapshot=self._obsolete_snapshot
        )

    def _run_task(self, batch: SeedBatch, task: Task[Any, Any]) -> BatchResult:
        run = batch.run
        family, recording = run.spec.schema.family, run.spec.recording
        checkpoints, spacing = recording.checkpoints, recording.checkpoint_spacing
        phase_lengths = family.get_phase_lengths(task)
        saves_final_state = should_save_final_state(run) and len(phase_lengths) == 1
        batch_run = family.start_batch(
            task, batch.seeds, checkpoints, spacing, fine=saves_final_state
        )
        if batch_run is None:
            return family.run(task, batch.seeds, checkpoints, spacing)
        required_steps = batch_run.steps
        if saves_final_state:
            required_steps = compute_checkpoint_steps(phase_lengths, checkpoints, spacing)
        self.snapshots.restore(run, batch_run, required_steps)
        if batch_run.position:
            self._obsolete_snapshot = self.snapshots.get_path(run, batch_run)
            self.progress_seconds += batch.seconds * batch_run.position / batch_run.budget
        if task.algorithm not in self._compiled_algorithms:  # Exclude compilation from `seconds`.
            batch_run.advance(batch_run.position + 1)
            self._compiled_algorithms.add(task.algorithm)
            self._start_cpu_time = time.thread_time()
        if saves_final_state:
            self._advance_in_slices(batch, batch_run, batch_run.budget - 1)
            self.snapshots.save(run, batch_run)
            self._obsolete_snapshot = None
        self._advance_in_slices(batch, batch_run, batch_run.budget)
        result = batch_run.get_result()
        if run.saves_tables:
            _add_q_tables(result, batch_run)
        if saves_final_state:
            values = result.values[:, np.isin(result.steps, required_steps)]
            return replace(result, steps=required_steps, values=values)
        return result

    def _advance_in_slices(self, batch: SeedBatch, batch_run: BatchRun, end: int) -> None:
        step_seconds = batch.seconds / batch_run.budget
        # The estimate may be far too low for a user's algorithm, so slices start short.
        min_stride = stride = _SLICE_SECONDS / 10 / step_seconds
        if stride < end - batch_run.position:
            stride = 0  # A slice of one step measures the overhead of a call.
        save_time = time.monotonic()
        min_duration = math.inf
        while batch_run.position < end:
            is_stopped = self.control.stop_event.is_set()
            if (
                is_stopped
                or self._save_request_count != self.control.save_request_count
                or time.monotonic() - save_time > SNAPSHOT_INTERVAL_SECONDS
            ):
                self._save_request_count = self.control.save_request_count
                self._obsolete_snapshot = self.snapshots.save(batch.run, batch_run)
                save_time = time.monotonic()
                if is_stopped:
                    raise CancelledError
            step_count = min(end - batch_run.position, int(stride) + 1)
            start_time = time.monotonic()
            batch_run.advance(batch_run.position + step_count)
            self.progress_seconds += step_count * step_seconds
            duration = time.monotonic() - start_time + 1e-9
            min_duration = min(min_duration, duration)
            target_duration = max(_SLICE_SECONDS, 4 * min_duration)
            stride = max(min_stride, step_count * min(4.0, target_duration / duration))
            min_stride = 0


def _add_q_tables(result: BatchResult, batch_run: BatchRun) -> None:
    family: Any = batch_run.family
    layout = family.get_q_layout(batch_run.task)
    index_columns = q_tables.build_index_columns(layout)
    tables = family.iter_q_tables(batch_run.task, batch_run.state)
    for seed, table in zip(batch_run.seeds, tables, strict=True):
        columns = index_columns | q_tables.build_value_columns(layout, table)
        result.tables.append((seed, q_tables.TABLE_NAME, columns))


def _serialise_table(columns: Mapping[str, Any]) -> bytes:
    table = pa.table(dict(columns))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
