"""The time and peak memory of a whole command."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

#: A child's peak memory starts at its parent's size, so this small process is the parent.
_MEASURING_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=2, check=True); "
    "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
)
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.1f} s, {self.peak_megabytes:.0f} MB"


def measure_command(command: str, directory: str | Path) -> Usage:
    """Run a program of this environment in `directory`. A failure is a `RuntimeError`."""
    program, *arguments = shlex.split(command)
    executable = Path(sys.executable).with_name(program)
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURING_SCRIPT, executable, *arguments],
        cwd=directory,
        capture_output=True,
    )
    wall_seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"`{command}` failed:\n{os.fsdecode(process.stderr)}")
    user_seconds, system_seconds, peak_rss = map(float, process.stdout.split())
    return Usage(
        wall_seconds=wall_seconds,
        cpu_seconds=user_seconds + system_seconds,
        peak_megabytes=peak_rss * _BYTES_PER_RSS_UNIT / 1e6,
    )
