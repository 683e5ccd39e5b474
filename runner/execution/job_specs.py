"""The JSON specification of a job: the batches that another process is to run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from bellmark.algorithms.common.family import CostEstimate
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import compute_source_hash
from bellmark.runner.config.components import Algorithm, Component
from bellmark.runner.config.error_messages import format_error
from bellmark.runner.config.schema import RunSchema
from bellmark.runner.execution.job_inputs import RunInputs, select_input_file
from bellmark.runner.execution.scheduling import SeedBatch
from bellmark.runner.planning.run_spec import build_run_spec
from bellmark.runner.planning.validation import ValidatedRun, hash_file
from bellmark.runner.storage.seed_ranges import format_ranges, parse_ranges

#: Returns the YAML entry from which a job loads an algorithm or an environment.
type MetadataGetter = Callable[[Component], dict[str, Any]]


class _EncodedRun(TypedDict):
    run_id: str
    config: dict[str, Any]
    code_hash: str
    inputs: RunInputs
    seeds: str
    cost: list[float]
    is_stochastic: bool
    instance_hash: str
    input_hashes: dict[str, str]
    target_hashes: dict[str, str]
    version: str
    saves_tables: bool
    has_stored_rows: bool


class JobSpec(TypedDict):
    working_directory: str
    worker_count: int | None
    #: YAML entries by name.
    algorithms: dict[str, dict[str, Any]]
    environments: dict[str, dict[str, Any]]
    #: By key.
    runs: dict[str, _EncodedRun]
    #: (key, first seed, end of the seeds), in execution order.
    batches: list[tuple[str, int, int]]


def build_job_spec(
    batches: list[SeedBatch],
    worker_count: int | None,
    get_metadata: MetadataGetter,
    inputs: Mapping[str, RunInputs] = frozendict(),
) -> JobSpec:
    """Return the specification of a job that runs `batches` on `worker_count` threads.

    The job builds the model, and reads the original files, of a run whose key is not in `inputs`.
    """
    runs = {batch.run.key: batch.run for batch in batches}
    algorithms = {run.spec.schema.algorithm for run in runs.values()}
    environments = {run.spec.schema.env for run in runs.values()}
    return JobSpec(
        working_directory=str(Path.cwd()),
        worker_count=worker_count,
        algorithms={algorithm.name: get_metadata(algorithm) for algorithm in algorithms},
        environments={env.name: get_metadata(env) for env in environments},
        runs={
            key: _encode_run(run, inputs.get(key, RunInputs(model=None, copies={})))
            for key, run in runs.items()
        },
        batches=[(batch.run.key, batch.seeds.start, batch.seeds.stop) for batch in batches],
    )


def load_batches(job_spec: JobSpec) -> tuple[list[SeedBatch], dict[str, str]]:
    """Return the batches of `job_spec`, and the error message by key of each run that is omitted.

    A run is omitted if code or a file that it needs has changed since validation, and has no copy.
    """
    get_file_hash, select_file = cache(hash_file), cache(select_input_file)

    @cache
    def load_schema(algorithm_name: str, env_name: str) -> RunSchema:
        return RunSchema(
            Algorithm(algorithm_name, job_spec["algorithms"][algorithm_name]),
            Component(env_name, job_spec["environments"][env_name]),
        )

    runs, errors = {}, {}
    for key, encoded_run in job_spec["runs"].items():
        try:
            schema = load_schema(encoded_run["config"]["algo"], encoded_run["config"]["env"])
            inputs, hashes = encoded_run["inputs"], encoded_run["input_hashes"]
            paths = {
                name: select_file(Path(name), Path(copy), hashes[name])
                for name, copy in inputs["copies"].items()
            }
            run = _decode_run(encoded_run, schema, paths)
            names = {path.resolve(): name for name, path in paths.items()}
            has_changed_input = any(
                hashes[names.get(path.resolve(), str(path))] != get_file_hash(path)
                for path in run.spec.get_input_files()
            )
            if has_changed_input or _hash_job_code(schema, inputs) != encoded_run["code_hash"]:
                raise InputError("The code or an input file changed while the job was waiting.")
            runs[key] = run
        except InputError as error:
            errors[key] = format_error(error)
    batches = [
        SeedBatch(runs[key], range(start, stop))
        for key, start, stop in job_spec["batches"]
        if key in runs
    ]
    return batches, errors


def _hash_job_code(schema: RunSchema, inputs: RunInputs) -> str:
    """A job that receives its model runs none of the environment, whose globals may differ."""
    if inputs["model"]:
        return compute_source_hash(schema.algorithm.module, schema.algorithm.family_module)
    return schema.code_hash


def _encode_run(run: ValidatedRun, inputs: RunInputs) -> _EncodedRun:
    return _EncodedRun(
        run_id=run.spec.run_id,
        config=run.spec.config,
        code_hash=_hash_job_code(run.spec.schema, inputs),
        inputs=inputs,
        seeds=format_ranges(run.seeds),
        cost=list(map(float, run.cost)),
        is_stochastic=run.is_stochastic,
        instance_hash=run.instance_hash,
        input_hashes=run.input_hashes,
        target_hashes=run.target_hashes,
        version=run.version,
        saves_tables=run.saves_tables,
        has_stored_rows=run.has_stored_rows,
    )


def _decode_run(
    encoded_run: _EncodedRun, schema: RunSchema, paths: dict[str, Path]
) -> ValidatedRun:
    """`paths` has the file to read in place of each input file."""
    seeds = parse_ranges(encoded_run["seeds"])
    config = encoded_run["config"]
    path_values = {
        key: str(paths[str(value)]) for key, value in config.items() if str(value) in paths
    }
    spec = build_run_spec(schema, config | schema.fixed_values | path_values | {"seeds": 1})
    return ValidatedRun(
        spec=replace(spec, config=config, run_id=encoded_run["run_id"], seeds=seeds),
        seeds=seeds,
        cost=CostEstimate._make(encoded_run["cost"]),
        is_stochastic=encoded_run["is_stochastic"],
        instance_hash=encoded_run["instance_hash"],
        input_hashes=encoded_run["input_hashes"],
        target_hashes=encoded_run["target_hashes"],
        version=encoded_run["version"],
        saves_tables=encoded_run["saves_tables"],
        has_stored_rows=encoded_run["has_stored_rows"],
    )
