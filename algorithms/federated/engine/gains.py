"""Who gains from federating: the exact value of each policy on each agent's own model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.algorithms.federated.engine.server import compute_averaged_theta
from bellmark.algorithms.federated.engine.state import SeedState
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    get_federation_fixed_point,
    list_agent_fixed_points,
)
from bellmark.algorithms.federated.engine.td_fixed_point import (
    FixedPoint,
    build_feature_matrix,
    compute_action_values,
)
from bellmark.algorithms.federated.engine.theorem import (
    compute_distance,
    compute_heterogeneity_bound,
)
from bellmark.envs.arrays import Floats


def writes_agent_tables(task: FederatedTask) -> bool:
    """Return `agent_tables`, or its default."""
    if task.settings.agent_tables is None:
        return task.problem.has_given_agents or bool(task.params.finetune_steps)
    return task.settings.agent_tables


def compare_fixed_points(task: FederatedTask, agent_count: int) -> dict[str, Floats]:
    """Return columns [agents] that compare each agent's fixed point with the federation's."""
    federation = get_federation_fixed_point(task)
    agent_points = list_agent_fixed_points(task, task.problem.count_distinct_agents(agent_count))
    federation_thetas = [_get_theta(federation)] * len(agent_points)
    columns: dict[str, Any] = {
        "federation_fixed_point": _evaluate_policies(task, federation_thetas),
        "own_fixed_point": _evaluate_policies(task, list(map(_get_theta, agent_points))),
        "distance_to_federation": [compute_distance(point, federation) for point in agent_points],
    }
    return {name: np.resize(column, agent_count) for name, column in columns.items()}


def iter_agent_tables(
    task: FederatedTask, seed_states: list[SeedState]
) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield (index in `seed_states`, table name, columns) for finished seeds."""
    if not writes_agent_tables(task):
        return
    agent_count = task.settings.agents
    names = list(map(task.problem.get_agent_name, range(agent_count)))
    fixed_point_columns = compare_fixed_points(task, agent_count)
    bound = compute_heterogeneity_bound(task, agent_count)
    for index, (federated, finetuning) in enumerate(seed_states):
        federation_theta = compute_averaged_theta(federated.federation)
        model_count = task.problem.count_distinct_agents(agent_count)
        federated_values = _evaluate_policies(task, [federation_theta] * model_count)
        columns = {"agent": names, "federated": np.resize(federated_values, agent_count)}
        if finetuning:
            columns["alone"] = _evaluate_policies(task, list(finetuning.cold.federation.theta))
            columns["finetuned"] = _evaluate_policies(task, list(finetuning.warm.federation.theta))
        yield index, "agents", columns | fixed_point_columns
        yield index, "heterogeneity", {name: [value] for name, value in bound._asdict().items()}


def _get_theta(fixed_point: FixedPoint) -> Floats:
    return np.full_like(fixed_point.theta, np.nan) if fixed_point.failure else fixed_point.theta


def _evaluate_policies(task: FederatedTask, thetas: list[Floats]) -> Floats:
    """Return the value of the policy of `thetas[i]` for agent i, or NaN if it is not finite."""
    problem = task.problem
    features, params = problem.get_features(task.algorithm), problem.resolve_params(task.params)
    phi = build_feature_matrix(features.table)
    values = np.full(len(thetas), np.nan)
    for agent, theta in enumerate(thetas):
        if np.isfinite(theta).all():
            q = compute_action_values(phi, features.available, theta)
            policy = np.asarray(task.algorithm.policy(params, q), float)
            values[agent] = problem.get_agent(agent).evaluate_policy(policy, problem.options.gamma)
    return values
