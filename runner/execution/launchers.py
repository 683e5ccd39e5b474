"""Starting a bounded number of jobs: through a Hydra launcher, or as processes on this machine."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override
from omegaconf import DictConfig
lazy from submitit import JobEnvironment

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.loading import unload_user_modules
from bellmark.runner.config.components import Component
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.overrides import format_override_value
from bellmark.runner.config.request import Request
from bellmark.runner.execution import job_files, job_main
from bellmark.runner.execution.job_inputs import is_portable, write_inputs
from bellmark.runner.execution.job_specs import build_job_spec
from bellmark.runner.execution.progress import ProgressCallback
from bellmark.runner.execution.provenance import snapshot_user_code
from bellmark.runner.execution.scheduling import SeedBatch, count_usable_cores
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.storage.output_directory import OutputDirectory
lazy from bellmark.runner.execution.slurm_queue import watch_queue

_DEFAULT_CLUSTER_JOB_COUNT = 32
#: These also limit a library that a job loads after it has started its workers.
_SINGLE_THREAD_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
#: The entry of a model that is an object. A job receives the model, and so needs no `build`.
_RECEIVED_MODEL_ENTRY = {"module": "bellmark.envs.mdp.model"}


@dataclass(frozen=True)
class Launcher:
    hydra: HydraAdapter
    hydra_overrides: list[str]
    #: The composed `hydra.launcher`.
    settings: DictConfig
    job_count: int
    #: Threads per job; None for as many cores as the cluster allocates.
    worker_count: int | None

    @property
    def parallelism(self) -> int:
        """The total number of threads, counting one per job if `worker_count` is None."""
        return self.job_count * (self.worker_count or 1)

    @property
    def is_slurm(self) -> bool:
        return "slurm" in self.settings["_target_"].lower()

    def get_timeout_warning(self, batches: list[SeedBatch]) -> str | None:
        """Return a warning if a job of `batches` is estimated to exceed `timeout_min`."""
        if not (timeout_minutes := self.settings.get("timeout_min")):
            return None
        core_count = self.settings.get("cpus_per_task") or self.worker_count or 1
        thread_count = min(core_count, self.worker_count or core_count)
        job_seconds = max(
            max(
                sum(batch.seconds for batch in shard) / thread_count,
                *(batch.seconds for batch in shard),
            )
            for shard in _split_into_shards(batches, self.job_count)
        )
        delay_seconds = self.settings.get("signal_delay_s", 0)
        attempt_count = 1 + self.settings.get("max_num_timeout", 0)
        if job_seconds <= (60 * timeout_minutes - delay_seconds) * attempt_count:
            return None
        return (
            f"The longest job needs about {job_seconds / 60:,.1f} min, but "
            f"hydra.launcher.timeout_min is {timeout_minutes}, and a job stops {delay_seconds} s "
            "before that. It then saves its state, and the same command resumes it. To finish in "
            "one command, raise timeout_min, max_num_timeout or jobs."
        )

    def run_batches(
        self,
        batches: list[SeedBatch],
        problems: ProblemCache,
        directory: OutputDirectory,
        report_progress: ProgressCallback,
    ) -> str | None:
        """Submit `batches` and wait for every job. Return a warning if any did not finish.

        The seeds of such a job stay missing. Raises `InputError` if Slurm rejects the submission.
        """
        stem = job_files.make_stem(directory)
        runs = {batch.run.key: batch.run for batch in batches}
        inputs = write_inputs(list(runs.values()), problems, directory, stem)
        get_metadata = partial(_get_relocated_metadata, directory=directory)
        job_specs = [
            build_job_spec(shard, self.worker_count, get_metadata, inputs)
            for shard in _split_into_shards(batches, self.job_count)
        ]
        log_directory = directory.store.resolve() / "logs" / stem.name
        arguments = [
            "-m",
            f"hydra.sweep.dir={_format_path(log_directory)}",
            *self.hydra_overrides,
            f"+stem={_format_path(stem)}",
            f"+shard=range({len(job_specs)})",
        ]
        with job_files.submit_job_specs(job_specs, stem, report_progress):
            cause = self._run_on_slurm(arguments) if self.is_slurm else self._run_hydra(arguments)
            job_files.wait_for_jobs(directory)
            if not (unfinished_count := job_files.count_unfinished_jobs(stem)):
                return None
        return (
            f"{unfinished_count} of {len(job_specs)} jobs ended early. Their finished seeds and "
            f"saved states are kept, and their logs are in {log_directory}.\n{cause}".strip()
        )

    def _run_on_slurm(self, arguments: list[str]) -> str:
        with watch_queue() as watcher:
            cause = self._run_hydra(arguments)
            if not watcher.array_ids:
                raise InputError(
                    f"No job was submitted to Slurm: {cause} "
                    "Check the hydra.launcher.* keys, and that this machine can run sbatch."
                )
            if cause:
                watcher.wait_for_tasks()
        return cause

    def _run_hydra(self, arguments: list[str]) -> str:
        """Run the jobs until all end or the launcher raises. Return the start of its error."""
        task = partial(_run_shard, uses_submitit="submitit" in self.settings["_target_"])
        try:
            with env_override({"HYDRA_FULL_ERROR": "1"}):  # Raise, and print no traceback.
                self.hydra.run_application(task, arguments)
        except Exception as error:
            if isinstance(error.__cause__, subprocess.CalledProcessError):
                return "sbatch printed the cause above."
            lines = str(error).strip().splitlines()[:2]
            return " ".join(lines) or type(error).__name__
        return ""


def select_launcher(request: Request) -> Launcher | None:
    """Return the launcher of the request's Hydra overrides, or None to run in this process.

    Raises `InputError` if there is no launcher but `jobs` or a `hydra.*` key is set, or if
    there is one and its jobs cannot receive an object.
    """
    overrides = request.hydra_overrides
    job_count, worker_count = request.options.jobs, request.options.workers
    settings = request.hydra.compose(overrides).hydra.launcher if overrides else None
    if settings is None or "basic" in settings._target_:
        for override in overrides:
            if not override.startswith("hydra/launcher="):
                raise InputError(
                    f"{override} would have no effect without hydra/launcher=NAME. "
                    "To choose the results directory, give out=DIR."
                )
        if job_count:
            raise InputError(
                f"jobs={job_count} needs a launcher: add hydra/launcher=NAME, or use workers."
            )
        return None
    _check_objects_are_portable(request)
    if "slurm" in settings._target_.lower():
        job_count = job_count or _DEFAULT_CLUSTER_JOB_COUNT
    else:
        core_count = min(worker_count or count_usable_cores(), count_usable_cores())
        job_count = job_count or core_count
        worker_count = max(1, core_count // job_count)
    return Launcher(
        hydra=request.hydra,
        hydra_overrides=overrides,
        settings=settings,
        job_count=job_count,
        worker_count=worker_count,
    )


def run_in_processes(
    batches: list[SeedBatch],
    directory: OutputDirectory,
    process_count: int,
    report_progress: ProgressCallback,
) -> None:
    """Run `batches` in up to `process_count` processes. Those that share a log stay together."""
    shards: list[list[SeedBatch]] = [[] for _ in range(process_count)]
    shard_seconds = [0.0] * process_count
    for _, group in itertools.groupby(batches, lambda batch: batch.input_key):
        index = shard_seconds.index(min(shard_seconds))
        for batch in group:
            shards[index].append(batch)
            shard_seconds[index] += batch.seconds
    stem = job_files.make_stem(directory)
    object_runs = {
        batch.run.key: batch.run for batch in batches if batch.run.spec.schema.env.source
    }
    inputs = write_inputs(list(object_runs.values()), ProblemCache(), directory, stem)
    job_specs = [build_job_spec(shard, 1, _get_metadata, inputs) for shard in shards if shard]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | _SINGLE_THREAD_VARIABLES
    with job_files.submit_job_specs(job_specs, stem, report_progress), ExitStack() as stack:
        processes = []
        for index in range(len(job_specs)):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", job_main.__name__, f"{stem}-{index}"],
                stdin=subprocess.PIPE,
                env=variables,
                start_new_session=True,
            )
            processes.append(stack.enter_context(process))
        for process in processes:
            process.wait()


def _run_shard(config: DictConfig, uses_submitit: bool) -> None:
    unload_user_modules()  # A launcher may reuse the process of an earlier command.
    requeue_signal = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"] if uses_submitit else None
    with env_override(_SINGLE_THREAD_VARIABLES):
        job_main.run_job(Path(f"{config.stem}-{config.shard}"), requeue_signal)


def _split_into_shards(batches: list[SeedBatch], shard_count: int) -> list[list[SeedBatch]]:
    """Return contiguous shards of equal cost, as adjacent batches share instances and logs."""
    seconds_per_shard = sum(batch.seconds for batch in batches) / shard_count
    cumulative_seconds = 0.0
    shards: dict[int, list[SeedBatch]] = {}
    for batch in batches:
        index = int((cumulative_seconds + batch.seconds / 2) / seconds_per_shard)
        shards.setdefault(index, []).append(batch)
        cumulative_seconds += batch.seconds
    return list(shards.values())


def _check_objects_are_portable(request: Request) -> None:
    for key, values in request.axes.items():
        for value in values:
            if isinstance(value, NamedObject) and not is_portable(value):
                raise InputError(
                    f"{key}={value} is an object of this program, which a launcher's jobs cannot "
                    f"receive; expected a file, or a model. Save it and give its path as {key}, "
                    "or omit hydra/launcher."
                )


def _get_metadata(component: Component) -> dict[str, Any]:
    return _RECEIVED_MODEL_ENTRY if component.source else component.metadata


def _get_relocated_metadata(component: Component, directory: OutputDirectory) -> dict[str, Any]:
    """Point a user's component at its copy in `directory`, which later edits do not affect."""
    if component.source or not component.user_source_hashes:
        return _get_metadata(component)
    copy_directory = snapshot_user_code(component.module, directory).resolve().parent
    return component.metadata | {
        "module": component.module.__file__,
        "copy_directory": copy_directory,
    }


def _format_path(path: Path) -> str:
    """Return `path` as an override value in which `${` starts no interpolation."""
    return format_override_value(str(path).replace("${", r"\${"))
