"""Tuning from Python."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bellmark.runner.analysis.loading import resolve_results
from bellmark.runner.config.keys import is_tunable_key
from bellmark.runs import run


def tune(*settings: str | Mapping[str, Any], **keys: Any) -> pd.DataFrame:
    """Search each algorithm's grid as `bellmark tune` does, and return the rows of the fresh seeds.

    The arguments are those of `run`. The rows have a column for every `algo.*` key that is set, so
    they include the selected values. With `out`, every grid point's score is in its tuning.csv.

    Raises `InputError` for an invalid key or grid, or if a grid point fails, and `RunFailed` if a
    reported run fails.
    """
    rows = run(*settings, **keys | {"tune": True})
    results = resolve_results(rows)
    runs = results.runs.set_index("run")
    run_ids = rows["run"].astype(str)
    missing_keys = (key for key in results.keys if is_tunable_key(key) and key not in rows)
    return rows.assign(**{key: run_ids.map(runs[key]) for key in missing_keys})
