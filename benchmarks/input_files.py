"""Synthetic logs and policies, as files for the readers."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

STATE_COUNT = 100
ACTION_COUNT = 4
EPISODE_LENGTH = 10
FEATURE_COUNT = 4
_POLICY_SOURCE = """
import numpy as np

def policy(state):
    return np.where(state[:, :1] > 0, [0.4, 0.3, 0.2, 0.1], 0.25)
"""


def build_log_table(
    row_count: int, *, continuous: bool = False, shuffled: bool = False
) -> pa.Table:
    """Return a log of a uniform policy. `row_count` is a multiple of `EPISODE_LENGTH`."""
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(row_count), EPISODE_LENGTH)
    columns = {"episode": episode, "step": step}
    shape = (row_count // EPISODE_LENGTH, EPISODE_LENGTH + 1)
    for name in [f"state_{index}" for index in range(FEATURE_COUNT)] if continuous else ["state"]:
        if continuous:
            states = rng.normal(size=shape).round(4)
        else:
            states = rng.integers(STATE_COUNT, size=shape)
        columns |= {name: states[:, :-1].ravel(), f"next_{name}": states[:, 1:].ravel()}
    columns |= {
        "action": rng.integers(ACTION_COUNT, size=row_count),
        "reward": rng.random(row_count).round(4),
        "propensity": np.full(row_count, 1 / ACTION_COUNT),
    }
    return pa.table(columns).take(rng.permutation(row_count) if shuffled else np.arange(row_count))


def export_log_table(table: pa.Table) -> tuple[pa.Table, dict[str, Any]]:
    """Return the log with its own names, timestamps and no next states, and its `env.columns`."""
    seconds = 1_700_000_000 + 60 * table["episode"].to_numpy() + 3600 * table["step"].to_numpy()
    columns = {"episode": "patient", "step": "visit_time", "action": "drug", "reward": "outcome"}
    table = table.set_column(1, "step", pa.array(seconds, pa.timestamp("s")))
    names = [name for name in table.column_names if not name.startswith("next_")]
    return table.select(names).rename_columns(columns), columns


def build_policy_table(state_count: int) -> pa.Table:
    state, action = np.divmod(np.arange(state_count * ACTION_COUNT), ACTION_COUNT)
    return pa.table({"state": state, "action": action, "probability": (action + 1) / 10})


def write_csv(table: pa.Table, path: Path) -> Path:
    pyarrow.csv.write_csv(table, path)
    return path


def write_policy(directory: Path, *, continuous: bool) -> Path:
    """Write a target policy for `build_log_table`, and return its path."""
    if not continuous:
        return write_csv(build_policy_table(STATE_COUNT), directory / "target.csv")
    path = directory / "target.py"
    path.write_text(_POLICY_SOURCE)
    return path
