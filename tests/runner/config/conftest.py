import shlex
from pathlib import Path

import pytest

from bellmark.runner.config import overrides
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.planning.expansion import expand_request


@pytest.fixture
def write_config(working_directory):
    """Return a function that writes `conf/NAME.yaml`, with one argument per line."""
    Path("conf").mkdir()

    def write_lines(name, *lines):
        path = Path("conf", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")

    return write_lines


@pytest.fixture
def build_request(write_config):
    def parse_command(command, config_name=None):
        hydra = HydraAdapter(Path("conf"), config_name=config_name)
        return Request(overrides.parse_overrides(shlex.split(command), hydra.list_options), hydra)

    return parse_command


@pytest.fixture
def list_values(build_request):
    """Return a function that gives the values of `keys` in each run of a command."""

    def plan_command(command, *keys, config_name=None):
        specs = expand_request(build_request(command, config_name))
        configs = [spec.config | {"seeds": len(spec.seeds[0])} for spec in specs]
        return [tuple(config.get(key) for key in keys) for config in configs]

    return plan_command
