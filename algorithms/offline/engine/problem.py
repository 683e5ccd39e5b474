"""Building the problem from an environment's model and the family's `env.*` keys."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from bellmark.algorithms.offline.engine.requirements import MAX_TAIL_DISCOUNT
from bellmark.algorithms.offline.engine.time_limits import detect_time_limit
from bellmark.algorithms.offline.protocol import Problem
from bellmark.envs.arrays import Floats
from bellmark.envs.logs import Logs, LogSource, Objective, StaticLogSource
from bellmark.envs.mdp.horizons import choose_default_horizon
from bellmark.envs.mdp.model import Mdp, as_mdp
from bellmark.envs.parameters import Count, Probability, Range
from bellmark.envs.simulators.behaviour_policies import (
    MdpWithLoggingDefaults,
    build_epsilon_greedy_policy,
    validate_target_policy,
)
from bellmark.envs.simulators.tabular import SimulatedLogs
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.formatting import format_step_count
lazy from bellmark.envs.readers.policy_table import read_policy_table

DEFAULT_EXPLORE = 0.3
_SIMULATION_KEYS = ("env.target", "env.explore", "env.mismatch", "env.length", "env.basis")


@dataclass(frozen=True)
class Options:
    horizon: Count | None = None
    """Horizon H; null is a file's longest episode, or is chosen from the model."""
    gamma: Annotated[float, Range(at_least=0, at_most=1)] | None = None
    """Discount γ. Below 1 and without env.horizon, the horizon is infinite."""
    reward_range: tuple[float | None, ...] | None = None
    """[min,max] of a reward, if the log may lack an extreme; null leaves a side unknown."""
    # The remaining keys configure logs that are simulated from a tabular model.
    policy: Literal["behaviour"] | Path | list[str] | None = None
    """A table of the target policy's probabilities."""
    target: Literal["optimal", "random"] | None = None
    """The target policy's greedy action; null is optimal."""
    explore: Probability | None = None
    """Probability that the target policy takes a random action; null is 0.3."""
    mismatch: Probability | None = None
    """Probability that the behaviour policy ignores the target policy; null is 1."""
    length: Count | None = None
    """Episode length, without a horizon; null is until γ^t < 1e-4."""
    basis: Literal["realizable"] | None = None
    """Features for algo.model=linear whose span contains Q."""

    def __post_init__(self) -> None:
        bounds = self.reward_range
        if bounds is not None and (len(bounds) != 2 or np.diff(_resolve_range(bounds))[0] < 0):
            raise InputError(f"env.reward_range={list(bounds)}; expected [min,max] with min ≤ max.")
        if self.policy and (self.target or self.explore is not None):
            raise InputError(
                f"env.policy={self.policy} defines the target policy: "
                "leave out env.target and env.explore."
            )


def make_problem(model: Any, options: Options) -> Problem:
    """Return the problem for `model`, a `LogSource` or a tabular MDP, or raise `InputError`."""
    if isinstance(model, MdpWithLoggingDefaults) and model.source is not None:
        model = model.source
    if isinstance(model, LogSource):
        problem = _make_source_problem(model, options)
    else:
        problem = _make_simulated_problem(as_mdp(model, "Off-policy evaluation"), options)
    if problem.objective.horizon is None and not problem.source.target.stationary:
        raise InputError("The target policy depends on the step: set env.horizon.")
    if options.horizon is None and (logs := problem.source.get_static_logs()) is not None:
        problem = _infer_objective(problem, logs)
    if options.reward_range is None:
        return problem
    min_reward, max_reward = _resolve_range(options.reward_range)
    _check_reward_range(problem.source, min_reward, max_reward)
    return replace(problem, reward_range=(min_reward, max_reward))


def _resolve_range(bounds: tuple[float | None, ...]) -> tuple[float, float]:
    low, high = bounds
    return -math.inf if low is None else low, math.inf if high is None else high


def _check_reward_range(source: LogSource, min_reward: float, max_reward: float) -> None:
    logs = source.get_static_logs()
    rewards = np.array(source.reward_range or ()) if logs is None else logs.reward
    if ((rewards < min_reward) | (rewards > max_reward)).any():
        raise InputError(
            f"Rewards span [{np.nanmin(rewards):g}, {np.nanmax(rewards):g}], outside "
            f"env.reward_range=[{min_reward:g},{max_reward:g}]: widen env.reward_range."
        )


def _make_source_problem(source: LogSource, options: Options) -> Problem:
    is_file = source.get_static_logs() is not None
    keys = _SIMULATION_KEYS if is_file else ("env.policy", *_SIMULATION_KEYS)
    reason = "it is for logs simulated from a tabular model, and this environment has its own logs"
    return Problem(
        source=source,
        objective=source.objective(options.horizon, options.gamma),
        unused_keys=dict.fromkeys(keys, reason),
    )


def _infer_objective(problem: Problem, logs: Logs) -> Problem:
    """Return the problem for a log file without `env.horizon`, with a note on its objective."""
    horizon, gamma = problem.objective
    if horizon is not None:
        note = (
            f"The value is the undiscounted return over {format_step_count(horizon)}, the longest "
            "episode. For another objective, set env.horizon or env.gamma."
        )
        return replace(problem, notes=(note,))
    if (time_limit := detect_time_limit(logs)) is None:
        return problem
    duration = format_step_count(time_limit)
    observation = f"Every episode that lasts {duration} terminates there in any state"
    if gamma ** (time_limit - 1) < MAX_TAIL_DISCOUNT:
        # The tail is negligible, and a few long episodes have too few rows for a fit per step.
        truncated_logs = logs.select(np.arange(logs.episode_count), time_limit - 1)
        source = StaticLogSource(
            truncated_logs, problem.source.target, problem.source.instance_hash
        )
        note = (
            f"{observation}. This is treated as a time limit: the discount leaves under 0.1% of "
            "the value beyond it."
        )
        return replace(problem, source=source, notes=(note,))
    note = (
        f"{observation}, so the value is over {duration}. If this is a time limit and the value "
        "should extend beyond it, mark those episodes as truncated."
    )
    return replace(problem, objective=Objective(horizon=time_limit, gamma=gamma), notes=(note,))


def _make_simulated_problem(mdp: Mdp, options: Options) -> Problem:
    horizon = options.horizon
    gamma = 1.0 if options.gamma is None else options.gamma
    notes: tuple[str, ...] = ()
    if horizon is None and (gamma == 1 or mdp.layer_count > 1):
        default = (
            mdp.horizon if isinstance(mdp, MdpWithLoggingDefaults) else LogSource.default_horizon
        )
        horizon = choose_default_horizon(mdp, default)
        duration = format_step_count(horizon)
        notes = (f"env.horizon is not set: the value is the return over {duration}.",)
    objective, unused_keys = Objective(horizon=horizon, gamma=gamma), {}
    if horizon is not None:
        mdp.check_horizon(horizon)
        unused_keys["env.length"] = "it is for a value without a horizon"
    if options.policy is None:
        explore = DEFAULT_EXPLORE if options.explore is None else options.explore
        target = build_epsilon_greedy_policy(
            mdp, objective, explore, optimal=options.target != "random"
        )
    elif isinstance(options.policy, str | list):
        raise InputError(
            f"env.policy={options.policy} is for env=logs; expected the path of a table."
        )
    else:
        target = _read_target_policy(options.policy, mdp, horizon)
    source = SimulatedLogs(
        mdp,
        objective,
        target,
        1.0 if options.mismatch is None else options.mismatch,
        length=options.length if horizon is None else None,
        realizable=bool(options.basis),
    )
    return Problem(source=source, objective=objective, notes=notes, unused_keys=unused_keys)


def _read_target_policy(path: Path, mdp: Mdp, horizon: int | None) -> Floats:
    states = [mdp.get_state_label(state) for state in range(mdp.state_count)]
    actions = [mdp.get_action_label(action) for action in range(mdp.action_count)]
    # No reward is missing here, so `previous_observed` is always true.
    target = read_policy_table(path, states, actions).table[:, -1].copy()
    if 1 < len(target) < (horizon or math.inf):
        raise InputError(
            f"env.policy={path} defines {len(target)} steps, but the horizon is "
            f"{horizon or 'infinite'}: set env.horizon={len(target)}."
        )
    target = target[:horizon]
    if mdp.terminal is not None:
        target[:, mdp.terminal, 0] = 1.0
    validate_target_policy(mdp, target)
    return target
