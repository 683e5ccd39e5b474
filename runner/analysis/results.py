"""A results directory as DataFrames: the only input of figures, claims and comparisons."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bellmark.runner.analysis.frames import attach_runs
from bellmark.runner.analysis.swept_keys import INSTANCE_KEY, find_swept_keys
from bellmark.runner.config import catalog
from bellmark.runner.storage.csv_files import CsvFiles, MissingResultsError
from bellmark.runner.storage.sweep_tags import SweepTag

_MIN_SAMPLED_INSTANCES = 5


class Results:
    """A selection of the runs in a results directory. `where` and `sweep` narrow it.

    Methods raise `MissingResultsError`, an `InputError`, if the requested runs or rows are absent.
    """

    def __init__(self, files: CsvFiles, runs: pd.DataFrame, experiment: str | None = None) -> None:
        self.files = files
        #: runs.csv: a row per run, with every parameter.
        self.runs = runs
        self._experiment = experiment

    @classmethod
    def read(cls, directory: Path) -> Results:
        """Return all the runs in the CSVs of `directory`."""
        files = CsvFiles(directory)
        runs = files.read_runs()
        if runs.empty:
            raise MissingResultsError(
                f"{directory / 'runs.csv'} has no runs; expected at least one. Repeat the run "
                "command, or wait for it to record a run."
            )
        return cls(files, runs)

    @cached_property
    def keys(self) -> list[str]:
        """The config keys that at least one run sets, `algo` and `env` first."""
        columns = list(self.runs.columns)
        config_keys = columns[1 : columns.index("seed_ranges")]
        return [key for key in config_keys if self.runs[key].notna().any()]

    @cached_property
    def swept_keys(self) -> list[str]:
        """The keys that distinguish these runs, except those that other keys determine."""
        return find_swept_keys(self.runs, self.keys)

    @property
    def has_instance_sample(self) -> bool:
        """Whether `env.seed` has enough values to treat the instances as a random sample."""
        return (
            INSTANCE_KEY in self.swept_keys
            and self.runs[INSTANCE_KEY].nunique() >= _MIN_SAMPLED_INSTANCES
        )

    @property
    def family(self) -> str:
        """The family of the first run. `split_by_family` returns selections that have only one."""
        return str(self.runs["family"].iloc[0])

    @property
    def rows(self) -> pd.DataFrame:
        """results.csv: `run, algo, env, seed, step, metric, value` and the keys that differ."""
        return attach_runs(self._read_tidy_csv("results.csv"), self.runs)

    @property
    def summary(self) -> pd.DataFrame:
        """summary.csv: each run's mean and 95% interval at each metric's last step."""
        return self._read_tidy_csv("summary.csv")

    @property
    def notes(self) -> pd.DataFrame:
        """notes.csv: each run's warnings, with the number of seeds affected."""
        return self._filter_to_runs(self.files.read_with_inferred_types("notes.csv"))

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that these runs recorded."""
        return list(self._filter_to_runs(self.files.read_metrics("summary.csv"))["metric"].unique())

    @property
    def unfinished(self) -> pd.DataFrame:
        """The rows of `runs` that have fewer finished seeds than requested."""
        return self.runs[self.runs["seeds_done"] < self.runs["seeds"]]

    @property
    def tags(self) -> list[SweepTag]:
        """The sweeps that these runs belong to."""
        return sorted({tag for tags in self._tags_by_cell.values() for tag in tags})

    def choose_main_metric(self) -> str:
        """Return the recorded metric that figures and tables of `family` show by default."""
        if not (recorded_metrics := self.metrics):
            raise MissingResultsError(
                "No run has finished. Repeat the run command, or wait for it."
            )
        entry = catalog.load_entry("family", self.family)
        candidates = (entry.get("compare"), *entry["table"], *recorded_metrics)
        return str(next(name for name in candidates if name in recorded_metrics))

    def metric(self, name: str, keys: list[str] | None = None) -> pd.DataFrame:
        """Return the rows of metric `name`: `run, seed, step, metric, value, family, algo`.

        `keys` lists the config columns to add; the default is all. With keep=summary, `value` is
        the mean over seeds, and the columns `ci_low`, `ci_high` and `seeds` are added.
        """
        return self._select_metric("results.csv", name, keys)

    def final(self, name: str, keys: list[str] | None = None) -> pd.DataFrame:
        """Return the rows of `metric(name, keys)` at each run's last step."""
        return select_last_step(self.metric(name, keys))

    def means(self, name: str, keys: list[str] | None = None) -> pd.DataFrame:
        """Return a row per run for metric `name`: `mean, standard_error, ci_low, ci_high, seeds`.

        The values are those of the last step. `keys` is as in `metric`.
        """
        return self._select_metric("summary.csv", name, keys)

    def table(self, name: str) -> pd.DataFrame:
        """Return these runs' rows of tables/`name`.csv, with every config key."""
        all_rows = self.files.read_with_inferred_types(f"tables/{name}.csv")
        rows = self._filter_to_runs(all_rows).drop(columns=["algo", "env"])
        if rows.empty:
            raise MissingResultsError(
                f"These runs have no rows in tables/{name}.csv. Select runs that write that table."
            )
        return self._join_config_columns(rows, [key for key in self.keys if key not in rows])

    def where(self, values: Mapping[str, Any] | None = None, **keyword_values: Any) -> Results:
        """Return the runs whose keys equal `values` and `keyword_values`.

        A list matches any of its items, and None matches a key that is unset.
        """
        runs = self.runs
        for raw_key, value in {**(values or {}), **keyword_values}.items():
            if (key := self.resolve_alias(raw_key)) not in runs:
                raise MissingResultsError(
                    f"No run has the key {key}; try {catalog.find_closest_match(key, self.keys)}."
                )
            accepted = value if isinstance(value, list | tuple | set) else [value]
            mask = runs[key].isin(accepted)
            if None in accepted:
                mask |= runs[key].isna()
            if not mask.any():
                raise MissingResultsError(
                    f"No run has {key}={','.join(map(str, accepted))}. Choose a value from the "
                    f"column {key} of runs.csv."
                )
            runs = runs[mask]
        return Results(self.files, runs, self._experiment)

    def check_values_present(self, values: Mapping[str, Iterable[Any]]) -> Results:
        """Return `self`, after checking that each value of each key in `values` has a run."""
        for key, expected_values in values.items():
            for value in expected_values:
                self.where({key: value})
        return self

    def split_by_family(self, metric: str | None = None) -> list[Results]:
        """Return a selection per family that recorded `metric`; per family if `metric` is None.

        If no family recorded it, return `[self]`, whose `metric()` error lists the available ones.
        """
        families = (self.where(family=family) for family in self.runs["family"].unique())
        return [runs for runs in families if metric is None or metric in runs.metrics] or [self]

    def resolve_alias(self, raw_key: str) -> str:
        """Return the config key for an alias such as `N`, `β` or `K`; otherwise `raw_key`."""
        if raw_key != "K":
            return catalog.KEY_ALIASES.get(raw_key, raw_key)
        families = (catalog.load_entry("family", name) for name in self.runs["family"].unique())
        return next((str(family["K"]) for family in families if "K" in family), raw_key)

    def sweep(self, *names: str) -> Results:
        """Return the runs of the experiment's sweeps `names`, which must all be finished."""
        tags = [
            SweepTag(self._experiment, name) if self._experiment else SweepTag.parse(name)
            for name in names
        ]
        if missing_tags := [tag for tag in tags if tag not in self.tags]:
            raise MissingResultsError(
                f"The sweep {missing_tags[0].label} is missing, or was run with additional swept "
                "keys. Run the experiment without sweeping other keys."
            )
        selection = self.filter_by_tag(*tags)
        if unfinished_count := len(selection.unfinished):
            raise MissingResultsError(
                f"{unfinished_count} of the {len(selection.runs)} runs of {tags[0].label} are "
                "unfinished. Repeat the run command to finish them."
            )
        return selection

    def filter_by_tag(self, *tags: SweepTag) -> Results:
        """Return the runs that belong to any of `tags`, finished or not."""
        matching = [cell for cell, parsed in self._tags_by_cell.items() if parsed & set(tags)]
        return Results(self.files, self.runs[self.runs["sweeps"].isin(matching)], self._experiment)

    def scope_to_experiment(self, name: str) -> Results:
        """Return the same runs, with `sweep` resolving names within the experiment `name`."""
        return Results(self.files, self.runs, name)

    def average_by_instance(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` of `metric()` averaged over seeds, with `env.seed` in the column `seed`.

        Runs that differ only in `env.seed` take the `run` id of the first one.
        """
        runs = self.runs.set_index("run", drop=False)
        settings = runs.groupby([key for key in self.keys if key != INSTANCE_KEY], dropna=False)
        run_ids = rows["run"].astype(str)
        rows = rows.drop(columns=["ci_low", "ci_high", "seeds"], errors="ignore").assign(
            run=run_ids.map(settings["run"].transform("first")),
            seed=run_ids.map(runs[INSTANCE_KEY].fillna(0)),
        )
        group_keys = ["run", "seed", "step"]
        columns = [name for name in ("value", "bound") if name in rows]
        rows[columns] = rows.groupby(group_keys)[columns].transform("mean")
        return rows.drop_duplicates(group_keys)

    @cached_property
    def _tags_by_cell(self) -> dict[str, set[SweepTag]]:
        cells = self.runs["sweeps"].dropna().unique()
        return {cell: set(map(SweepTag.parse, cell.split())) for cell in cells}

    def _filter_to_runs(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["run"].isin(self.runs["run"])]

    def _select_metric(self, file_name: str, name: str, keys: list[str] | None) -> pd.DataFrame:
        rows = self.files.read_metrics(file_name)
        rows = self._filter_to_runs(rows[rows["metric"] == name])
        if rows.empty:
            raise MissingResultsError(
                f"These runs have no metric {name}, only: {', '.join(self.metrics)}."
            )
        return self._join_config_columns(
            rows, ["family", "algo", *(self.keys if keys is None else keys)]
        )

    def _read_tidy_csv(self, file_name: str) -> pd.DataFrame:
        columns = self.files.read_header(file_name)
        rows = self._filter_to_runs(self.files.read_metrics(file_name))
        return self._join_config_columns(rows, [key for key in columns if key not in rows])[columns]

    def _join_config_columns(self, rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        run_ids = rows["run"].astype("category").cat
        indices = pd.Index(self.runs["run"]).get_indexer(run_ids.categories)[run_ids.codes]
        configs = self.runs[list(dict.fromkeys(keys))].take(indices).reset_index(drop=True)
        return pd.concat([rows.reset_index(drop=True), configs], axis=1)


def select_last_step(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `rows` whose `step` is the maximum of their `run`."""
    return rows[rows["step"] == rows.groupby("run", observed=True)["step"].transform("max")]
