"""Inferring which config keys a sweep varied, from the rows of runs.csv."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.storage.csv_format import format_value

#: The key that selects a random instance of an environment.
INSTANCE_KEY = "env.seed"
#: Keys, and the group `algo`, that do not change the problem.
_ALGORITHM_KEYS = ("algo", "beta", "delta", "checkpoints", "checkpoint_spacing", "keep")


def find_swept_keys(runs: pd.DataFrame, keys: list[str]) -> list[str]:
    """Return the `keys` that distinguish the rows of `runs`, except those that others determine.

    Problem keys are selected first, so that a difference between problems is never attributed to
    an algorithm parameter.
    """
    varying_keys = [key for key in keys if runs[key].nunique(dropna=False) > 1]
    algorithm_keys = [key for key in varying_keys if is_algorithm_key(key)]
    problem_keys = [key for key in varying_keys if key not in algorithm_keys]
    selected_keys = _find_minimal_keys(runs, problem_keys, fixed_keys=[])
    if "algo" in algorithm_keys:
        algorithm_keys.remove("algo")
        selected_keys.append("algo")
    selected_keys += _find_minimal_keys(runs, algorithm_keys, fixed_keys=selected_keys)
    return [key for key in varying_keys if key in selected_keys]


def is_algorithm_key(key: str) -> bool:
    """Return whether `key` leaves the problem unchanged."""
    return key.partition(".")[0] in _ALGORITHM_KEYS


def format_run_label(run: Mapping[Any, Any], keys: list[str]) -> str:
    """Return the algorithm and the set `keys` of a row of runs.csv: `fedsarsa agents=40`."""
    set_keys = (key for key in keys if key != "algo" and not pd.isna(run[key]))
    return " ".join([run["algo"], *(f"{key}={format_config_value(run[key])}" for key in set_keys)])


def format_config_value(value: Any) -> str:
    """Return a DataFrame cell in command-line syntax."""
    return format_value(value.item() if isinstance(value, np.generic) else value)


def _find_minimal_keys(runs: pd.DataFrame, keys: list[str], fixed_keys: list[str]) -> list[str]:
    """Return a minimal subset of `keys` that, with `fixed_keys`, distinguishes as many runs."""

    def count_distinct_runs(subset: list[str]) -> int:
        columns = fixed_keys + subset
        return len(runs.drop_duplicates(columns)) if columns else 1

    # Keys with the fewest values are removed first. Among ties, the first key is retained.
    removal_order = {
        key: (key == "env", runs[key].nunique(), key != "env.horizon", -index)
        for index, key in enumerate(keys)
    }
    distinct_count = count_distinct_runs(keys)
    for candidate in sorted(removal_order, key=removal_order.__getitem__):
        remaining_keys = [key for key in keys if key != candidate]
        if count_distinct_runs(remaining_keys) == distinct_count:
            keys = remaining_keys
    return keys
