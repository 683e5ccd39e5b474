"""Validating every run against its problem and the limits, before any work starts."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bellmark.algorithms.common.family import CostEstimate
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.data_files import is_data_file
from bellmark.envs.user_code.loading import compute_source_hash, find_user_frame, load_user_module
from bellmark.runner.config.error_messages import format_error
from bellmark.runner.planning.key_checks import check_keys_used, format_unused_key
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.planning.run_spec import RunSpec, hash_json
from bellmark.runner.storage.records import format_run_key
from bellmark.runner.storage.seed_ranges import SeedRanges, count_seeds

MAX_ROWS = 100_000_000
_MERGED_ROW_BYTES = 40.0
#: One seed's table is one value in the store, and SQLite limits a value to 1 GB.
MAX_TABLE_PAIRS = 10_000_000
#: Peak memory for a row of tables/q_values.csv, when it is written and when it is drawn.
_TABLE_ROW_BYTES = 350.0


@dataclass(frozen=True, eq=False, slots=True)
class ValidatedRun:
    """A run that has passed validation, with what its problem and input files determine."""

    spec: RunSpec
    #: The seeds to run. Unlike `spec.seeds`, only one if the problem is not stochastic.
    seeds: SeedRanges
    cost: CostEstimate
    #: False for a log that is read from a file.
    is_stochastic: bool
    instance_hash: str
    #: The hash of each of the user's files, by name.
    input_hashes: dict[str, str]
    #: The result of `Family.hash_targets`.
    target_hashes: dict[str, str]
    #: A hash of the code, the input files and the instance.
    version: str
    #: Whether each seed writes its rows of tables/q_values.csv.
    saves_tables: bool = False
    #: Whether the seeds run only for those tables, because their other rows are stored.
    has_stored_rows: bool = False

    @property
    def key(self) -> str:
        """The primary key of this run and version in the store."""
        return format_run_key(self.spec.run_id, self.version)

    def with_seeds(self, seeds: SeedRanges) -> ValidatedRun:
        """Return this run with other `seeds`."""
        return self if seeds == self.seeds else replace(self, seeds=seeds)


@dataclass(frozen=True)
class ValidatedPlan:
    #: Sorted by `instance_key`.
    runs: list[ValidatedRun]
    #: The number of runs with each warning.
    warnings: Counter[str]
    #: The approximate number of rows in results.csv and tables/q_values.csv.
    row_count: int


def validate_runs(
    specs: list[RunSpec], problems: ProblemCache, override_keys: Collection[str] = ()
) -> ValidatedPlan:
    """Build the problem of each of `specs`, and check that it can run.

    Raises `InputError` if a family rejects a task, if the runs exceed the memory limit or
    `MAX_ROWS`, or if the problems leave one of `override_keys` unused in every run.
    """
    runs = []
    warnings: Counter[str] = Counter()
    problem_unused_keys = {}
    row_count = table_row_count = 0
    get_file_hash = cache(hash_file)
    has_several_algorithms = len({spec.schema.algorithm for spec in specs}) > 1
    for spec in sorted(specs, key=lambda spec: spec.instance_key):
        schema, family = spec.schema, spec.schema.family
        prefix = f"algo={schema.algorithm.name}: " if has_several_algorithms else ""
        with convert_user_errors(prefix):
            task = problems.build_task(spec)
            if unused_keys := family.get_unused_keys(task):
                problem_unused_keys[spec.run_id] = unused_keys
            warnings.update(family.check(task))
            cost = family.estimate_cost(task)
            rows_per_seed = family.estimate_rows_per_seed(task, spec.recording.checkpoints)
            dependency_hashes = family.hash_dependencies(task)
            target_hashes = family.hash_targets(task)
            layout = family.get_q_layout(task) if spec.recording.save_tables else None
        is_stochastic = family.is_stochastic(task.problem)
        seeds = spec.seeds if is_stochastic else (spec.seeds[0][:1],)
        run_row_count = rows_per_seed * count_seeds(seeds)
        row_count += run_row_count if spec.recording.keep == "seeds" else rows_per_seed
        if layout:
            pair_count = int(layout.mask.sum())
            cost = cost._replace(memory=cost.memory + _TABLE_ROW_BYTES * pair_count)
            table_row_count += pair_count * count_seeds(seeds)
            _check_table_row_counts(pair_count, table_row_count)
        check_memory_limit(cost.memory, f"One run of {schema.algorithm.name}", "shrink the env")
        _check_row_counts(run_row_count, row_count)
        instance_hash = task.problem.instance_hash
        input_hashes = schema.algorithm.user_source_hashes | schema.env.user_source_hashes
        input_hashes |= {str(path): get_file_hash(path) for path in spec.get_input_files()}
        input_hashes |= {item.name: item.hash for item in list_objects(spec)}
        # A user's parameter may name a file as a `str`.
        texts = (value for value in vars(spec.params).values() if isinstance(value, str))
        dependency_hashes |= {
            text: get_file_hash(Path(text)) for text in texts if is_data_file(Path(text))
        }
        version = hash_json([schema.code_hash, input_hashes, instance_hash, dependency_hashes])
        runs.append(
            ValidatedRun(
                spec=spec,
                seeds=seeds,
                cost=cost,
                is_stochastic=is_stochastic,
                instance_hash=instance_hash,
                input_hashes=input_hashes,
                target_hashes=target_hashes,
                version=version,
                saves_tables=layout is not None,
            )
        )
    check_keys_used(override_keys, specs, problem_unused_keys)
    is_requested = any(spec.recording.save_tables for spec in specs)
    if "save_tables" in override_keys and is_requested and not table_row_count:
        raise InputError(format_unused_key("save_tables", "only learners have a table of Q"))
    return ValidatedPlan(runs=runs, warnings=warnings, row_count=row_count + table_row_count)


def list_objects(spec: RunSpec) -> list[NamedObject]:
    """Return the objects that `spec` has in place of files."""
    values = [spec.schema.algorithm.source, spec.schema.env.source]
    values += [*vars(spec.env_params).values(), *vars(spec.options).values()]
    return [value for value in values if isinstance(value, NamedObject)]


def hash_file(path: Path) -> str:
    """Return a hash of an input file; for a Python file, of the code and data that it reaches."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".py")
        return hash_json({str(file.relative_to(path)): hash_file(file) for file in files})
    if path.suffix == ".py":
        return compute_source_hash(load_user_module(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def convert_user_errors(prefix: str = "") -> Iterator[None]:
    """Raise errors of the user's input or code as an `InputError` that starts with `prefix`."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, InputError) or find_user_frame(error)):
            raise
        raise InputError(prefix + format_error(error)) from None


def _check_table_row_counts(pair_count: int, total_row_count: int) -> None:
    if pair_count > MAX_TABLE_PAIRS:
        raise InputError(
            f"save_tables=true would write {pair_count:,} rows for each seed; expected at most "
            f"{MAX_TABLE_PAIRS:,}. Shrink the env, or omit save_tables."
        )
    check_memory_limit(
        _TABLE_ROW_BYTES * total_row_count,
        f"With save_tables=true, a table of {total_row_count:,} rows or more",
        "lower seeds, or sweep fewer values",
    )


def _check_row_counts(run_row_count: int, total_row_count: int) -> None:
    fix = "lower checkpoints or seeds"
    check_memory_limit(_MERGED_ROW_BYTES * run_row_count, "Merging one run's rows", fix)
    if total_row_count > MAX_ROWS:
        raise InputError(
            f"The sweep would write more than {MAX_ROWS:,} rows: {fix}, or set keep=summary."
        )
