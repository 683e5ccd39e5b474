"""An off-policy estimator to edit: the mean logged return, reweighted with clipped ratios.

run -m algo=wis,qmmr,mine.py
bellmark check mine.py
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.envs.parameters import Positive

FAMILY = "offline"

# Logs that do not meet these requirements are rejected before the run starts.
NEEDS = Needs(horizon=True, whole_episodes=True, propensities=True)


@dataclass(frozen=True)
class Params:
    clip: Positive = 20.0
    """Maximum weight of an episode. Sweep it with algo.clip=5,20,100."""


def estimate(data: Data, params: Params) -> Estimate:
    # Each column has a row for each transition, sorted by episode and then by step.
    logs = data.logs
    assert logs.propensity is not None
    probability = data.target.probability_of(
        logs.state, logs.action, logs.step, logs.previous_observed
    )

    first_rows = logs.episode_start[:-1]
    returns = np.add.reduceat(data.gamma**logs.step * logs.reward, first_rows)
    weights = np.minimum(
        np.multiply.reduceat(probability / logs.propensity, first_rows), params.clip
    )
    if not weights.any():
        return Estimate(notes=["No estimate: every episode has importance weight zero."])

    normalised_weights = weights / weights.sum()
    value = normalised_weights @ returns
    # This interval ignores the bias of clipping. The metric `covered` shows the effect.
    half_width = ndtri(1 - data.delta / 2) * np.linalg.norm(normalised_weights * (returns - value))
    return Estimate(
        value,
        value - half_width,
        value + half_width,
        ess=1 / (normalised_weights @ normalised_weights),
    )
