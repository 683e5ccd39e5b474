"""Resolving `${...}` in the values of one run."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError, OmegaConfBaseException

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import UNPREFIXED_ALGORITHM_KEYS, nest_values

_REFERENCE_ALIASES = catalog.KEY_ALIASES | {f"algo.{key}": key for key in UNPREFIXED_ALGORITHM_KEYS}
_REFERENCE_ALIASES |= {"algo": "algo.name", "env": "env.name"}
_REFERENCE_PATTERN = re.compile(
    r"(?<!\\)(\$\{\s*(?:oc\.select:\s*)?)(hydra:)?([\w.]+)(?=\s*[},\[])"
)


class InterpolatedText(str):
    """The string that an interpolation gave. It is parsed if its key does not take a string."""


def has_interpolation(value: Any) -> bool:
    """Return whether `value`, or a string nested in it, contains `${`."""
    return isinstance(value, str | list | dict) and "${" in str(value)


def escape_interpolations(value: Any) -> Any:
    """Return `value` in the form that resolves to itself."""
    return _map_strings(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def find_references(items: Iterable[tuple[str, Any]]) -> set[str]:
    """Return the paths that the interpolations in these (key, value) pairs refer to."""
    return {
        _normalise_reference(key, match)
        for key, value in items
        if has_interpolation(value)
        for match in _REFERENCE_PATTERN.finditer(str(value))
    }


def resolve_interpolations(
    values: dict[str, Any], context: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return `values` with each `${...}` resolved. Keys that they lack are read from `context`."""
    templates = {
        key: _normalise_references(key, value)
        for key, value in values.items()
        if has_interpolation(value)
    }
    if not templates:
        return values
    setup_globals()
    all_values = (context or {}) | values
    # Creating nodes dominates the cost, so omit each key that no interpolation can refer to.
    words = set(
        re.findall(r"\w+", str([templates, *filter(has_interpolation, all_values.values())]))
    )
    sources = {
        key: _normalise_references(key, value)
        for key, value in all_values.items()
        if not words.isdisjoint(key.split("."))
    }
    try:
        config = OmegaConf.create(nest_values(sources | templates), flags={"allow_objects": True})
    except GrammarParseError as error:
        raise InputError(
            f"{error.full_key} has an invalid interpolation ({str(error).splitlines()[0]}): "
            r"write ${KEY}, or \${ for those characters as text."
        ) from None
    resolved_values = dict(values)
    for key in templates:
        try:
            value = OmegaConf.select(config, key, throw_on_missing=True)
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"Cannot resolve {key}={values[key]}: {reason}.") from None
        resolved_values[key] = InterpolatedText(value) if isinstance(value, str) else value
    return resolved_values


def _normalise_references(key: str, value: Any) -> Any:
    def rewrite(text: str) -> str:
        return _REFERENCE_PATTERN.sub(
            lambda match: match[1] + _normalise_reference(key, match), text
        )

    return _map_strings(value, rewrite) if has_interpolation(value) else value


def _normalise_reference(key: str, match: re.Match[str]) -> str:
    """Return the path of a reference in the value of `key`, without aliases."""
    path = f"hydra.{match[3]}" if match[2] else match[3]
    if path.startswith("."):
        name = path.lstrip(".")
        location = f"algo.{key}" if key in UNPREFIXED_ALGORITHM_KEYS else key
        path = ".".join([*location.split(".")[: len(name) - len(path)], name])
    return _REFERENCE_ALIASES.get(path, path)


def _map_strings(value: Any, convert: Any) -> Any:
    match value:
        case str():
            return convert(value)
        case list() | tuple():
            return [_map_strings(item, convert) for item in value]
        case dict():
            return {name: _map_strings(item, convert) for name, item in value.items()}
        case _:
            return value
