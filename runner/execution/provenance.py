"""The hashes, library versions and copies of user code that make a run reproducible."""

import os
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from bellmark.envs.user_code.loading import compute_source_hash, get_user_sources
from bellmark.runner.planning.validation import ValidatedRun
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.output_directory import OutputDirectory
from bellmark.runner.storage.records import RunRecord


def build_run_record(run: ValidatedRun) -> RunRecord:
    """Return the store's record of `run`, with the provenance columns of runs.csv."""
    spec = run.spec
    details = {
        "family": spec.schema.algorithm.family_name,
        "version": run.version,
        "code": spec.schema.code_hash,
        "instance": run.instance_hash,
        "files": _format_hashes(run.input_hashes),
        **_get_library_versions(),
    }
    if run.target_hashes:
        details["targets"] = _format_hashes(run.target_hashes)
    return RunRecord(
        key=run.key,
        run_id=spec.run_id,
        config=spec.config,
        details=details,
        input_hashes=run.input_hashes,
        seeds=run.seeds,
        sweep_tags=spec.sweep_tags,
    )


def snapshot_user_code(module: ModuleType, directory: OutputDirectory) -> Path:
    """Copy the loaded sources of `module` and its sibling modules. Return the path of its copy."""
    sources = get_user_sources(module)
    parents = (path.parent for path in sources)
    root = os.path.commonpath([Path(str(module.__file__)).parent, *parents])
    copy_directory = directory.store / "code" / compute_source_hash(module)
    for path, content in sources.items():
        copy_path = copy_directory / path.relative_to(root)
        if not copy_path.exists() or copy_path.read_bytes() != content:
            with write_atomically(copy_path) as file:
                file.write(content)
    return copy_directory / Path(str(module.__file__)).relative_to(root)


def _format_hashes(hashes: dict[str, str]) -> str:
    return " ".join(f"{name}@{value}" for name, value in hashes.items())


@cache
def _get_library_versions() -> dict[str, str]:
    libraries = [f"{name}=={version(name)}" for name in ("numpy", "numba", "scipy")]
    python = f"python=={platform.python_version()}"
    return {"bellmark": version("bellmark"), "libraries": " ".join([python, *libraries])}
