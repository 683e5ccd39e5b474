"""Checking a problem against the `Needs` of an estimator."""

import math

from bellmark.algorithms.offline.engine.time_limits import detect_time_limit
from bellmark.algorithms.offline.protocol import Needs, Problem
from bellmark.envs.logs import Logs
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.formatting import format_step_count

#: The return beyond step h is negligible if γ^h is at most this.
MAX_TAIL_DISCOUNT = 1e-3


def check_requirements(needs: Needs, problem: Problem, *, pooled: bool) -> None:
    """Raise `InputError` if `problem` does not meet `needs`. `pooled` is `algo.pool`."""
    source, (horizon, gamma) = problem.source, problem.objective
    properties, static_logs = source.properties, source.get_static_logs()
    if needs.rewards and properties.missing_rewards:
        raise InputError(
            "Some rewards are missing, and this estimator needs them all: use algo=prox_fqe."
        )
    if needs.simulator and static_logs is not None:
        alternative = "prox_fqe" if properties.missing_rewards else "qmmr"
        raise InputError(
            "This estimator needs a simulated environment, but the log is a file: choose another "
            f"env, or use algo={alternative}."
        )
    needs_episodes = needs.horizon or needs.whole_episodes
    if needs_episodes and not properties.trajectories:
        raise InputError(
            "This estimator needs episodes, but these logs are single transitions: "
            "use algo=qmmr, fqe, weighted_fqe or fore."
        )
    if needs.propensities and not properties.propensities:
        raise InputError(
            "This estimator needs the behaviour policy's probabilities: add a propensity column, "
            "or use algo=drl, dr, qmmr or fqe, which need none."
        )
    if needs.discrete and not properties.discrete:
        raise InputError(
            "This estimator needs discrete states, but the states are continuous: "
            "use algo=qmmr or fqe."
        )
    if needs.discount and horizon is not None:
        raise InputError(
            f"This estimator needs an infinite horizon, but the horizon is {horizon} with "
            f"env.gamma={gamma:g}: set env.gamma below 1, and leave out env.horizon."
        )
    if horizon is None and needs_episodes:
        _check_tail_discount(needs, problem)
    if horizon is not None and static_logs is not None:
        _check_episode_lengths(needs, problem, static_logs, horizon, pooled)


def select_truncation_horizon(needs: Needs, logs: Logs, gamma: float) -> int:
    """Return the horizon of a discounted value, for an estimator that needs one."""
    length = logs.min_truncated_length
    if not needs.whole_episodes and gamma**length > MAX_TAIL_DISCOUNT:
        length = math.ceil(math.log(MAX_TAIL_DISCOUNT, gamma))
    return int(min(logs.max_episode_length, length))


def _check_tail_discount(needs: Needs, problem: Problem) -> None:
    source, logs = problem.source, problem.source.get_static_logs()
    length = source.episode_length(problem.objective) if logs is None else logs.min_truncated_length
    if logs is not None and not needs.whole_episodes:
        # Shorter truncated episodes are censored: the longest ones represent them.
        length = math.inf if has_terminal_tail(logs) else logs.max_episode_length
    if (tail_discount := problem.objective.gamma**length) > MAX_TAIL_DISCOUNT:
        alternative = "" if source.properties.missing_rewards else ", or use algo=qmmr or fqe"
        raise InputError(
            f"Some episodes are truncated after {format_step_count(length)}, where the discount "
            f"is {tail_discount:.2g}; expected at most {MAX_TAIL_DISCOUNT:g}: "
            f"set env.horizon={length}{alternative}."
        )


def has_terminal_tail(logs: Logs) -> bool:
    """Return whether the longest episodes all terminate, so that no return lies beyond them."""
    return bool(logs.terminated[logs.lengths == logs.max_episode_length].all())


def _check_episode_lengths(
    needs: Needs, problem: Problem, logs: Logs, horizon: int, pooled: bool
) -> None:
    min_length, max_length = logs.min_truncated_length, logs.max_episode_length
    has_missing_rewards = problem.source.properties.missing_rewards
    if pooled and (detect_time_limit(logs) or math.inf) <= horizon:
        raise InputError(
            f"Every episode that lasts {format_step_count(max_length)} terminates there in any "
            "state, so the dynamics depend on the step. Set algo.pool=false, or mark those "
            "episodes as truncated if this is a time limit."
        )
    if min_length >= horizon:
        return
    if needs.whole_episodes:
        alternative = "prox_fqe" if has_missing_rewards else "qmmr or fqe"
        raise InputError(
            f"Some episodes are truncated after {format_step_count(min_length)}, before the "
            f"horizon of {horizon}: set env.horizon={min_length}, or use algo={alternative}."
        )
    if horizon > max_length and not (pooled or has_terminal_tail(logs)):
        alternative = "" if has_missing_rewards else ", or use algo=qmmr or fqe with algo.pool=true"
        raise InputError(
            f"No episode is longer than {format_step_count(max_length)} and some are truncated, "
            f"but the horizon is {horizon}: set env.horizon={max_length}{alternative}."
        )
