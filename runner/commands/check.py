"""`bellmark check`: conformance checks, compiled with bounds checks."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from bellmark.runner.config import overrides
lazy from bellmark.runner.commands.conformance import (
    CHECKS,
    EXECUTION_CHECK,
    ConformanceFailure,
    iter_failures,
)

_DISABLE_JIT_VARIABLE = "NUMBA_DISABLE_JIT"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE.py")
    add("overrides", nargs="*", metavar="algo.KEY=VALUE", help="parameters to check it with")


def main(options: argparse.Namespace) -> int:
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads this when the lazy import loads it.
    axes = overrides.parse_overrides(options.overrides).axes
    failures = _collect_failures(options.file, axes)
    if failure := failures.get(EXECUTION_CHECK):
        print(
            f"FAILED  {EXECUTION_CHECK}\n    {_locate_failure(failure, options.file, axes).message}"
        )
        return 1
    for name in (EXECUTION_CHECK, *CHECKS):
        if name in failures:
            print(f"FAILED  {name}\n    {failures[name].message}")
        else:
            print(f"ok      {name}")
    return 1 if failures else 0


def _collect_failures(file: str, axes: overrides.SweepValues) -> dict[str, ConformanceFailure]:
    """Return the first failure of each check, by name."""
    failures: dict[str, ConformanceFailure] = {}
    for failure in iter_failures(file, axes):
        failures.setdefault(failure.check_name, failure)
    return failures


def _locate_failure(
    failure: ConformanceFailure, file: str, axes: overrides.SweepValues
) -> ConformanceFailure:
    """Repeat the checks without the JIT, because compiled code raises errors without a line."""
    if failure.has_location or os.environ.get(_DISABLE_JIT_VARIABLE):
        return failure
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        failures = executor.submit(_collect_failures_without_jit, file, axes).result()
    python_failure = failures.get(EXECUTION_CHECK)
    return python_failure if python_failure and python_failure.has_location else failure


def _collect_failures_without_jit(
    file: str, axes: overrides.SweepValues
) -> dict[str, ConformanceFailure]:
    """Needs a new process, in which Numba has not been imported."""
    os.environ[_DISABLE_JIT_VARIABLE] = "1"
    return _collect_failures(file, axes)
