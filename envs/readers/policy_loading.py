"""Finding a target policy's function or classifier, in a Python file or in an object."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from bellmark.envs.readers.policy_classifier import ClassifierPolicy
from bellmark.envs.readers.policy_function import PolicyFunction
from bellmark.envs.support.errors import InputError, format_value
from bellmark.envs.user_code.loading import load_user_module


def load_policy_file(path: Path) -> PolicyFunction:
    """Return the file's `policy` or its one public function, or raise `InputError`."""
    module = load_user_module(path)
    return wrap_policy(_find_policy(path, module), str(path), module)


def is_policy_object(value: object) -> bool:
    return callable(value) or hasattr(value, "predict_proba")


def wrap_policy(policy: Any, name: str, attributes: object) -> PolicyFunction:
    """Wrap a function or a classifier. `attributes` may have `FEATURES` and `ACTIONS`."""
    features, actions = (_get_list(name, attributes, key) for key in ("FEATURES", "ACTIONS"))
    if inspect.ismethod(policy) and policy.__name__ == "predict_proba":
        policy = policy.__self__
    if hasattr(policy, "predict_proba"):
        return ClassifierPolicy(policy, name, features, actions)
    return PolicyFunction(policy, name, features, actions)


def _get_list(name: str, attributes: object, key: str) -> list[str] | None:
    value = getattr(attributes, key, None)
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray | None):
        raise InputError(f"{name}: {key} is {format_value(value)}; expected a list.")
    return None if value is None else list(map(str, value))


def _find_policy(path: Path, module: ModuleType) -> Any:
    if is_policy_object(policy := getattr(module, "policy", None)):
        return policy
    public_functions = [
        value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    ]
    if len(public_functions) != 1:
        raise InputError(
            f"{path} defines {len(public_functions)} public functions. It must define one "
            "function, or name a function or a classifier policy."
        )
    return public_functions[0]
