"""Each state's available actions as a list, for uniform sampling in compiled code."""

import numpy as np
from numpy.typing import NDArray

from bellmark.envs.arrays import Bools


def list_actions(mask: Bools) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return (actions [S, max count], counts [S]) for a Boolean `mask` [S, A].

    `actions[s, :counts[s]]` are the actions with `mask[s, a]`, in ascending order.
    """
    counts = mask.sum(axis=1).astype(np.int32)
    actions = np.argsort(~mask, axis=1, kind="stable")[:, : counts.max()]
    return np.ascontiguousarray(actions, np.int32), counts
