"""An MDP as a table `state,action,next_state,probability,reward`.

`step`, `terminal` and `agent` are optional, and `cost` may replace `reward`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bellmark.envs.arrays import Bools, Ints
from bellmark.envs.mdp.agents import align_agent_models, prefix_agent_errors
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.readers.aliases import MODEL_FIXES, PROBABILITY_ALIASES, TRANSITION_ALIASES
from bellmark.envs.readers.probabilities import normalise_probabilities
from bellmark.envs.readers.steps import get_layer_indices
from bellmark.envs.readers.tables.columns import ColumnMapping, check_mapping_keys
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.readers.tables.labels import (
    canonicalise_label,
    find_label_index,
    merge_labels,
    suggest_label,
)
from bellmark.envs.readers.tables.reader import ColumnType, Schema, read_table
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.readers.wildcards import check_no_asterisk, check_no_wildcard_state
from bellmark.envs.support.errors import InputError, format_value, truncate_text

_SCHEMA = {
    "state": ColumnType.LABEL,
    "action": ColumnType.LABEL,
    "next_state": ColumnType.LABEL_OR_EMPTY,
    "probability": ColumnType.NUMBER,
    "reward": ColumnType.NUMBER,
    "cost": ColumnType.NUMBER,
    "agent": ColumnType.LABEL,
    "step": ColumnType.INTEGER,
    "terminal": ColumnType.BOOLEAN,
}
_ALIASES = {
    **TRANSITION_ALIASES,
    **PROBABILITY_ALIASES,
    "costs": "cost",
    # A model has no time limit, so unlike in a log, `done` can only mean terminal.
    **dict.fromkeys(
        ("done", "dones", "is_done", "terminals", "is_terminal", "terminated", "is_terminated"),
        "terminal",
    ),
}
_FIXES = {**MODEL_FIXES, "features": "Give features in an .npz archive or to from_rows"}


def read_mdp_table(
    path: Path, start: str | None = None, columns: ColumnMapping | None = None
) -> Mdp | list[Mdp]:
    """Read the model at `path`, or a list of models if the table has an `agent` column.

    `start` is the initial state's label; None is the first listed, for each agent. `columns` is
    `env.columns`. Raises `InputError` if the table is invalid or `start` is not a state.
    """
    table = _read_columns(path, columns or {})
    if start is None:
        table.check_ignored_columns("initial", "Set env.start")
    state, action, next_state = (table.labels[name] for name in ("state", "action", "next_state"))
    terminal_mask = table.values.get("terminal", np.zeros(table.row_count, bool))
    # The rows whose next state is used.
    nonterminal_mask = ~terminal_mask & (table.values["probability"] > 0)
    table.raise_first_invalid(
        nonterminal_mask & (next_state.codes < 0),
        lambda _: "next_state is empty. Give a label, or mark the row as terminal",
    )
    check_no_asterisk(table, "state")
    check_no_asterisk(table, "action")
    check_no_asterisk(table, "next_state", nonterminal_mask)

    used_next_states = next_state.get_used_labels(nonterminal_mask)
    state_labels = merge_labels(state.categories, used_next_states).to_pylist()
    next_states = np.where(nonterminal_mask, next_state.map_codes(state_labels), 0)
    layers, layer_count = get_layer_indices(table)
    state_count = len(state_labels)
    action_count = len(action.categories)
    shape = (layer_count, state_count, action_count)
    agent_names, agents = _get_agents(table)
    agent_rows = _group_rows(agents, len(agent_names))
    check_model_size(
        table.row_count,
        len(agent_names) * np.prod(shape, dtype=float),
        f"{table.path} has {state_count:,} states and {action_count:,} actions; use the same "
        "action labels in all states",
    )

    if start is None:
        initial_states = [int(state.codes[rows][0]) for rows in agent_rows]
    else:
        initial_states = [_find_initial_state(table.path, start, state_labels)] * len(agent_names)
    reachable_mask = np.zeros(state_count, bool)
    reachable_mask[next_states[nonterminal_mask & (next_states != state.codes)]] = True
    if start is not None or state_count == 1:
        reachable_mask[initial_states] = True
    check_no_wildcard_state(table, reachable_mask)

    # The additional layer is the end of the horizon, where a state needs no actions.
    has_actions = np.zeros((len(agent_names), layer_count + 1, state_count), bool)
    has_actions[agents, layers, state.codes] = True
    has_actions[:, layer_count] = True
    next_layers = layers + 1 if layer_count > 1 else layers
    _check_next_states_have_actions(
        table, nonterminal_mask & ~has_actions[agents, next_layers, next_states], layer_count
    )
    for agent, initial_state in enumerate(initial_states):
        if not has_actions[agent, 0, initial_state]:
            owner = f" of agent {format_value(agent_names[agent])}" if "agent" in table else ""
            raise InputError(
                f"{table.path}: the initial state{owner}, "
                f"{format_value(state_labels[initial_state])}, has no rows at the first step. Set "
                "env.start to a state that has."
            )
    _check_label_typos(table, next_states[nonterminal_mask])

    model_rows = (layers * state_count + state.codes) * action_count + action.codes
    groups = model_rows + agents * np.prod(shape)
    probabilities = normalise_probabilities(table, groups, "agent", "step", "state", "action")
    rewards = table.values["reward"] if "reward" in table else 0.0 - table.values["cost"]
    models = []
    for name, rows, initial_state in zip(agent_names, agent_rows, initial_states, strict=True):
        with prefix_agent_errors(name):
            model = from_transitions(
                shape,
                model_rows[rows],
                next_states[rows],
                probabilities[rows],
                rewards[rows],
                initial=initial_state,
                terminal=terminal_mask[rows],
                state_labels=tuple(state_labels),
                action_labels=tuple(action.names),
                name=name,
            )
        models.append(model)
    return align_agent_models(models) if "agent" in table else models[0]


def _read_columns(path: Path, columns: ColumnMapping) -> ParsedTable:
    check_mapping_keys(columns, _SCHEMA)
    if columns.get("cost") and columns.get("reward"):
        raise InputError("env.columns maps both reward and cost; expected one of them.")

    def get_schema(names: list[str]) -> Schema:
        has_cost = columns.get("cost") or ("cost" in names and "reward" not in names)
        unused_name = "reward" if has_cost and not columns.get("reward") else "cost"
        return {name: column_type for name, column_type in _SCHEMA.items() if name != unused_name}

    table = read_table(path, get_schema, ("step", "terminal", "agent"), _ALIASES, columns)
    for meaning, fix in _FIXES.items():
        table.check_ignored_columns(meaning, fix)
    name = table.source_names.get("reward", "")
    if normalise_column_name(name) in ("cost", "costs") and table.values["reward"].max() > 0:
        raise InputError(
            f"env.columns maps reward to {name}, which would be maximised. Set "
            f"'env.columns={{cost:{name}}}' to minimise it, or rename the column."
        )
    return table


def _get_agents(table: ParsedTable) -> tuple[Sequence[str | None], Ints | int]:
    """Return the agents' names, and each row's agent index: [None] and 0 without the column."""
    if "agent" not in table:
        return [None], 0
    return table.labels["agent"].names, table.labels["agent"].codes.astype(np.int64)


def _group_rows(agents: Ints | int, agent_count: int) -> Sequence[Ints | slice]:
    """Return an index of each agent's rows, in the table's order."""
    if agent_count == 1:
        return [slice(None)]
    return np.split(np.argsort(agents, kind="stable"), np.cumsum(np.bincount(agents))[:-1])


def _find_initial_state(path: Path | str, start: str, state_labels: list[str]) -> int:
    index = find_label_index(start, state_labels)
    if index < 0:
        hint = suggest_label(start, state_labels)
        raise InputError(f"env.start={truncate_text(start)} is not a state of {path}.{hint}")
    return index


def _check_next_states_have_actions(
    table: ParsedTable, invalid_mask: Bools, layer_count: int
) -> None:
    next_state = table.labels["next_state"]
    step_suffix = " at the next step" if layer_count > 1 else ""
    table.raise_first_invalid(
        invalid_mask,
        lambda row: (
            f"{table.format_cells(row, 'agent', 'step', 'state', 'action')} leads to "
            f"{format_value(next_state.get_label(row))}, which has no available action"
            f"{step_suffix}. Add its rows, or set a column terminal to true in this row."
            + suggest_label(next_state.get_label(row), table.labels["state"].names)
        ),
    )


def _check_label_typos(table: ParsedTable, next_states: Ints) -> None:
    """Reject labels such as `Low` and `low`, unless the transitions show that they are distinct."""
    state = table.labels["state"]
    action = table.labels["action"]
    in_degrees = np.bincount(next_states, minlength=len(state.categories))

    def are_both_reachable(left_state: int, right_state: int) -> bool:
        return bool(in_degrees[left_state] and in_degrees[right_state])

    def are_available_together(left_action: int, right_action: int) -> bool:
        left_states = state.codes[action.codes == left_action]
        return bool(np.isin(left_states, state.codes[action.codes == right_action]).any())

    _check_similar_labels(table, "state", are_both_reachable)
    _check_similar_labels(table, "action", are_available_together)


def _check_similar_labels(
    table: ParsedTable, column: str, are_distinct: Callable[[int, int], bool]
) -> None:
    codes = table.labels[column].codes
    labels = table.labels[column].names
    first_code_by_key: dict[str, int] = {}
    for code, label in enumerate(labels):
        first_code = first_code_by_key.setdefault(canonicalise_label(label), code)
        if first_code != code and not are_distinct(code, first_code):
            first_row_number = table.get_row_number(int((codes == first_code).argmax()))
            raise table.make_row_error(
                (codes == code).argmax(),
                f"{column} {format_value(label)} looks like {format_value(labels[first_code])} in "
                f"row {first_row_number}. Use one spelling, or rename one {column}",
            )
