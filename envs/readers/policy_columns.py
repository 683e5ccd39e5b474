"""A target policy as columns of the log: the probability of each action in each row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
lazy import pandas as pd

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.policies import Policy, TablePolicy
from bellmark.envs.readers.covariates import Covariate, check_category_count, encode_covariates
from bellmark.envs.readers.imputation import NeighbourIndex
from bellmark.envs.readers.log_columns import TARGET_KEY
from bellmark.envs.readers.log_table import ParsedLog
from bellmark.envs.readers.policy_table import check_policy_size
from bellmark.envs.readers.tables.columns import get_item_name
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import parse_integer_labels
from bellmark.envs.readers.target_policy import TargetPolicy, respell_actions
from bellmark.envs.support.errors import InputError

#: Two rows have the same probabilities within this, which exceeds the error of single precision.
_EQUALITY_TOLERANCE = 1e-6
#: A sum of probabilities that were rounded to two decimals is accepted, and 0.9 is not.
_ROUNDING_ERROR, _MAX_SUM_ERROR = 0.005, 0.025
_NEIGHBOUR_SAMPLE_SIZE = 100_000


class LookupPolicy(Policy):
    """The logged probabilities of a continuous state, or else those of a near logged state."""

    def __init__(self, states: Floats, probabilities: Floats) -> None:
        codes, self._index = pd.factorize(pd.Index(_hash_rows(states)))
        rows = np.empty(len(self._index), np.int64)
        rows[codes] = np.arange(codes.size)
        self._states, self._rows, self._probabilities = states, rows, probabilities
        #: Whether equal states have equal probabilities in the log.
        self.is_consistent = _are_close(probabilities[rows[codes]], probabilities)
        self.find_states(states[:1])  # pandas builds the hash table lazily, and without a lock.

    def find_states(self, states: Floats) -> Ints:
        """Return a logged row that has each of `states`, or -1."""
        codes = self._index.get_indexer(pd.Index(_hash_rows(states)))
        return np.where(codes < 0, -1, self._rows[codes])

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        rows = self.find_states(state)
        if (unlogged_mask := rows < 0).any():
            sample_rows, neighbours = self._neighbours
            rows[unlogged_mask] = sample_rows[neighbours.find_nearest(state[unlogged_mask])]
        return self._probabilities.take(rows, axis=0)

    @cached_property
    def _neighbours(self) -> tuple[Ints, NeighbourIndex]:
        sample_size = min(self._rows.size, _NEIGHBOUR_SAMPLE_SIZE)
        rows = np.random.default_rng(0).choice(self._rows, sample_size, replace=False)
        return rows, NeighbourIndex(self._states[rows])


class StateColumnsPolicy(Policy):
    """The probabilities are the last `action_count` columns of the state."""

    def __init__(self, action_count: int) -> None:
        self.action_count = action_count

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        return state[:, -self.action_count :].copy()


def match_column_policy(column_names: Sequence[str], log: ParsedLog) -> tuple[Logs, TargetPolicy]:
    """Return the logs, and the policy that `column_names` hold as a function of their states.

    If the probabilities depend on more than the state, they are appended to it. Raises
    `InputError` if they are invalid, or if the columns cannot be matched to the actions.
    """
    action_labels = _match_actions(column_names, log)
    probabilities = log.episodes.sort_column(_pop_probabilities(column_names, log))
    logs = log.logs
    if logs.state_count is not None:
        if table_policy := _tabulate_probabilities(log, probabilities):
            step_count = None if table_policy.stationary else len(table_policy.table)
            return logs, TargetPolicy(table_policy, action_labels, step_count)
        logs = _encode_discrete_states(log)
    last_rows = logs.episode_start[1:] - 1
    # A next state may be rounded differently from the state that follows it.
    next_state = np.roll(logs.state, -1, axis=0)
    next_state[last_rows] = logs.next_state[last_rows]
    policy = LookupPolicy(logs.state, probabilities)
    imputed_mask = ~logs.terminated
    if policy.is_consistent:
        imputed_mask &= policy.find_states(next_state[last_rows]) < 0
    if logs.next_state_imputed is not None:
        imputed_mask |= logs.next_state_imputed
    logs = replace(logs, next_state_imputed=imputed_mask if imputed_mask.any() else None)
    if policy.is_consistent:
        return replace(logs, next_state=next_state), TargetPolicy(policy, action_labels, None)
    next_probabilities = np.roll(probabilities, -1, axis=0)
    next_probabilities[last_rows] = policy.probabilities(next_state[last_rows], 0, True)
    logs = replace(
        logs,
        state=np.hstack([logs.state, probabilities]),
        next_state=np.hstack([next_state, next_probabilities]),
    )
    return logs, TargetPolicy(StateColumnsPolicy(len(action_labels)), action_labels, None)


def _match_actions(column_names: Sequence[str], log: ParsedLog) -> list[str]:
    """Return each column's action: the one that its name ends or starts with, or its position."""
    column_words = list(map(_split_words, column_names))
    logged_labels = respell_actions(log.table, [*chain(*column_words)]).names
    label_by_words = {_split_words(label): label for label in logged_labels}
    suffixes = [[words[start:] for start in range(len(words))] for words in column_words]
    prefixes = [[words[:end] for end in range(len(words), 0, -1)] for words in column_words]
    for affixes in (suffixes, prefixes):
        # A column without a logged action keeps its own name.
        labels = [
            next((label_by_words[words] for words in candidates if words in label_by_words), name)
            for name, candidates in zip(column_names, affixes, strict=True)
        ]
        if len(set(labels)) == len(labels) and set(logged_labels) <= set(labels):
            return labels
    indices = parse_integer_labels(logged_labels)
    if indices is not None and indices.min() >= 0 and indices.max() < len(column_names):
        return list(map(str, range(len(column_names))))
    raise InputError(
        f"env.policy lists the columns {list(column_names)[:8]}, which do not match the actions of "
        f"{log.table.path}, {logged_labels[:8]}. Give one column for each action, and end its "
        f"name with the action, as in p_{logged_labels[0]}."
    )


def _split_words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+|[^\d_]+", normalise_column_name(name)))


def _pop_probabilities(column_names: Sequence[str], log: ParsedLog) -> Floats:
    names = [get_item_name(TARGET_KEY, index) for index in range(len(column_names))]
    values = np.column_stack([log.table.values.pop(name) for name in names])
    sums = values.clip(0, 2) @ np.ones(len(names))
    tolerance = min(_ROUNDING_ERROR * len(names), _MAX_SUM_ERROR) + 1e-9
    log.table.raise_first_invalid(
        ~(np.abs(sums - 1) <= tolerance) | (values < 0).any(axis=1),
        lambda row: (
            f"the columns of env.policy, {', '.join(column_names)}, are {values[row].tolist()}; "
            "expected a probability for each action, at least 0 and summing to 1"
        ),
    )
    probabilities: Floats = values / sums[:, None]
    return probabilities


def _tabulate_probabilities(log: ParsedLog, probabilities: Floats) -> TablePolicy | None:
    """Return a table by state, or else by step and state; None if neither reproduces the rows."""
    logs = log.logs
    for layer_count in dict.fromkeys((1, logs.max_episode_length)):
        shape = (layer_count, logs.state_count or 0, probabilities.shape[1])
        check_policy_size(log.table.path, shape)
        table, layers = np.zeros(shape), logs.step if layer_count > 1 else 0
        table[layers, logs.state] = probabilities
        if _are_close(table[layers, logs.state], probabilities):
            return TablePolicy(table)
    return None


def _encode_discrete_states(log: ParsedLog) -> Logs:
    logs = log.logs
    check_category_count(log.table.header_location, "state", logs.state_count or 0)
    covariates = [Covariate("state", np.array(logs.state_labels))]
    return replace(
        logs,
        state=encode_covariates(covariates, [logs.state]),
        next_state=encode_covariates(covariates, [logs.next_state]),
        state_count=None,
        state_labels=None,
    )


def _are_close(left: Floats, right: Floats) -> bool:
    return bool(np.abs(left - right).max() <= _EQUALITY_TOLERANCE)


def _hash_rows(states: Floats) -> Array:
    hashes = np.zeros(len(states), np.uint64)
    for column in states.T:
        # Adding 0.0 turns -0.0 into 0.0.
        hashes = pd.util.hash_array(hashes ^ (column + 0.0).view(np.uint64))
    return hashes
