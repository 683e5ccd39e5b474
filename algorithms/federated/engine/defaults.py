"""Defaults that depend on the model: the softmax temperature and the number of steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bellmark.algorithms.federated.engine.td_fixed_point import RANK_TOLERANCE
from bellmark.algorithms.federated.protocol import Stepping
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import solve_discounted

#: The candidates for the default `steps`, in ascending order.
STEP_COUNTS = (20_000, 200_000, 2_000_000)


def compute_temperature(models: Sequence[Mdp], gamma: float) -> float:
    """Return the width of the smallest interval that contains 0 and every policy's action values.

    Tabular estimates start at 0 and move towards such values. At this temperature the
    probabilities of two actions differ by a factor of at most e, so agents keep exploring.
    """
    negated = (replace(mdp, entry_reward=-mdp.entry_reward, bernoulli=False) for mdp in models)
    width = sum(
        max(float(solve_discounted(model, gamma).v.max(initial=0)) for model in group)
        for group in (models, negated)
    )
    return width or 1.0  # Without rewards every temperature gives the uniform policy.


def choose_step_count(occupancy: Floats, feature_table: Array, gamma: float) -> int:
    """Return the first of `STEP_COUNTS` that reaches 1 / (α w), or else the last.

    `occupancy` [S, A] is the distribution d of state-action pairs, and `feature_table` has one-hot
    indices [S, A] or vectors [S, A, d]. w is (1 - γ) times the smallest positive eigenvalue of
    Σ d φφᵀ, and α is the default step size. In 1 / (α w) steps the bound on the squared error
    falls by a factor of e².
    """
    if feature_table.ndim == 2:
        feature_indices = np.unique(feature_table, return_inverse=True)[1]
        eigenvalues = np.bincount(feature_indices.ravel(), occupancy.ravel())
        threshold = 0.0
    else:
        phi = feature_table.reshape(occupancy.size, -1)
        eigenvalues = np.linalg.eigvalsh((phi.T * occupancy.ravel()) @ phi)
        threshold = RANK_TOLERANCE * eigenvalues[-1]
    rate = Stepping.alpha * (1 - gamma) * eigenvalues[eigenvalues > threshold].min(initial=np.inf)
    return next((count for count in STEP_COUNTS if count * rate >= 1), STEP_COUNTS[-1])
