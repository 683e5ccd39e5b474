"""Hashes that identify the fixed points against which a federated run is scored."""

from types import ModuleType
from typing import Any

import numpy as np

from bellmark.algorithms.federated.engine.problem import FederatedProblem
from bellmark.envs.support.hashing import compute_hash

#: Magnitudes of the probe action values, as multiples of the largest reward.
_PROBE_SCALES = (0.0, 1e-4, 1e-2, 1.0, 1e2, 1e4)
_HASH_LENGTH = 8


def hash_fixed_points(
    problem: FederatedProblem, algorithm: ModuleType, params: Any, agent_count: int
) -> dict[str, str]:
    """Return a hash of each error metric's fixed point on `problem`, by metric name.

    On one instance, the features, the policy operator and the agents determine a fixed point. The
    operator is identified by its output on seeded action values: solving is too slow for planning.
    """
    features = problem.get_features(algorithm)
    parts = [features.table]
    reward_scale = max(map(abs, problem.nominal.reward_range)) or 1.0
    rng = np.random.default_rng(0)
    for scale in _PROBE_SCALES:
        values = reward_scale * scale * rng.normal(size=features.available.shape)
        with np.errstate(all="ignore"):
            probabilities = algorithm.policy(params, np.where(features.available, values, -np.inf))
        # Quantised, so that round-off does not count. The offset keeps 2^-k off the boundaries.
        parts.append(np.floor(1e6 * np.nan_to_num(np.asarray(probabilities, float)) + 0.37))
    first_agent_hash = compute_hash(*parts, length=_HASH_LENGTH)
    model_count = problem.count_distinct_agents(agent_count)
    federation_hash = compute_hash(*parts, str(model_count), length=_HASH_LENGTH)
    federation_metrics = ("mse_federation", "mse_warm", "mse_cold")
    return {"mse": first_agent_hash} | dict.fromkeys(federation_metrics, federation_hash)
