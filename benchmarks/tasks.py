"""Building a task from command-line overrides."""

from bellmark.algorithms.common.family import Family, Task
from bellmark.runner.config import overrides
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.planning.expansion import expand_sweeps
from bellmark.runner.planning.problem_cache import ProblemCache


def build_task(command: str) -> tuple[Family, Task]:
    """Return the family and the task of `command`, such as "algo=fedtd agents=4"."""
    request = Request(overrides.parse_overrides(command.split()), HydraAdapter())
    (run_spec,) = expand_sweeps(request.build_sweeps(), request.registry, request.axes)
    return run_spec.schema.family, ProblemCache().build_task(run_spec)
