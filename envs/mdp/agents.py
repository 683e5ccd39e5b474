"""One model for each federated agent, with shared state and action indices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.envs.arrays import Array, Ints
from bellmark.envs.mdp.builders import from_transitions, index_labels
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.support.errors import InputError, format_value


@contextmanager
def prefix_agent_errors(name: str | None) -> Iterator[None]:
    """Prefix the message of an `InputError` with the agent's `name`, unless that is None."""
    try:
        yield
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"Agent {format_value(name)}: {error}") from None


def align_agent_models(models: Sequence[Any] | Mapping[Any, Any]) -> list[Mdp]:
    """Return `models` with names, and with one shape, label order, terminal state and features.

    States and actions are matched by label, and numbered as they first appear. An agent is named
    by its key in a mapping, or else by its model's `name`, or else by its index. Each keeps its
    initial distribution and its available actions. A state that it lacks is unreachable for it.
    Raises `InputError`, naming the agent, if the models are incompatible.
    """
    agents = _name_models(models)
    first = agents[0]
    for agent in agents:
        for name in ("layer_count", "bernoulli"):
            if getattr(agent, name) != getattr(first, name):
                raise InputError(
                    f"Agent {format_value(agent.name)} has {name}={getattr(agent, name)}; expected "
                    f"{getattr(first, name)}, as for agent {format_value(first.name)}."
                )
    if all(_has_same_layout(agent, first) for agent in agents):
        return agents

    state_index = index_labels(*_list_state_labels(agent) for agent in agents)
    action_index = index_labels(*_list_action_labels(agent) for agent in agents)
    shape = (first.layer_count, len(state_index), len(action_index))
    check_model_size(
        sum(agent.successor.size for agent in agents),
        len(agents) * np.prod(shape, dtype=float),
        "use the same state and action labels for all agents",
    )

    def get_indices(agent: Mdp) -> tuple[Ints, Ints]:
        return (
            np.array([state_index[label] for label in _list_state_labels(agent)]),
            np.array([action_index[label] for label in _list_action_labels(agent)]),
        )

    shared_fields = {
        "state_labels": tuple(state_index),
        "action_labels": tuple(action_index),
        "features": _merge_features(agents, get_indices, list(state_index), len(action_index)),
        "add_terminal": any(
            agent.terminal is not None or agent.state_count < len(state_index) for agent in agents
        ),
    }
    return [_reindex_model(agent, shape, *get_indices(agent), shared_fields) for agent in agents]


def _name_models(models: Sequence[Any] | Mapping[Any, Any]) -> list[Mdp]:
    if not models:
        raise InputError("The list of agents' models is empty; expected at least one model.")
    agents: dict[str, Mdp] = {}
    for key, model in models.items() if isinstance(models, Mapping) else enumerate(models):
        if not isinstance(model, Mdp):
            raise InputError(
                f"Agent {format_value(key)} is a {type(model).__name__}; expected a model from "
                "bellmark.from_rows(rows) or bellmark.from_arrays(P, R)."
            )
        name = str(key if isinstance(models, Mapping) or model.name is None else model.name)
        if name in agents:
            raise InputError(f"Two agents are named {format_value(name)}; expected distinct names.")
        agents[name] = model if model.name == name else replace(model, name=name)
    return list(agents.values())


def _has_same_layout(left: Mdp, right: Mdp) -> bool:
    if (left.shape, left.terminal) != (right.shape, right.terminal):
        return False
    if (left.state_labels, left.action_labels) != (right.state_labels, right.action_labels):
        return False
    if left.features is None or right.features is None:
        return left.features is right.features
    return np.array_equal(left.features, right.features)


def _list_state_labels(mdp: Mdp) -> list[str]:
    return list(map(mdp.get_state_label, range(mdp.nonterminal_state_count)))


def _list_action_labels(mdp: Mdp) -> list[str]:
    return list(map(mdp.get_action_label, range(mdp.action_count)))


def _merge_features(
    agents: list[Mdp],
    get_indices: Callable[[Mdp], tuple[Ints, Ints]],
    state_labels: list[str],
    action_count: int,
) -> Array | None:
    """Return the features [S, A] or [S, A, d] that the agents give, or None if none gives any."""
    merged = None
    defined_mask = np.zeros((len(state_labels), action_count), bool)
    for agent in agents:
        if agent.features is None:
            continue
        features = agent.features[: agent.nonterminal_state_count]
        if merged is None:
            merged = np.zeros(defined_mask.shape + features.shape[2:], features.dtype)
        pairs = np.ix_(*get_indices(agent))
        overlap = defined_mask[pairs]
        if not np.array_equal(merged[pairs][overlap], features[overlap]):
            raise InputError(
                f"Agent {format_value(agent.name)} has features that differ from an earlier "
                "agent's; expected the same features for equal labels. Give them in one model only."
            )
        merged[pairs], defined_mask[pairs] = features, True
    if merged is None:
        return None
    for agent in agents:
        states, actions = get_indices(agent)
        available = agent.available.any(axis=0)[: states.size]
        if (missing := (available & ~defined_mask[np.ix_(states, actions)]).any(axis=1)).any():
            raise InputError(
                f"Agent {format_value(agent.name)} has an action without features in state "
                f"{format_value(state_labels[states[missing.argmax()]])}. Give its model features."
            )
    return merged


def _reindex_model(
    mdp: Mdp, shape: tuple[int, int, int], states: Ints, actions: Ints, fields: dict[str, Any]
) -> Mdp:
    """Return `mdp` in `shape`. `states` and `actions` give the new index of each old one."""
    layer, state, action = np.unravel_index(mdp.entry_row, mdp.shape)
    entry_mask = state != mdp.terminal_index
    initial = np.zeros(shape[1])
    initial[states] = mdp.initial[: states.size]
    return from_transitions(
        shape,
        np.ravel_multi_index(
            (layer[entry_mask], states[state[entry_mask]], actions[action[entry_mask]]), shape
        ),
        np.append(states, 0)[mdp.successor[entry_mask]],
        mdp.probability[entry_mask],
        mdp.entry_reward[entry_mask],
        initial=initial,
        terminal=mdp.successor[entry_mask] == mdp.terminal_index,
        bernoulli=mdp.bernoulli,
        name=mdp.name,
        **fields,
    )
