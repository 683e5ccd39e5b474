"""Type checks of the keyword arguments that a key such as `env.kwargs` passes to a constructor.

Hydra parses `no`, `off` and `None` as strings, and Python treats any nonempty string as true.
"""

import annotationlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from bellmark.envs.support.errors import InputError

_LITERALS = {
    **dict.fromkeys(("true", "yes", "on"), "true"),
    **dict.fromkeys(("false", "no", "off"), "false"),
    **dict.fromkeys(("null", "none"), "null"),
}


def check_keyword_arguments(key: str, constructor: type, arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` for an argument that `constructor` would silently misinterpret."""
    for name, value in arguments.items():
        _check_value(f"{key}.{name}", value, _get_declared_types(constructor, name))


def _check_value(key: str, value: Any, types: set[str]) -> None:
    if isinstance(value, Mapping):
        for name, item in value.items():
            _check_value(f"{key}.{name}", item, set())
    if types & {"str", "Literal"}:
        return
    if isinstance(value, str) and (literal := _LITERALS.get(value.lower())):
        raise InputError(
            f"{key} is the string {value!r}, but the parameter is not declared as a string: "
            f"write {literal}, without quotes. If the string is intended, annotate it as str."
        )
    is_allowed_null = value is None and "None" in types
    if types - {"None"} == {"bool"} and value not in (True, False) and not is_allowed_null:
        raise InputError(f"{key} is {value!r}, but the parameter is a Boolean: use true or false.")


def _get_declared_types(constructor: type, name: str) -> set[str]:
    """Return the type names in a parameter's annotation, or else the type name of its default."""
    # A subclass may forward **kwargs to its base class.
    for base in constructor.__mro__:
        initializer = vars(base).get("__init__")
        if not inspect.isfunction(initializer):
            continue
        signature = inspect.signature(initializer, annotation_format=annotationlib.Format.STRING)
        if (parameter := signature.parameters.get(name)) is None:
            continue
        if parameter.annotation is not parameter.empty:
            return set(re.findall(r"\w+", str(parameter.annotation).replace("Optional", "None")))
        return {type(parameter.default).__name__}
    return set()
