"""Wall-clock time of the runner: start-up, overhead per run, parallel speed-up and plots."""

import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median

import bellmark
from benchmarks.measure import Row, measure_wall_seconds
from benchmarks.processes import Usage, measure_command

IMPORT_COMMAND = "python -c 'import numba, pandas, scipy.sparse, hydra, matplotlib.figure'"
#: Ten runs whose loops take a negligible time.
TINY_SWEEP = "algo=gated_q steps=10 seeds=1 checkpoints=1 figures=false algo.alpha=range(0,1,0.1)"
PARALLEL_SWEEPS = (
    "algo=fedsarsa agents=40 T=6e5",
    "algo=ucb_hoeffding K=1e7",
    "algo=gated_q algo.alpha=range(0,1,0.05) algo.lam=range(0,1,0.02) seeds=300 checkpoints=1",
    "algo=qmmr,wis,dr seeds=2000",
)
PLOTTED_SWEEP = "algo=fedsarsa agents=range(1,5) K=1,5 T=100 figures=false"
_ROWS_PER_PLOTTED_SEED = 2400


def measure_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as directory:
        return [
            *_measure_startup(directory),
            *_measure_run_overhead(directory),
            *_measure_parallel_speedup(),
            *_measure_plots(directory),
        ]


def _measure_fastest(command: str, directory: str) -> Usage:
    return min(measure_command(command, directory) for _ in range(3))


def _measure_startup(directory: str) -> Iterator[Row]:
    python_seconds = _measure_fastest("python -c pass", directory).wall_seconds
    import_seconds = _measure_fastest(IMPORT_COMMAND, directory).wall_seconds
    for command in ("bellmark list", "run --help"):
        seconds = _measure_fastest(command, directory).wall_seconds
        yield Row(command, f"{seconds:.2f} s", python_seconds / seconds, "starting Python")
    for command in ("bellmark describe algo=fedsarsa", "run algo=fedsarsa agents=40"):
        seconds, _, megabytes = _measure_fastest(command, directory)
        yield Row(command, f"{seconds:.1f} s", import_seconds / seconds, "importing its libraries")
    yield Row(f"{command}, memory", f"{megabytes:.0f} MB", 500 / megabytes, "500 MB", 1)


def _measure_run_overhead(directory: str) -> Iterator[Row]:
    measure_command(f"run -m {TINY_SWEEP}", directory)  # Compile before timing.
    grids = {
        1000: "algo.lam=range(0,1,0.01)",
        100_000: "algo.lam=range(0,1,0.01) algo.gate=range(0,1,0.01)",
    }
    for run_count, grid in grids.items():
        usage = measure_command(f"run -m {TINY_SWEEP} {grid}", directory)
        milliseconds = 1000 * usage.wall_seconds / run_count
        measured = f"{milliseconds:.2f} ms each, {usage.peak_megabytes:.0f} MB"
        yield Row(f"{run_count:,} runs", measured, 5 / milliseconds, "5 ms", 1)


def _measure_parallel_speedup() -> Iterator[Row]:
    for sweep in PARALLEL_SWEEPS:
        run_sweep = partial(bellmark.run, *sweep.split())
        timings = [
            [measure_wall_seconds(partial(run_sweep, workers=count)) for count in (1, 2)]
            for _ in range(3)
        ]
        serial_seconds, seconds = map(median, zip(*timings, strict=True))
        speedup = serial_seconds / seconds
        yield Row(f"two cores: {sweep}", f"{seconds:.1f} s", speedup, "one core", 1.8)


def _measure_plots(directory: str) -> Iterator[Row]:
    for seed_count in (100, 1000):
        output_directory = f"seeds_{seed_count}"
        commands = {
            "write": f"run -m {PLOTTED_SWEEP} seeds={seed_count} out={output_directory}",
            "plot": f"bellmark plot {output_directory}",
            "compare": f"bellmark compare {output_directory}",
        }
        usages = {name: measure_command(command, directory) for name, command in commands.items()}
        script = f"import pandas; pandas.read_csv('{output_directory}/results.csv')"
        pandas_seconds = measure_command(f'python -c "{script}"', directory).wall_seconds
        row_count = _ROWS_PER_PLOTTED_SEED * seed_count
        for name, usage in usages.items():
            ratio = pandas_seconds / usage.wall_seconds
            yield Row(f"{name} {row_count:,} rows", str(usage), ratio, "pandas.read_csv")
