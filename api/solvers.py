"""The exact solvers, on arrays, a model or a model's file.

Arrays have the forms that `from_arrays` takes. Results omit the terminal state that a model adds.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp import solvers
from bellmark.envs.mdp.array_forms import Axes, list_transitions
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import SUM_TOLERANCE, Mdp, as_mdp, is_agent_models
from bellmark.envs.mdp.solvers import Solution
from bellmark.envs.mdp.undiscounted import evaluate_infinite_horizon, solve_infinite_horizon
from bellmark.envs.parameters import Count, Probability, convert_value
from bellmark.envs.support.errors import InputError, format_value
lazy from bellmark.envs import file


class LabelledSolution(Solution):
    """A `Solution` with the labels of its state and action indices."""

    state_labels: Sequence[str]
    action_labels: Sequence[str]
    _policy: Ints

    @property
    def policy(self) -> Ints:
        """A greedy available action of each state. An optimal solution's actions attain `v`."""
        return self._policy


def solve(
    P: Any,
    R: Any = None,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    axes: Axes | None = None,
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    columns: Mapping[str, str] | None = None,
) -> LabelledSolution:
    """Return the optimal `q`, `v` and `policy` of a model, a model's file, or the arrays `P`, `R`.

    `axes`, `s_indices` and `a_indices` are those of `from_arrays`; `columns` is `env.columns`.
    With `gamma` alone, `q` is [S,A] and `v` is [S]; `gamma` may be 1 if episodes end. With
    `horizon` H, or a step axis in `P`, they are [H,S,A] and [H+1,S], and `gamma` defaults to 1.
    Raises `InputError` for invalid arguments, or if the value is unbounded.
    """
    mdp = _build_mdp(P, R, axes, s_indices, a_indices, columns)
    step_count, discount = _resolve_objective(mdp, gamma, horizon)
    if step_count:
        return _label_solution(mdp, *solvers.solve_finite_horizon(mdp, step_count, discount))
    return _label_solution(mdp, *solve_infinite_horizon(mdp, discount))


def evaluate(
    P: Any,
    R: Any = None,
    policy: Any = None,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    axes: Axes | None = None,
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    columns: Mapping[str, str] | None = None,
) -> LabelledSolution:
    """Return the `q` and `v` of `policy`. The other arguments, shapes and errors are as in `solve`.

    Call it as `evaluate(P, R, policy)` or `evaluate(model, policy)`. `policy` is integer actions
    [S] or float probabilities [S,A], which over a horizon may have a leading step axis, or a
    mapping from each state's label to an action's.
    """
    if policy is None and _is_model(P):
        R, policy = None, R
    if policy is None:
        raise InputError(
            "policy is None; expected evaluate(P, R, policy) or evaluate(model, policy)."
        )
    mdp = _build_mdp(P, R, axes, s_indices, a_indices, columns)
    step_count, discount = _resolve_objective(mdp, gamma, horizon)
    probabilities = _validate_policy(_convert_policy(policy, mdp), mdp, step_count)
    if step_count:
        solution = solvers.evaluate_finite_horizon(mdp, probabilities, step_count, discount)
    else:
        solution = evaluate_infinite_horizon(mdp, probabilities, discount)
    return _label_solution(mdp, *solution)


def _is_model(value: object) -> bool:
    return isinstance(value, Mdp | str | os.PathLike) or is_agent_models(value)


def _build_mdp(
    P: Any,
    R: Any,
    axes: Axes | None,
    s_indices: ArrayLike | None,
    a_indices: ArrayLike | None,
    columns: Mapping[str, str] | None,
) -> Mdp:
    if not _is_model(P):
        _check_unused_arguments("arrays", columns=columns)
        if R is None:
            raise InputError(
                "R is None; expected rewards for the array P, or a model or path as P."
            )
        transitions = list_transitions(P, R, "sas" if axes is None else axes, s_indices, a_indices)
        state_count = transitions.shape[1]
        # Every state counts as a start, so that each must have an action.
        return from_transitions(*transitions, initial=np.full(state_count, 1 / state_count))
    _check_unused_arguments("a model or a path", R=R, s_indices=s_indices, a_indices=a_indices)
    if not isinstance(P, str | os.PathLike):
        _check_unused_arguments("a model", axes=axes, columns=columns)
        return as_mdp(P, "An exact solver")
    if not Path(P).exists():
        raise InputError(f"The path {format_value(os.fspath(P))} does not exist.")
    params = file.Params(Path(P), axes=axes, columns=dict(columns or {}))
    if params.is_archive:
        _check_unused_arguments("an archive", columns=columns)
    else:
        _check_unused_arguments("a table", axes=axes)
    return as_mdp(file.build(params), "An exact solver")


def _check_unused_arguments(form: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name} is {format_value(value)}, but has no meaning for {form}.")


def _resolve_objective(
    mdp: Mdp, gamma: float | None, horizon: int | None
) -> tuple[int | None, float]:
    if horizon is None and mdp.layer_count == 1:
        if gamma is None:
            raise InputError("gamma and horizon are both None. Give gamma, horizon, or both.")
        return None, convert_value("gamma", gamma, Probability)
    step_count = convert_value("horizon", mdp.layer_count if horizon is None else horizon, Count)
    return step_count, convert_value("gamma", 1 if gamma is None else gamma, Probability)


def _label_solution(mdp: Mdp, q: Floats, v: Floats, policy: Ints | None = None) -> LabelledSolution:
    state_count = mdp.nonterminal_state_count
    solution = LabelledSolution(q[..., :state_count, :], v[..., :state_count])
    solution.state_labels = tuple(map(mdp.get_state_label, range(state_count)))
    solution.action_labels = tuple(map(mdp.get_action_label, range(mdp.action_count)))
    if policy is None:
        available = mdp.available[0] if mdp.layer_count == 1 else mdp.available[: len(q)]
        policy = np.where(available, q, -np.inf).argmax(axis=-1)
    solution._policy = policy[..., :state_count]
    return solution


def _convert_policy(policy: Any, mdp: Mdp) -> np.ndarray:
    if isinstance(policy, Mapping):
        return _index_policy(policy, mdp)
    try:
        return np.asarray(policy)
    except ValueError:
        raise InputError(
            f"policy is {format_value(policy)}; expected rows of one length, with a probability "
            f"for each of the {mdp.action_count} actions."
        ) from None


def _index_policy(policy: Mapping[Any, Any], mdp: Mdp) -> Ints:
    """Return the action indices [S] of a mapping between labels; -1 where it has no state."""
    states = {mdp.get_state_label(index): index for index in range(mdp.nonterminal_state_count)}
    actions = {mdp.get_action_label(index): index for index in range(mdp.action_count)}
    indices = np.full(len(states), -1)
    for state, action in policy.items():
        if str(state) not in states or str(action) not in actions:
            raise InputError(
                f"The policy maps {format_value(state)} to {format_value(action)}; expected "
                f"one of the states {format_value(list(states))}, and one of the actions "
                f"{format_value(list(actions))}."
            )
        indices[states[str(state)]] = actions[str(action)]
    return indices


def _validate_policy(policy: np.ndarray, mdp: Mdp, step_count: int | None) -> Floats:
    probabilities = solvers.as_probabilities(policy, mdp.action_count)
    shape = (mdp.nonterminal_state_count, mdp.action_count)
    if policy.dtype.kind not in "biuf" or probabilities.shape not in (shape, (step_count, *shape)):
        raise InputError(
            f"The policy has shape {policy.shape} and type {policy.dtype}; expected "
            f"integer actions [{shape[0]}], or float probabilities [{shape[0]}, {shape[1]}]."
        )
    if mdp.terminal is not None:
        probabilities = _fill_terminal_states(probabilities, mdp)
    masked = np.where(mdp.available, probabilities, 0)
    is_normalised = np.abs(masked.sum(axis=-1) - 1) <= SUM_TOLERANCE
    invalid = ~is_normalised | ((probabilities < 0) | (masked != probabilities)).any(axis=-1)
    if invalid.any():
        index = tuple(np.argwhere(invalid)[0])
        row = np.broadcast_to(probabilities, masked.shape)[index]
        available = np.flatnonzero(np.broadcast_to(mdp.available, masked.shape)[index])
        raise InputError(
            f"In state {mdp.get_state_label(index[-1])} the policy is no distribution over the "
            f"available actions {format_value(available.tolist())}: its probabilities are "
            f"{format_value(row.tolist())}; expected nonnegative values that sum to 1 over those."
        )
    return probabilities


def _fill_terminal_states(probabilities: Floats, mdp: Mdp) -> Floats:
    """Add the terminal state, and take the only action wherever it ends with no reward."""
    padded = np.concatenate([probabilities, probabilities[..., :1, :]], axis=-2)
    has_effect = (mdp.successor != mdp.terminal) | (mdp.entry_reward != 0)
    is_terminal = mdp.available.sum(axis=-1) == 1
    is_terminal.ravel()[mdp.entry_row[has_effect] // mdp.action_count] = False
    layers = 0 if mdp.layer_count == 1 else slice(None)
    return np.where(is_terminal[layers][..., None], mdp.available[layers], padded)
