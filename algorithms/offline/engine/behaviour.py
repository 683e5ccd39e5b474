"""The estimator of `env.policy=behaviour`, which depends on the log and not on `algo`.

The value is the mean logged return. Episodes that continue take the weight of censored ones, and
missing rewards are imputed by ProxFQE's bridge. Returns that the log does not reach are fitted.
"""

from dataclasses import replace
from types import ModuleType
from typing import Any

from bellmark.algorithms.offline import drl, importance_sampling
from bellmark.algorithms.offline.engine.requirements import MAX_TAIL_DISCOUNT, has_terminal_tail
from bellmark.algorithms.offline.mnar import prox_fqe
from bellmark.algorithms.offline.protocol import Problem
from bellmark.envs.readers.behaviour import BehaviourPolicy
from bellmark.envs.support.errors import InputError

#: Without a horizon, the mean return needs this fraction of the episodes to be complete.
_MIN_COMPLETE_FRACTION = 0.5
_FITTED_WARNING = (
    "The log has too few complete returns, so the behaviour's value is fitted to its transitions. "
    "This assumes that neither the dynamics nor the behaviour depends on the step."
)


def select_behaviour_estimator(problem: Problem, params: Any) -> tuple[ModuleType, Any]:
    """Return the estimator's module and parameters. The run's `params` may configure the bridge.

    Raises `InputError` if rewards are missing and the log does not reach the horizon.
    """
    properties, horizon = problem.source.properties, problem.objective.horizon
    if not properties.missing_rewards:
        if _has_complete_returns(problem):
            return importance_sampling, importance_sampling.Params()
        return drl, drl.Params(pool=True)
    if horizon is not None and not _has_complete_returns(problem):
        raise InputError(
            f"env.policy=behaviour with missing rewards needs episodes that reach the horizon of "
            f"{horizon}: set env.horizon={problem.source.episode_length(problem.objective)}."
        )
    bridge_params = params if isinstance(params, prox_fqe.Params) else prox_fqe.Params()
    # No Q is fitted. An explicit class turns off the allowance for its bias.
    regression: Any = "tabular" if properties.discrete else "linear"
    return prox_fqe, replace(bridge_params, regression=regression)


def get_behaviour_warnings(problem: Problem) -> list[str]:
    """Return a warning if the target is the behaviour, and its value is not a mean return."""
    source = problem.source
    if not isinstance(source.target, BehaviourPolicy) or source.properties.missing_rewards:
        return []
    return [] if _has_complete_returns(problem) else [_FITTED_WARNING]


def _has_complete_returns(problem: Problem) -> bool:
    logs, (horizon, gamma) = problem.source.get_static_logs(), problem.objective
    assert logs is not None
    if horizon is not None:
        return horizon <= logs.max_episode_length or has_terminal_tail(logs)
    is_complete = logs.terminated | (gamma**logs.lengths <= MAX_TAIL_DISCOUNT)
    return bool(
        logs.episode_count > 1
        and is_complete.mean() >= _MIN_COMPLETE_FRACTION
        and is_complete[logs.lengths == logs.max_episode_length].all()
    )
