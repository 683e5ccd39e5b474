"""The submitter's models and input files, which a launcher's jobs read from store/jobs/.

A node that built its own model would get other last bits from another BLAS kernel, and other
contents from a file that was edited while the job was queued.
"""

import json
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from bellmark.envs.mdp.model import Mdp, is_agent_models
from bellmark.envs.support.named_objects import NamedObject
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.envs.user_code.loading import load_user_module
from bellmark.runner.execution.model_codec import (
    EncodedModel,
    UnsupportedTypeError,
    decode_model,
    encode_model,
)
from bellmark.runner.execution.provenance import snapshot_user_code
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.planning.run_spec import RunSpec
from bellmark.runner.planning.validation import ValidatedRun, hash_file
from bellmark.runner.storage.output_directory import OutputDirectory

#: Jobs generate a larger built-in model, or a sweep over `env.seed` would fill the disk.
_MAX_GENERATED_MODEL_BYTES = 1e6


class RunInputs(TypedDict):
    #: The archive that holds the run's model, and its name there; or None if the job builds it.
    model: tuple[str, str] | None
    #: The path of the copy of each input file, by the original's path.
    copies: dict[str, str]


def write_inputs(
    runs: list[ValidatedRun], problems: ProblemCache, directory: OutputDirectory, stem: Path
) -> dict[str, RunInputs]:
    """Write each distinct model and input file of `runs` once. Return their paths by run key."""
    inputs_directory = stem.with_suffix(".inputs")
    inputs_directory.mkdir(parents=True)
    archive_path = inputs_directory / "models.zip"
    models: dict[str, tuple[str, str] | None] = {}
    copies: dict[Path, str] = {}
    inputs = {}
    with zipfile.ZipFile(archive_path, "x") as archive:
        for run in runs:
            spec = run.spec
            if (model_key := f"{spec.schema.env.name} {spec.env_params}") not in models:
                name = str(len(models))
                is_written = _write_model(archive, name, spec, problems.build_model(spec))
                models[model_key] = (str(archive_path), name) if is_written else None
            for path in spec.get_input_files():
                if path not in copies:
                    copy_directory = inputs_directory / str(len(copies))
                    copies[path] = str(_copy_input_file(path, copy_directory, directory))
            inputs[run.key] = RunInputs(
                model=models[model_key],
                copies={str(path): copies[path] for path in spec.get_input_files()},
            )
    return inputs


@lru_cache(8)
def is_portable(source: NamedObject) -> bool:
    """Return whether another process can receive `source`: only models are sent, as arrays."""
    if not (isinstance(source.value, Mdp) or is_agent_models(source.value)):
        return False
    try:
        encode_model(source.value)
    except UnsupportedTypeError:
        return False
    return True


def select_input_file(original: Path, copy: Path, expected_hash: str) -> Path:
    """Return `original` if it is unchanged, as users' code may read files beside it; or `copy`."""
    if original.suffix == ".py":
        load_user_module(original, copy.parent)
    return original if original.exists() and hash_file(original) == expected_hash else copy


class JobProblemCache(ProblemCache):
    """Builds problems from the submitter's models. `models` has `RunInputs.model` by run id."""

    def __init__(self, models: dict[str, tuple[str, str] | None]) -> None:
        super().__init__()
        self._models = models
        paths = {model[0] for model in models.values() if model}
        self._archives = {path: zipfile.ZipFile(path) for path in paths}

    def build_model(self, spec: RunSpec) -> Any:
        if not (model := self._models[spec.run_id]):
            return super().build_model(spec)
        path, name = model
        archive = self._archives[path]
        tree, array_count = json.loads(archive.read(f"{name}.json"))
        arrays = []
        for index in range(array_count):
            with archive.open(f"{name}-{index}.npy") as file:
                arrays.append(np.lib.format.read_array(file, allow_pickle=False))
        return decode_model(EncodedModel(tree, arrays))

    def close(self) -> None:
        for archive in self._archives.values():
            archive.close()


def _write_model(archive: zipfile.ZipFile, name: str, spec: RunSpec, model: object) -> bool:
    """Add `model` to `archive` and return True, unless jobs are to build it."""
    try:
        tree, arrays = encode_model(model)
    except UnsupportedTypeError:
        return False
    is_generated = is_builtin(spec.schema.env.module.__name__) and not spec.get_input_files()
    if is_generated and sum(array.nbytes for array in arrays) > _MAX_GENERATED_MODEL_BYTES:
        return False
    archive.writestr(f"{name}.json", json.dumps([tree, len(arrays)]))
    for index, array in enumerate(arrays):
        with archive.open(f"{name}-{index}.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array(file, array, allow_pickle=False)
    return True


def _copy_input_file(path: Path, copy_directory: Path, directory: OutputDirectory) -> Path:
    if path.suffix == ".py":
        return snapshot_user_code(load_user_module(path), directory).resolve()
    copy_directory.mkdir()
    return path.copy_into(copy_directory)
