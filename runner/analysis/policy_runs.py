"""The runs of a results directory that evaluate policies on log files, and their baselines."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bellmark.envs.readers.behaviour import BEHAVIOUR
from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.comparability import parse_target_hashes
from bellmark.runner.analysis.paired_intervals import Influence
from bellmark.runner.analysis.policy_ranking import (
    BEHAVIOUR_ALGO,
    PolicyEstimate,
    rank_policies,
)
from bellmark.runner.analysis.results import Results, select_last_step
from bellmark.runner.analysis.swept_keys import (
    find_swept_keys,
    format_config_value,
    format_run_label,
    is_algorithm_key,
)
from bellmark.runner.storage.csv_files import MissingResultsError

POLICY_KEY = "env.policy"


def is_policy_comparison(results: Results, metric: str | None, baseline: Results | None) -> bool:
    """Return whether `baseline` is one policy on log files, or is None and all `results` are."""
    runs = (baseline or results).runs
    return (
        metric in (None, "estimate")
        and len(_select_log_runs(runs)) == len(runs)
        and (baseline is None or runs[POLICY_KEY].nunique() == 1)
    )


def compare_policies(results: Results, baseline: Results | None, level: float) -> pd.DataFrame:
    """Return `rank_policies` for the finished runs on log files. None is the behaviour.

    Raises `InputError` if no other policy shares a log and an objective with `baseline`.
    """
    baseline_policy = BEHAVIOUR if baseline is None else baseline.runs[POLICY_KEY].iloc[0]
    runs = _select_log_runs(results.runs).query("seeds_done > 0")
    estimates = _load_estimates(results, runs)
    is_baseline = runs[POLICY_KEY] == baseline_policy
    baseline_runs = runs[is_baseline & runs["run"].isin((baseline or results).runs["run"])]
    baselines: dict[PolicyEstimate, PolicyEstimate] = {}
    distinct_baselines: dict[tuple[str, str], PolicyEstimate] = {}
    for run in runs[~is_baseline].to_dict("records"):
        if (options := baseline_runs[baseline_runs["log"] == run["log"]]).empty:
            continue
        match = estimates[_find_closest_run(run, options, results.keys)]
        if baseline_policy == BEHAVIOUR:  # Several estimators' runs give the same row.
            match = replace(match, algo=BEHAVIOUR_ALGO)
            match = distinct_baselines.setdefault((run["log"], _format_identity(match)), match)
        baselines[estimates[run["run"]]] = match
    advice = (
        f"in one command, as in: run -m {POLICY_KEY}={baseline_policy},POLICY ... If the objective "
        "is inferred, set env.horizon."
    )
    if not baselines:
        raise InputError(
            f"There is nothing to compare: expected {POLICY_KEY}={baseline_policy} and another "
            f"policy with the same log and objective. Run them {advice}"
        )
    if omitted_count := int((~is_baseline).sum()) - len(baselines):
        print(
            f"{omitted_count:,} run(s) are not paired: {POLICY_KEY}={baseline_policy} has no run "
            f"with their log and objective. Run the policies {advice}",
            file=sys.stderr,
        )
    return rank_policies(baselines, level)


def _select_log_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the `runs` of a policy on a log file, with the column `log`: its hash."""
    columns = runs.reindex(columns=["targets", POLICY_KEY])
    hashes = pd.Series([parse_target_hashes(cell).get("log") for cell in columns["targets"]])
    runs = runs.assign(log=hashes.to_numpy())
    return runs[runs["log"].notna() & columns[POLICY_KEY].notna()]


def _load_influences(results: Results) -> dict[str, Influence]:
    try:
        table = results.table("influence")
    except MissingResultsError:  # No estimator of these runs has terms.
        return {}
    table = table[table["seed"] == table.groupby("run")["seed"].transform("min")]
    return {
        str(run_id): Influence(
            terms=rows.sort_values("group")["term"].to_numpy(float),
            unit_count=int(rows["units"].sum()),
            seed=int(rows["seed"].iloc[0]),
        )
        for run_id, rows in table.groupby("run")
    }


def _load_estimates(results: Results, runs: pd.DataFrame) -> dict[str, PolicyEstimate]:
    """Return the estimate of each of `runs`, by run id."""
    influences = _load_influences(results)
    warnings = results.notes.groupby("run")["note"].agg(tuple)
    summary = select_last_step(results.summary).groupby("run", observed=True)
    metrics = {run: dict(zip(rows["metric"], rows["mean"], strict=True)) for run, rows in summary}
    keys = [key for key in results.keys if key != POLICY_KEY]
    problem_keys = [key for key in keys if not is_algorithm_key(key)]
    setting_keys = find_swept_keys(runs.drop_duplicates("log"), problem_keys)
    estimates = {}
    for log_hash, log_runs in runs.groupby("log", sort=False):
        label_keys, records = find_swept_keys(log_runs, keys), log_runs.to_dict("records")
        setting = " ".join(
            f"{key}={format_config_value(records[0][key])}"
            for key in setting_keys
            if not pd.isna(records[0][key])
        )
        for run in records:
            estimates[run["run"]] = PolicyEstimate(
                policy=format_policy(run[POLICY_KEY]),
                algo=format_run_label(run, label_keys),
                value_hash=f"{log_hash} {run['instance']}",
                metrics=metrics.get(run["run"], {}),
                delta=run["delta"],
                influence=influences.get(run["run"]),
                warnings=warnings.get(run["run"], ()),
                setting=setting,
            )
    return estimates


def _find_closest_run(run: Mapping[Any, Any], options: pd.DataFrame, keys: list[str]) -> str:
    """Return the id of the row of `options` with the `algo` of `run`, and the most equal `keys`."""
    match_counts = sum(options[key] == run[key] for key in keys)
    scores = match_counts + len(keys) * (options["algo"] == run["algo"])
    return str(options["run"][scores.idxmax()])


def _format_identity(estimate: PolicyEstimate) -> str:
    influence = estimate.influence
    return repr((estimate.interval[:4], influence and (influence.seed, influence.terms.size)))


def format_policy(cell: Any) -> str:
    """Return a cell of `env.policy` as on the command line: a list of columns has no quotes."""
    text = format_config_value(cell)
    return text.replace('"', "") if text.startswith('["') else text
