"""A batch of seeds during a run, and its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from bellmark.envs.arrays import Floats, Ints


class Simulator(Protocol):
    """The methods of `LoopFamily` that a `BatchRun` calls. `task` is the family's `Task`."""

    def get_metric_names(self, task: Any) -> tuple[str, ...]: ...

    def init_state(self, task: Any, seeds: range) -> Any: ...

    def advance(
        self, task: Any, state: Any, begin: int, end: int, steps: Ints, values: Floats
    ) -> None: ...

    def get_warnings(self, task: Any, state: Any) -> Iterator[tuple[int, str]]: ...

    def get_tables(self, task: Any, state: Any) -> Iterator[tuple[int, str, Mapping[str, Any]]]: ...


@dataclass
class BatchResult:
    """The metric values of a batch of seeds."""

    steps: Ints
    metric_names: tuple[str, ...]
    #: [seeds, steps, metrics]. NaN means "no row"; a diverged value is ±inf.
    values: Floats
    #: (seed, message). Equal messages are counted together.
    warnings: list[tuple[int, str]] = field(default_factory=list)
    #: (seed, name, columns) for the rows of `tables/NAME.csv`. Columns suit `pyarrow.table`.
    tables: list[tuple[int, str, Mapping[str, Any]]] = field(default_factory=list)


class BatchRun:
    """The state of `seeds` after `position` steps, with the metric values recorded so far.

    `steps` are the checkpoints in ascending order; the last one is the budget.
    """

    def __init__(self, family: Simulator, task: Any, seeds: range, steps: Ints) -> None:
        self.family = family
        self.task = task
        self.seeds = seeds
        self.steps = steps
        self.budget = int(steps[-1])
        self.position = 0
        self.metric_names = family.get_metric_names(task)
        self.state = family.init_state(task, seeds)
        self.values = np.full((len(seeds), steps.size, len(self.metric_names)), np.nan)

    def advance(self, end: int) -> None:
        """Run every seed to step `end`, and record the checkpoints in (`position`, `end`]."""
        window = slice(*np.searchsorted(self.steps, (self.position, end), side="right"))
        steps = self.steps[window]
        # A contiguous copy, so that the loop is compiled for one array layout only.
        values = np.ascontiguousarray(self.values[:, window])
        with np.errstate(over="ignore"):  # Without the JIT, the streams' wrap-around would warn.
            self.family.advance(self.task, self.state, self.position, end, steps, values)
        self.values[:, window] = values
        self.position = end

    def get_result(self) -> BatchResult:
        """Return the recorded values, and the family's warnings and tables of the current state."""
        warnings = [
            (self.seeds[index], message)
            for index, message in self.family.get_warnings(self.task, self.state)
        ]
        tables = [
            (self.seeds[index], name, columns)
            for index, name, columns in self.family.get_tables(self.task, self.state)
        ]
        return BatchResult(self.steps, self.metric_names, self.values, warnings, tables)
