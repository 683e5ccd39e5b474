"""How often the default 95% intervals contain the true value, and how wide they are.

    python -m benchmarks.interval_coverage [--continuous 100] [--tabular 400] [--first-seed 1000]

It prints the table of docs/offline.md, and exits with status 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.offline import drl, fqe, qmmr
from bellmark.algorithms.offline.engine.problem import Options
from bellmark.algorithms.offline.family import FAMILY, Settings
from bellmark.algorithms.offline.mnar import prox_fqe
from bellmark.envs.logs import StaticLogSource
from benchmarks.coverage_cases import CONTINUOUS_CASES, TABULAR_CASES, Case

ESTIMATORS = {"drl": drl, "qmmr": qmmr, "fqe": fqe, "prox_fqe": prox_fqe}
CASES = TABULAR_CASES | CONTINUOUS_CASES
MIN_MEAN_COVERAGE = 0.93
MIN_CASE_COVERAGE = 0.87


def evaluate_log(case: Case, seed: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each estimator that accepts the case, at its defaults, on one log."""
    logs = case.sample_logs(np.random.default_rng(seed))
    source = StaticLogSource(
        logs if case.has_propensities else replace(logs, propensity=None), case.target, "log"
    )
    horizon = None if case.gamma else case.step_count
    options = Options(horizon=horizon, gamma=case.gamma, reward_range=case.reward_range)
    problem = FAMILY.build_problem(source, options)
    for name, module in ESTIMATORS.items():
        # Only ProxFQE accepts missing rewards, and it needs a horizon.
        if case.gamma if module is prox_fqe else source.properties.missing_rewards:
            continue
        task = Task(problem, module, module.Params(), Settings())
        FAMILY.check(task)
        result = FAMILY.run(task, range(1), 1)
        metrics = dict(zip(result.metric_names, result.values[0, 0], strict=True))
        yield {
            "algo": name,
            "error": metrics["estimate"] - case.truth,
            "width": metrics["ci_high"] - metrics["ci_low"],
            # A missing interval counts as a miss.
            "covered": metrics["ci_low"] <= case.truth <= metrics["ci_high"],
        }


@threadpool_limits.wrap(1)  # As under `run`.
def run_study(seeds_by_case: Mapping[str, Iterable[int]]) -> pd.DataFrame:
    """Return a row for each case, seed and estimator."""
    return pd.DataFrame(
        {"case": name, "seed": seed, **row}
        for name, seeds in seeds_by_case.items()
        for seed in seeds
        for row in evaluate_log(CASES[name], seed)
    )


def summarise_study(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the coverage, median width and error by case and estimator."""
    return rows.groupby(["case", "algo"], sort=False).agg(
        logs=("covered", "size"),
        coverage=("covered", "mean"),
        width=("width", "median"),
        bias=("error", "mean"),
        deviation=("error", "std"),
    )


def get_valid_coverage(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the coverage [case, estimator] of the cases whose assumptions hold."""
    coverage = summary["coverage"].unstack()
    return coverage[[CASES[name].assumptions_hold for name in coverage.index]]


def format_summary(summary: pd.DataFrame) -> str:
    """Return a Markdown table: the coverage in percent, and the median width in brackets."""
    rows = [["Case", "Logs", *(f"`{name}`" for name in ESTIMATORS), "`drl`: width / SD"]]
    rows.append(["-"] * len(rows[0]))
    for name, group in summary.groupby("case", sort=False):
        by_algo = group.droplevel("case").to_dict("index")
        cells = [
            f"{100 * cell['coverage']:.0f} ({cell['width']:.2g})"
            if (cell := by_algo.get(algo))
            else ""
            for algo in ESTIMATORS
        ]
        ratio = f"{cell['width'] / cell['deviation']:.1f}" if (cell := by_algo.get("drl")) else ""
        rows.append([str(name), str(group["logs"].max()), *cells, ratio])
    coverage = 100 * get_valid_coverage(summary)
    for label, values in (("Mean", coverage.mean()), ("Minimum", coverage.min())):
        rows.append([f"**{label}**", "", *(f"{values[algo]:.1f}" for algo in ESTIMATORS), ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--continuous", type=int, default=100, help="logs per continuous case")
    parser.add_argument("--tabular", type=int, default=400, help="logs per tabular case")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    counts = dict.fromkeys(TABULAR_CASES, options.tabular)
    counts |= dict.fromkeys(CONTINUOUS_CASES, options.continuous)
    first = options.first_seed
    rows = run_study({name: range(first, first + count) for name, count in counts.items()})
    summary = summarise_study(rows)
    print(format_summary(summary))
    coverage = get_valid_coverage(summary)
    return int(
        coverage.mean().min() < MIN_MEAN_COVERAGE or coverage.min().min() < MIN_CASE_COVERAGE
    )


if __name__ == "__main__":
    sys.exit(main())
