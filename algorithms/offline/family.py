"""The offline family: simulate or read each log once, and pass it to each estimator."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from bellmark.algorithms.common.batch_run import BatchResult
from bellmark.algorithms.common.checkpoints import Spacing, compute_checkpoint_steps
from bellmark.algorithms.common.family import CostEstimate, Family, Task
from bellmark.algorithms.offline import dr, drl
from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.approximation.sklearn_regressors import import_regressor
from bellmark.algorithms.offline.engine.behaviour import (
    get_behaviour_warnings,
    select_behaviour_estimator,
)
from bellmark.algorithms.offline.engine.hooks import HOOKS
from bellmark.algorithms.offline.engine.problem import Options, make_problem
from bellmark.algorithms.offline.engine.requirements import (
    check_requirements,
    has_terminal_tail,
    select_truncation_horizon,
)
from bellmark.algorithms.offline.fqe import FitParams
from bellmark.algorithms.offline.inference.debiasing import estimate_debiasing_seconds
from bellmark.algorithms.offline.inference.influence_table import (
    add_influence_table,
    hash_paired_log,
)
from bellmark.algorithms.offline.inference.log_warnings import add_log_warnings
from bellmark.algorithms.offline.inference.step_homogeneity import get_pooling_warnings
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs, Problem
from bellmark.envs.parameters import OpenUnitInterval, Range
from bellmark.envs.readers.behaviour import BehaviourPolicy
from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.code_hash import hash_code

#: Simulated logs are cached for the following estimators: one for each busy thread.
_LOG_CACHE_SIZE = 4
_MAX_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Settings:
    episodes: Annotated[int, Range(at_least=2, at_most=2e9)] | None = None
    """Number of episodes in a simulated log; null is the environment's default."""
    delta: OpenUnitInterval = 0.05
    """Intervals and bounds have confidence level 1 - δ."""


OfflineTask = Task[Problem, Settings]


class Offline(Family[Problem, Settings]):
    settings_type = Settings
    options_type = Options
    max_batch = 1

    def __init__(self) -> None:
        self._log_cache = ThreadSafeLruCache(_LOG_CACHE_SIZE)

    def build_problem(self, model: Any, options: Options) -> Problem:
        return make_problem(model, options)

    def is_stochastic(self, problem: Problem) -> bool:
        return problem.source.get_static_logs() is None

    def get_unused_keys(self, task: OfflineTask) -> dict[str, str]:
        unused_keys = dict(task.problem.unused_keys)
        if not self.is_stochastic(task.problem):
            unused_keys["episodes"] = "it is the size of a simulated log, and this log is a file"
        if isinstance(task.params, ModelParams | drl.Params):
            unused_fields = task.params.find_unused_fields(task.problem)
            unused_keys |= {f"algo.{name}": reason for name, reason in unused_fields.items()}
        return unused_keys

    def check(self, task: OfflineTask) -> list[str]:
        task = _resolve_behaviour(task)
        if (row_count := _get_row_count(task)) > _MAX_ROWS:
            raise InputError(
                f"episodes={_get_episode_count(task)} gives a log of {row_count:,} rows; expected "
                f"at most {_MAX_ROWS:,}. Decrease episodes."
            )
        check_requirements(_get_needs(task), task.problem, pooled=_is_pooled(task))
        if HOOKS.is_defined(task.algorithm, "check"):
            task.algorithm.check(task.problem, task.params)
        return list(task.problem.notes)

    def hash_dependencies(self, task: OfflineTask) -> dict[str, str]:
        hashes = {"target": task.problem.instance_hash}
        if _is_pooled(task):
            hashes["pooled_target"] = task.problem.pooled_target_hash
        if isinstance(task.params, FitParams) and task.params.regressor:
            hashes["regressor"] = hash_code(import_regressor(task.params.regressor))
        return hashes

    def hash_targets(self, task: OfflineTask) -> dict[str, str]:
        # Without a horizon, the other estimators count transitions.
        counts_episodes = task.problem.objective.horizon is None and _get_needs(task).horizon
        return ({"ess": "episodes"} if counts_episodes else {}) | hash_paired_log(task.problem)

    def estimate_cost(self, task: OfflineTask) -> CostEstimate:
        task = _resolve_behaviour(task)
        row_count = _get_row_count(task)
        if HOOKS.is_defined(task.algorithm, "cost"):
            return CostEstimate(*task.algorithm.cost(task.problem, task.params, row_count))
        seconds = 3e-3 + 3e-7 * row_count
        if _is_debiased(task):
            seconds += estimate_debiasing_seconds(row_count)
        return CostEstimate(seconds=seconds, memory=200.0 * row_count)

    def describe(self, task: OfflineTask) -> dict[str, Any]:
        return describe_logs(task.problem, _get_episode_count(task))

    def run(
        self, task: OfflineTask, seeds: range, checkpoints: int, spacing: Spacing = "linear"
    ) -> BatchResult:
        task = _resolve_behaviour(task)
        prefix_sizes = compute_checkpoint_steps((_get_episode_count(task),), checkpoints, spacing)
        rows, warnings, tables = [], [], []
        for seed in seeds:
            estimates = [self._estimate_prefix(task, seed, int(size)) for size in prefix_sizes]
            rows += [_build_metrics(estimate, task.problem.truth) for estimate in estimates]
            warnings += [(seed, note) for note in estimates[-1].notes]
            tables += [(seed, name, columns) for name, columns in estimates[-1].tables.items()]
        names = tuple(dict.fromkeys(name for row in rows for name in row))
        values = np.array([[row.get(name, np.nan) for name in names] for row in rows], float)
        values = values.reshape(len(seeds), len(prefix_sizes), len(names))
        return BatchResult(prefix_sizes, names, values, warnings, tables)

    def _estimate_prefix(self, task: OfflineTask, seed: int, prefix_size: int) -> Estimate:
        """Return the estimate from the first `prefix_size` episodes of the seed's log."""
        problem, episode_count, needs = task.problem, _get_episode_count(task), _get_needs(task)
        source, objective = problem.source, problem.objective
        logs = self._log_cache.get_or_compute(
            (problem, episode_count, seed), lambda: source.logs(objective, episode_count, seed)
        )
        if prefix_size < episode_count:
            logs = logs.select(np.arange(prefix_size))
        data = Data(
            logs=logs,
            target=source.target,
            horizon=objective.horizon,
            gamma=objective.gamma,
            source=source,
            delta=task.settings.delta,
            seed=seed,
            configured_reward_range=problem.reward_range,
        )
        if needs.horizon and objective.horizon is None:
            estimate = _estimate_with_truncation_bound(task, data)
        else:
            estimate = _call_estimator(task, data)
            if _is_pooled(task):
                estimate = estimate.extend(notes=get_pooling_warnings(data))
        if not self.is_stochastic(problem):
            estimate = add_influence_table(data, estimate)
            estimate = estimate.extend(notes=get_behaviour_warnings(problem))
        return (
            estimate
            if self.is_stochastic(problem)
            else add_log_warnings(
                data,
                needs,
                estimate,
                uses_propensities=_uses_propensities(task),
                pooled=_is_pooled(task),
            )
        )


def describe_logs(problem: Problem, episode_count: int) -> dict[str, Any]:
    """Return the quantities of the logs and the target policy, which no estimator affects."""
    source, objective = problem.source, problem.objective
    description = {**objective._asdict(), "episodes": episode_count, **source.properties._asdict()}
    if (logs := source.get_static_logs()) is None:
        description["truth"] = problem.truth
    else:
        description |= {
            "rows": logs.row_count,
            "longest_episode": logs.max_episode_length,
            "terminated": int(logs.terminated.sum()),
            "actions": logs.action_count,
        }
    return description | source.describe(objective)


def _resolve_behaviour(task: OfflineTask) -> OfflineTask:
    """Return `task`, with the behaviour's own estimator if that is the target policy."""
    if not isinstance(task.problem.source.target, BehaviourPolicy):
        return task
    algorithm, params = select_behaviour_estimator(task.problem, task.params)
    return replace(task, algorithm=algorithm, params=params)


def _estimate_with_truncation_bound(task: OfflineTask, data: Data) -> Estimate:
    """Estimate a value without a horizon from its first steps, and bound the rest."""
    logs = data.logs
    horizon = select_truncation_horizon(_get_needs(task), logs, data.gamma)
    if horizon < logs.max_episode_length:
        logs = logs.select(np.arange(logs.episode_count), horizon)
    estimate = _call_estimator(task, replace(data, logs=logs, horizon=horizon))
    if has_terminal_tail(logs):
        return estimate
    tail_weight = data.gamma**horizon * data.objective.get_effective_horizon()
    min_reward, max_reward = data.bounds.step_range
    if "bound" in estimate.metrics:
        bound = estimate.metrics["bound"] + tail_weight * (max_reward - min_reward)
        estimate = estimate.extend(metrics={"bound": bound})
    return replace(
        estimate,
        value=estimate.value + tail_weight * data.bounds.default_reward,
        low=estimate.low + tail_weight * min_reward,
        high=estimate.high + tail_weight * max_reward,
    )


def _call_estimator(task: OfflineTask, data: Data) -> Estimate:
    estimate = task.algorithm.estimate(data, task.params)
    if not isinstance(estimate, Estimate):
        raise InputError(f"estimate() returned {type(estimate).__name__}: return Estimate(value).")
    return estimate


def _get_needs(task: OfflineTask) -> Needs:
    needs: Needs = HOOKS.get_value(task.algorithm, "NEEDS")
    return needs


def _uses_propensities(task: OfflineTask) -> bool:
    return _get_needs(task).propensities or isinstance(task.params, dr.Params) or _is_debiased(task)


def _is_debiased(task: OfflineTask) -> bool:
    """Return whether the task fits the default kernel of continuous states."""
    source, params = task.problem.source, task.params
    is_default = "auto" in (getattr(params, "model", None), getattr(params, "regression", None))
    is_kernel = isinstance(params, drl.Params) or (is_default and source.default_model is None)
    return is_kernel and not source.properties.discrete


def _is_pooled(task: OfflineTask) -> bool:
    return bool(getattr(task.params, "pool", False))


def _get_episode_count(task: OfflineTask) -> int:
    source = task.problem.source
    if (logs := source.get_static_logs()) is not None:
        return logs.episode_count
    return task.settings.episodes or source.default_episodes


def _get_row_count(task: OfflineTask) -> int:
    source = task.problem.source
    if (logs := source.get_static_logs()) is not None:
        return logs.row_count
    return int(_get_episode_count(task) * source.mean_length(task.problem.objective))


def _build_metrics(estimate: Estimate, truth: float | None) -> dict[str, float]:
    metrics = {
        "estimate": estimate.value,
        "ci_low": estimate.low,
        "ci_high": estimate.high,
        "ess": estimate.ess,
        "uncovered": estimate.uncovered,
    }
    if truth is not None:
        error, tolerance = np.float64(estimate.value - truth), 1e-9 * abs(truth)
        contains_truth = estimate.low - tolerance <= truth <= estimate.high + tolerance
        covered = np.nan if np.isnan(estimate.low) else float(contains_truth)
        metrics |= {"truth": truth, "error": error, "squared_error": error**2, "covered": covered}
    return {**metrics, **estimate.metrics}


FAMILY = Offline()
