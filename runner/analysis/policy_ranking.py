"""Ranking policies by their paired differences from a baseline policy on the same log.

`bellmark compare` and `bellmark.evaluate_policies` both end here.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bellmark.runner.analysis.interval_metrics import get_disjoint_warnings
from bellmark.runner.analysis.paired_intervals import (
    Difference,
    Influence,
    IntervalEstimate,
    estimate_difference,
)

ESTIMATE_COLUMNS = [
    *("policy", "algo", "estimate", "ci_low", "ci_high"),
    *("difference", "difference_ci_low", "difference_ci_high", "ess", "uncovered"),
]
COLUMNS = ["setting", "rank", *ESTIMATE_COLUMNS, "verdict", "warnings"]
#: The column `algo` of the behaviour's row, whose estimate does not depend on the estimator.
BEHAVIOUR_ALGO = "logged"
BASELINE_VERDICT = "baseline"
_VERDICTS = ("better", "unclear", "no interval", "worse", "no estimate", BASELINE_VERDICT)
_METRICS = ("estimate", "ci_low", "ci_high", "ess", "uncovered")
_UNPAIRED_WARNING = (
    "The difference is not paired, so its interval is wider. The two runs have no influence terms "
    "for the same groups of episodes: use algo=drl or prox_fqe, with one seed."
)


@dataclass(frozen=True, eq=False)
class PolicyEstimate:
    """One estimator's result for one policy on one log."""

    policy: str
    algo: str
    #: Equal for estimates of the same value: one log, objective and policy.
    value_hash: str
    metrics: Mapping[str, float]
    delta: float
    influence: Influence | None
    warnings: Sequence[str]
    #: The keys that distinguish the log and the objective from others in the comparison.
    setting: str = ""

    @property
    def interval(self) -> IntervalEstimate:
        value, low, high = (self.metrics.get(name, math.nan) for name in _METRICS[:3])
        return IntervalEstimate(value, low, high, delta=self.delta, influence=self.influence)


def rank_policies(baselines: Mapping[PolicyEstimate, PolicyEstimate], level: float) -> pd.DataFrame:
    """Return a row of `COLUMNS` for each candidate in `baselines`, and for each baseline.

    `baselines` maps each candidate to its baseline. The intervals of all differences hold together
    at `level`, by Bonferroni's correction. Each estimator's rows are ranked by their verdict and
    then by their difference, and the baselines follow. `warnings` has one warning a line.
    """
    intervals: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for candidate in baselines:
        interval = candidate.interval
        intervals[candidate.value_hash][candidate.algo] = interval.low, interval.high
    rows = []
    for candidate, baseline in baselines.items():
        delta = (1 - level) / len(baselines)
        difference = estimate_difference(candidate.interval, baseline.interval, delta)
        warnings = list(candidate.warnings)
        if not (difference.is_paired or math.isnan(difference.low)):
            warnings.append(_UNPAIRED_WARNING)
        warnings += get_disjoint_warnings(intervals[candidate.value_hash])
        rows.append(_build_row(candidate, difference, _classify_difference(difference), warnings))
    zero = Difference(value=0.0, low=0.0, high=0.0, is_paired=True)
    for baseline in dict.fromkeys(baselines.values()):
        rows.append(_build_row(baseline, zero, BASELINE_VERDICT, baseline.warnings))

    return _sort_and_rank(pd.DataFrame(rows))[COLUMNS]


def format_warnings(table: pd.DataFrame) -> list[str]:
    """Return a line for each distinct warning in `table`, after the rows that have it."""
    labels = defaultdict(list)
    for row in table.to_dict("records"):
        for warning in row["warnings"].splitlines():
            labels[warning].append(format_row_label(row))
    return [f"{', '.join(names)}: {warning}" for warning, names in labels.items()]


def format_row_label(row: Mapping[Any, Any]) -> str:
    """Return the policy, the estimator and the setting of a row of `COLUMNS`."""
    return f"{row['policy']} ({' '.join(filter(None, (row['algo'], row['setting'])))})"


def _sort_and_rank(table: pd.DataFrame) -> pd.DataFrame:
    """The verdict comes first, since an estimate with a wide interval is often the highest."""
    table = table.assign(
        setting_index=pd.factorize(table["setting"])[0],
        is_baseline=table["verdict"] == BASELINE_VERDICT,
        algo_index=pd.factorize(table["algo"])[0],
        verdict_index=table["verdict"].map(_VERDICTS.index),
        negated_difference=-table["difference"],
    )
    group_keys = ["setting_index", "is_baseline", "algo_index"]
    table = table.sort_values([*group_keys, "verdict_index", "negated_difference"])
    ranks = table.groupby(group_keys).cumcount() + 1
    is_ranked = ~table["is_baseline"] & table["difference"].notna()
    return table.assign(rank=ranks.astype("Int64").where(is_ranked)).reset_index(drop=True)


def _build_row(
    estimate: PolicyEstimate, difference: Difference, verdict: str, warnings: Sequence[str]
) -> dict[str, Any]:
    return {
        "setting": estimate.setting,
        "policy": estimate.policy,
        "algo": estimate.algo,
        **{name: estimate.metrics.get(name, math.nan) for name in _METRICS},
        "difference": difference.value,
        "difference_ci_low": difference.low,
        "difference_ci_high": difference.high,
        "verdict": verdict,
        "warnings": "\n".join(warnings),
    }


def _classify_difference(difference: Difference) -> str:
    if math.isnan(difference.value):
        return "no estimate"
    if math.isnan(difference.low):
        return "no interval"
    if difference.low > 0:
        return "better"
    return "worse" if difference.high < 0 else "unclear"
