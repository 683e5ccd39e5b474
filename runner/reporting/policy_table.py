"""The text of a comparison of policies, for the terminal and for LaTeX."""

import math

import pandas as pd

from bellmark.runner.analysis.policy_ranking import BASELINE_VERDICT
from bellmark.runner.reporting.terminal import count_decimals

#: The LaTeX alignment of each column of `format_policy_cells`.
ALIGNMENTS = {
    "setting": "l",
    "rank": "r",
    "policy": "l",
    "algo": "l",
    "estimate": "r",
    "difference": "r",
    "low": "r",
    "high": "r",
    "ess": "r",
    "uncovered": "r",
    "verdict": "l",
}


def format_policy_cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of `table`, the result of `rank_policies`."""
    is_baseline = table["verdict"] == BASELINE_VERDICT
    margins = (table["difference_ci_high"] - table["difference_ci_low"]) / 2
    min_margin = margins[margins > 1e-8 * table["estimate"].abs()].min()
    number_format = f",.{count_decimals(min_margin)}f" if 1e-8 < min_margin < 1e12 else ".6g"

    def format_column(name: str, specification: str = number_format) -> pd.Series[str]:
        return table[name].map(
            lambda value: "-" if math.isnan(value) else f"{value:{specification}}"
        )

    cells = table.assign(
        rank=table["rank"].astype("string").fillna("-"),
        estimate=format_column("estimate"),
        difference=format_column("difference").mask(is_baseline, "-"),
        low=format_column("difference_ci_low").mask(is_baseline, "-"),
        high=format_column("difference_ci_high").mask(is_baseline, "-"),
        ess=format_column("ess", ",.0f"),
        uncovered=format_column("uncovered", ".1%"),
        verdict=table["verdict"].mask(table["warnings"] != "", table["verdict"] + " (see warning)"),
    )
    header = [name for name in ALIGNMENTS if name != "setting" or any(table["setting"])]
    return header, cells[header].to_numpy().tolist()


def format_policy_caption(table: pd.DataFrame, level: float) -> str:
    """Return the sentence that defines the intervals of `table`."""
    count = int((table["verdict"] != BASELINE_VERDICT).sum())
    if count == 1:
        return f"The difference is paired on the log, with a {level * 100:g}% interval."
    return (
        f"Differences are paired on the log. The {count:,} intervals hold together at "
        f"{level * 100:g}% (Bonferroni)."
    )
