"""The states and actions that agents with different models share."""

from collections.abc import Sequence

import numpy as np

from bellmark.envs.arrays import Bools
from bellmark.envs.mdp.markov_chains import find_visited_states
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.support.errors import InputError, format_value
lazy from bellmark.envs.readers.tables.labels import canonicalise_label


def check_state_spellings(models: Sequence[Mdp]) -> None:
    """Raise `InputError` if agents spell a state differently, such as `Low` and `low`.

    The two states would have separate parameters, so those agents would share nothing there.
    """
    labels = models[0].state_labels or ()
    first_state_by_key: dict[str, int] = {}
    reachable = None
    for state, label in enumerate(labels):
        key = canonicalise_label(label).removesuffix(".0")
        if (first_state := first_state_by_key.setdefault(key, state)) == state:
            continue
        if reachable is None:
            reachable = np.array(list(map(find_visited_states, models)))
        masks = reachable[:, [first_state, state]]  # [agents, 2]
        if masks.any(axis=0).all() and not masks.all(axis=1).any():
            first_name, name = (format_value(models[index].name) for index in masks.argmax(axis=0))
            raise InputError(
                f"Agent {name} has the state {format_value(label)}, and agent {first_name} has "
                f"{format_value(labels[first_state])}. States are matched by label: use one "
                "spelling, or rename one state."
            )


def find_shared_actions(models: Sequence[Mdp]) -> Bools:
    """Return the mask [S, A] of each state's actions, in the `models` that can reach that state.

    Raises `InputError` if two of them differ: one policy must be valid for every agent.
    """
    shared: Bools = models[0].available[0].copy()
    if all(np.array_equal(model.available[0], shared) for model in models):
        return shared
    source = np.full(len(shared), -1)  # the index of the first model that reaches each state
    for index, model in enumerate(models):
        available = model.available[0]
        is_reachable = find_visited_states(model)
        is_new = is_reachable & (source < 0)
        shared[is_new], source[is_new] = available[is_new], index
        for state, action in np.argwhere(is_reachable[:, None] & (available != shared))[:1]:
            names = [format_value(agent.name) for agent in (models[source[state]], model)]
            present, absent = names if shared[state, action] else reversed(names)
            raise InputError(
                f"Agent {absent} has no action {format_value(model.get_action_label(action))} in "
                f"state {format_value(model.get_state_label(state))}, but agent {present} has; "
                "expected the same actions, because the agents share one policy. Add that "
                f"action's transitions to agent {absent}, or remove them from agent {present}."
            )
    return shared
