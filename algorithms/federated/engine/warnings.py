"""Warnings about finished seeds: no fixed point, divergence, and slow convergence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.algorithms.federated.engine.server import compute_averaged_theta
from bellmark.algorithms.federated.engine.state import SeedState
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    get_agent_fixed_point,
    get_federation_fixed_point,
    list_agent_fixed_points,
    uses_temperature,
)
from bellmark.algorithms.federated.engine.td_fixed_point import FixedPoint
from bellmark.envs.arrays import Floats

#: A seed that ends above this fraction of its initial squared error gets a warning.
_NONCONVERGENCE_RATIO = 0.25


def iter_warnings(task: FederatedTask, seed_states: list[SeedState]) -> Iterator[tuple[int, str]]:
    """Yield (index in `seed_states`, warning)."""
    target = get_federation_fixed_point(task)
    failures = {"mse": get_agent_fixed_point(task, 0).failure, "mse_federation": target.failure}
    if task.params.finetune_steps:
        fixed_points = list_agent_fixed_points(task, task.settings.agents)
        agent_failures = (fixed_point.failure for fixed_point in fixed_points)
        failures["mse_warm or mse_cold"] = next(filter(None, agent_failures), None)
    for index, seed_state in enumerate(seed_states):
        for metric, failure in failures.items():
            if failure:
                yield index, f"There is no fixed point to compute {metric} against: {failure}."
        federation = seed_state.federated.federation
        if not np.isfinite(federation.theta).all():
            yield index, "θ diverged: lower algo.alpha, or set algo.radius."
        elif _has_not_converged(compute_averaged_theta(federation), target):
            yield index, _format_nonconvergence_warning(task.params)


def _has_not_converged(theta: Floats, target: FixedPoint) -> bool:
    if target.failure:
        return False
    error = (theta - target.theta)[target.identified]
    initial_error = target.theta[target.identified]
    with np.errstate(over="ignore"):
        return bool(error @ error > _NONCONVERGENCE_RATIO * (initial_error @ initial_error) > 0)


def _format_nonconvergence_warning(params: Any) -> str:
    warning = (
        f"mse_federation ended above {_NONCONVERGENCE_RATIO:.0%} of its value at θ = 0: "
        "raise steps."
    )
    if uses_temperature(params):
        warning += " If its curve is flat, agents may not explore: raise algo.tau, in reward units."
    return warning
