"""Command-line arguments that several commands share."""

import argparse
from pathlib import Path

lazy from bellmark.runner.config.hydra_adapter import HydraAdapter
lazy from bellmark.runner.config.overrides import Overrides, parse_overrides


def add_override_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the overrides, and the flags that locate the user's configs."""
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE")
    add("-cd", "--config-dir", type=Path, metavar="DIR", help="your own algo/, env/ or hydra/ YAML")
    add("-cn", "--config-name", metavar="NAME", help="your own primary config, such as saved.yaml")
    add("-cp", "--config-path", type=Path, metavar="DIR", help="the directory of that config")


def parse_config_arguments(options: argparse.Namespace) -> tuple[Overrides, HydraAdapter]:
    """Return the parsed arguments of `add_override_arguments`."""
    hydra = HydraAdapter(options.config_dir, options.config_path, options.config_name)
    return parse_overrides(options.overrides, hydra.list_options), hydra


def add_results_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a results directory, and the flags that select its runs and metric."""
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR")
    add("--metric", help="by default the family's main one")
    add("--where", action="append", default=[], metavar="KEY=VALUE", help="only these runs")
