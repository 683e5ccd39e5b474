"""The checks that every algorithm must pass, on the `checks` problems of its family's YAML."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.array_trees import count_nans
from bellmark.algorithms.common.batch_run import BatchResult
from bellmark.algorithms.common.family import Family, Task
from bellmark.envs.arrays import Floats
from bellmark.runner.config import overrides
from bellmark.runner.config.components import ComponentRegistry
from bellmark.runner.config.error_messages import build_error_report
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.sweeps import DEFAULT_SWEEP_TAG, Sweep
from bellmark.runner.planning.expansion import expand_sweeps
from bellmark.runner.planning.problem_cache import ProblemCache

#: The name of the check that fails if the algorithm raises an error.
EXECUTION_CHECK = "runs, with valid actions and no index out of range"
_CHECKPOINT_COUNT = 10


class ConformanceFailure(NamedTuple):
    check_name: str
    message: str
    #: Whether `message` names a line of the user's code.
    has_location: bool = False


class ConformanceRun:
    """One task under test. Each check returns an error message, or None if it passes."""

    def __init__(self, family: Family[Any, Any], task: Task[Any, Any]) -> None:
        self._family = family
        self._task = task
        family.check(task)
        self._reference = self._run_seeds(range(2))

    def check_finite(self) -> str | None:
        values = self._reference.values
        if np.isinf(values).any() or np.isnan(values[:, -1]).all(axis=1).any():
            warnings = dict.fromkeys(message for _, message in self._reference.warnings)
            return " ".join(["A result is infinite or missing.", *warnings])
        if batch_run := self._family.start_batch(self._task, range(1), _CHECKPOINT_COUNT):
            initial_nan_count = count_nans(batch_run.state)
            batch_run.advance(batch_run.budget)
            if count_nans(batch_run.state) > initial_nan_count:
                return "NaN appeared in the state: look for 0/0, inf - inf, or sqrt of a negative."
        return None

    def check_deterministic(self) -> str | None:
        if _are_equal(self._run_seeds(range(2)).values, self._reference.values):
            return None
        return (
            "The same seeds gave different results: draw from `streams`, not from np.random, and "
            "allocate every array in `start`."
        )

    def check_seed_independence(self) -> str | None:
        if _are_equal(self._run_seeds(range(1, 2)).values, self._reference.values[1:]):
            return None
        return "Seed 1 alone differs from seed 1 after seed 0: allocate every array in `start`."

    def check_resumable(self) -> str | None:
        if not (batch_run := self._family.start_batch(self._task, range(2), _CHECKPOINT_COUNT)):
            return None
        for end in np.unique(np.linspace(1, batch_run.budget, 7).astype(int)):
            batch_run.advance(int(end))
        if _are_equal(batch_run.values, self._reference.values):
            return None
        return "A run in slices differs from an uninterrupted one: keep mutable state in arrays."

    def _run_seeds(self, seeds: range) -> BatchResult:
        return self._family.run(self._task, seeds, _CHECKPOINT_COUNT)


CHECKS: dict[str, Callable[[ConformanceRun], str | None]] = {
    "finite values": ConformanceRun.check_finite,
    "the same result for the same seed": ConformanceRun.check_deterministic,
    "no state carried between seeds": ConformanceRun.check_seed_independence,
    "can be stopped and continued": ConformanceRun.check_resumable,
}


def iter_failures(algorithm: str, axes: overrides.SweepValues) -> Iterator[ConformanceFailure]:
    """Yield the failures of `algorithm`, a name or a path, under the overrides `axes`.

    Ends after the first failure of `EXECUTION_CHECK`.
    """
    registry = ComponentRegistry(HydraAdapter())
    for command in registry.load_algorithm(algorithm).family_entry["checks"]:
        layers = (overrides.parse_overrides(shlex.split(command)).axes, axes, {"algo": [algorithm]})
        suffix = f"\n    With {command}"
        for spec in expand_sweeps([Sweep(tag=DEFAULT_SWEEP_TAG, layers=layers)], registry, axes):
            try:
                run = ConformanceRun(spec.schema.family, ProblemCache().build_task(spec))
                messages = {name: check(run) for name, check in CHECKS.items()}
            except Exception as error:
                report = build_error_report(error)
                yield ConformanceFailure(
                    EXECUTION_CHECK, report.message + suffix, report.has_location
                )
                return
            for name, message in messages.items():
                if message:
                    yield ConformanceFailure(name, message + suffix)


def _are_equal(left: Floats, right: Floats) -> bool:
    return np.array_equal(left, right, equal_nan=True)
