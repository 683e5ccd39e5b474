"""Naming and hashing the Python objects that `bellmark.run` takes in place of files.

Code is named as in its program, so an edit supersedes its earlier runs, as that of a file does.
Data has no name of its own: part of its hash is in its name, so that different data can share a
results directory.
"""

import dataclasses
import importlib
import inspect
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import pandas as pd
import pyarrow as pa

from bellmark.envs.logs import LogSource
from bellmark.envs.mdp.model import Mdp, is_agent_models
from bellmark.envs.readers.policy_loading import is_policy_object
from bellmark.envs.support.errors import InputError, format_value
from bellmark.envs.support.hashing import compute_stream_hash
from bellmark.envs.support.named_objects import ModelCollection, NamedObject, unwrap_object
from bellmark.envs.user_code.code_hash import hash_code
from bellmark.envs.user_code.objects import get_members, hash_live_code, is_code
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import COMPONENT_GROUPS

#: The keys that take objects, with the objects that each takes.
OBJECT_KEYS = {
    "algo": "a name, a path, or a class or module that holds FAMILY, Params and the hooks",
    "env": "a name, a path, a model from from_rows or from_arrays, a DataFrame of logs, or a class "
    "or module that holds Params and build",
    "env.path": "a path, a DataFrame or an Arrow table",
    "env.policy": "a path, a DataFrame, a function, or an object with predict_proba",
}
_NAME_PATTERN = re.compile(r"\w[\w .,+=()-]{0,99}(?<!\.py)")
_NAME_HASH_LENGTH = 8


def is_table(value: object) -> bool:
    return isinstance(value, pd.DataFrame | pa.Table)


def name_objects(key: str, value: Any) -> list[Any]:
    """Return the sweep values of one of `OBJECT_KEYS`, with each object as a `NamedObject`.

    `value` is a list of values, or a mapping from names to objects. Raises `InputError` if `key`
    does not take one of them.
    """
    if isinstance(value, Mapping):
        values = [_rename(key, _name_object(key, item), name) for name, item in value.items()]
    else:
        values = [_name_object(key, item) for item in value]
        values = _add_hash_to_repeated_names(values)
    if key == "env" and values and all(isinstance(unwrap_object(item), Mdp) for item in values):
        agents = _name_agents(value)
        return [ModelCollection(agents.name, agents.hash, agents.value, tuple(values))]
    return values


def get_component_members(source: Any) -> dict[str, Any]:
    """Return the names of the file that the algorithm or environment `source` stands in for."""
    if is_code(source):
        return get_members(source, _list_read_names(source))

    def build(params: Any) -> Any:
        return source

    return {"build": build}


def _name_object(key: str, value: Any) -> Any:
    if key in COMPONENT_GROUPS and is_code(value):
        return _find_builtin_option(key, value) or _name_component(key, value)
    if key != "algo" and is_table(value):
        return _name_data("policy" if key == "env.policy" else "table", _hash_table(value), value)
    if key == "env" and isinstance(value, Mdp):
        return _name_data("model", _hash_model(value), replace(value))  # Drops cached properties.
    if key == "env" and is_agent_models(value):
        return _name_agents(value)
    if key == "env" and isinstance(value, LogSource):
        return _name_data(type(value).__name__, hash_live_code(value), value)
    if key == "env.policy" and is_policy_object(value) and not isinstance(value, type):
        return _name_policy(value)
    is_column_list = key == "env.policy" and isinstance(value, list | tuple)
    if not (isinstance(value, str | None) or is_column_list):
        raise InputError(f"{key} is a {type(value).__name__}; expected {OBJECT_KEYS[key]}.")
    return value


def _find_builtin_option(group: str, source: type | ModuleType) -> str | None:
    option = source.__name__.rpartition(".")[2]
    return option if catalog.load_entry(group, option).get("module") == source.__name__ else None


def _name_component(group: str, source: type | ModuleType) -> NamedObject:
    read_names = _list_read_names(source)
    roots = [(name, getattr(source, name)) for name in read_names if hasattr(source, name)]
    name, content_hash = source.__name__.strip("_") or group, hash_live_code(*roots)
    if name in catalog.list_options(group):
        name += "_object"
    return NamedObject(name, content_hash, source)


def _list_read_names(source: type | ModuleType) -> list[str]:
    names = ["FAMILY", "Params", "build", "bonus"]
    if (family_name := getattr(source, "FAMILY", None)) in catalog.list_options("family"):
        hooks = importlib.import_module(f"bellmark.algorithms.{family_name}.engine.hooks").HOOKS
        names += hooks.declarations
    return names


def _name_policy(policy: Any) -> NamedObject:
    content_hash = hash_live_code(policy)
    function = getattr(policy, "py_func", policy)
    if not inspect.isfunction(function):
        return _name_data(type(getattr(policy, "__self__", policy)).__name__, content_hash, policy)
    # The functions that one factory makes have equal names.
    if function.__closure__ or not function.__name__.isidentifier():
        return _name_data(function.__name__.strip("<>"), content_hash, policy)
    return NamedObject(function.__name__, content_hash, policy)


def _name_agents(models: Any) -> NamedObject:
    items = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    for label, model in items.items():
        if not isinstance(model, Mdp):
            raise InputError(
                f"env[{label!r}] is a {type(model).__name__}; expected a model for each agent."
            )
    content_hash = hash_code([(label, _hash_model(model)) for label, model in items.items()])
    copies = {label: replace(model) for label, model in items.items()}
    value = copies if isinstance(models, Mapping) else list(copies.values())
    return _name_data("agents", content_hash, value)


def _name_data(kind: str, content_hash: str, value: Any) -> NamedObject:
    return NamedObject(f"{kind}_{content_hash[:_NAME_HASH_LENGTH]}", content_hash, value)


def _add_hash_to_repeated_names(values: list[Any]) -> list[Any]:
    distinct_objects = {item for item in values if isinstance(item, NamedObject)}
    name_counts = Counter(item.name for item in distinct_objects)
    return [
        _name_data(item.name, item.hash, item.value)
        if isinstance(item, NamedObject) and name_counts[item.name] > 1
        else item
        for item in values
    ]


def _rename(key: str, value: Any, name: object) -> NamedObject:
    if not isinstance(value, NamedObject):
        raise InputError(
            f"{key} maps {format_value(name)} to {format_value(value)}; expected a Python object, "
            f"which that would name. Set a parameter as {{'{key}.NAME': VALUE}}."
        )
    is_builtin_name = key in COMPONENT_GROUPS and name in catalog.list_options(key)
    if is_builtin_name or not _NAME_PATTERN.fullmatch(str(name)):
        raise InputError(
            f"{key} has the name {format_value(name)}; expected up to 100 letters, digits, spaces "
            "or .,+=()-_ that name neither a built-in nor a .py file. Choose another name."
        )
    return replace(value, name=str(name))


def _hash_model(model: Mdp) -> str:
    values = {item.name: getattr(model, item.name) for item in dataclasses.fields(model)}
    for name in ("state_labels", "action_labels"):
        values[name] = None if values[name] is None else repr(list(map(str, values[name])))
    # One call for each value, since a shared array and its copy have equal content.
    return hash_code(*map(hash_code, values.values()))


def _hash_table(table: pd.DataFrame | pa.Table) -> str:
    """Hash the names, types and cells of the columns and of the named index levels."""
    frame = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    columns = [column for _, column in frame.items()]
    columns += [
        frame.index.get_level_values(level).to_series()
        for level, name in enumerate(frame.index.names)
        if name is not None
    ]
    header = repr([(column.name, str(column.dtype)) for column in columns])
    return compute_stream_hash([header, *map(_hash_column, columns)])


def _hash_column(column: pd.Series[Any]) -> str:
    if column.dtype.kind == "O" and not isinstance(
        column.dtype, pd.StringDtype | pd.CategoricalDtype
    ):
        column = column.map(repr)  # A cell may be a list, which pandas cannot hash.
    return compute_stream_hash([pd.util.hash_pandas_object(column, index=False).to_numpy()])
