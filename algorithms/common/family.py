"""The interface between a family of algorithms and the runner.

Each family's package has a `family.py` with `FAMILY`, an instance of a class below, and
`conf/family/NAME.yaml` for what the runner needs without importing it. Its `engine/hooks.py`
declares the names that it reads from an algorithm's module.

A run is a pure function of (problem, algorithm, parameters, settings, seed): a seed's values may
not depend on the other seeds of its batch, on the checkpoints, or on how its steps are divided
into slices.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from bellmark.algorithms.common.batch_run import BatchResult, BatchRun
from bellmark.algorithms.common.checkpoints import Spacing, compute_checkpoint_steps
from bellmark.algorithms.common.q_tables import QLayout, QTable
from bellmark.envs.arrays import Floats, Ints

_TYPICAL_METRIC_COUNT = 8


@dataclass(frozen=True)
class Task[Problem, RunOptions]:
    """One algorithm with its parameters on one problem."""

    problem: Problem
    algorithm: ModuleType
    params: Any  # an instance of the algorithm's `Params`
    settings: RunOptions


class CostEstimate(NamedTuple):
    """Approximate cost of one seed, for batching, the progress bar, limits and the dry run."""

    seconds: float
    memory: float  # bytes
    shared_memory: float = 0.0  # bytes of the problem, which all seeds share
    setup_seconds: float = 0.0  # spent once per run, before its first seed


class Family[Problem, RunOptions](ABC):
    """Builds problems, and validates, describes and runs tasks on them."""

    #: The dataclass of top-level keys that the family reads, such as `episodes`.
    settings_type: ClassVar[type]
    #: The dataclass of `env.*` keys that it reads on any environment, such as `horizon`.
    options_type: ClassVar[type]
    #: The maximum number of seeds in one call.
    max_batch: ClassVar[int] = 1024
    #: The field of the settings that holds the step budget; None if runs cannot be continued.
    budget_key: ClassVar[str | None] = None
    #: Whether a run executes Python and NumPy code, which threads cannot run in parallel.
    holds_gil: ClassVar[bool] = True

    @abstractmethod
    def build_problem(self, model: Any, options: Any) -> Problem:
        """Return the problem for the environment's `model`. Tasks and threads share it.

        Its attribute `instance_hash` is a string that identifies the instance.
        """

    def check(self, task: Task[Problem, RunOptions]) -> list[str]:
        """Return the warnings to print before `task` runs; raise `InputError` if it cannot run.

        Called for every point of a sweep before any work, so it must be fast.
        """
        return []

    def get_unused_keys(self, task: Task[Problem, RunOptions]) -> dict[str, str]:
        """Return the reason, by config key, for each key that has no effect on `task.problem`."""
        return {}

    def hash_dependencies(self, task: Task[Problem, RunOptions]) -> dict[str, str]:
        """Return, by name, hashes of further inputs of the rows. They enter the run's version."""
        return {}

    def hash_targets(self, task: Task[Problem, RunOptions]) -> dict[str, str]:
        """Return, by metric, a hash of its target, if the algorithm affects that target.

        `compare` pairs only runs with equal hashes. Called for every point, so it must be fast.
        """
        return {}

    def is_stochastic(self, problem: Problem) -> bool:
        """Return whether results on `problem` depend on the seed. If not, it runs once."""
        return True

    def get_phase_lengths(self, task: Task[Problem, RunOptions]) -> tuple[int, ...]:
        """Return the step count of each phase of a run. Each phase has its own checkpoints."""
        return (getattr(task.settings, self.budget_key),) if self.budget_key else ()

    def records_every_step(self, settings: RunOptions, checkpoints: int) -> bool:
        """Return whether `settings` alone imply that no phase exceeds `checkpoints` steps.

        A family that overrides `get_phase_lengths` must override this method too.
        """
        return self.budget_key is not None and getattr(settings, self.budget_key) <= checkpoints

    def get_q_layout(self, task: Task[Problem, RunOptions]) -> QLayout | None:
        """Return the pairs whose values `save_tables` writes, or None if the family has none."""
        return None

    def estimate_rows_per_seed(self, task: Task[Problem, RunOptions], checkpoints: int) -> int:
        """Return the approximate number of rows that one seed adds to results.csv."""
        return _TYPICAL_METRIC_COUNT

    @abstractmethod
    def estimate_cost(self, task: Task[Problem, RunOptions]) -> CostEstimate:
        """Return the approximate time and memory of one seed of `task`."""

    @abstractmethod
    def describe(self, task: Task[Problem, RunOptions]) -> dict[str, Any]:
        """Return exact quantities, constants and bounds, as plain data."""

    def start_batch(
        self,
        task: Task[Problem, RunOptions],
        seeds: range,
        checkpoints: int,
        spacing: Spacing = "linear",
        *,
        fine: bool = False,
    ) -> BatchRun | None:
        """Return `seeds` at step 0, or None if the family supports only `run`.

        `checkpoints`, `spacing` and `fine` are those of `compute_checkpoint_steps`.
        """
        return None

    @abstractmethod
    def run(
        self,
        task: Task[Problem, RunOptions],
        seeds: range,
        checkpoints: int,
        spacing: Spacing = "linear",
    ) -> BatchResult:
        """Run `seeds` to completion, and record up to `checkpoints` steps of each phase."""


class LoopFamily[Problem, RunOptions](Family[Problem, RunOptions]):
    """A family whose runs advance in steps, so that they can be sliced, saved and continued.

    A subclass sets `budget_key`.
    """

    holds_gil = False

    @abstractmethod
    def get_metric_names(self, task: Task[Problem, RunOptions]) -> tuple[str, ...]:
        """Return the names of the metrics, in the order in which `advance` writes them."""

    @abstractmethod
    def init_state(self, task: Task[Problem, RunOptions], seeds: range) -> Any:
        """Return the state at step 0: nested tuples or lists of arrays and constants.

        All mutable state must be in its arrays, whose shapes are fixed. It must also contain every
        constant that depends on the budget: a run is continued under a larger budget exactly when
        the two initial states are equal.
        """

    @abstractmethod
    def advance(
        self,
        task: Task[Problem, RunOptions],
        state: Any,
        begin: int,
        end: int,
        steps: Ints,
        values: Floats,
    ) -> None:
        """Advance every seed of `state` from step `begin` to step `end`.

        `steps` are the checkpoints in (begin, end], possibly none. Write the metrics at each into
        `values[seed, checkpoint, metric]`, which is initially NaN.
        """

    @abstractmethod
    def iter_q_tables(self, task: Task[Problem, RunOptions], state: Any) -> Iterator[QTable]:
        """Yield the values that each finished seed has learned."""

    def get_warnings(
        self, task: Task[Problem, RunOptions], state: Any
    ) -> Iterator[tuple[int, str]]:
        """Yield (index in the batch, message) for each warning about a finished seed."""
        return iter(())

    def get_tables(
        self, task: Task[Problem, RunOptions], state: Any
    ) -> Iterator[tuple[int, str, Mapping[str, Any]]]:
        """Yield (index in the batch, name, columns) for a finished seed's `tables/NAME.csv`."""
        return iter(())

    def estimate_rows_per_seed(self, task: Task[Problem, RunOptions], checkpoints: int) -> int:
        step_count = sum(min(checkpoints, length) for length in self.get_phase_lengths(task))
        return step_count * len(self.get_metric_names(task))

    def start_batch(
        self,
        task: Task[Problem, RunOptions],
        seeds: range,
        checkpoints: int,
        spacing: Spacing = "linear",
        *,
        fine: bool = False,
    ) -> BatchRun:
        phase_lengths = self.get_phase_lengths(task)
        steps = compute_checkpoint_steps(phase_lengths, checkpoints, spacing, fine=fine)
        return BatchRun(self, task, seeds, steps)

    def run(
        self,
        task: Task[Problem, RunOptions],
        seeds: range,
        checkpoints: int,
        spacing: Spacing = "linear",
    ) -> BatchResult:
        batch = self.start_batch(task, seeds, checkpoints, spacing)
        batch.advance(batch.budget)
        return batch.get_result()
