"""Checking that a store holds everything in the CSVs that it is about to replace."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.storage.csv_export import export_csvs
from bellmark.runner.storage.csv_files import CsvFiles
from bellmark.runner.storage.database import DamagedStoreError
from bellmark.runner.storage.output_directory import OutputDirectory
from bellmark.runner.storage.records import format_run_key
from bellmark.runner.storage.seed_ranges import count_seeds, parse_ranges, subtract_ranges
from bellmark.runner.storage.store import ResultDatabase, open_store, read_store

#: Columns that an interrupted command may have changed in the store.
_MUTABLE_COLUMNS = ["seed_ranges", "seeds", "error", "sweeps"]
#: Columns that are recomputed by each export, so that library versions change their last digits.
_INTERVAL_COLUMNS = ["ci_low", "ci_high"]


@contextmanager
def read_checked_store(directory: OutputDirectory) -> Iterator[ResultDatabase]:
    """Open the store read-only. Raises `DamagedStoreError` if an export would lose data."""
    with read_store(directory.database) as store:
        files = CsvFiles(directory.path)
        cause = _find_lost_rows(directory, store, files)
        if not cause and not store.has_checksum():
            cause = _find_changed_values(directory, store, files)
        if cause:
            raise DamagedStoreError(directory.database, cause)
        yield store


@contextmanager
def open_checked_store(directory: OutputDirectory) -> Iterator[ResultDatabase]:
    """Open the store for writing, after the checks of `read_checked_store` if it exists."""
    if directory.database.exists():
        with read_checked_store(directory):
            pass
    with open_store(directory.database) as store:
        yield store


def export_checked_store(directory: OutputDirectory, store: ResultDatabase) -> None:
    """Rewrite the CSVs of `directory` from its writable `store`, and clear the dirty marker."""
    store.summarise_finished()
    # Verified again, because the file may have been damaged while the runs were computed.
    with read_checked_store(directory) as checked_store:
        export_csvs(checked_store, directory.path)
    directory.dirty_marker.unlink(missing_ok=True)


def _find_lost_rows(
    directory: OutputDirectory, store: ResultDatabase, files: CsvFiles
) -> str | None:
    if (directory.path / "results.csv").exists():
        if store.is_empty():
            return "it is empty, although results.csv exists"
        if store.get_revision() < directory.read_manifest().store_revision:
            return "it is older than the CSVs"
    if not (directory.path / "runs.csv").exists():
        return None
    with suppress(ValueError, TypeError):  # The export repairs a damaged runs.csv.
        finished_seeds = store.get_finished_seeds()
        for run in files.read_runs(all_columns=False).itertuples():
            seeds = finished_seeds.get(format_run_key(str(run.run), str(run.version)), ())
            requested_seeds = parse_ranges(str(run.seed_ranges))
            missing_count = count_seeds(subtract_ranges(requested_seeds, seeds))
            if count_seeds(requested_seeds) - missing_count < int(str(run.seeds_done)):
                return f"it lacks seeds of run {run.run} that runs.csv lists as done"
    return None


def _find_changed_values(
    directory: OutputDirectory, store: ResultDatabase, files: CsvFiles
) -> str | None:
    """Without a checksum, the CSVs are the only record of what was stored."""
    if not (directory.path / "runs.csv").exists():
        return None
    with tempfile.TemporaryDirectory(prefix="bellmark-") as export_directory:
        try:
            export_csvs(store, Path(export_directory))
            store.get_finished_seeds()
            list(store.iter_runs(current=False))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return f"a row cannot be decoded ({type(error).__name__})"
        exported_files = CsvFiles(Path(export_directory))
        runs = files.read_runs(all_columns=False)
        if directory.dirty_marker.exists():
            runs = runs.merge(
                exported_files.read_runs(all_columns=False), on=["run", "version", "seeds_done"]
            )
        for name in OutputDirectory(Path(export_directory)).read_manifest().line_counts:
            if name == "summary.csv" or not (directory.path / name).exists():
                continue
            old, new = (
                source.read_metrics(name)
                if name == "results.csv"
                else source.read_with_inferred_types(name)
                for source in (files, exported_files)
            )
            if not _have_equal_rows(old, new, runs["run"]):
                return (
                    f"its values differ from {directory.path / name} (if that file was edited, "
                    "move it elsewhere and repeat the command)"
                )
    return None


def _have_equal_rows(old: pd.DataFrame, new: pd.DataFrame, run_ids: pd.Series[Any]) -> bool:
    old, new = (
        frame[frame["run"].isin(run_ids)].astype({"run": str}).sort_values("run", kind="stable")
        for frame in (old, new)
    )
    if len(old) != len(new):
        return False
    for column in old.columns.difference(_MUTABLE_COLUMNS):
        if old[column].isna().all():
            continue
        if column not in new:
            return False
        expected, actual = old[column].to_numpy(), new[column].to_numpy()
        if column in _INTERVAL_COLUMNS:
            is_equal = np.isclose(expected, actual, rtol=1e-9, atol=0)
        else:
            is_equal = expected == actual
        if not np.all(is_equal | (pd.isna(expected) & pd.isna(actual))):
            return False
    return True
