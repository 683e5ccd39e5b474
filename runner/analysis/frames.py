"""Rows of results.csv in memory, as `bellmark.run` returns them, in place of a directory.

The rows lack what runs.csv says of each run: its family, constant keys and hashes. That travels in
`DataFrame.attrs`. `pd.concat` drops `attrs`, so this process also remembers it by run id.
"""

import json
from itertools import takewhile
from typing import Any, override

import numpy as np
import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.storage.csv_files import CsvFiles, MissingResultsError
from bellmark.runner.storage.statistics import compute_t_half_width

_ATTRIBUTE = "bellmark_runs"
_REQUIRED_COLUMNS = ["run", "seed", "step", "metric", "value"]
_INTERVAL_COLUMNS = ["ci_low", "ci_high", "seeds"]
_known_runs: dict[str, dict[Any, Any]] = {}


def attach_runs(rows: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Return `rows`, with their `runs` attached for `FrameFiles`."""
    records = {record["run"]: record for record in runs.to_dict("records")}
    _known_runs.update(records)
    rows.attrs[_ATTRIBUTE] = json.dumps(records)  # A string: pandas copies attrs at each operation.
    return rows


class FrameFiles(CsvFiles):
    """The CSVs that `rows` imply. Raises `InputError` unless they come from `attach_runs`."""

    def __init__(self, rows: pd.DataFrame) -> None:
        if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in rows]:
            raise InputError(
                f"The DataFrame lacks the columns {', '.join(missing_columns)}; expected rows that "
                "bellmark.run returned."
            )
        if rows.empty:
            raise InputError("The DataFrame has 0 rows; expected rows that bellmark.run returned.")
        if rows.duplicated(["run", "seed", "step", "metric"]).any():
            raise InputError(
                "The DataFrame has several rows with one run, seed, step and metric; expected one. "
                "Remove the runs that were concatenated twice."
            )
        records = _known_runs | json.loads(rows.attrs.get(_ATTRIBUTE, "{}"))
        run_ids = rows["run"].unique()
        if unknown_ids := [run_id for run_id in run_ids if run_id not in records]:
            raise InputError(
                f"The DataFrame does not have the parameters of run {unknown_ids[0]}; expected "
                "rows that bellmark.run returned. For saved results, pass their directory."
            )
        runs = pd.DataFrame([records[run_id] for run_id in run_ids])
        # `Results` finds the config keys before `seed_ranges`, and later runs may add keys.
        keys = dict.fromkeys(
            key for run_id in run_ids for key in takewhile("seed_ranges".__ne__, records[run_id])
        )
        self._runs = runs[[*keys, *(name for name in runs if name not in keys)]]
        columns = [name for name in (*_REQUIRED_COLUMNS, *_INTERVAL_COLUMNS) if name in rows]
        self._rows = rows[columns].astype({"run": "category", "metric": "category"})
        self._rows = self._rows.reset_index(drop=True)
        self._metric_frames = {"results.csv": self._rows, "summary.csv": self._summarise()}

    @override
    def read_metrics(self, name: str) -> pd.DataFrame:
        return self._metric_frames[name]

    @override
    def read_runs(self, all_columns: bool = True) -> pd.DataFrame:
        return self._runs

    @override
    def read_header(self, name: str) -> list[str]:
        return list(self.read_with_inferred_types(name).columns)

    @override
    def read_with_inferred_types(self, name: str) -> pd.DataFrame:
        if name not in self._metric_frames:
            raise MissingResultsError(
                f"A DataFrame of rows has no {name}: run with out=DIR, and pass that directory."
            )
        return self._metric_frames[name]

    def _summarise(self) -> pd.DataFrame:
        rows = self._rows
        last_steps = rows.groupby(["run", "metric"], observed=True)["step"].transform("max")
        return summarise_seeds(rows[rows["step"] == last_steps], ["run", "metric", "step"])


def summarise_seeds(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return `keys`, `mean`, the 95% interval `ci_low, ci_high`, and `seeds` for each group."""
    groups = rows.groupby(keys, observed=True, sort=False)
    with np.errstate(invalid="ignore"):  # The variance is NaN where a seed diverged.
        values = groups["value"]
        summary = pd.DataFrame(
            {"mean": values.mean(), "standard_error": values.sem(), "seeds": values.count()}
        )
        half_width = compute_t_half_width(summary["standard_error"], summary["seeds"].to_numpy())
    summary["ci_low"] = summary["mean"] - half_width
    summary["ci_high"] = summary["mean"] + half_width
    if "seeds" in rows:  # Rows of keep=summary have their own intervals.
        summary.update(groups[_INTERVAL_COLUMNS].first())
    return summary.reset_index()
