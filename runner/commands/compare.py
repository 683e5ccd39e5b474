"""`bellmark compare`: paired differences as tables, and for policies on one log as a figure."""

import argparse
import sys
from typing import Any

lazy import pandas as pd

from bellmark.runner.commands.arguments import add_results_arguments
lazy from bellmark.runner.analysis.comparison import compare
lazy from bellmark.runner.analysis.loading import filter_results, open_results, select_baseline
lazy from bellmark.runner.analysis.policy_ranking import format_warnings
lazy from bellmark.runner.analysis.policy_runs import is_policy_comparison
lazy from bellmark.runner.figures.policy_differences import plot_policy_differences
lazy from bellmark.runner.figures.style import Appearance, apply_appearance
lazy from bellmark.runner.reporting import terminal
lazy from bellmark.runner.reporting.latex import format_latex_table
lazy from bellmark.runner.reporting.policy_table import (
    ALIGNMENTS,
    format_policy_caption,
    format_policy_cells,
)
lazy from bellmark.runner.storage.atomic_write import write_atomically
lazy from bellmark.runner.storage.csv_format import format_row

_MAX_DISPLAYED_ROWS = 60
#: The headers of the cells that `_format_statistics` returns, with their LaTeX alignments.
_STATISTIC_COLUMNS = {
    "mean a": "r",
    "mean b": "r",
    "a - b": "r",
    "p": "r",
    "seeds": "r",
    "verdict": "l",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add = parser.add_argument
    add("--baseline", metavar="ALGO", help="compare with this algorithm only, or with KEY=VALUE")
    add("--level", type=float, default=0.95, help="confidence for all intervals together")


def main(options: argparse.Namespace) -> int:
    """Write compare.csv and compare.tex, print the table, and return the exit status."""
    results = filter_results(open_results(options.directory), options.where)
    for warning in [
        *terminal.format_unfinished_runs(results),
        *terminal.format_version_warnings(results),
    ]:
        print(warning, file=sys.stderr)
    baseline = select_baseline(results, options.baseline) if options.baseline else None
    table = compare(results, options.metric, baseline, options.level)
    csv_path, latex_path = options.directory / "compare.csv", options.directory / "compare.tex"
    with write_atomically(csv_path) as file:
        cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        file.writelines(map(format_row, [table.columns, *cells]))

    has_policies = is_policy_comparison(results, options.metric, baseline)
    if has_policies:
        header, rows = format_policy_cells(table)
        caption = format_policy_caption(table, options.level)
    else:
        header, rows = _format_pair_cells(table)
        caption = (
            f"Differences at the last step, paired by seed. ± is a {options.level * 100:g}% "
            f"interval that holds for all {len(rows):,} pairs together (Bonferroni); p is "
            "Holm-adjusted."
        )
    alignments = ALIGNMENTS if has_policies else _STATISTIC_COLUMNS
    alignment = "".join(alignments.get(column, "l") for column in header)
    with write_atomically(latex_path) as file:
        file.write(format_latex_table(header, rows, alignment=alignment, comment=caption).encode())
    print(terminal.format_table(header, rows[:_MAX_DISPLAYED_ROWS]))
    if len(rows) > _MAX_DISPLAYED_ROWS:
        print(f"... and {len(rows) - _MAX_DISPLAYED_ROWS:,} more pairs.")
    if has_policies and (warnings := format_warnings(table)):
        print("", *terminal.truncate_lines(warnings, csv_path.name), sep="\n")
    print(f"\n{caption}\nTables: {csv_path}, {latex_path}")
    if has_policies:
        stem = options.directory / "figures" / "compare"
        with apply_appearance(Appearance()):
            plot_policy_differences(table, caption).save(stem)
        print(f"Figure: {stem}.png")
    return 0


def _format_pair_cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a comparison that is paired by seed."""
    label_columns = ["metric", "setting", "a", "b"]
    if not any(table["setting"]):
        label_columns.remove("setting")
    rows = [
        [*(pair[column] for column in label_columns), *_format_statistics(pair)]
        for pair in table.to_dict("records")
    ]
    return [*label_columns, *_STATISTIC_COLUMNS], rows


def _format_statistics(pair: dict[Any, Any]) -> list[str]:
    means = [terminal.format_mean_with_margin(pair[key], 0) for key in ("mean_a", "mean_b")]
    if pair["verdict"] == "diverged":
        difference = p_value = "-"
    else:
        margin = pair["ci_high"] - pair["difference"]
        difference = terminal.format_mean_with_margin(pair["difference"], margin)
        p_value = f"{pair['p_adjusted']:.2g}"
    return [*means, difference, p_value, str(pair["seeds"]), pair["verdict"]]
