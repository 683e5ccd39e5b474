"""Tables of values keyed by the model's state and action labels, for `bellmark describe`."""

from collections.abc import Sequence

import numpy as np

from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.model import Mdp

#: The maximum number of states, or of state-action pairs, that a description lists.
MAX_LISTED_STATES = 50
MAX_LISTED_PAIRS = 100


def label_state_values[Value](mdp: Mdp, values: Sequence[Value]) -> dict[str, Value]:
    """Return {state label: value} for `values` [S], without the absorbing state."""
    return {
        mdp.get_state_label(state): value
        for state, value in enumerate(values)
        if state != mdp.terminal
    }


def label_action_values(mdp: Mdp, values: Floats, mask: Bools) -> dict[str, dict[str, float]]:
    """Return {state label: {action label: value}} for `values` [S, A] where `mask` [S, A] is true.

    The absorbing state is omitted.
    """
    labelled: dict[str, dict[str, float]] = {}
    for state, action in np.argwhere(mask).tolist():
        if state != mdp.terminal:
            row = labelled.setdefault(mdp.get_state_label(state), {})
            row[mdp.get_action_label(action)] = float(values[state, action])
    return labelled
