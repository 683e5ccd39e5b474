"""The quantities of the FedSARSA paper's theorems, computed from the exact fixed points.

Theorem 1: ‖θ*_i - θ*_j‖ ≤ Λ / w, with Λ = R ε_r + H σ ε_p and H = R + (1 + γ) Ḡ. This formula is
recalled, not read from the paper. R = max |r|, Ḡ bounds ‖θ‖, and σ ≥ 1 is a mixing constant. Λ is
computed at σ = 1, so a distance below this Λ / w is below it for every σ.

Corollary 2.2, as the authors state it in their replies to reviewers, needs a first step size of
at most min(1 / (8 K), w / 64).
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    get_federation_fixed_point,
    get_w,
    list_agent_fixed_points,
)
from bellmark.algorithms.federated.engine.td_fixed_point import FixedPoint
from bellmark.envs.mdp.heterogeneity import compute_reward_bound, measure_heterogeneity


class HeterogeneityBound(NamedTuple):
    """Both sides of Theorem 1. Values that need a missing fixed point are NaN."""

    eps_p: float
    eps_r: float
    max_distance: float  # between two agents' fixed points
    w: float  # the minimum over the agents and the federation
    recalled_lambda: float
    recalled_bound: float  # Λ / w


def compute_heterogeneity_bound(task: FederatedTask, agent_count: int) -> HeterogeneityBound:
    """Return both sides of Theorem 1 for the first `agent_count` agents."""
    models = [agent.model for agent in task.problem.get_distinct_agents(agent_count)]
    eps_p, eps_r = measure_heterogeneity(models)
    agent_points = list_agent_fixed_points(task, len(models))
    fixed_points = [*agent_points, get_federation_fixed_point(task)]
    if any(fixed_point.failure for fixed_point in fixed_points):
        return HeterogeneityBound(eps_p, eps_r, *[np.nan] * 4)
    reward_bound = compute_reward_bound(models)
    radius = task.params.radius or max(np.linalg.norm(point.theta) for point in fixed_points)
    td_error_bound = reward_bound + (1 + task.problem.options.gamma) * float(radius)
    recalled_lambda = reward_bound * eps_r + td_error_bound * eps_p
    w = min(fixed_point.contraction for fixed_point in fixed_points)
    return HeterogeneityBound(
        eps_p=eps_p,
        eps_r=eps_r,
        max_distance=_compute_max_distance(agent_points),
        w=w,
        recalled_lambda=recalled_lambda,
        recalled_bound=recalled_lambda / w,
    )


def compute_distance(left: FixedPoint, right: FixedPoint) -> float:
    """Return ‖θ_left - θ_right‖ over the coordinates that both identify, or NaN without both."""
    if left.failure or right.failure:
        return np.nan
    return float(np.linalg.norm((left.theta - right.theta)[left.identified & right.identified]))


def compute_max_first_step(task: FederatedTask) -> float:
    """Return Corollary 2.2's limit on α_0. Raises `InputError` if w is unknown."""
    return min(1 / (8 * task.settings.local_steps), get_w(task) / 64)


def get_step_size_warnings(task: FederatedTask) -> list[str]:
    """Return a warning if a decaying schedule starts above Corollary 2.2's limit."""
    if task.params.schedule != "decaying":
        return []
    alpha, limit = task.params.alpha, compute_max_first_step(task)
    if alpha <= limit:
        return []
    unit = 10 ** (np.floor(np.log10(limit)) - 2)
    return [
        f"algo.alpha={alpha:g} is {alpha / limit:.3g} times the limit min(1/(8K), w/64) of "
        "Corollary 2.2, so its bound does not cover this run. To meet it, set "
        f"algo.alpha={np.floor(limit / unit) * unit:.3g} and raise steps by the same factor."
    ]


def _compute_max_distance(fixed_points: list[FixedPoint]) -> float:
    """Return the maximum of `compute_distance` over pairs, in memory linear in their number."""
    theta = np.array([fixed_point.theta for fixed_point in fixed_points])
    identified = np.array([fixed_point.identified for fixed_point in fixed_points])
    max_distance = 0.0
    for index in range(1, len(theta)):
        differences = np.where(
            identified[:index] & identified[index], theta[:index] - theta[index], 0
        )
        max_distance = max(max_distance, float(np.linalg.norm(differences, axis=1).max()))
    return max_distance
