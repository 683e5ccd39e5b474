"""`run --cfg`, `run --info` and `run algo=NAME --help`: print a config without running it."""

import argparse
import functools
from typing import Any

from bellmark.envs.parameters import describe_annotation, get_field_help
from bellmark.envs.support.errors import InputError
from bellmark.runner.commands.arguments import parse_config_arguments
from bellmark.runner.config.hydra_adapter import to_container
from bellmark.runner.config.interpolation import escape_interpolations
from bellmark.runner.config.request import Request
from bellmark.runner.storage.csv_format import format_value
lazy from bellmark.runner.planning.config_export import export_config, format_config
lazy from bellmark.runner.planning.expansion import expand_request
lazy from bellmark.runner.planning.problem_cache import ProblemCache
lazy from bellmark.runner.planning.run_spec import RunSpec

#: The execution options that mean the same without the launcher and the experiment.
_EXPORTED_OPTIONS = ("out", "workers", "debug", "bounds_check", "figures")


def main(options: argparse.Namespace) -> int:
    parsed_overrides, hydra = parse_config_arguments(options)
    has_runs = parsed_overrides.axes.keys() & {"algo", "experiment"} or hydra.primary_path
    request = Request(parsed_overrides, hydra) if has_runs else None
    if options.help and request:
        spec_by_schema = {spec.schema: spec for spec in expand_request(request)}
        print("\n\n".join(map(_format_key_help, spec_by_schema.values())))
        return 0
    hydra_overrides = (request or parsed_overrides).hydra_overrides
    if options.info:
        choices = request.format_group_choices() if request else []
        hydra.run_application(print, [*choices, *hydra_overrides, "--info", options.info])
        return 0
    config: dict[str, Any] = {}
    if options.cfg != "hydra" and request:
        config = export_config(expand_request(request), request, ProblemCache())
        values = {key: getattr(request.options, key) for key in _EXPORTED_OPTIONS}
        config |= escape_interpolations(values)
    if options.cfg != "job":
        config["hydra"] = to_container(hydra.compose(hydra_overrides).hydra)
    print(_format_package(config, options.package), end="")
    return 0


def _format_package(config: dict[str, Any], package: str | None) -> str:
    if package in (None, "_global_"):
        return format_config(config)
    try:
        node: Any = functools.reduce(lambda node, name: node[name], package.split("."), config)
    except KeyError, TypeError:
        raise InputError(
            f"--package {package} is not in the config, which has {', '.join(config)}."
        ) from None
    if isinstance(node, dict | list):
        return f"# @package {package}\n{format_config(node)}"
    return f"{format_value(node)}\n"


def _format_key_help(spec: RunSpec) -> str:
    """Return a line for each key of the run, with its value, its help and its allowed values."""
    schema = spec.schema
    lines: dict[str, str] = {}
    instances = (spec.params, spec.env_params, spec.options, spec.settings, spec.recording)
    for group, instance in zip(schema.groups, instances, strict=True):
        help_texts = get_field_help(group.params_type)
        for name, key in group.keys.items():
            if key in schema.keys and (key not in lines or name in help_texts):
                value = spec.config.get(key, getattr(instance, name))
                override = f"{key}={'null' if value is None else format_value(value)}"
                help_text = f"{help_texts[name].rstrip('.')}; " if name in help_texts else ""
                allowed = describe_annotation(group.types[name]).replace(" and at most 1e+15", "")
                lines[key] = f"  {override:<28} {help_text}{allowed}"
    return "\n".join(
        [f"algo={schema.algorithm.name} env={schema.env.name} reads:", *lines.values()]
    )
