"""`bellmark table`: algorithms by environments, as a terminal table, CSV and LaTeX."""

import argparse
import sys
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.runner.commands.arguments import add_results_arguments
lazy from bellmark.runner.analysis.custom_labels import resolve_labels
lazy from bellmark.runner.analysis.loading import filter_results, open_results
lazy from bellmark.runner.analysis.summary_table import build_summary_table
lazy from bellmark.runner.reporting import terminal
lazy from bellmark.runner.reporting.summary_table import format_summary_table
lazy from bellmark.runner.storage.atomic_write import write_atomically
lazy from bellmark.runner.storage.csv_format import format_row

_MAX_DECIMALS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add = parser.add_argument
    add(
        "--label",
        action="append",
        metavar="NAME=TEXT",
        help="the text for an algorithm, environment or key; repeatable",
    )
    add("--decimals", type=int, metavar="N", help="decimal places; by default from the intervals")
    add("--output", type=Path, metavar="DIR", help="where to write; default DIR")


def main(options: argparse.Namespace) -> int:
    """Write table.csv and table.tex, print the table, and return the exit status."""
    if options.decimals is not None and not 0 <= options.decimals <= _MAX_DECIMALS:
        raise InputError(f"decimals={options.decimals}; expected 0 to {_MAX_DECIMALS}.")
    results = filter_results(open_results(options.directory), options.where)
    labels = resolve_labels(options.label, results)
    table = build_summary_table(results, options.metric)
    for warning in [
        *terminal.format_unfinished_runs(results),
        *terminal.format_version_warnings(results),
        *table.warnings,
    ]:
        print(warning, file=sys.stderr)
    text, latex = format_summary_table(table, labels, options.decimals)
    output_directory = options.output or options.directory
    csv_path, latex_path = output_directory / "table.csv", output_directory / "table.tex"
    with write_atomically(csv_path) as file:
        rows = table.cells.astype(object).to_numpy().tolist()
        file.writelines(map(format_row, [table.cells.columns, *rows]))
    with write_atomically(latex_path) as file:
        file.write(latex.encode(errors="replace"))
    print(f"{text}\nTables: {csv_path}, {latex_path}")
    return 0
