"""What `bellmark describe` prints for a federated task."""

import math
from typing import Any

from bellmark.algorithms.common.labels import MAX_LISTED_PAIRS, label_action_values
from bellmark.algorithms.federated.engine.gains import compare_fixed_points
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    count_participants,
    get_agent_fixed_point,
    get_federation_fixed_point,
    get_step_count,
    list_agent_fixed_points,
    uses_temperature,
)
from bellmark.algorithms.federated.engine.td_fixed_point import (
    FixedPoint,
    build_feature_matrix,
    compute_action_values,
)
from bellmark.algorithms.federated.engine.theorem import (
    compute_heterogeneity_bound,
    compute_max_first_step,
)
from bellmark.envs.mdp.solvers import solve_discounted

#: Generated agents are samples of one distribution, so the first ones represent the others.
_MAX_COMPARED_AGENTS = 100
_MAX_LISTED_COORDINATES = 50


def describe_task(task: FederatedTask) -> dict[str, Any]:
    """Return the resolved defaults, the heterogeneity and the fixed points, as plain data."""
    problem, agent_count = task.problem, task.settings.agents
    problem.check_agent_count(agent_count)
    optimum = solve_discounted(problem.nominal, problem.options.gamma)
    description: dict[str, Any] = {
        "optimal_value": float(problem.nominal.initial @ optimum.v),
        "steps": get_step_count(task),
    }
    if uses_temperature(task.params):
        description["temperature"] = problem.resolve_params(task.params).tau
    compared_count = agent_count
    if not problem.has_given_agents:
        compared_count = min(agent_count, _MAX_COMPARED_AGENTS)
    bound = compute_heterogeneity_bound(task, compared_count)
    first_agent = get_agent_fixed_point(task, 0)
    federation = get_federation_fixed_point(task)
    bias = (federation.theta - first_agent.theta)[first_agent.identified]
    description |= {
        "dimension": first_agent.theta.size,
        "participants": count_participants(task.settings),
        "measured_heterogeneity": {
            "eps_p": bound.eps_p,
            "eps_r": bound.eps_r,
            "agents_compared": compared_count,
        },
        "fixed_point_of_agent_1": _describe_fixed_point(task, first_agent),
        "fixed_point_of_federation": _describe_fixed_point(task, federation),
        "squared_bias": None if first_agent.failure or federation.failure else float(bias @ bias),
        "theorem_1": {
            "max_distance_between_fixed_points": _replace_nan(bound.max_distance),
            "min_w": _replace_nan(bound.w),
            "recalled_lambda": _replace_nan(bound.recalled_lambda),
            "recalled_bound": _replace_nan(bound.recalled_bound),
            "formula": "recalled, not read from the paper; the mixing constant is set to 1",
        },
    }
    if task.params.w or not federation.failure:
        max_first_step = compute_max_first_step(task)
        description["corollary_2_2"] = {
            "max_first_step_size": max_first_step,
            "alpha_over_limit": task.params.alpha / max_first_step,
        }
    if not problem.is_homogeneous:
        description["agents"] = _describe_agents(task, compared_count)
    return description


def _describe_agents(task: FederatedTask, agent_count: int) -> dict[str, Any]:
    columns = compare_fixed_points(task, agent_count)
    return {
        task.problem.get_agent_name(agent): {
            "distance_to_federation": _replace_nan(columns["distance_to_federation"][agent]),
            "value_of_federation_policy": _replace_nan(columns["federation_fixed_point"][agent]),
            "value_of_own_policy": _replace_nan(columns["own_fixed_point"][agent]),
            "fixed_point": _describe_fixed_point(task, fixed_point),
        }
        for agent, fixed_point in enumerate(list_agent_fixed_points(task, agent_count))
    }


def _replace_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _describe_fixed_point(task: FederatedTask, fixed_point: FixedPoint) -> dict[str, Any]:
    if fixed_point.failure:
        return {"none_because": fixed_point.failure}
    description: dict[str, Any] = {
        "squared_norm": float(fixed_point.theta @ fixed_point.theta),
        "w": fixed_point.contraction,
        "iterations": fixed_point.iteration_count,
        "residual": fixed_point.residual,
    }
    if fixed_point.theta.size <= _MAX_LISTED_COORDINATES:
        description["theta"] = fixed_point.theta
    if task.problem.get_features(task.algorithm).available.sum() <= MAX_LISTED_PAIRS:
        description |= _format_values_by_label(task, fixed_point)
    return description


def _format_values_by_label(task: FederatedTask, fixed_point: FixedPoint) -> dict[str, Any]:
    """Return φᵀθ of the scored pairs: `q` by state and action, or `v` under state features."""
    features = task.problem.get_features(task.algorithm)
    scored = features.available
    if features.table.ndim == 2:
        scored = scored & fixed_point.identified[features.table]
    values = compute_action_values(build_feature_matrix(features.table), scored, fixed_point.theta)
    q = label_action_values(task.problem.nominal, values, scored)
    if HOOKS.get_value(task.algorithm, "STATE_FEATURES"):
        return {"v": {state: next(iter(row.values())) for state, row in q.items()}}
    return {"q": q}
