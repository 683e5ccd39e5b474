"""What a learner has learned, as the rows of tables/q_values.csv."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.mdp.model import Mdp

TABLE_NAME = "q_values"


class QLayout(NamedTuple):
    """The pairs that have a row, which is known before a run."""

    mdp: Mdp  # for its labels
    mask: Bools  # [S, A], or [H, S, A] if values depend on the step


class QTable(NamedTuple):
    """One seed's final values. Each array has the shape of `QLayout.mask`."""

    q: Floats  # in the environment's units; NaN if the learner has none
    greedy: Bools
    visits: Array | None = None


def build_layout(mdp: Mdp, available: Bools) -> QLayout:
    """Return the layout of the `available` pairs outside the terminal state."""
    is_nonterminal = np.arange(mdp.state_count) != mdp.terminal_index
    return QLayout(mdp, available & is_nonterminal[:, None])


def mark_actions(actions: Ints, action_count: int) -> Bools:
    """Return the mask [..., A] of `actions` [...]."""
    mask: Bools = actions[..., None] == np.arange(action_count)
    return mask


def mark_maxima(q: Floats) -> Bools:
    """Return the mask of each state's maximal actions in `q` [S, A]; none if one is NaN or inf."""
    mask: Bools = np.isfinite(q) & (q == q.max(axis=1, keepdims=True))
    return mask


def find_field(learner: Any, name: str, shape: tuple[int, ...]) -> Array | None:
    """Return the learner's numeric array `name` if it has `shape`, or else None."""
    array = getattr(learner, name, None)
    if isinstance(array, np.ndarray) and array.shape == shape and array.dtype.kind in "iuf":
        return array
    return None


def build_index_columns(layout: QLayout) -> dict[str, Any]:
    """Return the columns `step`, `state` and `action`, which all seeds share."""
    *steps, states, actions = np.nonzero(layout.mask)
    mdp = layout.mdp
    return {
        "step": steps[0].astype(np.int32) if steps else pa.nulls(states.size, pa.int8()),
        "state": _encode_labels(states, mdp.state_labels),
        "action": _encode_labels(actions, mdp.action_labels),
    }


def build_value_columns(layout: QLayout, table: QTable) -> dict[str, Any]:
    """Return the columns `q`, `greedy` and, if the learner counts them, `visits`."""
    columns = table._asdict().items()
    return {name: array[layout.mask] for name, array in columns if array is not None}


def _encode_labels(indices: Array, labels: Sequence[str] | None) -> Any:
    codes = indices.astype(np.int32)
    if labels is None:
        return codes
    return pa.DictionaryArray.from_arrays(codes, pa.array(list(labels), pa.string()))
