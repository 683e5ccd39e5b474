"""Timing within a process, the plain C baseline, and the table of results."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple


class EpisodicSize(NamedTuple):
    horizon: int
    state_count: int
    action_count: int
    episode_count: int

    def __str__(self) -> str:
        return f"({self.horizon}, {self.state_count}, {self.action_count})"


SMALL = EpisodicSize(5, 3, 2, 4_000_000)
LARGE = EpisodicSize(10, 15, 10, 2_000_000)


@dataclass(frozen=True)
class Row:
    """One measurement, and its ratio to a baseline. A ratio above 1 is better than the baseline."""

    name: str
    measured: str  # with its unit
    ratio: float
    baseline: str
    min_ratio: float | None = None

    @property
    def is_below_minimum(self) -> bool:
        return self.min_ratio is not None and self.ratio < self.min_ratio


def measure_wall_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_interleaved(*functions: Callable[[], object], repeats: int = 3) -> list[float]:
    """Return the minimum CPU seconds of each function. Interleaving equalises the machine load."""
    min_seconds = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start = time.process_time()
            function()
            min_seconds[index] = min(min_seconds[index], time.process_time() - start)
    return min_seconds


def measure_cpu_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum CPU seconds of `function`, after one untimed call that compiles it."""
    function()
    return measure_interleaved(function, repeats=repeats)[0]


def compare_functions(
    name: str,
    function: Callable[[], object],
    baseline: str,
    baseline_function: Callable[[], object],
    min_ratio: float,
) -> Row:
    """Return the row of `function`, timed alternately with `baseline_function`."""
    seconds, baseline_seconds = measure_interleaved(function, baseline_function)
    return Row(name, f"{1e3 * seconds:.3g} ms", baseline_seconds / seconds, baseline, min_ratio)


def compare_with_c(
    name: str, speed: float, min_ratio: float | None = None, size: EpisodicSize = SMALL
) -> Row:
    """Return the row of `speed`, in steps per CPU second, against plain C UCB-Hoeffding at `size`.

    The C program is timed again for each row, because the speed of a shared machine drifts.
    """
    command = [f"{_compile_c_baseline().name}/baseline", *map(str, size)]
    c_speed = max(float(subprocess.check_output(command).split()[0]) for _ in range(2))
    return Row(name, format_speed(speed), speed / c_speed, f"plain C at {size}", min_ratio)


def format_speed(steps_per_second: float) -> str:
    return f"{steps_per_second / 1e6:.3g} M steps/s"


def print_table(rows: list[Row]) -> None:
    """Print `rows` as a Markdown table."""
    print("| Workload | Measured | Ratio | Baseline | Minimum |\n|-|-|-|-|-|")
    for row in rows:
        minimum = "" if row.min_ratio is None else f"{row.min_ratio:g}"
        if row.is_below_minimum:
            minimum += " MISSED"
        print(f"| {row.name} | {row.measured} | {row.ratio:.3g} × | {row.baseline} | {minimum} |")


@cache
def _compile_c_baseline() -> tempfile.TemporaryDirectory[str]:
    directory = tempfile.TemporaryDirectory()
    source = Path(__file__).with_name("baseline.c")
    executable = f"{directory.name}/baseline"
    subprocess.run(["cc", "-O3", "-march=native", source, "-o", executable, "-lm"], check=True)
    return directory
