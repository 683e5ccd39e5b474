"""Logs as a table with a row for each step. `log_columns` selects its columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.readers.covariates import Covariate
from bellmark.envs.readers.episodes import (
    EpisodeEndType,
    EpisodeIndex,
    index_decisions,
    infer_terminated,
    sort_episodes,
)
from bellmark.envs.readers.final_rows import merge_final_rows
from bellmark.envs.readers.log_checks import (
    check_decisions_are_independent,
    check_propensity_alias,
    check_row_order,
    check_single_run,
    check_time_alias,
)
from bellmark.envs.readers.log_columns import (
    TIME_NAMES,
    CovariateColumns,
    normalise_covariate_name,
    read_log_columns,
)
from bellmark.envs.readers.log_states import StateReader
from bellmark.envs.readers.tables.columns import ColumnMapping
from bellmark.envs.readers.tables.formats import TableInput
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import argsort_natural
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError

#: Intervals square rewards and ratios, which would overflow above this or underflow below 1 / this.
_MAX_MAGNITUDE = 1e50


class ParsedLog(NamedTuple):
    """Logs, with the table and the row order that error messages need."""

    logs: Logs
    table: ParsedTable
    episodes: EpisodeIndex
    covariates: Sequence[Covariate]  # the encoding of a continuous state


def read_log_table(
    data: TableInput,
    end_type: EpisodeEndType | None = None,
    features: Sequence[str] | None = None,
    *,
    columns: ColumnMapping | None = None,
    target_columns: Sequence[str] = (),
    join_states: bool = False,
) -> ParsedLog:
    """Read logs. Actions are indexed in order of first appearance, and states in natural order.

    Args:
        data: A path, a DataFrame or an Arrow table.
        end_type: How episodes end, if no column specifies it.
        features: The order of the columns of a continuous state.
        columns: The value of `env.columns`.
        target_columns: Further numeric columns, which hold the target policy's probabilities.
        join_states: Whether a list of state columns in `columns` is one label.

    Raises:
        InputError: The table is invalid. The message gives the row.
    """
    mapping = columns or {}
    table, covariates = read_log_columns(data, mapping, target_columns, join_states)
    has_next_states = "next_state" in table or any(covariate.next for covariate in covariates)
    episodes = _index_episodes(data, table, mapping, has_next_states)
    episodes, covariates = merge_final_rows(table, episodes, covariates)
    terminated = infer_terminated(table, episodes, end_type)
    _check_rewards(table)
    action = table.labels["action"]
    actions = episodes.sort_column(action.codes)
    is_end_known = bool(
        end_type or terminated.any() or "terminated" in table or "truncated" in table
    )
    reader = StateReader(table, episodes, terminated, actions, is_end_known)
    if covariates:
        states = reader.read_continuous(_order_covariates(table, covariates, features))
    else:
        states = reader.read_discrete()
    if (propensity := _read_propensities(table)) is not None:
        check_propensity_alias(table, mapping, propensity)
    logs = Logs(
        episode_start=episodes.offsets,
        state=states.state,
        action=actions,
        reward=episodes.sort_column(table.values.pop("reward")),  # `pop` frees the unsorted copy.
        next_state=states.next_state,
        terminated=terminated,
        state_count=None if states.labels is None else len(states.labels),
        action_count=len(action.categories),
        propensity=None if propensity is None else episodes.sort_column(propensity),
        state_labels=states.labels,
        action_labels=action.names,
        episode_labels=episodes.labels,
        first_step=episodes.step_origin,
        cluster=_read_clusters(table, episodes),
        next_state_imputed=states.imputed_mask if states.imputed_mask.any() else None,
    )
    return ParsedLog(logs=logs, table=table, episodes=episodes, covariates=states.covariates)


def _index_episodes(
    data: TableInput, table: ParsedTable, mapping: ColumnMapping, has_next_states: bool
) -> EpisodeIndex:
    if "episode" not in table:
        if "episode" not in mapping:
            check_decisions_are_independent(data, table, has_next_states)
        return index_decisions(table)
    has_step_numbers = (
        "step" in table
        and "step" not in mapping
        and table.values["step"].dtype.kind == "f"
        and normalise_column_name(table.source_names["step"]) not in TIME_NAMES
    )
    episodes = sort_episodes(table, has_step_numbers)
    # Next states are checked against the following rows, which confirms the order.
    if not ("step" in mapping or has_next_states):
        if "step" in table:
            check_time_alias(table, episodes)
        else:
            check_row_order(data, table, episodes)
    if not (has_step_numbers or "episode" in mapping or has_next_states):
        check_single_run(data, table, episodes)
    return episodes


def _read_clusters(table: ParsedTable, episodes: EpisodeIndex) -> Ints | None:
    """Return the rank of each episode's cluster label, or None without that column."""
    if "cluster" not in table:
        return None
    cluster = table.labels["cluster"]
    if (row := episodes.find_step(cluster.codes, np.not_equal)) is not None:
        raise table.make_row_error(
            row,
            f"{table.format_cells(row, 'cluster')} differs from the previous step of "
            f"{table.format_cells(row, 'episode')}; expected one cluster for each episode. If the "
            "column has another meaning, set 'env.columns={cluster:null}'",
        )
    return np.argsort(argsort_natural(cluster.categories))[cluster.codes[episodes.last_rows]]


def _check_rewards(table: ParsedTable) -> None:
    rewards = table.values["reward"]
    if not np.isnan(rewards).any():
        table.check_ignored_columns("reward_observed", "Leave reward empty where it is missing")
    magnitude = max(np.fmax.reduce(rewards), -np.fmin.reduce(rewards))
    if np.isnan(magnitude):
        raise InputError(
            f"{table.header_location}: every reward is missing; expected at least one number."
        )
    if magnitude and not 1 / _MAX_MAGNITUDE <= magnitude <= _MAX_MAGNITUDE:
        table.raise_first_invalid(
            np.abs(rewards) == magnitude,
            lambda row: (
                f"reward is {rewards[row]:g}, but the maximum absolute reward must be from "
                f"{1 / _MAX_MAGNITUDE:g} to {_MAX_MAGNITUDE:g}. Rescale the rewards"
            ),
        )


def _order_covariates(
    table: ParsedTable, covariates: list[CovariateColumns], features: Sequence[str] | None
) -> list[CovariateColumns]:
    if features is None:
        suffixes = [covariate.current.removeprefix("state_") for covariate in covariates]
        if all(map(str.isdecimal, suffixes)):
            return sorted(covariates, key=lambda pair: int(pair.current.removeprefix("state_")))
        return covariates
    names = [table.source_names[covariate.current] for covariate in covariates]
    keys = list(map(normalise_covariate_name, names))
    requested_keys = list(map(normalise_covariate_name, features))
    if sorted(requested_keys) != sorted(keys):
        raise InputError(
            f"{table.header_location}: the state's columns are {', '.join(names)}, but the "
            f"policy's FEATURES are {', '.join(features)}. List each column once."
        )
    return [covariates[keys.index(key)] for key in requested_keys]


def _read_propensities(table: ParsedTable) -> Floats | None:
    if "propensity" not in table or np.isnan(table.values["propensity"]).all():
        return None
    propensities = table.values.pop("propensity")
    table.raise_first_invalid(
        np.isnan(propensities),
        lambda _: "propensity is empty. Give one in every row, or remove the column",
    )
    table.raise_first_invalid(
        (propensities < 1 / _MAX_MAGNITUDE) | (propensities > 1 + 1e-6),
        lambda row: (
            f"propensity is {propensities[row]:g}, but the probability of a logged action must "
            f"be from {1 / _MAX_MAGNITUDE:g} to 1"
        ),
    )
    return propensities
