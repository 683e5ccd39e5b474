"""Selecting the columns of a log from the names that its table has."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bellmark.envs.readers.aliases import TRANSITION_ALIASES
from bellmark.envs.readers.covariates import check_category_count
from bellmark.envs.readers.tables.columns import (
    ColumnMapping,
    check_mapping_keys,
    get_item_name,
)
from bellmark.envs.readers.tables.formats import TableInput
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import canonicalise_label
from bellmark.envs.readers.tables.reader import ColumnType, Schema, read_table
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError, format_value

#: The key under which the columns of a target policy's probabilities are read.
TARGET_KEY = "target_probability"
DONE_NAMES = ("done", "dones", "is_done")
#: Columns that order the steps without numbering them.
TIME_NAMES = ("timestamp", "time_stamp", "datetime", "date_time", "time", "date")
_COLUMN_TYPES = {
    "episode": ColumnType.LABEL,
    "step": ColumnType.TIME,
    "state": ColumnType.LABEL,
    "action": ColumnType.LABEL_OR_EMPTY,
    "reward": ColumnType.NUMBER_OR_EMPTY,
    "next_state": ColumnType.LABEL_OR_EMPTY,
    "terminated": ColumnType.BOOLEAN,
    "truncated": ColumnType.BOOLEAN,
    "propensity": ColumnType.NUMBER_OR_EMPTY,
}
_OPTIONAL_COLUMNS = ("episode", "step", "next_state", "terminated", "truncated", "propensity")
_MAPPING_KEYS = (*_COLUMN_TYPES, "cluster", "categorical", "probability", "previous_observed")
#: For each column, groups of its spellings. A group applies if the table has none of earlier ones.
_ALIAS_GROUPS: dict[str, list[tuple[str, ...]]] = {
    "episode": [("episode_id", "episode_index", "ep", "trajectory", "trajectory_id", "traj_id")],
    "step": [("t", "h", "timestep", "time_step", "step_id", "step_index"), TIME_NAMES],
    "terminated": [("terminal", "terminals", "is_terminal", "is_terminated"), DONE_NAMES],
    "truncated": [("timeout", "timeouts", "is_truncated", "time_limit_truncated")],
    "propensity": [
        (
            *("pscore", "propensity_score", "propensities", "action_prob", "action_probability"),
            *("behavior_prob", "behaviour_prob", "logging_prob"),
        )
    ],
}
_FEATURE_ALIAS = re.compile(r"(next_)?(?:obs|observations?)_(\d+)")


class CovariateColumns(NamedTuple):
    """The names, in a `ParsedTable`, of one covariate and of its next value."""

    current: str
    next: str | None


def read_log_columns(
    data: TableInput, mapping: ColumnMapping, target_columns: Sequence[str], join_states: bool
) -> tuple[ParsedTable, list[CovariateColumns]]:
    """Return the parsed table, and the covariates of its state: none for a discrete state.

    Args:
        data: The table.
        mapping: The value of `env.columns`.
        target_columns: The table's columns that hold the target policy's probabilities.
        join_states: Whether a list of state columns is one label, and not covariates.

    Raises:
        InputError: `mapping` or the table is invalid.
    """
    check_mapping_keys(mapping, _MAPPING_KEYS)
    _check_state_lists(mapping)
    categorical_names = _get_list(mapping, "categorical")
    mapping = {key: mapping[key] for key in mapping if key in _COLUMN_TYPES or key == "cluster"}
    if target_columns:
        mapping[TARGET_KEY] = list(target_columns)
    state_names = [] if join_states else _get_state_list(mapping)
    categorical_keys = set(map(normalise_covariate_name, categorical_names))

    def get_schema(names: list[str]) -> Schema:
        schema = dict(_COLUMN_TYPES)
        covariates = _find_covariates(names, mapping, state_names)
        if covariates:
            del schema["state"], schema["next_state"]
        for index, covariate in enumerate(covariates):
            key = normalise_covariate_name(state_names[index] if state_names else covariate.current)
            is_categorical = key in categorical_keys
            column_type = ColumnType.LABEL_OR_EMPTY if is_categorical else ColumnType.COVARIATE
            schema |= dict.fromkeys(filter(None, covariate), column_type)
        if "cluster" in names or mapping.get("cluster"):
            schema["cluster"] = ColumnType.LABEL
        for index in range(len(target_columns)):
            schema[get_item_name(TARGET_KEY, index)] = ColumnType.NUMBER_OR_EMPTY
        return schema

    table = read_table(
        data,
        get_schema,
        optional=_OPTIONAL_COLUMNS,
        aliases=lambda names: _get_aliases(names, mapping),
        columns=mapping,
        name="the log",
    )
    covariates = _find_covariates(list(table.source_names), mapping, state_names)
    known_keys = {normalise_covariate_name(table.source_names[name]) for name, _ in covariates}
    for name in categorical_names:
        if covariates and normalise_covariate_name(name) not in known_keys:
            raise InputError(
                f"env.columns lists {name} as categorical, but it is not a column of the state "
                f"({', '.join(sorted(known_keys))}). Add it to state, or remove it."
            )
    for name, _ in covariates:
        is_listed = normalise_covariate_name(table.source_names[name]) in categorical_keys
        if name in table.labels and not is_listed:
            _check_category_typos(table, name)
    return table, covariates


def normalise_covariate_name(name: str) -> str:
    """Return the form in which `Age` and `state_age` are equal."""
    return normalise_column_name(name).removeprefix("state_") or name


def _check_category_typos(table: ParsedTable, column: str) -> None:
    labels, name = table.labels[column], table.source_names[column]
    check_category_count(table.header_location, name, len(labels.categories))
    first_label_by_key: dict[str, str] = {}
    for code, label in enumerate(labels.names):
        first_label = first_label_by_key.setdefault(canonicalise_label(label), label)
        if first_label != label:
            raise table.make_row_error(
                (labels.codes == code).argmax(),
                f"{name} {format_value(label)} looks like {format_value(first_label)}. Use one "
                f"spelling or, if they differ, add categorical:[{name}] to env.columns",
            )


def _get_list(mapping: ColumnMapping, key: str) -> list[str]:
    value = mapping.get(key) or []
    return [value] if isinstance(value, str) else list(value)


def _get_state_list(mapping: ColumnMapping) -> list[str]:
    return [] if isinstance(mapping.get("state"), str) else _get_list(mapping, "state")


def _check_state_lists(mapping: ColumnMapping) -> None:
    state, next_state = mapping.get("state"), mapping.get("next_state")
    if next_state is None:
        return
    next_count = 0 if isinstance(next_state, str) else len(next_state)
    if next_count != len(_get_state_list(mapping)):
        raise InputError(
            f"env.columns maps state to {state or 'state'} and next_state to {next_state}; "
            "expected two columns, or two lists of one length. Repeat a static column in both."
        )


def _find_covariates(
    names: list[str], mapping: ColumnMapping, state_names: list[str]
) -> list[CovariateColumns]:
    if state_names:
        current_names = [get_item_name("state", index) for index in range(len(state_names))]
    elif {"state", "next_state"} & set(names) or "state" in mapping:
        return []
    else:
        base_names = dict.fromkeys(name.removeprefix("next_") for name in names)
        current_names = [name for name in base_names if name.startswith("state_")]
    if "next_state" in mapping:
        next_names = {f"next_{name}" for name in current_names if mapping["next_state"]}
    else:
        next_names = set(names)
    return [
        CovariateColumns(name, f"next_{name}" if f"next_{name}" in next_names else None)
        for name in current_names
    ]


def _get_aliases(names: list[str], mapping: ColumnMapping) -> dict[str, str]:
    """Return the aliases that apply to a table with the normalised `names`."""
    aliases = dict(TRANSITION_ALIASES)
    state_names = _get_state_list(mapping)
    if "state" not in names and "state" not in mapping:
        has_features = any(name.startswith("state_") and name not in aliases for name in names)
        feature_aliases = {
            name: f"{match[1] or ''}state_{match[2]}"
            for name in names
            if not has_features and (match := _FEATURE_ALIAS.fullmatch(name))
        }
        if has_features or feature_aliases:
            aliases = _remove_state_aliases(aliases) | feature_aliases
            # Otherwise `state_x_next` would be a covariate, which reveals the next state.
            aliases |= {
                f"{name}_next": f"next_{feature_aliases.get(name, name)}"
                for name in names
                if name in feature_aliases or name.startswith("state_")
            }
    elif state_names:
        aliases = _remove_state_aliases(aliases) | {
            next_name: get_item_name("next_state", index)
            for index, name in enumerate(state_names)
            for next_name in _get_next_names(name)
        }
    elif isinstance(state_name := mapping.get("state"), str):
        aliases |= dict.fromkeys(_get_next_names(state_name), "next_state")
    for column, groups in _ALIAS_GROUPS.items():
        group = next((group for group in groups if set(group) & set(names)), groups[0])
        aliases |= dict.fromkeys(group, column)
    if not mapping.get("episode", "episode" in {aliases.get(name, name) for name in names}):
        # The timestamps of independent decisions are not steps.
        return {alias: name for alias, name in aliases.items() if alias not in TIME_NAMES}
    return aliases


def _get_next_names(name: str) -> tuple[str, str]:
    return f"next_{normalise_column_name(name)}", f"{normalise_column_name(name)}_next"


def _remove_state_aliases(aliases: dict[str, str]) -> dict[str, str]:
    return {alias: name for alias, name in aliases.items() if not name.endswith("state")}
