"""The `run` and `bellmark` programs: argument parsing and exit codes.

Heavy libraries are imported by the commands that need them, so that `--help` is fast.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import sqlite3
import sys
from collections.abc import Sequence
from types import ModuleType
lazy from importlib.metadata import version

from bellmark.envs.support.errors import InputError
from bellmark.runner.commands.arguments import add_override_arguments
from bellmark.runner.config import catalog
from bellmark.runner.storage.errors import format_storage_error

#: Each command but `list` is a module in `commands/` with `add_arguments(parser)` and
#: `main(options)`. Only the chosen one is imported.
_COMMAND_SUMMARIES = {
    "list": "algorithms, environments and experiments",
    "tune": "search each algorithm's grid on tuning seeds, then run the best on fresh seeds",
    "describe": "an instance's exact quantities and the theory's bounds",
    "plot": "figures from a results directory's CSVs",
    "table": "algorithms by environments, as CSV and LaTeX",
    "compare": "paired differences between a results directory's runs",
    "new": "write a working algorithm to edit",
    "check": "conformance checks for your algorithm",
}
_RUN_HELP = """\
examples:
  run algo=fedsarsa agents=40
  run -m algo=ucb_hoeffding,q_early_settled,mine.py K=1e5 out=outputs/mine
  run algo=qmmr env=logs env.path=visits.csv env.policy=target.csv
  run --config-name outputs/mine/configs/001.yaml
  run -m experiment=regret hydra/launcher=submitit_slurm

keys:
  algo, env, experiment  what to run: `bellmark list` shows them; FILE.py is your own
  algo.*, env.*          their parameters: `run algo=NAME --help` shows them
  agents (N), local_steps (K), episodes (K), steps (T), beta (β), epsilon (ε), delta (δ)
  seeds, seed            repetitions, and the first one's number
  checkpoints            points recorded per curve
  checkpoint_spacing     linear or log
  keep                   seeds: every seed's rows; summary: means and intervals only
  out                    the results directory; give it again to resume or add to it
  workers, jobs          cores to use; jobs for a Hydra launcher
  dry_run=true           print the plan and its cost, and run nothing
  debug=true             run loops as plain Python, for a debugger
  bounds_check=false     do not check the indices in your own compiled code
  quick=true             shrink an experiment to seconds
  figures=false          draw no figures
  tune=true              search parameters first: see `bellmark tune --help`
"""


class _VersionAction(argparse.Action):
    """Unlike argparse's own, reads the package's metadata only if the flag is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"Bellmark {version('bellmark')} (Hydra {version('hydra-core')})")
        parser.exit()


def run(arguments: Sequence[str] | None = None) -> int:
    """Run the `run` program on `arguments`, by default `sys.argv`. Return the exit code."""
    _escape_unencodable_output()
    parser = argparse.ArgumentParser(
        "run",
        description="Run reinforcement-learning algorithms and score them against exact truth.",
        epilog=_RUN_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    add_override_arguments(parser)
    add = parser.add_argument
    add("-m", "--multirun", action="store_true", help="sweep over A,B,C or range(A,B,STEP)")
    add(
        "-h", "--help", action="store_true", help="this text; with algo=NAME, that algorithm's keys"
    )
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="show the config and run nothing")
    add("-p", "--package", help="the part of the config that --cfg shows")
    add("--resolve", action="store_true", help="no effect: --cfg job always resolves ${...}")
    add("-i", "--info", nargs="?", const="all", help="Hydra's report on its plugins and paths")
    add("-sc", "--shell-completion", action="store_true", help="with install=bash, zsh or fish")
    add("--version", action=_VersionAction, nargs=0, help="show the version")
    options = parser.parse_intermixed_args(arguments)
    options.argv = list(sys.argv[1:] if arguments is None else arguments)
    if options.shell_completion:
        return _dispatch_command("shell_completion", options)
    if options.help and not any(item.startswith("algo=") for item in options.overrides):
        parser.print_help()
        return 0
    return _dispatch_command(
        "show_config" if options.help or options.cfg or options.info else "run", options
    )


def bellmark(arguments: Sequence[str] | None = None) -> int:
    """Run the `bellmark` program on `arguments`, by default `sys.argv`. Return the exit code."""
    _escape_unencodable_output()
    parser = argparse.ArgumentParser("bellmark", description="The tools around `run`.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    arguments = sys.argv[1:] if arguments is None else arguments
    for name, summary in _COMMAND_SUMMARIES.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name != "list" and name in arguments[:1]:
            _import_command(name).add_arguments(subparser)
            if name == "tune":  # As in `run`, flags may come between the overrides.
                options = subparser.parse_intermixed_args(arguments[1:])
                options.argv = list(arguments[1:])
                return _dispatch_command(name, options)
    options = parser.parse_args(arguments)
    if options.command == "list":
        print(catalog.format_listing())
        return 0
    return _dispatch_command(options.command, options)


def _escape_unencodable_output() -> None:
    """Help and results have Greek letters, which encodings such as cp1252 lack."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")


def _import_command(command: str) -> ModuleType:
    # Runs share the cores among themselves, and one BLAS thread keeps sums reproducible.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imports create many long-lived objects, whose collection takes a fifth of a short run.
    gc.set_threshold(50_000)
    return importlib.import_module(f"bellmark.runner.commands.{command}")


def _dispatch_command(command: str, options: argparse.Namespace) -> int:
    atexit.register(gc.freeze)
    try:
        return int(_import_command(command).main(options))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, sqlite3.DatabaseError) as error:
        print(f"Error: {format_storage_error(error)}", file=sys.stderr)
    except MemoryError:
        print(
            "Error: the process ran out of memory: raise its limit, lower workers, "
            "or shrink the env.",
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        return 130
    return 1
