"""Building a validated model from rows, arrays or sparse transitions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.mdp.array_forms import Axes, list_transitions, to_floats
from bellmark.envs.mdp.model import SUM_TOLERANCE, Mdp, check_model_size
from bellmark.envs.mdp.validation import MdpValidator
from bellmark.envs.support.errors import InputError, format_value

_INITIAL_SUM_TOLERANCE = 5e-3


class _Entries(NamedTuple):
    """One element per transition."""

    row: Ints
    successor: Ints
    probability: Floats
    reward: Floats


def from_transitions(
    shape: tuple[int, int, int],
    row: ArrayLike,
    successor: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    *,
    initial: ArrayLike | int = 0,
    terminal: ArrayLike | None = None,
    add_terminal: bool = False,
    tolerance: ArrayLike = SUM_TOLERANCE,
    **mdp_fields: Any,
) -> Mdp:
    """Return a model of `shape` (L, S, A) from one entry per transition, in any order.

    `row` is (l S + s) A + a, and the entry arrays broadcast against each other. Repeated
    transitions merge, with their probability-weighted reward. Entries marked `terminal` lead to
    an added absorbing state; a state that nothing enters may have no action, and then gets a
    transition to that state. `add_terminal` adds the state even if nothing enters it. `initial` is
    a state or a distribution [S]. `tolerance`, one number or one per row, bounds |Σ p - 1|.
    `mdp_fields` are the optional fields of `Mdp`.
    Raises `InputError` if the entries do not form a valid model.
    """
    layer_count, state_count, action_count = shape
    columns = np.broadcast_arrays(
        row, successor, probability, reward, False if terminal is None else terminal
    )
    dtypes = (np.int64, np.int64, np.float64, np.float64, np.bool_)
    flat_columns: list[Array] = [
        column.astype(dtype).ravel() for column, dtype in zip(columns, dtypes, strict=True)
    ]
    rows, successors, probabilities, rewards, is_terminal = flat_columns
    distribution = _parse_initial_distribution(initial, state_count)
    for name in ("state_labels", "action_labels"):
        if mdp_fields.get(name) is not None:
            mdp_fields[name] = tuple(map(str, mdp_fields[name]))
    validator = MdpValidator(shape, mdp_fields.get("state_labels"), mdp_fields.get("action_labels"))
    probabilities = validator.normalise_probabilities(
        rows, successors, probabilities, rewards, tolerance
    )
    if mdp_fields.get("features") is not None:
        mdp_fields["features"] = validator.validate_features(mdp_fields["features"])
    if mdp_fields.get("bernoulli"):
        validator.validate_bernoulli_rewards(rows, rewards)

    positive = probabilities > 0
    is_terminal = is_terminal[positive]
    entries = _Entries(
        row=rows[positive],
        successor=successors[positive],
        probability=probabilities[positive],
        reward=rewards[positive],
    )
    actionless_states = validator.find_actionless_states(
        entries.row[~is_terminal], entries.successor[~is_terminal], entries.row, distribution
    )
    if add_terminal or is_terminal.any() or actionless_states.size:
        entries = _add_absorbing_entries(entries, shape, is_terminal, actionless_states)
        mdp_fields = _add_absorbing_fields(mdp_fields, state_count)
        distribution = np.append(distribution, 0.0)
        state_count += 1

    entries = _merge_duplicate_transitions(entries, state_count)
    row_lengths = np.bincount(entries.row, minlength=layer_count * state_count * action_count)
    return Mdp(
        layer_count=layer_count,
        state_count=state_count,
        action_count=action_count,
        row_start=np.concatenate([[0], np.cumsum(row_lengths)]),
        successor=entries.successor.astype(np.int32),
        probability=entries.probability,
        entry_reward=entries.reward,
        initial=distribution,
        **mdp_fields,
    )


def from_arrays(
    P: Any,
    R: Any,
    initial: ArrayLike | int = 0,
    *,
    axes: Axes = "sas",
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    **mdp_fields: Any,
) -> Mdp:
    """Return a model from P[S,A,S] with R[S], R[S,A] or R[S,A,S]; a step axis may lead.

    `axes` is "ass" for P[A,S,S] and "ssa" for P[S,S,A]. `P` may also be a sparse array, or a list
    of sparse matrices [S,S], one per action. With `s_indices` and `a_indices`, `P` is [pairs,S] and
    `R` is [pairs]. A row of zeros, or a pair's reward of -inf, is an action that is not available.
    `initial` is a state or a distribution [S]. `mdp_fields` go to `from_transitions`. Raises
    `InputError` for an invalid model.
    """
    transitions = list_transitions(P, R, axes, s_indices, a_indices)
    return from_transitions(*transitions, initial=initial, **mdp_fields)


def from_rows(
    rows: Iterable[Sequence[Any]], start: Hashable | Mapping[Any, float] = None, **mdp_fields: Any
) -> Mdp:
    """Return a model from rows (state, action, next state, probability, reward), in any order.

    A sixth item, if true, makes the transition terminal. States and actions are any hashable
    values, numbered as they first appear. `start` is a state, or probabilities by state; the
    default is the first state. `mdp_fields` go to `from_transitions`. Raises `InputError` for an
    invalid model.
    """
    transitions = [(*row, False) if len(row) == 5 else row for row in map(_check_row, rows)]
    if (lengths := set(map(len, transitions))) != {6}:
        problem = f"A row has {min(lengths - {6})} items" if transitions else "rows is empty"
        raise InputError(
            f"{problem}. Give rows (state, action, next state, probability, reward), each with or "
            "without a sixth item that marks it as terminal."
        )
    state, action, next_state, probability, reward, terminal = zip(*transitions, strict=True)
    entered = [
        label
        for label, weight, is_terminal in zip(next_state, probability, terminal, strict=True)
        if weight and not is_terminal
    ]
    try:
        state_index, action_index = index_labels([*state, *entered]), index_labels(action)
    except TypeError as error:
        raise InputError(f"A state or action is not hashable ({error}). Use tuples.") from None
    state_count, action_count = len(state_index), len(action_index)
    check_model_size(len(transitions), state_count * action_count, "use fewer states or actions")
    initial = np.zeros(state_count)
    if start is None:
        start = state[0]
    for label, weight in (start if isinstance(start, Mapping) else {start: 1.0}).items():
        if label not in state_index:
            raise InputError(
                f"The start, {format_value(label)}, is not a state: set start to a state that "
                f"occurs in rows, such as {format_value(state[0])}."
            )
        initial[state_index[label]] = weight
    return from_transitions(
        (1, state_count, action_count),
        [
            state_index[s] * action_count + action_index[a]
            for s, a in zip(state, action, strict=True)
        ],
        [state_index.get(label, 0) for label in next_state],
        to_floats("The probability column of rows", probability),
        to_floats("The reward column of rows", reward),
        initial=initial,
        terminal=terminal,
        **{"state_labels": state_index, "action_labels": action_index, **mdp_fields},
    )


def index_labels[Label](labels: Iterable[Label]) -> dict[Label, int]:
    """Return the index of each distinct label, in order of first appearance."""
    return {label: index for index, label in enumerate(dict.fromkeys(labels))}


def _check_row(row: Any) -> Any:
    if isinstance(row, str | Mapping):
        raise InputError(
            f"A row is {format_value(row)}; expected a tuple (state, action, next state, "
            "probability, reward). For a DataFrame, pass frame.itertuples(index=False)."
        )
    # The string "false" and NaN, which is an empty cell, are both true in Python.
    if len(row) == 6 and (isinstance(row[5], str) or row[5] != row[5]):
        raise InputError(
            f"The sixth item of the row {format_value(tuple(row))} is {format_value(row[5])}; "
            "expected True if the transition is terminal, or else False."
        )
    return row


def _parse_initial_distribution(initial: ArrayLike | int, state_count: int) -> Floats:
    weights = np.asarray(initial, float)
    if weights.ndim == 0 and weights in np.arange(state_count):
        weights = (np.arange(state_count) == weights).astype(float)
    if (
        weights.shape != (state_count,)
        or not (weights >= 0).all()
        or not abs(weights.sum() - 1) < _INITIAL_SUM_TOLERANCE
    ):
        raise InputError(
            f"The start must be a state index below {state_count}, or {state_count} probabilities "
            f"that sum to 1, but is {format_value(np.asarray(initial).tolist())}."
        )
    distribution: Floats = weights / weights.sum()
    return distribution


def _add_absorbing_entries(
    entries: _Entries, shape: tuple[int, int, int], is_terminal: Bools, actionless_states: Ints
) -> _Entries:
    """Renumber the rows for S + 1 states, and redirect the terminal entries to the new state S.

    In each layer, state S and the `actionless_states` get action 0, which enters S with reward 0.
    """
    layer_count, state_count, action_count = shape
    entry_layer = entries.row // (state_count * action_count)
    absorbing_states = np.arange(layer_count) * (state_count + 1) + state_count
    renumbered_states = actionless_states + actionless_states // state_count
    added_rows = np.concatenate([renumbered_states, absorbing_states]) * action_count
    successor = np.where(is_terminal, state_count, entries.successor)
    return _Entries(
        row=np.concatenate([entries.row + entry_layer * action_count, added_rows]),
        successor=np.append(successor, np.full(added_rows.size, state_count)),
        probability=np.append(entries.probability, np.ones(added_rows.size)),
        reward=np.append(entries.reward, np.zeros(added_rows.size)),
    )


def _add_absorbing_fields(mdp_fields: dict[str, Any], terminal: int) -> dict[str, Any]:
    mdp_fields = {**mdp_fields, "terminal": terminal}
    if mdp_fields.get("state_labels") is not None:
        mdp_fields["state_labels"] = (*mdp_fields["state_labels"], "(terminal)")
    if (features := mdp_fields.get("features")) is not None:
        mdp_fields["features"] = np.concatenate([features, np.zeros_like(features[:1])])
    return mdp_fields


def _merge_duplicate_transitions(entries: _Entries, state_count: int) -> _Entries:
    """Sort by row and successor, and merge the entries that are equal in both."""
    keys = entries.row * state_count + entries.successor
    if (keys[1:] > keys[:-1]).all():
        return entries
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    total = np.bincount(group, entries.probability).astype(float)
    # Averaging deviations keeps equal rewards exact.
    first_reward = entries.reward[first]
    deviation = np.bincount(group, entries.probability * (entries.reward - first_reward[group]))
    return _Entries(
        row=entries.row[first],
        successor=entries.successor[first],
        probability=total,
        reward=first_reward + deviation / total,
    )
