"""Usage: KILL_COUNT OVERRIDES... Kills a sweep at random times, and resumes it until it ends.

Each attempt is a fork of this process, so the kills fall in the work and not in the imports.
Prints the number of kills and the number of finished directories.
"""

import contextlib
import io
import os
import random
import signal
import sys
import time

from bellmark.runner import cli
from bellmark.runner.execution import thread_pool, worker

thread_pool._COMMIT_INTERVAL_SECONDS = 0.01
worker.SNAPSHOT_INTERVAL_SECONDS, worker._SLICE_SECONDS = 0.01, 0.005


def run_sweep(out):
    with contextlib.redirect_stdout(io.StringIO()):
        return cli.run([*sys.argv[2:], f"out={out}"])


def run_attempt(out, seconds):
    """Run the sweep in a child process, kill it after `seconds`, and return its exit code."""
    if not (child := os.fork()):
        os._exit(run_sweep(out))
    deadline = time.monotonic() + seconds
    while not (wait_result := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.001)
    return os.waitstatus_to_exitcode(wait_result[1])


def main():
    assert run_sweep("whole") == 0
    start_time = time.monotonic()
    assert run_attempt("timed", 1e9) == 0
    duration, rng = time.monotonic() - start_time, random.Random(0)
    kill_count = directory_count = 0
    while kill_count < int(sys.argv[1]):
        status = run_attempt(f"killed{directory_count}", rng.uniform(0, duration))
        assert status in (0, -signal.SIGKILL)
        if status:
            kill_count += 1
        else:
            directory_count += 1
        duration *= 1.05 if status else 0.85  # Adapts to the load, so that most attempts die.
    assert run_attempt(f"killed{directory_count}", 1e9) == 0
    print(kill_count, directory_count + 1)


if __name__ == "__main__":
    main()
