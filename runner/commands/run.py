"""`run`: execute a sweep and print its results."""

import argparse
import os
import shlex
import signal
import sys
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.runner.commands.arguments import parse_config_arguments
lazy from bellmark.runner.commands.dry_run import format_dry_run
lazy from bellmark.runner.config.request import Request
lazy from bellmark.runner.execution.finalization import SweepOutcome, finalize_sweep
lazy from bellmark.runner.execution.sweep_runner import SweepRunner
lazy from bellmark.runner.reporting import terminal
lazy from bellmark.runner.reporting.tuning import format_selections
lazy from bellmark.runner.storage.selections import TUNING_CSV_NAME


def main(options: argparse.Namespace, program: tuple[str, ...] = ("run",)) -> int:
    parsed_overrides, hydra = parse_config_arguments(options)
    request = Request(parsed_overrides, hydra, shlex.join([*program, *options.argv]))
    swept_keys = [key for key, values in parsed_overrides.axes.items() if len(values) > 1]
    if swept_keys and not (options.multirun or request.is_multirun):
        raise InputError(f"{swept_keys[0]} has several values: add -m to sweep over them.")
    if request.options.debug:
        os.environ["NUMBA_DISABLE_JIT"] = "1"  # Numba reads this when a lazy import loads it.

    runner = SweepRunner(request, _print_warning)
    if request.options.dry_run:
        print(format_dry_run(runner))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        directory = runner.execute().path
        outcome = finalize_sweep(runner, directory, write_artifacts=True)
        _print_outcome(outcome, runner, directory)
        if outcome.results.unfinished.empty:
            return 0
        command = _format_resume_command(runner, [*program, *options.argv])
        _print_warning(f"To retry those runs:\n  {command}")
        return 1
    except KeyboardInterrupt:
        command = _format_resume_command(runner, [*program, *options.argv])
        _print_warning(f"\nStopped. Finished work is kept. To resume:\n  {command}")
        sys.stdout.flush()
        os._exit(130)  # A normal exit would wait for any worker that is compiling.


def _print_outcome(outcome: SweepOutcome, runner: SweepRunner, directory: Path) -> None:
    results, artifacts, request = outcome.results, outcome.artifacts, runner.request
    assert artifacts
    if runner.tuner:
        print(format_selections(runner.tuner.selections.values()), end="\n\n")
    if request.experiments and artifacts.claims:
        print(terminal.format_claims_table(artifacts.claims))
        if request.options.quick:
            print("With quick=true the runs are too short for these verdicts to count.")
    else:
        print("\n\n".join(terminal.format_results_tables(results)))
    if notes := terminal.format_notes(results):
        print("", *notes, sep="\n")
    print(f"\nResults: {directory / 'results.csv'}")
    if runner.tuner:
        print(f"Tuning:  {directory / TUNING_CSV_NAME}")
    for figure in artifacts.figures:
        print(f"Figure:  {figure}")
    sys.stdout.flush()
    for message in (
        *terminal.truncate_lines(artifacts.skipped),
        *terminal.format_version_warnings(outcome.all_results),
        *terminal.format_unfinished_runs(results),
    ):
        _print_warning(message)


def _format_resume_command(runner: SweepRunner, argv: list[str]) -> str:
    arguments = [argument for argument in argv if not argument.lstrip("+").startswith("out=")]
    if runner.directory:
        arguments.append(f"out={runner.directory.path}")
    return shlex.join(arguments)


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
