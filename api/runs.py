"""Running sweeps and loading their results from Python."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import NamedObject, unwrap_object
from bellmark.runner.analysis.loading import open_results
from bellmark.runner.analysis.results import Results
from bellmark.runner.config import overrides
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.reporting import terminal
lazy from bellmark.envs.mdp.model import Mdp
lazy from bellmark.envs.readers.policy_loading import is_policy_object
lazy from bellmark.runner.commands.describe import build_documents
lazy from bellmark.runner.config.objects import OBJECT_KEYS, is_table, name_objects
lazy from bellmark.runner.execution.finalization import finalize_sweep
lazy from bellmark.runner.execution.sweep_runner import SweepRunner

_CONFIG_FLAGS = ("config_dir", "config_path", "config_name")


class RunFailed(RuntimeError):
    """Some runs failed. `rows` has the results of the other runs."""

    def __init__(self, message: str, rows: pd.DataFrame) -> None:
        super().__init__(message)
        self.rows = rows


def run(*settings: str | Mapping[str, Any], **keys: Any) -> pd.DataFrame:
    """Execute a sweep as the `run` command does, and return its rows of results.csv.

    `settings` are `"key=value"` strings or mappings, and `keys` are further overrides. A list,
    range or array of values is a sweep. Nothing is kept on disk unless `out` is set. The keywords
    `config_dir`, `config_path` and `config_name` are the flags of those names.

    Objects may replace files. `algo` takes a class or a module that holds `FAMILY`, `Params` and
    the hooks. `env` takes a model, a list of the agents' models, or a DataFrame of logs, and
    `env.policy` a DataFrame, a function or a classifier. A mapping gives objects their names.

    Raises `InputError` for an invalid key or value, and `RunFailed` if any run fails.
    """
    parsed_overrides, hydra, command = _parse_arguments(settings, keys)
    request = Request(parsed_overrides, hydra, command)
    for key in ("dry_run", "debug"):
        if key in parsed_overrides.axes or getattr(request.options, key):
            raise InputError(f"{key} is a key of the command line only: omit it.")
    with tempfile.TemporaryDirectory(prefix="bellmark-") as temporary_directory:
        has_out = request.options.out is not None
        if not has_out:
            request.options = replace(request.options, out=temporary_directory)
        runner = SweepRunner(request, _print_warning)
        results = finalize_sweep(runner, runner.execute().path, write_artifacts=has_out).results
        for note in terminal.format_notes(results):
            _print_warning(note)
        if failures := terminal.format_unfinished_runs(results):
            raise RunFailed("\n".join(failures), results.rows)
        return results.rows


def describe(*settings: str | Mapping[str, Any], **keys: Any) -> Any:
    """Return what `bellmark describe` prints: a dict, or a list with one for each sweep point.

    The arguments are those of `run`. Raises `InputError` for an invalid key or value.
    """
    parsed_overrides, hydra, _ = _parse_arguments(settings, keys)
    documents = build_documents(parsed_overrides, hydra)
    return documents[0] if len(documents) == 1 else documents


def load(folder: str | os.PathLike[str]) -> Results:
    """Return the results in the directory `folder`, which may be unfinished. Writes nothing.

    Raises `InputError` if it is not a results directory, or is damaged.
    """
    return open_results(Path(folder).expanduser())


def _parse_arguments(
    settings: Sequence[str | Mapping[str, Any]], keys: dict[str, Any]
) -> tuple[overrides.Overrides, HydraAdapter, str]:
    """Return the overrides, the configs, and the text of the call with objects as their names."""
    flags = {name: keys.pop(name) for name in _CONFIG_FLAGS if name in keys}
    config_dir, config_path, config_name = map(flags.get, _CONFIG_FLAGS)
    hydra = HydraAdapter(
        Path(config_dir).expanduser() if config_dir else None,
        Path(config_path).expanduser() if config_path else None,
        config_name and os.fspath(config_name),
    )
    strings = (item for item in settings if isinstance(item, str))
    parsed_overrides = overrides.parse_overrides(strings, hydra.list_options)
    arguments = []
    for item in settings:
        arguments.append(repr(item if isinstance(item, str) else _add_keys(parsed_overrides, item)))
    keywords = _add_keys(parsed_overrides, keys) | flags
    arguments += [f"{key}={value!r}" for key, value in keywords.items()]
    _select_log_environment(parsed_overrides.axes)
    return parsed_overrides, hydra, f"bellmark.run({', '.join(arguments)})"


def _add_keys(parsed_overrides: overrides.Overrides, mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Add `mapping` to `parsed_overrides`, and return it with each object replaced by its name."""
    if not isinstance(mapping, Mapping):
        raise InputError(
            f"A positional argument is a {type(mapping).__name__}; expected a 'key=value' string "
            "or a mapping. Give a model or logs as env=."
        )
    recorded_values = dict(mapping)
    for key, value in mapping.items():
        values = _to_sweep_values(value)
        if key in OBJECT_KEYS:
            values = name_objects(key, value if isinstance(value, Mapping) else values)
            if isinstance(value, Mdp):  # One model is the nominal one, also for a federation.
                values = list(values[0].models)
            if any(isinstance(item, NamedObject) for item in values):
                recorded_values[key] = list(map(str, values))
        parsed_overrides.add(key, values)
    return recorded_values


def _select_log_environment(axes: overrides.SweepValues) -> None:
    """Replace tables as `env` by `env=logs`, with the tables as `env.path`."""
    environments = axes.get("env", [])
    if not (tables := [item for item in environments if is_table(unwrap_object(item))]):
        return
    if "env.path" in axes or len(tables) < len(environments):
        raise InputError(
            f"env={tables[0]} is a table of logs, but env.path or another env is also given; "
            "expected only tables. Give env='logs' and the tables as env.path."
        )
    axes.update({"env": ["logs"], "env.path": tables})


def _to_sweep_values(value: Any) -> list[Any]:
    # A DataFrame and an ensemble of classifiers are iterable too.
    is_single = isinstance(value, str | Mapping) or is_table(value) or is_policy_object(value)
    if is_single or not isinstance(value, Iterable):
        value = [value]
    items = (item.item() if isinstance(item, np.generic) else item for item in value)
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr)
