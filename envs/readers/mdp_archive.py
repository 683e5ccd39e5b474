"""An MDP as the arrays `P` and `R` of an `.npz` or `.mat` file, with optional arrays.

`agent_P` and `agent_R` have a leading agent axis, and give a model for each federated agent.
"""

from pathlib import Path
from typing import Any

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats
from bellmark.envs.mdp.agents import align_agent_models, prefix_agent_errors
from bellmark.envs.mdp.array_forms import Axes, find_matching_axes, list_transitions
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.readers.array_names import AGENT_ARRAY_NAMES
from bellmark.envs.readers.npz import load_arrays
from bellmark.envs.readers.probabilities import compute_rounding_tolerance
from bellmark.envs.support.errors import InputError, truncate_text
lazy from bellmark.envs.readers.matlab import load_matlab_arrays

_AXES_FIXES = {
    "sas": "env.axes=sas if P is [S,A,S]",
    "ass": "env.axes=ass if it is [A,S,S] as in pymdptoolbox",
    "ssa": "env.axes=ssa if it is [S,S,A] as in MATLAB's MDP Toolbox",
}


def read_mdp_archive(
    path: Path, start: str | None = None, axes: Axes | None = None
) -> Mdp | list[Mdp]:
    """Read a model, or a list of agents' models.

    Args:
        path: An `.npz` or `.mat` file.
        start: The label or index of the initial state. It overrides the array `initial`.
        axes: The axis order of `P`. None means [S,A,S], or for a `.mat` file the order that fits,
            provided that the order is unambiguous.

    Raises:
        InputError: The archive or the model is invalid, or the axis order is ambiguous.
    """
    try:
        is_matlab = path.suffix.lower() == ".mat"
        arrays = load_matlab_arrays(path) if is_matlab else load_arrays(path)
        agents = _split_agents(arrays)
        orders = [axes] if axes else _list_candidate_axes(next(iter(agents.values())), is_matlab)
        models = _build_unambiguous_models(agents, start, orders)
        return models[0] if None in agents else align_agent_models(models)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_state_index(start: str, state_count: int) -> int:
    """Parse `env.start` as an index below `state_count`, or raise `InputError`."""
    if not (start.isdecimal() and len(start) < 20 and int(start) < state_count):
        raise InputError(
            f"env.start={truncate_text(start)} is not a state; expected an index from 0 to "
            f"{state_count - 1}."
        )
    return int(start)


def _split_agents(arrays: dict[str, Any]) -> dict[str | None, dict[str, Any]]:
    """Return each agent's arrays by its name. The key is None if the archive has one model."""
    names = [name for name in AGENT_ARRAY_NAMES if name in arrays]
    if not names:
        return {None: arrays}
    agent_count = max(arrays[names[0]].shape[:1], default=0)
    for name in names:
        if not agent_count or arrays[name].shape[:1] != (agent_count,):
            raise InputError(
                f"{name} has shape {arrays[name].shape}; expected a first axis with one element "
                f"for each agent, of the same nonzero length in {', '.join(names)}."
            )
    check_model_size(0, 100.0 * agent_count, f"use fewer than {agent_count:,} agents")
    labels = _to_labels(arrays.get("agent_labels", np.arange(agent_count)))
    if len(set(labels)) < agent_count:
        raise InputError(f"agent_labels has {len(set(labels))} distinct labels of {agent_count}.")
    return {
        label: arrays | {name.removeprefix("agent_"): arrays[name][index] for name in names}
        for index, label in enumerate(labels)
    }


def _list_candidate_axes(arrays: dict[str, Any], is_matlab: bool) -> list[Axes]:
    matching_axes = find_matching_axes(arrays["P"].shape)
    if is_matlab and matching_axes:
        return matching_axes
    return ["sas", "ass"] if len(matching_axes) > 1 else ["sas"]


def _build_unambiguous_models(
    agents: dict[str | None, dict[str, Any]], start: str | None, orders: list[Axes]
) -> list[Mdp]:
    """Return the models in the first of `orders`, if every other order is invalid or equal."""

    def build_models(axes: Axes) -> list[Mdp]:
        models = []
        for name, arrays in agents.items():
            with prefix_agent_errors(name):
                models.append(_build_model(arrays, start, axes, name))
        return models

    other_hashes = []
    for axes in orders[1:]:
        try:
            other_hashes.append([model.instance_hash for model in build_models(axes)])
        except InputError:
            continue
    if not other_hashes:
        return build_models(orders[0])
    fix = f"Set {', or '.join(_AXES_FIXES[axes] for axes in orders)}."
    try:
        models = build_models(orders[0])
    except InputError as error:
        raise InputError(f"{error} P is valid in the other axis order. {fix}") from None
    if any(hashes != [model.instance_hash for model in models] for hashes in other_hashes):
        raise InputError(
            f"P has shape {next(iter(agents.values()))['P'].shape}, which fits "
            f"{'both' if len(orders) == 2 else 'several'} axis orders, and they give different "
            f"models. {fix}"
        )
    return models


def _build_model(arrays: dict[str, Any], start: str | None, axes: Axes, name: str | None) -> Mdp:
    reward = arrays["R"] if "R" in arrays else arrays["cost"] * -1.0
    shape, rows, successors, probabilities, rewards = list_transitions(
        arrays["P"], reward, axes, arrays.get("s_indices"), arrays.get("a_indices"), "env.axes"
    )
    layer_count, state_count, action_count = shape
    terminal_mask = _read_terminal_states(arrays, state_count)
    if terminal_mask.any():  # A terminal state has no actions.
        entry_mask = ~terminal_mask[rows // action_count % state_count]
        rows, successors = rows[entry_mask], successors[entry_mask]
        probabilities, rewards = probabilities[entry_mask], rewards[entry_mask]
    mdp_fields = _read_optional_fields(arrays)
    if start is None:
        initial = arrays.get("initial", 0)
    elif start in mdp_fields.get("state_labels", ()):
        initial = mdp_fields["state_labels"].index(start)
    else:
        initial = parse_state_index(start, state_count)
    _check_start_not_terminal(initial, terminal_mask)
    row_count = layer_count * state_count * action_count
    return from_transitions(
        shape,
        rows,
        successors,
        probabilities,
        rewards if "R" in arrays else rewards + 0.0,  # A cost of 0 is not a reward of -0.
        initial=initial,
        tolerance=compute_rounding_tolerance(probabilities, rows, row_count),
        terminal=terminal_mask[successors],
        name=name,
        **mdp_fields,
    )


def _read_optional_fields(arrays: dict[str, Array]) -> dict[str, Any]:
    """Return the optional arrays as keyword arguments of `from_transitions`."""
    bernoulli = arrays.get("bernoulli", np.array(False))
    if bernoulli.size != 1 or bernoulli.item() not in (0, 1):
        raise InputError(f"bernoulli is {truncate_text(str(bernoulli))}; expected one Boolean.")
    fields: dict[str, Any] = {
        "features": arrays.get("features"),
        "bernoulli": bool(bernoulli.item()),
    }
    for name in arrays.keys() & {"state_labels", "action_labels"}:
        fields[name] = _to_labels(arrays[name])
    return fields


def _to_labels(array: Array) -> list[str]:
    return [
        label.decode(errors="replace") if isinstance(label, bytes) else str(label)
        for label in array.tolist()
    ]


def _read_terminal_states(arrays: dict[str, Array], state_count: int) -> Bools:
    terminal = arrays.get("terminal", np.zeros(state_count))
    if terminal.shape != (state_count,) or not np.isin(terminal, (0, 1)).all():
        raise InputError(
            f"terminal is {truncate_text(str(terminal))}; expected true or false for each of the "
            f"{state_count} states."
        )
    terminal_mask: Bools = terminal == 1
    return terminal_mask


def _check_start_not_terminal(initial: Floats | int, terminal_mask: Bools) -> None:
    if np.ndim(initial) == 0:
        initial_mask = np.arange(terminal_mask.size) == initial
    else:
        initial_mask = np.asarray(initial) > 0
    if initial_mask.shape != terminal_mask.shape:
        return  # `from_arrays` reports the shape.
    if (invalid_mask := initial_mask & terminal_mask).any():
        raise InputError(
            f"episodes would start in state {invalid_mask.argmax()}, which is terminal. Choose a "
            "nonterminal state with env.start or an array named initial."
        )
