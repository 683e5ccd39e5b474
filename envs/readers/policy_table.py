"""A policy as a table `state,action,probability`; `step` and `previous_observed` are optional."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bellmark.envs.arrays import Ints
from bellmark.envs.policies import TablePolicy
from bellmark.envs.readers.aliases import PROBABILITY_ALIASES, TRANSITION_ALIASES
from bellmark.envs.readers.probabilities import normalise_probabilities
from bellmark.envs.readers.state_action_table import map_labels_to_indices
from bellmark.envs.readers.steps import get_layer_indices
from bellmark.envs.readers.tables.columns import ColumnMapping
from bellmark.envs.readers.tables.formats import TableInput
from bellmark.envs.readers.tables.reader import ColumnType, read_table
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.readers.wildcards import check_no_asterisk
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit
from bellmark.envs.support.named_objects import NamedObject, unwrap_object

_SCHEMA = {
    "state": ColumnType.LABEL,
    "action": ColumnType.LABEL,
    "probability": ColumnType.NUMBER,
    "step": ColumnType.INTEGER,
    "previous_observed": ColumnType.BOOLEAN,
}
_ALIASES = {
    alias: name
    for alias, name in (TRANSITION_ALIASES | PROBABILITY_ALIASES).items()
    if name in _SCHEMA
}
_CONDITIONING_COLUMNS = ("step", "previous_observed", "state")
_KEY_COLUMNS = (*_CONDITIONING_COLUMNS, "action")


def read_policy_table(
    path: Path | NamedObject, state_labels: Sequence[str], action_labels: Sequence[str]
) -> TablePolicy:
    """Read the policy at `path`, indexed like a model's `state_labels` and `action_labels`.

    A state without rows has probability 0 for every action. Raises `InputError` for a Python
    file, an unknown label or an invalid table.
    """
    data = unwrap_object(path)
    is_python_file = isinstance(data, Path) and data.suffix.lower() == ".py"
    if is_python_file or callable(data) or hasattr(data, "predict_proba"):
        raise InputError(
            f"{path}: a policy in Python is for env=logs. For a model, give a table "
            "state,action,probability."
        )
    table = read_policy_rows(data)
    states = map_labels_to_indices(table, "state", state_labels)
    actions = map_labels_to_indices(table, "action", action_labels)
    return build_table_policy(table, states, actions, (len(state_labels), len(action_labels)))


def read_policy_rows(data: TableInput, columns: ColumnMapping | None = None) -> ParsedTable:
    """Parse a policy table without resolving its labels, or raise `InputError`.

    `columns` is `env.columns`. Its entries apply where the policy has the columns that they name.
    """
    table = read_table(
        data,
        _SCHEMA,
        optional=("step", "previous_observed"),
        aliases=_ALIASES,
        columns={key: value for key, value in (columns or {}).items() if key in _SCHEMA},
        name="the policy",
        is_mapping_shared=True,
    )
    check_no_asterisk(table, "state")
    check_no_asterisk(table, "action")
    return table


def build_table_policy(
    table: ParsedTable, states: Ints, actions: Ints, shape: tuple[int, int]
) -> TablePolicy:
    """Return the policy of `table` over `shape` = (S, A).

    `states` and `actions` [rows] are the indices of each row's labels. Rows of state -1 are
    validated and then dropped. Raises `InputError` for duplicate rows or invalid probabilities.
    """
    state_count, action_count = shape
    layers, layer_count = get_layer_indices(table)
    observed_count = 2 if "previous_observed" in table else 1
    observed = table.values.get("previous_observed", np.zeros(table.row_count)).astype(np.int64)
    state = table.labels["state"]
    condition_keys = (layers * observed_count + observed) * len(state.categories) + state.codes
    _, conditions = np.unique(condition_keys, return_inverse=True)
    table.check_unique_keys(conditions * action_count + actions, *_KEY_COLUMNS)
    probabilities = normalise_probabilities(table, conditions, *_CONDITIONING_COLUMNS)
    policy_shape = (layer_count, observed_count, state_count, action_count)
    check_policy_size(table.path, policy_shape)
    policy = np.zeros(policy_shape)
    mask = states >= 0
    policy[layers[mask], observed[mask], states[mask], actions[mask]] = probabilities[mask]
    return TablePolicy(policy)


def check_policy_size(path: Path | str, shape: tuple[int, ...]) -> None:
    """Raise `InputError` if a policy array of `shape` [..., S, A] exceeds the memory limit."""
    check_memory_limit(
        8 * np.prod(shape, dtype=float),
        f"The policy in {path}, over {shape[-2]:,} states and {shape[-1]:,} actions,",
        "use fewer states, actions or steps",
    )
