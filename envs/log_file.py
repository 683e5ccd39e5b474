"""`env=logs`: logs from a file or a DataFrame, with the target policy to evaluate on them."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bellmark.envs.logs import Logs, Objective, StaticLogSource
from bellmark.envs.parameters import convert_value
from bellmark.envs.policies import Policy, TablePolicy
from bellmark.envs.readers.behaviour import BEHAVIOUR, BehaviourPolicy, convert_to_on_policy
from bellmark.envs.readers.episodes import EpisodeEndType
from bellmark.envs.readers.log_table import ParsedLog, read_log_table
from bellmark.envs.readers.policy_columns import match_column_policy
from bellmark.envs.readers.policy_loading import is_policy_object, load_policy_file, wrap_policy
from bellmark.envs.readers.policy_table import read_policy_rows
from bellmark.envs.readers.tables.columns import ColumnMapping
from bellmark.envs.readers.target_policy import match_function_policy, match_table_policy
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.formatting import format_step_count
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.named_objects import unwrap_object


@dataclass(frozen=True)
class Params:
    path: Path
    """The logs, as a table: CSV, Parquet, Arrow or a workbook."""
    policy: Literal["behaviour"] | Path | list[str]
    """The target policy: a table, a Python file, a list of the log's columns, or behaviour."""
    short: EpisodeEndType | None = None
    """How episodes end, if the log has no terminated or truncated column."""
    first_observed: bool = True
    """The value of previous_observed at the first step of an episode."""
    columns: ColumnMapping | None = None
    """The log's own column names, as in {episode:patient,step:visit_time,state:[age,ward]}."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.columns else {"columns": "it maps no column"}


class FileLogSource(StaticLogSource):
    """Logs whose `target` is defined for `target_step_count` steps, or for all if that is None."""

    def __init__(
        self, logs: Logs, target: Policy, target_step_count: int | None, instance_hash: str
    ) -> None:
        super().__init__(logs, target, instance_hash)
        self._target_step_count = target_step_count

    def objective(self, horizon: int | None, gamma: float | None) -> Objective:
        objective = super().objective(horizon, gamma)
        step_count = self._target_step_count
        if step_count and (objective.horizon or np.inf) > step_count:
            raise InputError(
                f"The horizon is {objective.horizon or 'infinite'}, but env.policy depends on the "
                f"step and is defined for {format_step_count(step_count)}: set "
                f"env.horizon={step_count}, or give a table that lists more steps."
            )
        if self.properties.missing_rewards:
            self._check_next_states_are_logged(objective)
        return objective

    def _check_next_states_are_logged(self, objective: Objective) -> None:
        """Missing rewards are inferred from next states, so an imputed one would bias them."""
        if self.fixed.next_state_imputed is None:
            return
        length = int(self.fixed.lengths[self.fixed.next_state_imputed].min())
        if length <= (objective.horizon or np.inf):
            alternative = f", or set env.horizon={length - 1}" if length > 1 else ""
            raise InputError(
                "The log has missing rewards, which are inferred from next states, but an episode "
                f"is truncated after {format_step_count(length)} without its last next state or "
                f"the target's probabilities there. Give next_state in every row{alternative}."
            )


def build(params: Params) -> FileLogSource:
    """Read the log and the target policy. Raises `InputError` if either is invalid."""
    return build_log_source(
        unwrap_object(params.path),
        unwrap_object(params.policy),
        columns=params.columns,
        short=params.short,
        first_observed=params.first_observed,
    )


def build_log_source(
    logs: Any,
    policy: Any,
    *,
    columns: ColumnMapping | None = None,
    short: EpisodeEndType | None = None,
    first_observed: bool = True,
) -> FileLogSource:
    """Return the source of `logs` and a target `policy`, from files or from objects.

    Its `instance_hash` depends on contents, not on names or formats: on the parsed log, and on the
    policy's probabilities in the logged states. The probabilities of a policy file on continuous
    states are added by `make_problem`, which also covers the next states of any function.

    Args:
        logs: A path, a DataFrame or an Arrow table.
        policy: A table in one of those forms, the path of a Python file, a function, an object
            with `predict_proba`, or a list of the columns of `logs` that hold each action's
            probability. A function may have the attributes `ACTIONS` and `FEATURES`. The string
            "behaviour" is the policy that produced `logs`.
        columns: As `env.columns`.
        short: As `env.short`.
        first_observed: As `env.first_observed`.

    Raises:
        InputError: An argument, the log or the policy is invalid.
    """
    data = _convert_path("env.path", logs)
    columns = convert_value("env.columns", columns, ColumnMapping | None)
    short = convert_value("env.short", short, EpisodeEndType | None)

    def read_log(**options: Any) -> ParsedLog:
        log = read_log_table(data, short, columns=columns, **options)
        return log._replace(logs=replace(log.logs, first_observed=first_observed))

    if isinstance(policy, str) and policy == BEHAVIOUR:
        on_policy_logs, behaviour = convert_to_on_policy(read_log().logs), BehaviourPolicy()
        instance_hash = _compute_source_hash(on_policy_logs, behaviour, includes_function=True)
        return FileLogSource(on_policy_logs, behaviour, None, instance_hash)

    policy = _convert_path("env.policy", policy)
    # A policy is the smaller input. It is read first, so that its errors are reported quickly.
    is_python_file = isinstance(policy, Path) and policy.suffix.lower() == ".py"
    if isinstance(policy, list | tuple):
        names = convert_value("env.policy", policy, list[str])
        if not names or len(set(names)) < len(names):
            raise InputError(f"env.policy={names}; expected a different column for each action.")
        log = read_log(target_columns=names)
        sorted_logs, target = match_column_policy(names, log)
        log = log._replace(logs=sorted_logs)
    elif is_python_file or is_policy_object(policy):
        function = (
            load_policy_file(policy)
            if is_python_file
            else wrap_policy(policy, "the policy", policy)
        )
        log = read_log(features=function.features)
        target = match_function_policy(function, log)
    else:
        policy_table = read_policy_rows(policy, columns)
        log = read_log(join_states=True)
        target = match_table_policy(policy_table, log)
    action_indices = log.table.labels["action"].find_label_indices(target.action_labels)
    indexed_logs = replace(
        log.logs,
        action=action_indices[log.logs.action],
        action_count=len(target.action_labels),
        action_labels=target.action_labels,
    )
    instance_hash = _compute_source_hash(indexed_logs, target.policy, not is_python_file)
    return FileLogSource(indexed_logs, target.policy, target.step_count, instance_hash)


def _convert_path(key: str, value: Any) -> Any:
    if not isinstance(value, str | PathLike):
        return value
    path = Path(value).expanduser()
    if not path.exists():
        raise InputError(f"{key}={value} does not exist; expected a file.")
    return path


def _compute_source_hash(logs: Logs, target: Policy, includes_function: bool) -> str:
    metadata = (logs.state_labels, logs.action_labels, logs.first_observed)
    arrays = [
        logs.episode_start,
        logs.terminated,
        logs.state,
        logs.action,
        logs.reward,
        logs.next_state,
        logs.propensity,
        logs.cluster,
        logs.next_state_imputed,
    ]
    if isinstance(target, TablePolicy):
        arrays.append(target.table)
    elif includes_function:
        probabilities = target.probabilities(logs.state, logs.step, logs.previous_observed)
        arrays.append(probabilities.astype(np.float32))  # Round-off must not change the hash.
    return compute_hash(repr(metadata), *(array for array in arrays if array is not None))
