"""The theory's upper bound on a metric, for each run and step of a results directory.

A bound is either a recorded metric, or a formula evaluated on the instance that the parameters in
runs.csv rebuild. The instance's hash must equal the recorded one.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.results import Results
lazy from bellmark.algorithms.episodic.engine.regret_bounds import (
    compute_bounds,
    compute_gap_structure,
)
lazy from bellmark.algorithms.episodic.shared.params import DEFAULT_BETA, DEFAULT_DELTA
lazy from bellmark.runner.config import overrides
lazy from bellmark.runner.config.hydra_adapter import HydraAdapter
lazy from bellmark.runner.config.request import Request
lazy from bellmark.runner.planning.expansion import expand_request
lazy from bellmark.runner.planning.problem_cache import ProblemCache

#: The metrics of episodic learners for which `compute_bounds` has formulas.
_FORMULA_METRICS = ("regret", "local_switches")
#: Any episodic learner builds the same problem, so no user's algorithm has to be loaded.
_PROBLEM_ALGORITHM = "ucb_hoeffding"
_MAX_EVALUATIONS = 200


class Bounds(NamedTuple):
    #: The bound for each of the given rows; NaN where there is none.
    values: pd.Series[float]
    #: Whether unknown constants were set to 1.
    is_up_to_constants: bool
    #: A message for each cause of a missing bound.
    warnings: list[str]


def find_bounds(results: Results, rows: pd.DataFrame) -> Bounds:
    """Return the bounds on `rows` of `results.metric`, whose runs belong to one family."""
    metric = rows["metric"].iloc[0]
    has_formula = results.family == "episodic" and metric in _FORMULA_METRICS
    reasons: dict[str, str] = {}
    if has_formula:
        values = _evaluate_formulas(results, rows, reasons)
    else:
        values = _read_recorded_bounds(results, rows)
    algorithms_by_reason: dict[str, dict[str, None]] = {}
    unbounded = rows[values.isna().groupby(rows["run"], observed=True).transform("all")]
    for run, algorithm in unbounded[["run", "algo"]].drop_duplicates().to_numpy():
        reason = reasons.get(run, "Bellmark has no formula for it")
        algorithms_by_reason.setdefault(reason, {})[algorithm] = None
    warnings = [
        f"No bound on {metric} is drawn for {', '.join(algorithms)}: {reason}."
        for reason, algorithms in algorithms_by_reason.items()
    ]
    return Bounds(values, has_formula, warnings)


def _read_recorded_bounds(results: Results, rows: pd.DataFrame) -> pd.Series[float]:
    metric = rows["metric"].iloc[0]
    # An estimator's metric `bound` is on the absolute error.
    name, power = ("bound", 2) if metric == "squared_error" else (f"{metric}_bound", 1)
    if name not in results.metrics:
        return pd.Series(np.nan, rows.index)
    recorded = results.metric(name, [])
    recorded = recorded.assign(bound=recorded["value"] ** power)
    # A bound that is recorded once holds for the whole run.
    step_counts = recorded.groupby("run", observed=True)["step"].nunique()
    keys = ["run", "step"] if step_counts.max() > 1 else ["run"]
    return rows[keys].join(recorded.groupby(keys, observed=True)["bound"].mean(), on=keys)["bound"]


def _evaluate_formulas(
    results: Results, rows: pd.DataFrame, reasons: dict[str, str]
) -> pd.Series[float]:
    """Return the bounds of episodic `rows`, and add to `reasons` why a run has none."""
    values = pd.Series(np.nan, rows.index)
    runs = results.runs.set_index("run").to_dict("index")
    instances = rows["run"].map({run_id: run["instance"] for run_id, run in runs.items()})
    for _, instance_rows in rows.groupby(instances, observed=True):
        try:
            problem = _rebuild_problem(runs[instance_rows["run"].iloc[0]])
            structure = compute_gap_structure(problem)
            if structure.min_gap is None:
                raise InputError("every action is optimal, so the minimum gap is undefined")
        except (InputError, OSError) as error:
            reasons.update(dict.fromkeys(instance_rows["run"], str(error).rstrip(".")))
            continue
        for run_id, run_rows in instance_rows.groupby("run", observed=True):
            run, steps = runs[run_id], np.unique(run_rows["step"])
            if steps.size > _MAX_EVALUATIONS:
                steps = np.unique(np.geomspace(steps[0], steps[-1], _MAX_EVALUATIONS).round())
            beta = DEFAULT_BETA if pd.isna(run.get("beta")) else run["beta"]
            delta = DEFAULT_DELTA if pd.isna(run.get("delta")) else run["delta"]
            curve = []
            for step in steps:
                bounds = compute_bounds(problem, structure, int(step), beta, delta)
                if run_rows["metric"].iloc[0] == "regret":
                    curve.append(bounds["regret"].get(run["algo"], np.nan))
                else:
                    switching_bounds = bounds.get(f"{run['algo']}_local_switches", {})
                    curve.append(min(switching_bounds.values(), default=np.nan))
            values[run_rows.index] = np.interp(np.log(run_rows["step"]), np.log(steps), curve)
    return values


def _rebuild_problem(run: Mapping[Any, Any]) -> Any:
    """Return the problem of a row of runs.csv. Raises `InputError` if it cannot be rebuilt."""
    config = {
        key: value
        for key, value in run.items()
        if key.partition(".")[0] == "env" and not pd.isna(value)
    }
    if paths := [value for value in config.values() if str(value).endswith(".py")]:
        raise InputError(
            f"plot does not execute {paths[0]}; `bellmark describe` prints the bounds of its model"
        )
    parsed_overrides = overrides.parse_overrides([f"algo={_PROBLEM_ALGORITHM}"])
    for key, value in config.items():
        parsed_overrides.add(key, [_parse_cell(value)])
    (spec,) = expand_request(Request(parsed_overrides, HydraAdapter()))
    problem = ProblemCache().build_task(spec).problem
    if problem.instance_hash != run["instance"]:
        raise InputError(
            f"env={run['env']} now builds a different model than the one in runs.csv; restore its "
            "files, or repeat the run"
        )
    return problem


def _parse_cell(value: Any) -> Any:
    """Return the config value of a cell of runs.csv, where lists and mappings are JSON."""
    if isinstance(value, float) and value.is_integer():  # A column with empty cells is float.
        return int(value)
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
    return value
