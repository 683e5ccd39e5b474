"""The config keys that were added after the first results directories were written."""

from dataclasses import replace
from typing import Any

from bellmark.runner.storage.records import RunRecord

#: The value of each key that leaves the rows unchanged. At that value a key is in a run's config,
#: but not in its run id.
NEUTRAL_VALUES: dict[str, Any] = {
    "agent_tables": None,
    "algo.bonus_scale": 1.0,
    "algo.pool": None,
    "env.variant": "strehl",
    "greedy_value": False,
    "participation": 1.0,
}


def fill_added_keys(runs: list[RunRecord]) -> list[RunRecord]:
    """Return `runs`, with the neutral value of each added key that only newer runs have stored.

    An empty cell would make that key appear swept, and the runs' problems appear different.
    """
    stored_scopes = {
        _get_scope(run, key) for run in runs for key in NEUTRAL_VALUES if key in run.config
    }
    filled_runs = []
    for run in runs:
        values = {
            key: value
            for key, value in NEUTRAL_VALUES.items()
            if key not in run.config and _get_scope(run, key) in stored_scopes
        }
        filled_runs.append(replace(run, config=run.config | values) if values else run)
    return filled_runs


def _get_scope(run: RunRecord, key: str) -> tuple[str, str]:
    """Return `key`, and the algorithm, environment or family of `run` that would declare it."""
    group, separator, _ = key.partition(".")
    return key, run.config[group] if separator else run.details["family"]
