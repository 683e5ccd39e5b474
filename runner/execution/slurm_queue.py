"""Following submitted Slurm jobs with `squeue`.

Hydra's launcher raises at the first task that has no result, while others may still be queued.
submitit's own watcher reads `sacct`: it takes a suspended task for a finished one, and waits
forever for a killed task on a cluster without accounting. This replaces `SlurmJob.watcher`.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from submitit.core.core import InfoWatcher
from submitit.slurm.slurm import SlurmJob

_SQUEUE_COMMAND = ["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%F %T"]
_MAX_POLL_INTERVAL_SECONDS = 30
#: A task that is requeued after one of these events is listed as COMPLETING, then as PENDING.
_FINAL_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_FINAL_STATES |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}


class QueueWatcher(InfoWatcher):
    """Reports a task as done once every task of its array has ended."""

    def __init__(self) -> None:
        super().__init__(delay_s=_MAX_POLL_INTERVAL_SECONDS)
        self.array_ids: set[str] = set()
        #: An array that was never listed may be on another cluster, so it does not count as ended.
        self._listed_ids: set[str] = set()
        self._active_ids: set[str] = set()

    def register_job(self, job_id: str) -> None:
        super().register_job(job_id)
        self.array_ids.add(job_id.partition("_")[0])

    def update(self) -> None:
        # Variables such as SQUEUE_PARTITION would hide jobs.
        variables = {key: value for key, value in os.environ.items() if "SQUEUE_" not in key}
        result = subprocess.run(_SQUEUE_COMMAND, capture_output=True, text=True, env=variables)
        self._last_status_check = time.time()
        if result.returncode == 0:  # A busy controller times out, and the next poll retries.
            rows = [line.partition(" ") for line in result.stdout.splitlines()]
            self._active_ids = {job_id for job_id, _, state in rows if state not in _FINAL_STATES}
            self._listed_ids |= {job_id for job_id, _, _ in rows}

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        self.update_if_long_enough(mode)
        ended_ids = self._listed_ids - self._active_ids
        return "ENDED" if job_id.partition("_")[0] in ended_ids else "UNKNOWN"

    def wait_for_tasks(self) -> None:
        """Block until the queue lists no submitted task as pending, running or suspended."""
        self.update()
        while self.array_ids & self._active_ids:
            time.sleep(1)
            self.update_if_long_enough("standard")


@contextmanager
def watch_queue() -> Iterator[QueueWatcher]:
    """Yield the watcher of the jobs that submitit submits during the block."""
    job_class: Any = SlurmJob
    previous_watcher, job_class.watcher = job_class.watcher, QueueWatcher()
    try:
        yield job_class.watcher
    finally:
        job_class.watcher = previous_watcher
