"""`bellmark tune`: `run -m tune=true`."""

import argparse

from bellmark.runner.commands import run
from bellmark.runner.commands.arguments import add_override_arguments

_HELP = """\
examples:
  bellmark tune algo=ucbvi,psrl,mine.py env=river_swim K=1e4 out=outputs/tuned
  bellmark tune algo=ucb_hoeffding,mine.py algo.optimism=0.01,0.03,0.1,0.3,1

A swept algo.* key is the grid of the algorithms that have it. The others search their default
range with as many points. Any other swept key has a search for each value.

keys, besides those of `run --help`:
  tuning_points   grid points of each algorithm; default: those of a swept grid, or else 9
  tuning_seeds    seeds of each grid point; default 5. `seeds` counts the fresh, reported ones
  tuning_metric   what ranks the points; default: the family's main metric
  tuning_better   lower or higher, for a metric of your own
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _HELP, argparse.RawDescriptionHelpFormatter
    add_override_arguments(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="no effect: it is implied")


def main(options: argparse.Namespace) -> int:
    options.overrides.append("tune=true")
    options.multirun = True
    return run.main(options, program=("bellmark", "tune"))
