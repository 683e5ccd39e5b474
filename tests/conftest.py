import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from bellmark.runner import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory, and return it."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capsys):
    """Return a function that runs a `run` or `bellmark` command in this process."""

    def run_command(command, code=0):
        program, *arguments = shlex.split(command)
        handler = signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        try:
            result = CommandResult(getattr(cli, program)(arguments), *capsys.readouterr())
        finally:
            signal.signal(signal.SIGTERM, handler)
        assert result.code == code, result.out + result.err
        return result

    return run_command


@pytest.fixture
def spawn_cli(working_directory):
    """Return a function that starts a command as a subprocess, which is killed after the test."""
    processes = []

    def start_process(command, **options):
        program, *arguments = shlex.split(command)
        pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        path = Path(sys.executable).with_name(program)
        processes.append(subprocess.Popen([path, *arguments], **(pipe_options | options)))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def wait_until():
    def poll_condition(condition, timeout_seconds=180):
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            assert time.monotonic() < deadline, (
                f"The condition is still false after {timeout_seconds} s."
            )
            time.sleep(0.02)

    return poll_condition
