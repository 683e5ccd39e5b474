"""One metric at the last step, for each algorithm on each problem."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.comparability import MISMATCH_REASONS, identify_runs
from bellmark.runner.analysis.frames import summarise_seeds
from bellmark.runner.analysis.interval_metrics import load_interval_metrics
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import INSTANCE_KEY, is_algorithm_key
from bellmark.runner.config import catalog

_MAX_CELLS = 5000
STATISTIC_COLUMNS = ["metric", "mean", "ci_low", "ci_high", "seeds", "best"]


@dataclass(frozen=True)
class SummaryTable:
    #: A row per cell: `row_keys`, `column_keys` and `STATISTIC_COLUMNS`.
    cells: pd.DataFrame
    row_keys: list[str]
    column_keys: list[str]
    #: "lower" or "higher"; None if the metric is not ranked.
    better: str | None
    #: Whether the repetitions are instances and not seeds.
    is_pooled: bool
    #: Whether the intervals are the estimators' own, on one log.
    has_estimator_intervals: bool
    warnings: list[str]


def build_summary_table(results: Results, metric: str | None = None) -> SummaryTable:
    """Return the table of `metric`, by default the family's main one.

    Raises `InputError` if `results` has several families, or over `_MAX_CELLS` cells.
    """
    results, *other_families = results.split_by_family(metric)
    if other_families:
        names = ", ".join(runs.family for runs in (results, *other_families))
        raise InputError(
            f"These runs belong to the families {names}; expected one. Select it with "
            f"--where family={results.family}."
        )
    metric = metric or results.choose_main_metric()
    is_pooled = results.has_instance_sample
    keys = [key for key in results.swept_keys if not (is_pooled and key == INSTANCE_KEY)]
    # A key that only some algorithms have, such as `agents`, belongs to those algorithms.
    problem_keys = [
        key
        for key in keys
        if key.partition(".")[0] == "env"
        or not (is_algorithm_key(key) or results.runs[key].isna().any())
    ]
    column_keys = list(dict.fromkeys(["env", *problem_keys]))
    row_keys = list(dict.fromkeys(["algo", *(key for key in keys if key not in column_keys)]))
    if is_pooled:
        cells = summarise_seeds(results.average_by_instance(results.final(metric, [])), ["run"])
    else:
        cells = results.means(metric, []).drop(columns=["family", "algo"])
    if len(cells) > _MAX_CELLS:
        raise InputError(
            f"The table would have {len(cells):,} cells; expected at most {_MAX_CELLS:,}. Select "
            "fewer runs with --where."
        )
    runs = results.runs[["run", *row_keys, *column_keys]]
    cells = runs.merge(cells.astype({"run": str}), on="run").assign(metric=metric)

    interval = load_interval_metrics(results.family)
    has_estimator_intervals = False
    if interval and metric == interval.centre and interval.low in results.metrics:
        has_estimator_intervals = bool((cells["seeds"] == 1).all())
        if has_estimator_intervals:
            for column, name in (("ci_low", interval.low), ("ci_high", interval.high)):
                means = results.means(name, [])
                cells[column] = cells["run"].map(
                    dict(zip(means["run"], means["mean"], strict=True))
                )

    better = catalog.get_metric_metadata(metric, results.family).get("better")
    cells["best"] = False
    warnings = _mark_best(cells, column_keys, identify_runs(results, metric), better)
    return SummaryTable(
        cells=cells[[*row_keys, *column_keys, *STATISTIC_COLUMNS]],
        row_keys=row_keys,
        column_keys=column_keys,
        better=better,
        is_pooled=is_pooled,
        has_estimator_intervals=has_estimator_intervals,
        warnings=warnings,
    )


def _mark_best(
    cells: pd.DataFrame, column_keys: list[str], identities: pd.DataFrame, better: str | None
) -> list[str]:
    """Set `best` in each column of comparable `cells`. Return why any other column has none."""
    if better is None:
        return []
    reasons: dict[str, None] = {}
    for _, column in cells.groupby(column_keys, dropna=False):
        hashes = identities.loc[column["run"]]
        means = column["mean"][np.isfinite(column["mean"])]
        if mismatches := [name for name in MISMATCH_REASONS if hashes[name].nunique() > 1]:
            reason = MISMATCH_REASONS[mismatches[0]].format(metric=column["metric"].iloc[0])
            reasons[f"Some runs are not ranked: {reason}."] = None
        elif len(column) > 1:
            best_mean = means.min() if better == "lower" else means.max()
            cells.loc[means.index[np.isclose(means, best_mean, rtol=1e-12, atol=0)], "best"] = True
    return list(reasons)
