"""Warnings for estimators whose intervals exclude each other on one log."""

from bellmark.runner.analysis.interval_metrics import get_disjoint_warnings, load_interval_metrics
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import format_run_label


def format_disjoint_intervals(results: Results) -> list[str]:
    """Return a line for each log and target whose estimators include two disjoint intervals."""
    return [line for family in results.split_by_family() for line in _format_family(family)]


def _format_family(results: Results) -> list[str]:
    if (metrics := load_interval_metrics(results.family)) is None:
        return []
    limits = results.summary.pivot(index="run", columns="metric", values="mean")
    limits = limits.reindex(columns=[metrics.low, metrics.high]).dropna()
    # Over several seeds the limits are means, which are not intervals.
    runs = results.runs[results.runs["seeds_done"] == 1].join(limits, on="run", how="inner")
    problem_keys = [key for key in results.keys if key.split(".")[0] != "algo"]
    lines = []
    for _, group in runs.groupby([*problem_keys, "seed_ranges"], dropna=False, sort=False):
        lines += get_disjoint_warnings(
            {
                format_run_label(run, results.swept_keys): (run[metrics.low], run[metrics.high])
                for run in group.to_dict("records")
            }
        )
    return lines
