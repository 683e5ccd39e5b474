"""Evaluating and comparing policies on one log, from Python."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.offline.engine.problem import Options
from bellmark.algorithms.offline.family import FAMILY, OfflineTask, Settings
from bellmark.algorithms.offline.inference.influence_table import TABLE_NAME
from bellmark.algorithms.offline.protocol import Problem
from bellmark.envs.log_file import build_log_source
from bellmark.envs.readers.behaviour import BEHAVIOUR
from bellmark.envs.support.errors import InputError, format_value
from bellmark.envs.support.memory import check_memory_limit
from bellmark.runner.analysis.comparison import check_level
from bellmark.runner.analysis.paired_intervals import Influence
from bellmark.runner.analysis.policy_ranking import (
    BEHAVIOUR_ALGO,
    ESTIMATE_COLUMNS,
    PolicyEstimate,
    format_warnings,
    rank_policies,
)
from bellmark.runner.config import catalog
from bellmark.runner.config.components import Algorithm
from bellmark.runner.config.keys import add_key_prefix
from bellmark.runner.config.schema import ParamGroup
from bellmark.runner.planning.validation import convert_user_errors


def evaluate_policies(
    logs: pd.DataFrame | str | os.PathLike[str],
    policies: Mapping[str, Any],
    *,
    algo: str | Iterable[str] = "drl",
    columns: dict[str, Any] | None = None,
    horizon: int | None = None,
    gamma: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the value of each of `policies` from `logs`, and its difference from the behaviour.

    Args:
        logs: A DataFrame or a path, with a row for each step.
        policies: By name: a table (a DataFrame or a path), a function, an object with
            `predict_proba`, or a list of the columns of `logs` that hold each action's probability.
        algo: The name of a built-in estimator, or several.
        columns: The log's own column names, as in `env.columns`.
        horizon: As `env.horizon`.
        gamma: As `env.gamma`.
        level: The confidence level of each estimate's interval, and of the intervals of all
            differences together.

    Returns:
        A row for each estimator and policy in the order of their rank, then one for `behaviour`.
        Warnings are printed to standard error, and listed in `attrs["warnings"]`.

    Raises:
        InputError: An argument is invalid, or an estimator does not apply to the log.
    """
    check_level(level)
    _check_policy_names(policies)
    algorithms = _load_algorithms(algo)
    option_values = {"env.horizon": horizon, "env.gamma": gamma}
    options = ParamGroup(Options, "env.", "env=logs").build_params(option_values)
    settings = Settings(delta=round(1 - level, 15))

    def build_problem(policy: Any) -> Problem:
        return FAMILY.build_problem(build_log_source(logs, policy, columns=columns), options)

    with threadpool_limits(1):  # As under `run`, so that both give the same numbers.
        behaviour_task = _build_task(build_problem(BEHAVIOUR), algorithms[0], settings)
        objective, candidates = behaviour_task.problem.objective, []
        for name, policy in policies.items():
            with convert_user_errors(f"policies[{name!r}]: "):
                problem = build_problem(policy)
                if problem.objective != objective:
                    raise InputError(
                        f"The inferred horizon is {problem.objective.horizon}, but that of the "
                        f"behaviour is {objective.horizon}; expected one. Set horizon."
                    )
                for algorithm in algorithms:
                    task = _build_task(problem, algorithm, settings)
                    candidates.append(_estimate_value(task, name, algorithm.name))
        behaviour = _estimate_value(behaviour_task, BEHAVIOUR, BEHAVIOUR_ALGO)
    table = rank_policies(dict.fromkeys(candidates, behaviour), level)
    warnings = format_warnings(table)
    for message in (*behaviour_task.problem.notes, *warnings):
        print(message, file=sys.stderr)
    table = table[ESTIMATE_COLUMNS]
    table.attrs["warnings"] = warnings
    return table


def _check_policy_names(policies: object) -> None:
    if not (isinstance(policies, Mapping) and policies):
        raise InputError(
            f"policies is {format_value(policies)}; expected a mapping from names to at least one "
            "policy, such as {'new': 'target.csv'}."
        )
    if BEHAVIOUR in policies:
        raise InputError(
            f"policies has the name {BEHAVIOUR!r}, which is that of the logging policy's row. "
            "That row is always added: remove or rename the entry."
        )


def _load_algorithms(algo: str | Iterable[str]) -> list[Algorithm]:
    entries = {name: catalog.load_entry("algo", name) for name in catalog.list_options("algo")}
    estimators = [name for name, entry in entries.items() if entry["family"] == "offline"]
    names = list(algo) if isinstance(algo, Iterable) and not isinstance(algo, str) else [algo]
    if not names or any(name not in estimators for name in names):
        raise InputError(f"algo={algo!r}; expected one or more of {', '.join(estimators)}.")
    return [Algorithm(name, entries[name]) for name in dict.fromkeys(names)]


def _build_task(problem: Problem, algorithm: Algorithm, settings: Settings) -> OfflineTask:
    group = ParamGroup(algorithm.params_type, "algo.", f"algo={algorithm.name}")
    params = group.build_params(add_key_prefix("algo.", algorithm.fixed_values))
    return Task(problem=problem, algorithm=algorithm.module, params=params, settings=settings)


def _estimate_value(task: OfflineTask, policy: str, algo: str) -> PolicyEstimate:
    """Return what `run` would write for `task`."""
    FAMILY.check(task)
    check_memory_limit(FAMILY.estimate_cost(task).memory, f"One run of {algo}", "use fewer rows")
    result = FAMILY.run(task, range(1), checkpoints=1)
    influence = None
    if table := next((table for _, name, table in result.tables if name == TABLE_NAME), None):
        influence = Influence(terms=table["term"], unit_count=int(np.sum(table["units"])), seed=0)
    return PolicyEstimate(
        policy=policy,
        algo=algo,
        value_hash=policy,
        metrics=dict(zip(result.metric_names, result.values[0, -1].tolist(), strict=True)),
        delta=task.settings.delta,
        influence=influence,
        warnings=[warning for _, warning in result.warnings],
    )
