"""Dividing the missing seeds into batches that balance the load and share their inputs."""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from bellmark.envs.support.memory import get_memory_limit
from bellmark.runner.execution.job_inputs import is_portable
from bellmark.runner.execution.snapshots import SnapshotStore
from bellmark.runner.planning.validation import ValidatedRun, list_objects
from bellmark.runner.storage.seed_ranges import SeedRanges, count_seeds, subtract_ranges

_MAX_BATCH_SECONDS = 10.0
_MIN_BATCH_SECONDS = 0.005
_MAX_BATCH_BYTES = 100e6
_BATCH_OVERHEAD_SECONDS = 2e-4


class SeedBatch(NamedTuple):
    """The unit of work: consecutive seeds of one run."""

    run: ValidatedRun
    seeds: range

    @property
    def seconds(self) -> float:
        """The estimated CPU time."""
        return self.run.cost.seconds * len(self.seeds) + _BATCH_OVERHEAD_SECONDS

    @property
    def input_key(self) -> tuple[str, str, int]:
        """Equal for batches of estimators that share a simulated log."""
        return self.run.spec.instance_key, repr(self.run.spec.settings), self.seeds.start

    @property
    def holds_gil(self) -> bool:
        return self.run.spec.schema.family.holds_gil

    @property
    def prefers_process(self) -> bool:
        """Whether a process is faster than a thread, and can receive the run's inputs.

        A log from a file stays in this process, which has already read it.
        """
        is_parallel = self.holds_gil and self.run.is_stochastic
        return is_parallel and all(map(is_portable, list_objects(self.run.spec)))


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and Slurm allow this process."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        core_count = len(process.cpu_affinity())
    else:
        core_count = os.cpu_count() or 1
    return min(core_count, int(os.environ.get("SLURM_CPUS_PER_TASK", core_count)))


def choose_worker_count(
    requested_count: int | None, runs: list[ValidatedRun], overhead_bytes: float = 0
) -> int:
    """Return `requested_count`, or all cores, limited by the usable cores and by memory.

    Each worker needs `overhead_bytes` and the memory of the largest of `runs`.
    """
    worker_bytes = overhead_bytes + max((run.cost.memory for run in runs), default=1.0)
    core_count = count_usable_cores()
    memory_bound = int(get_memory_limit() / max(worker_bytes, 1.0))
    return max(1, min(requested_count or core_count, core_count, memory_bound))


def schedule_batches(
    runs: list[ValidatedRun],
    missing_seeds: dict[str, SeedRanges],
    snapshots: SnapshotStore,
    parallelism: int,
) -> list[SeedBatch]:
    """Return the batches of `missing_seeds`, by run key, in execution order.

    `parallelism` is the total number of threads. Seeds that share a snapshot stay in one batch.
    """
    runs = [run for run in runs if run.key in missing_seeds]
    total_seconds = sum(run.cost.seconds * count_seeds(missing_seeds[run.key]) for run in runs)
    batches = []
    for run in runs:
        unscheduled_seeds = missing_seeds[run.key]
        for seeds in snapshots.find_paths(run):
            if not subtract_ranges((seeds,), unscheduled_seeds):
                batches.append(SeedBatch(run, seeds))
                unscheduled_seeds = subtract_ranges(unscheduled_seeds, [seeds])
        for seeds in unscheduled_seeds:
            batches += _split_seeds(run, seeds, total_seconds, parallelism)
    return sorted(batches, key=lambda batch: batch.input_key)


def _split_seeds(
    run: ValidatedRun, seeds: range, total_seconds: float, parallelism: int
) -> Iterator[SeedBatch]:
    seconds = run.cost.seconds * len(seeds)
    batch_count = max(
        math.ceil(seconds / _MAX_BATCH_SECONDS),
        math.ceil(run.cost.memory * len(seeds) / _MAX_BATCH_BYTES),
        math.ceil(len(seeds) / run.spec.schema.family.max_batch),
    )
    if seconds > max(total_seconds / (16 * parallelism), _MIN_BATCH_SECONDS * parallelism):
        # Up to 8 batches of at least 0.25 s per thread, so that a slow core causes little delay.
        batch_count = parallelism * max(
            math.ceil(batch_count / parallelism), min(8, int(4 * seconds / parallelism))
        )
    batch_count = min(batch_count, len(seeds))
    for index in range(batch_count):
        start = len(seeds) * index // batch_count
        stop = len(seeds) * (index + 1) // batch_count
        yield SeedBatch(run, seeds[start:stop])
