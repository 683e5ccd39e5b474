"""`bellmark describe`: exact quantities, constants and bounds, as YAML."""

import argparse
import sys
from typing import Any

import yaml
lazy import numpy as np

from bellmark.runner.commands.arguments import add_override_arguments, parse_config_arguments
lazy from bellmark.algorithms.common.family import Task
lazy from bellmark.envs.support.errors import InputError
lazy from bellmark.runner.config.components import ComponentRegistry
lazy from bellmark.runner.config.hydra_adapter import HydraAdapter
lazy from bellmark.runner.config.overrides import Overrides
lazy from bellmark.runner.config.request import Request
lazy from bellmark.runner.planning.expansion import expand_request
lazy from bellmark.runner.planning.key_checks import check_keys_used
lazy from bellmark.runner.planning.problem_cache import ProblemCache
lazy from bellmark.runner.planning.run_spec import RunSpec
lazy from bellmark.runner.reporting.model_description import describe_environments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_override_arguments(parser)


def main(options: argparse.Namespace) -> int:
    documents = build_documents(*parse_config_arguments(options))
    yaml.safe_dump_all(documents, sys.stdout, sort_keys=False, allow_unicode=True, width=100)
    return 0


def build_documents(parsed_overrides: Overrides, hydra: HydraAdapter) -> list[dict[str, Any]]:
    """Return the description of each point of the sweep, as plain data."""
    axes = parsed_overrides.axes
    if "algo" in axes or "experiment" in axes or "env" not in axes or hydra.primary_path:
        documents = _describe_runs(Request(parsed_overrides, hydra))
    else:
        documents = describe_environments(axes, ComponentRegistry(hydra))
    return list(map(_to_builtin_types, documents))


def _describe_runs(request: Request) -> list[dict[str, Any]]:
    problems = ProblemCache()
    specs = expand_request(request)
    documents = []
    problem_unused_keys = {}
    for spec in specs:
        task = problems.build_task(spec)
        problem_unused_keys[spec.run_id] = spec.schema.family.get_unused_keys(task)
        documents.append(_describe_run(spec, task))
    check_keys_used(request.axes, specs, problem_unused_keys)
    return documents


def _describe_run(spec: RunSpec, task: Task[Any, Any]) -> dict[str, Any]:
    family = spec.schema.family
    try:
        notes = {"notes": warnings} if (warnings := family.check(task)) else {}
    except InputError as error:  # The bounds are still defined for a task that cannot run.
        notes = {"cannot_run": [str(error)]}
    recording_keys = ("checkpoints", "checkpoint_spacing", "keep")
    config = {key: value for key, value in spec.config.items() if key not in recording_keys}
    return {"config": config, **family.describe(task), **notes}


def _to_builtin_types(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_builtin_types(key): _to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_builtin_types, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
