"""Wall-clock time of every algorithm at its defaults: `run algo=NAME` and `bellmark.run`."""

import contextlib
import io
import tempfile
from functools import partial

import bellmark
from bellmark.runner.config.catalog import list_options
from benchmarks.measure import Row, measure_wall_seconds
from benchmarks.processes import measure_command


def measure_rows() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
        for algo in list_options("algo"):
            bellmark.run(algo=algo, seeds=1)  # Compile before timing.
            api_seconds = measure_wall_seconds(partial(bellmark.run, algo=algo))
            command = f"run algo={algo}"
            usage = measure_command(command, directory)
            baseline = f"the Python API, without figures ({api_seconds:.2f} s)"
            rows.append(Row(command, str(usage), api_seconds / usage.wall_seconds, baseline))
    return rows
