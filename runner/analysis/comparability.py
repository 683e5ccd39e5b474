"""Which runs measure the same quantity: equal instance hashes, and equal targets of the metric."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bellmark.envs.support.hashing import compute_hash
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.config import catalog

#: Why runs with equal settings are not paired, by the column of `identify_runs` that differs.
MISMATCH_REASONS = {
    "instance": (
        "their instances differ (the column instance of runs.csv). The model, the logs or the "
        "target policy changed between commands: run the algorithms again in one command"
    ),
    "target": (
        "their targets differ. Each run's {metric} refers to its own target, such as the fixed "
        "point of its policy and features: compare runs that share one, such as two step sizes of "
        "one algorithm, or choose another metric"
    ),
}


def identify_runs(results: Results, metric: str) -> pd.DataFrame:
    """Return the hashes `instance` and `target` of `metric`, indexed by run. Absent ones are ""."""
    runs = results.runs.set_index("run", drop=False)
    metadata = catalog.get_metric_metadata(metric, results.family)
    targets = [_get_target_hash(run, metric, metadata) for run in runs.to_dict("records")]
    return pd.DataFrame({"instance": runs["instance"].fillna(""), "target": targets})


def parse_target_hashes(cell: object) -> dict[str, str]:
    """Return the hashes in a `cell` of the column `targets` of runs.csv, which may be empty."""
    return dict(item.split("@") for item in cell.split()) if isinstance(cell, str) else {}


def _get_target_hash(run: Mapping[Any, Any], metric: str, metadata: Mapping[str, Any]) -> str:
    if recorded := parse_target_hashes(run.get("targets")):
        return recorded.get(metric, "")
    if "target_ignores" not in metadata:
        return ""
    # With no recorded hash, any key of the algorithm that is not known to be irrelevant counts.
    parameters = [
        (key, format_config_value(value))
        for key, value in run.items()
        if key.partition(".")[0] in ("algo", *metadata.get("target_reads", ()))
        and key not in metadata["target_ignores"]
        and not pd.isna(value)
    ]
    return compute_hash(repr(parameters), length=8)
