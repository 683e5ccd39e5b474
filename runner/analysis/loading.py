"""Opening a results directory read-only, whether it is finished, interrupted or still running."""

import os
import re
import shutil
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
lazy import sqlite3

import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.frames import FrameFiles
from bellmark.runner.analysis.results import Results
from bellmark.runner.storage.csv_format import format_value
from bellmark.runner.storage.output_directory import OutputDirectory
lazy from bellmark.runner.config import overrides
lazy from bellmark.runner.storage.csv_export import export_csvs
lazy from bellmark.runner.storage.store import open_store, read_store
lazy from bellmark.runner.storage.store_checks import read_checked_store

type ResultsSource = Results | pd.DataFrame | str | os.PathLike[str]


def resolve_results(source: ResultsSource) -> Results:
    """Return the results of a directory, or of the rows that `bellmark.run` returned."""
    if isinstance(source, Results):
        return source
    if isinstance(source, pd.DataFrame):
        files = FrameFiles(source)
        return Results(files, files.read_runs())
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"results is a {type(source).__name__}; expected what bellmark.run or bellmark.load "
            "returns, or a results directory."
        )
    return open_results(Path(source).expanduser())


def open_results(path: Path) -> Results:
    """Return the results in the directory `path`, without writing to it.

    If the CSVs lag behind the store, the store is exported to a temporary directory. Raises
    `InputError` if `path` is not a results directory or is damaged.
    """
    directory = OutputDirectory(path)
    directory.read_manifest()
    if not (directory.dirty_marker.exists() and directory.database.exists()):
        return Results.read(path)

    with ExitStack() as cleanup:
        temporary_directory = Path(tempfile.mkdtemp(prefix="bellmark-"))
        cleanup.callback(shutil.rmtree, temporary_directory)
        _export_copy(directory, temporary_directory)
        results = Results.read(temporary_directory)
        weakref.finalize(results.files, cleanup.pop_all().close)
    return results


def _export_copy(directory: OutputDirectory, target: Path) -> None:
    with read_checked_store(directory) as store:
        store.copy_to(target / "rows.sqlite")
    with open_store(target / "rows.sqlite") as store:
        for path in directory.job_stores:
            try:
                with read_store(path) as job_store:
                    store.merge_from(job_store)
            except sqlite3.OperationalError:
                if path.exists():  # Otherwise a running command has just merged and deleted it.
                    raise
        store.summarise_finished()
        export_csvs(store, target)


def select_baseline(results: Results, baseline: str) -> Results:
    """Return the runs of `results` that match `baseline`: an algorithm's name, or `KEY=VALUE`."""
    has_key = re.match(r"[\w.]+=", baseline)
    return filter_results(results, [baseline if has_key else f"algo={baseline}"])


def filter_results(results: Results, conditions: list[str]) -> Results:
    """Return the runs of `results` that match every `KEY=VALUE` in `conditions`.

    `sweep=EXPERIMENT/NAME` selects a sweep. Raises `MissingResultsError` if no run matches.
    """
    if not conditions:
        return results

    for key, values in overrides.parse_overrides(conditions).axes.items():
        # runs.csv has a list or a mapping as text.
        cells = [format_value(item) if isinstance(item, list | dict) else item for item in values]
        results = results.sweep(*values) if key == "sweep" else results.where({key: cells})
    return results
