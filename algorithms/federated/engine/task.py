"""A federated task: its top-level keys, and the values that follow from them."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.problem import FederatedProblem
from bellmark.algorithms.federated.engine.state import StepConfig
from bellmark.algorithms.federated.engine.td_fixed_point import FixedPoint
from bellmark.algorithms.federated.protocol import SoftmaxStepping
from bellmark.envs.parameters import Count, Range
from bellmark.envs.support.errors import InputError

#: Keeps the sum of the averaging weights finite.
_MAX_DECAY_OFFSET = 1e100


@dataclass(frozen=True)
class RunOptions:
    """The top-level keys that the federated family reads."""

    agents: Count = 10
    """Number of agents N. If the environment gives a model for each agent, by default all."""
    local_steps: Count = 10
    """Number of local steps K between aggregations."""
    steps: Count | None = None
    """Number of steps T per agent. By default 2e4, 2e5 or 2e6, depending on the model."""
    participation: Annotated[float, Range(above=0, at_most=1)] = 1.0
    """Fraction of the agents that are sampled to step and be averaged in each round."""
    agent_tables: bool | None = None
    """Write each agent's policy values to tables/. By default with given agents or fine-tuning."""


FederatedTask = Task[FederatedProblem, RunOptions]


def get_step_count(task: FederatedTask) -> int:
    """Return `steps`, or the problem's default."""
    return task.settings.steps or task.problem.default_step_count


def count_participants(settings: RunOptions) -> int:
    """Return the number M of agents in each round: the nearest integer, and at least 1."""
    return max(1, int(settings.participation * settings.agents + 0.5))


def get_agent_fixed_point(task: FederatedTask, agent: int) -> FixedPoint:
    """Return the fixed point of one agent, counted from 0."""
    return task.problem.get_fixed_point(task.algorithm, task.params, range(agent, agent + 1))


def list_agent_fixed_points(task: FederatedTask, agent_count: int) -> list[FixedPoint]:
    """Return the fixed point of each of the first `agent_count` agents."""
    return task.problem.list_agent_fixed_points(task.algorithm, task.params, agent_count)


def get_federation_fixed_point(task: FederatedTask) -> FixedPoint:
    """Return the joint fixed point of all agents."""
    return task.problem.get_fixed_point(task.algorithm, task.params, range(task.settings.agents))


def get_w(task: FederatedTask) -> float:
    """Return `algo.w`, or the federation's w. Raises `InputError` if there is neither."""
    if task.params.w is None and (failure := get_federation_fixed_point(task).failure):
        raise InputError(
            "algo.schedule=decaying takes the default of algo.w from the federation's fixed "
            f"point, but {failure}. Set algo.w."
        )
    return float(task.params.w or get_federation_fixed_point(task).contraction)


def build_step_config(task: FederatedTask) -> StepConfig:
    """Return the loop's settings. Raises `InputError` if the decaying schedule has no w."""
    params = task.params
    decay_offset = 0.0
    if params.schedule == "decaying":
        decay_offset = min(4 / (params.alpha * get_w(task)), _MAX_DECAY_OFFSET)
    return StepConfig(
        alpha=params.alpha,
        decay_offset=decay_offset,
        local_steps=task.settings.local_steps,
        radius=params.radius or np.inf,
    )


def uses_sparse_aggregation(task: FederatedTask) -> bool:
    """Return whether the server visits only the coordinates that a round changed."""
    params, settings = task.params, task.settings
    features = task.problem.get_features(task.algorithm)
    if params.schedule != "constant" or params.radius or params.control_variates:
        return False
    return bool(
        HOOKS.get_value(task.algorithm, "SPARSE")
        and features.table.ndim == 2
        and 4 * settings.agents * settings.local_steps < features.dimension
    )


def uses_temperature(params: Any) -> bool:
    """Return whether `algo.tau` has an effect under `params`."""
    return isinstance(params, SoftmaxStepping) and "tau" not in params.get_unused_fields()
