"""Writing the CSVs from the store, in a deterministic order and in bounded memory."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from bellmark.envs.arrays import Array
from bellmark.runner.storage.added_keys import fill_added_keys
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.csv_files import count_lines
from bellmark.runner.storage.csv_format import (
    format_cell,
    format_column,
    format_row,
    format_value,
    write_lines,
)
from bellmark.runner.storage.output_directory import Manifest, OutputDirectory
from bellmark.runner.storage.records import ResultBlock, RunRecord
from bellmark.runner.storage.seed_ranges import count_seeds, format_ranges
from bellmark.runner.storage.statistics import compute_t_half_width
from bellmark.runner.storage.store import ResultDatabase
from bellmark.runner.storage.sweep_tags import format_tags

_CHUNK_ROWS = 100_000
#: The memory overhead of one run in a chunk, in rows.
_RUN_OVERHEAD_ROWS = 50
_ID_COLUMNS = ["run", "algo", "env"]
_INTERVAL_COLUMNS = ["ci_low", "ci_high", "seeds"]
_STATUS_COLUMNS = ["seed_ranges", "seeds", "seeds_done", "seconds", "error", "sweeps"]
_SUMMARY_COLUMNS = ["step", "metric", "mean", "standard_error", *_INTERVAL_COLUMNS]


def export_csvs(store: ResultDatabase, directory: Path) -> None:
    """Write results.csv, summary.csv, runs.csv, notes.csv, tables/ and the manifest."""
    runs = fill_added_keys(list(store.iter_runs()))
    keys = sorted({key for run in runs for key in run.config} - {"algo", "env"})
    varying_keys = [
        key for key in keys if len({format_value(run.config.get(key)) for run in runs}) > 1
    ]
    sort_keys = ["algo", "env", *varying_keys]
    runs.sort(
        key=lambda run: ([_get_sort_key(run.config.get(key)) for key in sort_keys], run.run_id)
    )
    result_columns = ["seed", "step", "metric", "value"]
    if any(run.config["keep"] == "summary" for run in runs):
        result_columns += _INTERVAL_COLUMNS
    detail_columns = list(dict.fromkeys(name for run in runs for name in run.details))
    errors = store.load_errors()
    paths = [directory / f"{name}.csv" for name in ("runs", "notes", "summary", "results")]

    with ExitStack() as stack:
        files = {path.stem: stack.enter_context(write_atomically(path)) for path in paths}
        results_writer = _MetricCsvWriter(files["results"], result_columns, varying_keys)
        summary_writer = _MetricCsvWriter(files["summary"], _SUMMARY_COLUMNS, varying_keys)
        files["runs"].write(format_row(_ID_COLUMNS + keys + _STATUS_COLUMNS + detail_columns))
        files["notes"].write(format_row([*_ID_COLUMNS, "seeds", "note"]))
        for run in runs:
            block = store.load_block(run.key)
            cells = _get_id_values(run) + [run.config.get(key) for key in keys]
            cells += _get_status_values(run, block, errors.get(run.key))
            cells += [run.details.get(name) for name in detail_columns]
            files["runs"].write(format_row(cells))
            if block is None:
                continue
            for note, seed_count in sorted(block.notes.items()):
                files["notes"].write(format_row([*_get_id_values(run), seed_count, note]))
            summary = block.summarise()
            if run.config["keep"] == "summary":
                rows = _build_summary_rows(summary, last_step_only=False)
            else:
                rows = _build_seed_rows(block)
            prefix = _join_cells(_get_id_values(run))
            suffix = _join_cells(map(run.config.get, varying_keys))
            results_writer.add_rows(rows, block.metrics, prefix, suffix)
            final_rows = _build_summary_rows(summary, last_step_only=True)
            summary_writer.add_rows(final_rows, block.metrics, prefix, suffix)
        results_writer.flush()
        summary_writer.flush()
    paths += _export_tables(store, runs, directory / "tables")
    line_counts = {path.relative_to(directory).as_posix(): count_lines(path) for path in paths}
    manifest = Manifest(store_revision=store.get_revision(), line_counts=line_counts)
    OutputDirectory(directory).write_manifest(manifest)


class _MetricCsvWriter:
    """Buffers the rows of many runs, and formats them a chunk at a time."""

    def __init__(self, file: BinaryIO, columns: list[str], varying_keys: list[str]) -> None:
        self._file = file
        self._columns = columns
        self._has_suffix = bool(varying_keys)
        self._metric_codes: dict[str, int] = {}
        self._prefixes: list[str] = []
        self._suffixes: list[str] = []
        self._rows_by_run: list[dict[str, Array]] = []
        self._buffer_size = 0
        file.write(format_row(_ID_COLUMNS + columns + varying_keys))

    def add_rows(
        self, rows: dict[str, Array], metrics: tuple[str, ...], prefix: str, suffix: str
    ) -> None:
        """Buffer one run's `rows`, whose column `metric` indexes `metrics`.

        `prefix` and `suffix` are the formatted cells before and after the columns in each row.
        """
        codes = [self._metric_codes.setdefault(name, len(self._metric_codes)) for name in metrics]
        self._rows_by_run.append(rows | {"metric": np.array(codes, int)[rows["metric"]]})
        self._prefixes.append(prefix)
        self._suffixes.append(suffix)
        self._buffer_size += rows["metric"].size + _RUN_OVERHEAD_ROWS
        if self._buffer_size > _CHUNK_ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._rows_by_run:
            return
        row_counts = [rows["metric"].size for rows in self._rows_by_run]

        def concatenate_column(name: str) -> Array:
            pairs = zip(self._rows_by_run, row_counts, strict=True)
            return np.concatenate([rows.get(name, np.full(size, np.nan)) for rows, size in pairs])

        stored_columns = {"value", *self._columns} - {"mean", "ci_low", "ci_high"}
        data = {name: concatenate_column(name) for name in stored_columns}
        data["mean"] = data["value"]
        if "seeds" in self._columns:
            half_width = compute_t_half_width(concatenate_column("standard_error"), data["seeds"])
            with np.errstate(invalid="ignore"):
                data["ci_low"] = data["value"] - half_width
                data["ci_high"] = data["value"] + half_width
        run_indices = np.repeat(np.arange(len(row_counts)), row_counts)
        prefixes = pa.array(self._prefixes, pa.string())
        suffixes = pa.array(self._suffixes, pa.string())
        metric_cells = pa.array(map(format_cell, self._metric_codes), pa.string())
        for start in range(0, run_indices.size, _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            columns = [prefixes.take(run_indices[chunk])]
            columns += [
                metric_cells.take(data[name][chunk])
                if name == "metric"
                else _format_numeric_column(name, data[name][chunk])
                for name in self._columns
            ]
            if self._has_suffix:
                columns.append(suffixes.take(run_indices[chunk]))
            write_lines(self._file, columns)
        self._prefixes.clear()
        self._suffixes.clear()
        self._rows_by_run.clear()
        self._buffer_size = 0


def _get_id_values(run: RunRecord) -> list[Any]:
    return [run.run_id, run.config["algo"], run.config["env"]]


def _get_status_values(run: RunRecord, block: ResultBlock | None, error: str | None) -> list[Any]:
    return [
        format_ranges(run.seeds),
        count_seeds(run.seeds),
        count_seeds(block.seeds) if block else 0,
        round(block.seconds, 6) if block else None,
        error,
        " ".join(format_tags(run.sweep_tags)),
    ]


def _join_cells(values: Iterable[Any]) -> str:
    return ",".join(map(format_cell, values))


def _format_numeric_column(name: str, column: Array) -> Any:
    if name in ("seed", "seeds"):
        return format_column(pa.array(column, from_pandas=True).cast(pa.int64()))
    return format_column(column)


def _build_seed_rows(block: ResultBlock) -> dict[str, Array]:
    seeds = np.concatenate([np.arange(item.start, item.stop) for item in block.seeds])
    seed_indices, step_indices, metric_indices = np.nonzero(~np.isnan(block.values))
    return {
        "seed": seeds[seed_indices],
        "step": block.steps[step_indices],
        "metric": metric_indices,
        "value": block.values[seed_indices, step_indices, metric_indices],
    }


def _build_summary_rows(summary: ResultBlock, last_step_only: bool) -> dict[str, Array]:
    has_value = summary.values[2] > 0
    if last_step_only:
        (metric_indices,) = np.nonzero(has_value.any(axis=0))
        step_indices = len(has_value) - 1 - has_value[::-1].argmax(axis=0)[metric_indices]
    else:
        step_indices, metric_indices = np.nonzero(has_value)
    means, standard_errors, seed_counts = summary.values[:, step_indices, metric_indices]
    return {
        "step": summary.steps[step_indices],
        "metric": metric_indices,
        "value": means,
        "standard_error": standard_errors,
        "seeds": seed_counts,
    }


def _get_sort_key(value: Any) -> tuple[int, float, str]:
    """Order None before numbers, and numbers before other values."""
    if isinstance(value, int | float):
        return 1, value, ""
    return (0, 0, "") if value is None else (2, 0, format_value(value))


def _export_tables(store: ResultDatabase, runs: list[RunRecord], directory: Path) -> list[Path]:
    paths = []
    for name, keys in store.get_keys_by_table().items():
        path = directory / f"{Path(name).name}.csv"
        if table_runs := [run for run in runs if run.key in keys]:
            _export_table(store, name, table_runs, path)
            paths.append(path)
        else:
            path.unlink(missing_ok=True)
    return paths


def _export_table(store: ResultDatabase, name: str, runs: list[RunRecord], path: Path) -> None:
    first_parts = (next(store.iter_table_parts(run.key, name)) for run in runs)
    schemas = (pa.ipc.open_stream(part.arrow_stream).schema for part in first_parts)
    columns = list(dict.fromkeys(column for schema in schemas for column in schema.names))
    with write_atomically(path) as file:
        file.write(format_row([*_ID_COLUMNS, "seed", *columns]))
        for run in runs:
            for part in store.iter_table_parts(run.key, name):
                prefix = _join_cells([*_get_id_values(run), part.seed])
                table = pa.ipc.open_stream(part.arrow_stream).read_all()
                for batch in table.to_batches(_CHUNK_ROWS):
                    cells = [
                        format_column(batch[column]) if column in batch.schema.names else ""
                        for column in columns
                    ]
                    write_lines(file, [prefix, *cells])
