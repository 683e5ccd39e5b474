"""Paired differences between runs on the same problem with the same seeds.

Intervals are Student-t on the per-seed differences, with Bonferroni's correction so that they hold
simultaneously. P-values are adjusted by Holm's method. Over a sample of instances, runs are paired
by instance and not by seed.
"""

import itertools
import sys
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.comparability import MISMATCH_REASONS, identify_runs
from bellmark.runner.analysis.policy_runs import compare_policies, is_policy_comparison
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import INSTANCE_KEY, format_config_value, format_run_label
from bellmark.runner.config import catalog
from bellmark.runner.storage.statistics import compute_mean_sem_count, compute_t_half_width

MAX_PAIRS = 5000
COLUMNS = [
    *("metric", "setting", "a", "b", "mean_a", "mean_b", "difference", "ci_low", "ci_high"),
    *("p_adjusted", "seeds", "verdict"),
]


def compare(
    results: Results,
    metric: str | None = None,
    baseline: Results | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Return a row of `COLUMNS` for each pair of comparable runs in `results`.

    `metric` is compared at the last step; the default is the family's main metric. With `baseline`,
    only pairs whose run `b` is in it are returned. `level` is the simultaneous confidence level.
    Raises `InputError` if `level` is outside (0, 1), or there are 0 or over `MAX_PAIRS` pairs.

    Policies on a log file have no seeds to pair: for them, return the rows of `compare_policies`.
    """
    check_level(level)
    if is_policy_comparison(results, metric, baseline):
        return compare_policies(results, baseline, level)
    mismatches: set[str] = set()
    pairs = itertools.chain.from_iterable(
        _iter_pairs(runs, metric or _choose_metric(runs), baseline, mismatches)
        for runs in results.split_by_family(metric)
    )
    rows = list(itertools.islice(pairs, MAX_PAIRS + 1))
    if mismatches and not rows:
        raise InputError(" ".join(["There is nothing to compare.", *sorted(mismatches)]))
    for message in sorted(mismatches):
        print(message, file=sys.stderr)
    if not rows:
        raise InputError(
            "There is nothing to compare: expected two runs with the same environment and budget, "
            "and at least 2 seeds in common (keep=seeds)."
        )
    if len(rows) > MAX_PAIRS:
        raise InputError(
            f"These runs form more than the maximum of {MAX_PAIRS:,} pairs. Set --baseline, or "
            "select fewer runs with --where."
        )
    table = pd.DataFrame(rows)
    seed_counts = table["seeds"].to_numpy()
    difference, standard_error = table["difference"], table["standard_error"]
    half_width = compute_t_half_width(standard_error, seed_counts, 1 - (1 - level) / len(table))
    table["ci_low"], table["ci_high"] = difference - half_width, difference + half_width
    t_statistic = (difference.abs() / standard_error).where(difference != 0, 0)
    table["p_adjusted"] = adjust_holm(2 * stdtr(seed_counts - 1, -t_statistic.to_numpy()))
    table["verdict"] = _classify_pairs(table)
    return table[COLUMNS]


def check_level(level: object) -> None:
    """Raise `InputError` unless the confidence `level` is a number in (0, 1)."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level={level!r}; expected a number between 0 and 1, such as 0.95.")


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's step-down adjustment of `p_values`, shape [n], in the same order."""
    order = np.argsort(p_values)
    adjusted = np.empty(order.size)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(order.size, 0, -1))
    return np.minimum(adjusted, 1)


def _classify_pairs(table: pd.DataFrame) -> np.ndarray:
    is_lower, is_higher = table["ci_high"] < 0, table["ci_low"] > 0
    is_ranked = table["better"].notna()
    conditions = {
        "diverged": ~np.isfinite(table["mean_a"] + table["mean_b"]),
        "unclear": ~(is_lower | is_higher),
        "a is better": is_ranked & (is_lower == (table["better"] == "lower")),
        "b is better": is_ranked,
        "a is lower": is_lower,
    }
    return np.select(list(conditions.values()), list(conditions), "a is higher")


def _choose_metric(results: Results) -> str:
    if not (recorded_metrics := results.metrics):
        raise InputError("No run has finished. Repeat the run command, or wait for it.")
    family = catalog.load_entry("family", results.family)
    ranked = [name for name in family["table"] if family["metrics"].get(name, {}).get("better")]
    candidates = (family.get("compare"), *ranked, *family["table"], *recorded_metrics)
    return str(next(name for name in candidates if name in recorded_metrics))


def _iter_pairs(
    results: Results, metric: str, baseline: Results | None, mismatches: set[str]
) -> Iterator[dict[str, object]]:
    """Yield the comparable pairs, and add to `mismatches` why any others were excluded."""
    identities = identify_runs(results, metric)
    is_pooled = results.has_instance_sample and _has_distinct_instances(results)
    rows_by_run = _index_final_rows(results, metric, identities, is_pooled=is_pooled)
    metadata = catalog.get_metric_metadata(metric, results.family)
    runs = results.runs[results.runs["run"].isin(rows_by_run)]
    runs = runs.assign(step=[rows_by_run[run]["step"].iloc[0] for run in runs["run"]])
    if is_pooled:
        runs = runs.assign(**{INSTANCE_KEY: "all", "instance": "", "target": ""})
    else:
        runs = runs.assign(**{name: runs["run"].map(identities[name]) for name in MISMATCH_REASONS})
    baseline_ids = None if baseline is None else set(baseline.runs["run"])

    # Runs are comparable when they share the instance, the budget and the metric's definition.
    defining_keys = {"env", *metadata.get("defined_by", ())}
    problem_keys = [key for key in results.keys if {key, key.partition(".")[0]} & defining_keys]
    varying_keys = [key for key in (*problem_keys, "step") if runs[key].nunique(dropna=False) > 1]
    mismatches.update(_iter_mismatches(runs, varying_keys, metric))
    for values, setting_runs in runs.groupby([*varying_keys, "family"], dropna=False, sort=False):
        overrides = [
            f"{key}={format_config_value(value)}"
            for key, value in zip(varying_keys, values, strict=False)
            if not pd.isna(value)
        ]
        if is_pooled:
            overrides.append(f"{INSTANCE_KEY}=all")
        # Labels come from the whole setting, so they show the keys that separate its targets.
        label_keys = Results(results.files, setting_runs).swept_keys
        for run_a, run_b in _enumerate_pairs(setting_runs, baseline_ids):
            rows_a, rows_b = rows_by_run[run_a["run"]], rows_by_run[run_b["run"]]
            values_a, values_b = rows_a["value"].align(rows_b["value"], join="inner")
            if is_pooled and len(values_a) < min(len(rows_a), len(rows_b)):
                hashes = pd.concat([rows_a, rows_b]).reset_index()
                mismatches.update(_iter_mismatches(hashes, ["seed"], metric))
            if len(values_a) > 1:
                mean, standard_error, _ = compute_mean_sem_count((values_a - values_b).to_numpy())
                yield {
                    "metric": metric,
                    "setting": " ".join(overrides),
                    "better": metadata.get("better"),
                    "a": format_run_label(run_a, label_keys),
                    "b": format_run_label(run_b, label_keys),
                    "mean_a": values_a.mean(),
                    "mean_b": values_b.mean(),
                    "seeds": len(values_a),
                    "difference": mean,
                    "standard_error": standard_error,
                }


def _iter_mismatches(hashes: pd.DataFrame, group_keys: list[str], metric: str) -> Iterator[str]:
    """Yield a warning for each hash column that varies among rows with equal `group_keys`."""
    for name, reason in MISMATCH_REASONS.items():
        groups = hashes.assign(all=0).groupby(["all", *group_keys], dropna=False)
        if (groups[name].nunique() > 1).any():
            yield f"Some runs are not paired: {reason.format(metric=metric)}."
        group_keys = [*group_keys, name]


def _has_distinct_instances(results: Results) -> bool:
    """Return whether `env.seed` changes the instance. Copies of one instance are not a sample."""
    group_keys = [key for key in results.keys if key != INSTANCE_KEY]
    return bool((results.runs.groupby(group_keys, dropna=False)["instance"].nunique() > 1).any())


def _index_final_rows(
    results: Results, metric: str, identities: pd.DataFrame, *, is_pooled: bool
) -> dict[Any, pd.DataFrame]:
    """Return each run's rows at its last step, indexed so that only comparable rows align."""
    rows = results.final(metric, [])
    if is_pooled:
        rows = rows.assign(
            **{key: rows["run"].astype(str).map(identities[key]) for key in MISMATCH_REASONS}
        )
        rows = results.average_by_instance(rows).sort_values("seed")
        rows = rows.drop_duplicates(["run", "instance"]).set_index(["seed", *identities])
    else:
        rows = rows.dropna(subset="seed").set_index("seed")
    return dict(iter(rows.groupby("run", observed=True)))


def _enumerate_pairs(
    runs: pd.DataFrame, baseline_ids: set[str] | None
) -> Iterator[tuple[dict[Any, Any], dict[Any, Any]]]:
    """Yield the pairs with equal hashes; with `baseline_ids`, those whose second run is in it."""
    for _, group in runs.groupby(["instance", "target"], sort=False):
        records = group.to_dict("records")
        if baseline_ids is None:
            yield from itertools.combinations(records, 2)
        else:
            candidates = [run for run in records if run["run"] not in baseline_ids]
            baselines = [run for run in records if run["run"] in baseline_ids]
            yield from ((run, baseline) for baseline in baselines for run in candidates)
