"""`bellmark plot`: figures from the CSVs of a results directory."""

import argparse
import sys
from pathlib import Path

from bellmark.runner.commands.arguments import add_results_arguments
lazy from bellmark.runner.analysis.loading import filter_results, open_results
lazy from bellmark.runner.figures.auto_layout import PlotOptions
lazy from bellmark.runner.figures.plot_request import build_plot_request
lazy from bellmark.runner.reporting import terminal
lazy from bellmark.runner.reporting.artifacts import ArtifactWriter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add = parser.add_argument
    add("--x", metavar="KEY", help="the horizontal axis: step, or a key at the last step")
    add("--y", metavar="KEY", help="the vertical key of a heat map")
    add("--group", metavar="KEY,..", help="a curve for each value")
    add("--panel", metavar="KEY,..", help="a panel for each value")
    add("--log", choices=["x", "y", "xy", "none"], help="which axes are logarithmic")
    add("--band", choices=["t", "se", "percentile", "none"], help="default t: a 95%% interval")
    add("--divide-by", choices=["sqrt", "log", "step"], help="divide by a function of the step")
    add("--bound", action="store_true", help="draw the theory's upper bound on the metric")

    add = parser.add_argument_group("appearance").add_argument
    add("--size", metavar="WxH", help="the exact size in inches, such as 3.25x2.2")
    add("--style", help="a Matplotlib style's name or file")
    add(
        "--label",
        action="append",
        metavar="NAME=TEXT",
        help="the text for an algorithm, environment, metric or key; repeatable",
    )
    add("--colour", action="append", metavar="ALGO=COLOUR", help="repeatable")
    add(
        "--legend", metavar="POSITION", help="inside, right, above, below, none, or 'upper left'..."
    )
    add("--xlim", metavar="A,B", help="the horizontal limits; an empty one is automatic")
    add("--ylim", metavar="A,B", help="the vertical limits")
    add("--no-caption", action="store_true", help="print the caption, and do not draw it")

    add = parser.add_argument_group("files").add_argument
    add("--output", type=Path, metavar="DIR", help="where to write; default DIR/figures")
    add("--name", help="the figure's file name, without suffix")


def main(options: argparse.Namespace) -> int:
    """Write the figures and print their paths. Return 0, or 1 if no figure could be drawn."""
    results = filter_results(open_results(options.directory), options.where)
    if unfinished_lines := terminal.format_unfinished_runs(results):
        counts = f"{len(results.unfinished):,} of {len(results.runs):,}"
        print(f"{counts} runs lack seeds:", *unfinished_lines, sep="\n  ", file=sys.stderr)
    plot_options, appearance = build_plot_request(results, **vars(options))
    writer = ArtifactWriter(options.directory, appearance, options.output)
    if plot_options == PlotOptions() and not (options.where or options.name):
        writer.write_all(results)
    else:
        writer.write_auto_figures(results, plot_options, name=options.name)
    for warning in [*writer.skipped, *writer.warnings, *terminal.format_version_warnings(results)]:
        print(warning, file=sys.stderr)
    for path, caption in zip(writer.figures, writer.captions, strict=True):
        print(f"Figure: {path}")
        if options.no_caption and caption:
            print(f"  Caption: {caption}")
    return 0 if writer.figures else 1
