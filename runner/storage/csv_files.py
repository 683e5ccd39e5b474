"""Reading a results directory's CSVs, with checks that each is complete."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bellmark.envs.support.errors import InputError
from bellmark.runner.storage.csv_format import ESCAPED_FORMULA_PATTERN, NUMBER_PATTERN
from bellmark.runner.storage.output_directory import OutputDirectory

_STRING_TYPE = pa.dictionary(pa.int32(), pa.string())
_METRIC_COLUMN_TYPES = {
    "run": _STRING_TYPE,
    "seed": pa.int64(),
    "step": pa.int64(),
    "metric": _STRING_TYPE,
}
_METRIC_COLUMN_TYPES |= dict.fromkeys(
    ("value", "mean", "standard_error", "ci_low", "ci_high"), pa.float64()
)
_METRIC_COLUMN_TYPES |= {"seeds": pa.int64()}
#: Columns of runs.csv and notes.csv that are strings even when they look like numbers.
_STRING_COLUMNS = {"run", "algo", "env", "error", "sweeps", "note", "bellmark"}
_STRING_COLUMNS |= {"version", "code", "instance"}
_RUN_COLUMNS = ["run", "seed_ranges", "seeds", "seeds_done", "family", "version"]


class MissingResultsError(InputError):
    """The directory lacks the requested runs or rows."""


class DamagedCsvError(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is not as Bellmark wrote it: {cause}. Restore it, or delete it and repeat a "
            "run command with this directory as out, which rewrites the CSVs from the store."
        )


class CsvFiles:
    """The CSVs of `directory`. Reading raises `MissingResultsError` or `DamagedCsvError`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._metric_frames: dict[str, pd.DataFrame] = {}

    def read_metrics(self, name: str) -> pd.DataFrame:
        """Return results.csv or summary.csv, without the columns that runs.csv also holds."""
        if name not in self._metric_frames:
            path = self.directory / name
            types = {
                key: _METRIC_COLUMN_TYPES[key]
                for key in self.read_header(name)
                if key in _METRIC_COLUMN_TYPES
            }
            if missing_columns := {"run", "step", "metric"} - types.keys():
                raise DamagedCsvError(path, f"it lacks the column {min(missing_columns)}")
            frame = _read_csv(path, types)
            frame["metric"] = frame["metric"].cat.rename_categories(_unescape_formula)
            if (
                name == "results.csv"
                and not OutputDirectory(self.directory).read_manifest().line_counts
            ):
                self._check_against_summary(frame)
            self._metric_frames[name] = frame
        return self._metric_frames[name]

    def read_with_inferred_types(self, name: str) -> pd.DataFrame:
        """Return a CSV. A column is numeric only if every cell matches `NUMBER_PATTERN`."""
        return _read_csv_with_inferred_types(self.directory / name, self.read_header(name))

    def read_runs(self, all_columns: bool = True) -> pd.DataFrame:
        """Return runs.csv, or only the columns that identify each run and its seeds."""
        path, header = self.directory / "runs.csv", self.read_header("runs.csv")
        if missing_columns := set(_RUN_COLUMNS) - set(header):
            if OutputDirectory(self.directory).read_manifest().line_counts.get("runs.csv") == 1:
                raise MissingResultsError(
                    "The results directory has no runs yet: wait for its `run` command to start, "
                    "or repeat that command."
                )
            raise DamagedCsvError(path, f"it lacks the column {min(missing_columns)}")
        return _read_csv_with_inferred_types(path, header if all_columns else _RUN_COLUMNS)

    def read_header(self, name: str) -> list[str]:
        """Return the column names of a CSV, after checking its line count against the manifest."""
        if not (path := self.directory / name).is_file():
            raise MissingResultsError(
                f"There is no {path}: give a results directory that `run` has written."
            )
        expected_count = OutputDirectory(self.directory).read_manifest().line_counts.get(name, 0)
        if (line_count := count_lines(path)) < expected_count:
            raise DamagedCsvError(path, f"it has {line_count:,} of {expected_count:,} lines")
        try:
            return list(pd.read_csv(path, nrows=0).columns)
        except ValueError as error:
            raise DamagedCsvError(path, str(error)) from None

    def _check_against_summary(self, rows: pd.DataFrame) -> None:
        """Detect a truncated CSV where bellmark.json is absent or has no line counts."""
        if not (self.directory / "summary.csv").exists():
            return
        keys, summary = ["run", "step", "metric"], self.read_metrics("summary.csv")
        final_rows = rows[rows["step"].isin(summary["step"].unique())]
        seed_counts = final_rows["seeds"].fillna(1) if "seeds" in rows else 1
        row_counts = (
            final_rows.assign(count=seed_counts).groupby(keys, observed=True)["count"].sum()
        )
        joined = summary.merge(row_counts.reset_index(), how="left", on=keys)
        if (joined["count"].fillna(0) < joined["seeds"]).any():
            raise DamagedCsvError(
                self.directory / "results.csv", "it lacks rows of summary.csv's runs"
            )
        if rows.groupby(["run", "metric"], observed=True).ngroups > len(summary):
            raise DamagedCsvError(self.directory / "summary.csv", "it lacks metrics of results.csv")
        if not rows["run"].cat.categories.isin(self.read_runs(all_columns=False)["run"]).all():
            raise DamagedCsvError(self.directory / "runs.csv", "it lacks runs of results.csv")


def count_lines(path: Path) -> int:
    """Return the number of line feeds in a file."""
    with path.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(partial(file.read, 2**20), b""))


def _read_csv(path: Path, types: dict[str, Any]) -> pd.DataFrame:
    convert_options = pyarrow.csv.ConvertOptions(
        column_types=types, include_columns=list(types), null_values=[""], strings_can_be_null=True
    )
    parse_options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    try:
        table = pyarrow.csv.read_csv(
            path, parse_options=parse_options, convert_options=convert_options
        )
    except pa.ArrowInvalid as error:
        raise DamagedCsvError(path, str(error)[:200]) from None
    frame: pd.DataFrame = table.to_pandas(self_destruct=True)
    return frame


def _read_csv_with_inferred_types(path: Path, columns: list[str]) -> pd.DataFrame:
    frame = _read_csv(path, dict.fromkeys(columns, _STRING_TYPE))
    return pd.DataFrame({key: _infer_dtype(key, frame[key]) for key in frame.columns})


def _infer_dtype(key: str, column: pd.Series[Any]) -> pd.Series[Any]:
    categories = column.cat.categories
    if key not in _STRING_COLUMNS and categories.astype(str).str.fullmatch(NUMBER_PATTERN).all():
        numbers = np.append(np.array(categories, float), np.nan)[column.cat.codes]
        is_integer = np.all((np.abs(numbers) <= 1e15) & (numbers == np.floor(numbers)))
        return pd.Series(numbers.astype(np.int64) if is_integer else numbers)
    if key not in _STRING_COLUMNS and set(categories) <= {"true", "false"}:
        return column.astype(object).map({"true": True, "false": False})
    return column.cat.rename_categories(_unescape_formula).astype(object).infer_objects()


def _unescape_formula(text: str) -> str:
    return re.sub(ESCAPED_FORMULA_PATTERN, r"\1", text)
