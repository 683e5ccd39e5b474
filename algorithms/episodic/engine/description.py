"""What `bellmark describe` prints for an episodic task."""

import importlib
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

lazy import yaml

from bellmark.algorithms.common.array_trees import count_bytes
from bellmark.algorithms.episodic.engine.cost_model import estimate_seed_cost
from bellmark.algorithms.episodic.engine.regret_bounds import (
    compute_bounds,
    compute_gap_structure,
    compute_instance_quantities,
)
from bellmark.algorithms.episodic.engine.task import EpisodicTask, build_setup
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.shared.params import DEFAULT_BETA, DEFAULT_DELTA, BonusParams
from bellmark.envs.support.memory import get_memory_limit
from bellmark.envs.user_code.loading import is_user_module


def describe_task(task: EpisodicTask) -> dict[str, Any]:
    """Return the instance's quantities, the learners' memory, the constants and the bounds."""
    problem, params = task.problem, task.params
    setup = build_setup(task, seed=0)
    structure = compute_gap_structure(problem)
    description = compute_instance_quantities(problem, structure)
    description["memory_bytes"] = _measure_memory_by_algorithm(task, setup)
    if isinstance(params, BonusParams):
        scale = "literal" if params.uses_literal_scale else "remaining"
        description["constants"] = {"scale": scale, **params.resolve_constants(setup)}
    description["bounds_up_to_constants"] = compute_bounds(
        problem,
        structure,
        episode_count=task.settings.episodes,
        beta=getattr(params, "beta", DEFAULT_BETA),
        delta=getattr(params, "delta", DEFAULT_DELTA),
    )
    return description


def load_builtin_algorithms() -> dict[str, ModuleType]:
    """Return the module of each episodic algorithm in `conf/algo`, by name."""
    algorithms = {}
    for path in sorted(Path(str(files("bellmark.conf")), "algo").glob("*.yaml")):
        entry = yaml.safe_load(path.read_bytes())
        if entry["family"] == "episodic":
            algorithms[path.stem] = importlib.import_module(entry["module"])
    return algorithms


def _measure_memory_by_algorithm(task: EpisodicTask, setup: Setup) -> dict[str, int]:
    """Return the table bytes of each built-in within the memory limit, and of a user's file."""
    byte_counts = {}
    for name, module in load_builtin_algorithms().items():
        params = task.params if module is task.algorithm else module.Params()
        cost = estimate_seed_cost(replace(task, algorithm=module, params=params))
        if cost.memory <= get_memory_limit():
            byte_counts[name] = count_bytes(module.start(params, setup))
    if is_user_module(task.algorithm):
        file_name = Path(str(task.algorithm.__file__)).name
        byte_counts[file_name] = count_bytes(task.algorithm.start(task.params, setup))
    return byte_counts
