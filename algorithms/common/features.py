"""`setup.features`: a model's features as one dense array."""

import numpy as np

from bellmark.envs.arrays import Array, Floats
from bellmark.envs.support.memory import check_memory_limit


def build_dense_features(features: Array | None, state_count: int, action_count: int) -> Floats:
    """Return a new read-only array φ [S, A, d] from `Mdp.features`.

    Indices [S, A] become one-hot vectors, and None becomes one coordinate for each pair.
    Raises `InputError` if the result exceeds the memory limit.
    """
    if features is None:
        features = np.arange(state_count * action_count).reshape(state_count, action_count)
    dimension = features.shape[2] if features.ndim == 3 else int(features.max()) + 1
    check_memory_limit(
        8.0 * state_count * action_count * dimension,
        f"setup.features, of shape ({state_count}, {action_count}, {dimension}),",
        "give the model features of a lower dimension",
    )
    if features.ndim == 3:
        dense = np.array(features, float, order="C")
    else:
        dense = np.zeros((state_count, action_count, dimension))
        np.put_along_axis(dense, features[..., None], 1.0, axis=2)
    dense.flags.writeable = False  # Snapshots and rollouts copy only writable arrays.
    return dense
