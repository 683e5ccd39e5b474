"""The exact quantities of a PAC problem that `bellmark describe` prints."""

from typing import Any

from bellmark.algorithms.common.labels import MAX_LISTED_STATES, label_state_values
from bellmark.algorithms.pac.engine.problem import Problem


def describe_problem(problem: Problem, epsilon: float) -> dict[str, Any]:
    """Return sizes, gaps and optimal values, in the environment's reward units."""
    mdp, optimal = problem.mdp, problem.optimal
    gaps = problem.model.gap[problem.learnable_mask]
    gaps = gaps[gaps > problem.tolerance] * problem.reward_span
    description: dict[str, Any] = {
        "states": mdp.nonterminal_state_count,
        "actions": mdp.action_count,
        "gamma": problem.gamma,
        "optimal_value": float(problem.denormalise_value(mdp.initial @ optimal.v)),
        "min_gap": float(gaps.min()) if gaps.size else None,
        "max_gap": float(gaps.max()) if gaps.size else None,
        "rewards_mapped_from": list(problem.reward_bounds),
        "epsilon": epsilon,
        "epsilon_in_reward_units": epsilon * problem.reward_span,
    }
    if mdp.nonterminal_state_count <= MAX_LISTED_STATES:
        values = problem.denormalise_value(optimal.v).tolist()
        action_labels = [mdp.get_action_label(action) for action in optimal.policy.tolist()]
        description["optimal_values"] = label_state_values(mdp, values)
        description["optimal_policy"] = label_state_values(mdp, action_labels)
    return description
