"""Matching the state and action labels of a target policy to those of a log."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bellmark.envs.policies import Policy, TablePolicy
from bellmark.envs.readers.log_table import ParsedLog
from bellmark.envs.readers.policy_function import PolicyFunction
from bellmark.envs.readers.policy_table import build_table_policy
from bellmark.envs.readers.tables.labels import (
    Labels,
    argsort_natural,
    merge_labels,
    parse_labels,
    respell_booleans,
    suggest_label,
    suggest_labels,
)
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError

_STATE_SAMPLE_SIZE = 101


class TargetPolicy(NamedTuple):
    """A policy whose state indices are those of a log."""

    policy: Policy
    action_labels: list[str]  # of the policy's columns; a superset of the logged actions
    step_count: int | None  # the steps for which the policy is defined; None for all


def match_table_policy(policy_table: ParsedTable, log: ParsedLog) -> TargetPolicy:
    """Index the rows of `policy_table` by the states of `log` and the actions of both.

    Raises:
        InputError: The log has continuous states, the action labels are disjoint or have a
            probable typo, or the policy does not cover a logged state.
    """
    state_labels = log.logs.state_labels
    if state_labels is None:
        raise InputError(
            f"{log.table.path} has continuous states, so env.policy must be a Python file with "
            f"one function, not the table {policy_table.path}."
        )
    logged_actions = respell_actions(log.table, policy_table.labels["action"].names)
    policy_actions = respell_actions(policy_table, logged_actions.names)
    if (logged_actions.find_label_indices(policy_actions.categories) < 0).all():
        raise InputError(
            f"{log.table.path} and {policy_table.path} have no action in common: the log has "
            f"{logged_actions.names[:5]}, and the policy has {policy_actions.names[:5]}. Use the "
            "same labels in both."
        )
    _check_action_typos(log.table, policy_table)
    _check_action_typos(policy_table, log.table)
    merged_labels = merge_labels(logged_actions.categories, policy_actions.categories)
    action_labels = merged_labels.take(argsort_natural(merged_labels)).to_pylist()
    policy = build_table_policy(
        policy_table,
        states=policy_table.labels["state"].map_codes(state_labels),
        actions=policy_actions.map_codes(action_labels),
        shape=(len(state_labels), len(action_labels)),
    )
    step_count = len(policy.table) if "step" in policy_table else None
    _check_policy_coverage(policy, step_count, policy_table.path, log)
    return TargetPolicy(policy=policy, action_labels=action_labels, step_count=step_count)


def match_function_policy(function: PolicyFunction, log: ParsedLog) -> TargetPolicy:
    """Resolve the actions of `function`, and tabulate it if the states of `log` are discrete.

    Raises:
        InputError: A logged action is not among the policy's, or the function raises, returns
            invalid probabilities or is not deterministic.
    """
    logs = log.logs
    function.set_covariates(log.covariates)
    if logs.state_labels is None:
        states = logs.state[:_STATE_SAMPLE_SIZE]
    else:
        states = parse_labels(logs.state_labels)
    logged_actions = respell_actions(log.table, function.actions or [])
    action_labels = function.resolve_action_labels(logged_actions.names, states)
    log.table.raise_first_invalid(
        logged_actions.map_codes(action_labels) < 0,
        lambda row: (
            f"{log.table.format_cells(row, 'action')} is not among the {len(action_labels)} "
            f"actions of {function.name}, {action_labels[:8]}. List every action in ACTIONS."
            + suggest_label(logged_actions.get_label(row), action_labels)
        ),
    )
    policy = function.build_policy(action_labels)
    function.check_deterministic(policy, states, logs.first_observed)
    if logs.state_labels is None:
        return TargetPolicy(policy=policy, action_labels=action_labels, step_count=None)
    return TargetPolicy(
        policy=function.tabulate_policy(action_labels, states, logs.max_episode_length),
        action_labels=action_labels,
        step_count=None if function.stationary else logs.max_episode_length,
    )


def respell_actions(table: ParsedTable, known_labels: Sequence[str]) -> Labels:
    """Spell the Boolean actions of `table` as `known_labels` do, and return its actions."""
    table.labels["action"] = respell_booleans(table.labels["action"], known_labels)
    return table.labels["action"]


def _check_action_typos(table: ParsedTable, reference_table: ParsedTable) -> None:
    """An action may occur in one file only, so a typo would be accepted as a separate action."""
    actions = table.labels["action"]
    reference_actions = reference_table.labels["action"]
    hints = suggest_labels(actions.names, reference_actions.names)
    unknown_mask = actions.find_label_indices(reference_actions.categories) < 0
    typo_mask = unknown_mask & np.array([bool(hint) for hint in hints])
    if typo_mask.any():
        code = typo_mask.argmax()
        raise table.make_row_error(
            (actions.codes == code).argmax(),
            f"action {actions.names[code]!r} is not in {reference_table.path}.{hints[code]} "
            "Use one spelling, or rename one action",
        )


def _check_policy_coverage(
    policy: TablePolicy, step_count: int | None, policy_path: Path | str, log: ParsedLog
) -> None:
    covered_mask = np.asarray(policy.table.any(axis=-1))
    if covered_mask.all():
        return
    logs = log.logs
    uses_previous_observed = covered_mask.shape[1] > 1
    layers = np.minimum(logs.step, step_count - 1) if step_count else 0
    observed = logs.previous_observed.astype(np.intp) if uses_previous_observed else 0
    uncovered_mask = ~covered_mask[layers, observed, logs.state]
    if step_count:
        uncovered_mask &= logs.step < step_count  # Later steps are checked against the horizon.
    if not uncovered_mask.any():
        return
    sorted_row = int(uncovered_mask.argmax())
    row = int(log.episodes.get_file_row(sorted_row))
    columns = ("state", "step") if step_count else ("state",)
    condition = log.table.format_cells(row, *columns)
    if uses_previous_observed:
        condition += f" with previous_observed {int(logs.previous_observed[sorted_row])}"
    raise log.table.make_row_error(
        row, f"the target policy in {policy_path} does not cover {condition}. Add rows for it"
    )
