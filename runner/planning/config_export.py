"""The config that repeats a list of runs, for `--cfg job` and for `configs/`."""

import math
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from bellmark.runner.config import catalog
from bellmark.runner.config.components import Component
from bellmark.runner.config.interpolation import escape_interpolations
from bellmark.runner.config.keys import COMPONENT_GROUPS, nest_values
from bellmark.runner.config.overrides import format_override_value
from bellmark.runner.config.request import Request
from bellmark.runner.planning.problem_cache import ProblemCache
from bellmark.runner.planning.run_spec import RunSpec


def export_config(specs: list[RunSpec], request: Request, problems: ProblemCache) -> dict[str, Any]:
    """Return the values of a single run by group, or else `sweeps` that list every value."""
    spec = specs[0]
    # `algo.name` and `env.name` select the components, unless they are parameters.
    has_name_parameter = any(f"{group}.name" in spec.schema.keys for group in COMPONENT_GROUPS)
    if len(specs) == len(spec.seeds) == 1 and not has_name_parameter:
        # Setting a key that has no effect is an error, so the config must not have one.
        unused_keys = spec.schema.family.get_unused_keys(problems.build_task(spec))
        config = nest_values(
            {
                f"{key}.name" if key in COMPONENT_GROUPS else key: value
                for key, value in _get_values(spec, spec.seeds[0]).items()
                if key not in unused_keys
            }
        )
    else:
        commands = enumerate(_format_commands(specs), start=1)
        config = {"sweeps": {f"sweep_{number}": command for number, command in commands}}
    if any(
        _is_preset(spec.schema.algorithm, "algo") or _is_preset(spec.schema.env, "env")
        for spec in specs
    ):
        config["hydra"] = {"searchpath": request.hydra.search_path}
    return config


def format_config(config: Any) -> str:
    """Return `config` as YAML that OmegaConf reads back with the same types."""
    return OmegaConf.to_yaml(OmegaConf.create(config))


def _get_values(spec: RunSpec, seeds: range) -> dict[str, Any]:
    schema = spec.schema
    values: dict[str, Any] = {
        "algo": _get_reference(schema.algorithm),
        "env": _get_reference(schema.env),
    }
    values |= {key: value for key, value in spec.config.items() if key in schema.keys}
    recording = {"checkpoint_spacing": spec.recording.checkpoint_spacing}
    if spec.recording.save_tables:
        values["save_tables"] = True
    values = values | recording | {"seeds": len(seeds), "seed": seeds.start}
    return dict(escape_interpolations(values))


def _format_commands(specs: list[RunSpec]) -> list[str]:
    """Return one command for each group of runs that form a grid, and one for each other run."""
    groups: dict[object, list[dict[str, str]]] = defaultdict(list)
    for spec in specs:
        for seeds in spec.seeds:
            point = {key: _format_value(value) for key, value in _get_values(spec, seeds).items()}
            groups[spec.sweep_tags, point["algo"], point["env"], *point].append(point)
    commands = []
    for points in groups.values():
        axes = {key: dict.fromkeys(point[key] for point in points) for key in points[0]}
        if math.prod(map(len, axes.values())) == len(points):
            points = [{key: ",".join(values) for key, values in axes.items()}]
        commands += [shlex.join(f"{key}={text}" for key, text in point.items()) for point in points]
    return commands


def _format_value(value: Any) -> str:
    is_word = isinstance(value, str) and value.isascii() and value.isidentifier()
    if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return str(value)
    return format_override_value(value)


def _get_reference(component: Component) -> str:
    """Return the value of `algo` or `env` that selects `component`."""
    if component.option or component.source:
        return component.name
    path = Path(component.metadata["module"])
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _is_preset(component: Component, group: str) -> bool:
    return component.option not in (None, *catalog.list_options(group))
