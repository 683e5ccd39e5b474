"""Executing a request: plan, validate, run the missing seeds, and export the CSVs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory_sources import PROCESS_BYTES
from bellmark.runner.config import catalog
from bellmark.runner.config.request import Request
from bellmark.runner.execution import command_record, job_files, launchers, provenance
from bellmark.runner.execution.missing_tables import plan_missing_tables
from bellmark.runner.execution.progress import ProgressCallback, open_progress_bar
from bellmark.runner.execution.scheduling import SeedBatch, choose_worker_count, schedule_batches
from bellmark.runner.execution.snapshots import SnapshotStore
from bellmark.runner.execution.thread_pool import run_in_threads, run_inline
from bellmark.runner.execution.worker import should_save_final_state
from bellmark.runner.planning.config_export import export_config
from bellmark.runner.planning.expansion import expand_sweeps
from bellmark.runner.planning.key_checks import format_unused_key
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.planning.run_spec import RunSpec
from bellmark.runner.planning.validation import ValidatedPlan, ValidatedRun, validate_runs
from bellmark.runner.storage.output_directory import OutputDirectory, create_timestamped_directory
from bellmark.runner.storage.preset_labels import update_preset_labels
from bellmark.runner.storage.seed_ranges import SeedRanges, count_seeds, merge_ranges
from bellmark.runner.storage.selections import (
    TUNING_CSV_NAME,
    Selection,
    export_tuning_csv,
    read_selections,
    write_selections,
)
from bellmark.runner.storage.store import ResultDatabase
lazy from bellmark.runner.analysis.results import Results
lazy from bellmark.runner.reporting import terminal
lazy from bellmark.runner.reporting.tuning import format_budget_warnings
lazy from bellmark.runner.storage.csv_files import MissingResultsError
lazy from bellmark.runner.storage.store_checks import (
    export_checked_store,
    open_checked_store,
    read_checked_store,
)
lazy from bellmark.runner.tuning.tuner import Tuner

#: Disk use of one row in results.csv and the store together.
_ROW_BYTES = 110
#: Disk use of one run apart from its rows.
_RUN_BYTES = 2500
_MAX_WARNINGS = 8
#: With less estimated work, starting processes costs more time than it saves.
_MIN_SUBPROCESS_SECONDS = 4.0

#: Selects further runs from finished ones: a stage of tuning, or an experiment's `follow_up`.
type FollowUp = Callable[[Results], list[RunSpec]]


class SweepRunner:
    """The validated runs of `request`. Nothing is written until `execute`.

    `log` receives warnings and status messages. Raises `InputError` if the request cannot run.
    """

    def __init__(self, request: Request, log: Callable[[str], None]) -> None:
        self.request = request
        self.launcher = launchers.select_launcher(request)
        out = request.options.out
        #: Without `out`, None until `execute` creates a directory.
        self.directory = OutputDirectory(Path(out).expanduser()) if out else None
        self._log = log
        for message in request.hydra.find_collisions().values():
            log(message)
        self._problems = ProblemCache()
        #: None unless a sweep is tuned.
        self.tuner: Tuner | None = None
        #: The runs of the results directory. `execute` adds those that follow-ups select.
        self.runs: list[ValidatedRun] = []
        #: The estimated bytes that the runs will add.
        self.disk_bytes = 0.0
        self._tuning_runs: list[ValidatedRun] = []
        #: Runs with the cost of those that tuning will select.
        self._placeholder_runs: list[ValidatedRun] = []
        self._record_paths: dict[OutputDirectory, Path] = {}
        self._logged_warnings: set[str] = set()
        self._plan_request()

    def execute(self) -> OutputDirectory:
        """Run the seeds that the directory lacks, and return it. runs.csv lists failed runs."""
        algorithm = (self.runs or self._tuning_runs)[0].spec.schema.algorithm
        self.directory = directory = self.directory or create_timestamped_directory(
            "_".join(self.request.experiments) or algorithm.name.removesuffix(".py")
        )
        with directory.acquire_lock(), open_checked_store(directory) as store:
            selections = read_selections(directory)
            self._run_stage(self.runs, self.runs, directory, store)
            if self.tuner:
                selections = self._run_tuning(self.tuner, selections, directory, store)
            for experiment in self.request.experiments:
                follow_up = partial(self._select_experiment_runs, experiment)
                runs = self._plan_follow_up(follow_up, directory, directory)
                self.runs += runs
                self._run_stage(runs, self.runs, directory, store)
            if selections:
                self._export_selections(selections, directory, store)
        return directory

    def count_pending_seeds(self) -> dict[ValidatedRun, int]:
        """Return the number of seeds still to run, for the planned runs and for placeholders."""
        directory = self._get_planning_directory()
        return (
            _count_missing_seeds(self.runs, directory)
            | _count_missing_seeds(self._tuning_runs, directory.tuning)
            | {run: count_seeds(run.seeds) for run in self._placeholder_runs}
        )

    def _get_planning_directory(self) -> OutputDirectory:
        return self.directory or OutputDirectory(Path("outputs", "new"))

    def _plan_request(self) -> None:
        options, keys = self.request.options, list(self.request.axes)
        directory = self._get_planning_directory()
        sweeps = self.request.build_sweeps()
        specs = expand_sweeps(sweeps, self.request.registry, keys)
        tuned_sweeps = [sweep for sweep in sweeps if options.tune or sweep.is_tuned]
        if not tuned_sweeps:
            for key, value in vars(options).items():
                if key.startswith("tuning_") and value is not None:
                    raise InputError(format_unused_key(key, "only `bellmark tune` reads it"))
            self.runs = self._plan_runs(specs, directory, keys)
            return
        self.tuner = tuner = Tuner(specs, tuned_sweeps, options, self._log)
        # Any grid point may be selected, so its reported run is validated before the search.
        for run in validate_runs(specs, self._problems, keys).runs:
            if not run.is_stochastic:
                raise InputError(
                    f"env={run.spec.config['env']} does not depend on the seed, so there are no "
                    "fresh seeds to report on. Tune on a simulated log, or sweep with `run -m`."
                )
        tuned_tags = {sweep.tag for sweep in tuned_sweeps}
        untuned_specs = [
            replace(spec, sweep_tags=tags)
            for spec in specs
            if (tags := spec.sweep_tags - tuned_tags)
        ]
        directory.check_writable(0)
        self.runs = self._plan_runs(untuned_specs, directory)
        self._tuning_runs = self._plan_runs(tuner.list_tuning_runs(), directory.tuning)
        self._placeholder_runs = self._plan_runs(tuner.list_placeholder_runs(), directory)

    def _plan_runs(
        self, specs: list[RunSpec], directory: OutputDirectory, override_keys: Sequence[str] = ()
    ) -> list[ValidatedRun]:
        """Return the validated runs of `specs`, after checking that `directory` can hold them."""
        if not specs:
            return []
        directory.check_writable(0)
        plan = validate_runs(specs, self._problems, override_keys)
        disk_bytes = _estimate_disk_bytes(plan, directory)
        directory.check_writable(disk_bytes)
        self.disk_bytes += disk_bytes
        warnings = [
            item for item in plan.warnings.most_common() if item[0] not in self._logged_warnings
        ]
        self._logged_warnings.update(plan.warnings)
        for message, run_count in warnings[:_MAX_WARNINGS]:
            self._log(f"{message} ({run_count:,} runs)" if run_count > 1 else message)
        if len(warnings) > _MAX_WARNINGS:
            self._log(f"... and {len(warnings) - _MAX_WARNINGS:,} more such warnings.")
        return plan.runs

    def _plan_follow_up(
        self, follow_up: FollowUp, source: OutputDirectory, target: OutputDirectory
    ) -> list[ValidatedRun]:
        """Return the runs for `target` that `follow_up` selects from the results in `source`."""
        return self._plan_runs(follow_up(Results.read(source.path)), target)

    def _select_experiment_runs(self, name: str, results: Results) -> list[RunSpec]:
        """Return the runs that the `follow_up` of the experiment `name` selects, if it has one."""
        select_commands = getattr(catalog.import_analysis_module(name), "follow_up", None)
        if not select_commands:
            return []
        try:
            commands = select_commands(results.scope_to_experiment(name))
        except MissingResultsError:
            return []
        sweeps = self.request.build_follow_up_sweeps(name, commands)
        return expand_sweeps(sweeps, self.request.registry) if sweeps else []

    def _run_tuning(
        self,
        tuner: Tuner,
        selections: dict[str, Selection],
        directory: OutputDirectory,
        store: ResultDatabase,
    ) -> dict[str, Selection]:
        """Run the grids, and their best points. Return `selections`, updated with the new ones."""
        source = directory.tuning
        with source.acquire_lock(), open_checked_store(source) as tuning_store:
            self._run_stage(self._tuning_runs, self._tuning_runs, source, tuning_store)
            runs = self._plan_follow_up(tuner.select_further_points, source, source)
            self._run_stage(runs, self._tuning_runs + runs, source, tuning_store)
        runs = self._plan_follow_up(tuner.select_best_runs, source, directory)
        self.runs += runs
        # The best point of an earlier search must not stay in the tables beside its replacement.
        new_selections = selections | tuner.selections
        retired_ids = {run_id for item in selections.values() for run_id in item.run_ids}
        retired_ids -= {run_id for item in new_selections.values() for run_id in item.run_ids}
        directory.dirty_marker.touch()
        store.retire_runs(retired_ids - {run.spec.run_id for run in self.runs})
        write_selections(directory, new_selections)
        self._run_stage(runs, self.runs, directory, store)
        for warning in terminal.truncate_lines(tuner.warnings, TUNING_CSV_NAME):
            self._log(warning)
        return new_selections

    def _export_selections(
        self, selections: dict[str, Selection], directory: OutputDirectory, store: ResultDatabase
    ) -> None:
        """Write tuning.csv from those `selections` whose runs no change of code has superseded."""
        run_ids = {run.run_id for run in store.iter_runs()}
        current = [item for item in selections.values() if run_ids.issuperset(item.run_ids)]
        export_tuning_csv(directory, current)
        for warning in format_budget_warnings(current):
            self._log(warning)

    def _run_stage(
        self,
        runs: list[ValidatedRun],
        recorded_runs: list[ValidatedRun],
        directory: OutputDirectory,
        store: ResultDatabase,
    ) -> None:
        """Run `runs`, after recording this command in `directory` with its `recorded_runs`."""
        if not runs:
            return
        path = self._record_paths.setdefault(
            directory, command_record.choose_record_path(directory)
        )
        config = export_config([run.spec for run in recorded_runs], self.request, self._problems)
        command_record.write_record(path, self.request.command, config)
        algorithms = {run.spec.schema.algorithm for run in recorded_runs}
        labels = {item.name: self.request.registry.find_preset_label(item) for item in algorithms}
        update_preset_labels(directory.path, labels)
        self._run_missing_seeds(runs, directory, store)

    def _run_missing_seeds(
        self, runs: list[ValidatedRun], directory: OutputDirectory, store: ResultDatabase
    ) -> None:
        directory.dirty_marker.touch()
        job_files.merge_job_results(directory, store)
        schemas = {run.spec.schema for run in runs}
        for component in {item for schema in schemas for item in (schema.algorithm, schema.env)}:
            if component.user_source_hashes:
                provenance.snapshot_user_code(component.module, directory)
        # Seeds that earlier commands finished stay part of their runs.
        finished_seeds = store.get_finished_seeds()
        runs = [
            run.with_seeds(merge_ranges(run.seeds + finished_seeds.get(run.key, ())))
            for run in runs
        ]
        if superseded_count := store.register_runs(list(map(provenance.build_run_record, runs))):
            self._log(
                f"Code or an input file changed, so {superseded_count:,} earlier runs leave the "
                "tables. Their rows stay in the store."
            )
        missing_seeds = store.find_missing_seeds({run.key: run.seeds for run in runs})
        seed_count = sum(count_seeds(run.seeds) for run in runs)
        if finished_count := seed_count - sum(map(count_seeds, missing_seeds.values())):
            self._log(
                f"{finished_count:,} of {seed_count:,} seeds are already in {directory.path}."
            )
        table_runs, missing_tables = plan_missing_tables(runs, store)
        if missing_seeds:
            self._dispatch_batches(runs, missing_seeds, directory, store)
        if repeated_count := sum(map(count_seeds, missing_tables.values())):
            self._log(f"{repeated_count:,} stored seeds run again, to save their tables.")
            self._dispatch_batches(table_runs, missing_tables, directory, store)
        export_checked_store(directory, store)

    def _dispatch_batches(
        self,
        runs: list[ValidatedRun],
        missing_seeds: dict[str, SeedRanges],
        directory: OutputDirectory,
        store: ResultDatabase,
    ) -> None:
        snapshots = SnapshotStore(directory.store / "states")
        worker_count = choose_worker_count(self.request.options.workers, runs)
        parallelism = self.launcher.parallelism if self.launcher else worker_count
        batches = schedule_batches(runs, missing_seeds, snapshots, parallelism)
        if self.request.options.debug:
            run_inline(batches, store, self._problems, snapshots)
            return
        if self.launcher and (warning := self.launcher.get_timeout_warning(batches)):
            self._log(warning)
        with open_progress_bar(sum(batch.seconds for batch in batches)) as report_progress:
            if self.launcher:
                if warning := self.launcher.run_batches(
                    batches, self._problems, directory, report_progress
                ):
                    self._log(warning)
            else:
                thread_batches, process_batches = _partition_batches(batches, worker_count)
                run_in_threads(
                    thread_batches, store, self._problems, snapshots, worker_count, report_progress
                )
                if process_batches:
                    launchers.run_in_processes(
                        process_batches,
                        directory,
                        choose_worker_count(worker_count, runs, PROCESS_BYTES),
                        _offset_progress(report_progress, thread_batches),
                    )
            job_files.merge_job_results(directory, store)


def _count_missing_seeds(
    runs: list[ValidatedRun], directory: OutputDirectory
) -> dict[ValidatedRun, int]:
    seeds = {run.key: run.seeds for run in runs}
    if runs and directory.database.exists():
        with read_checked_store(directory) as store:
            seeds = store.find_missing_seeds(seeds)
            for key, table_seeds in plan_missing_tables(runs, store)[1].items():
                seeds[key] = seeds.get(key, ()) + table_seeds
    return {run: count_seeds(seeds.get(run.key, ())) for run in runs}


def _estimate_disk_bytes(plan: ValidatedPlan, directory: OutputDirectory) -> float:
    snapshot_bytes = sum(
        run.cost.memory * count_seeds(run.seeds)
        for run in filter(should_save_final_state, plan.runs)
    )
    total_bytes = _ROW_BYTES * plan.row_count + _RUN_BYTES * len(plan.runs) + snapshot_bytes
    missing_count = sum(_count_missing_seeds(plan.runs, directory).values())
    return total_bytes * missing_count / sum(count_seeds(run.seeds) for run in plan.runs)


def _partition_batches(
    batches: list[SeedBatch], worker_count: int
) -> tuple[list[SeedBatch], list[SeedBatch]]:
    """Return the batches for threads and those for processes."""
    thread_batches, process_batches = [], []
    for batch in batches:
        if batch.prefers_process:
            process_batches.append(batch)
        else:
            thread_batches.append(batch)
    process_seconds = sum(batch.seconds for batch in process_batches)
    if worker_count > 1 and process_seconds > _MIN_SUBPROCESS_SECONDS:
        return thread_batches, process_batches
    return batches, []


def _offset_progress(
    report_progress: ProgressCallback, finished_batches: list[SeedBatch]
) -> ProgressCallback:
    finished_seconds = sum(batch.seconds for batch in finished_batches)
    return lambda seconds: report_progress(finished_seconds + seconds)
