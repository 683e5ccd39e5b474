"""Checking that each overridden key exists, and that some run uses it."""

from collections.abc import Iterable, Mapping, Sequence

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import get_root_key
from bellmark.runner.config.request import EXECUTION_KEYS
from bellmark.runner.config.schema import RunSchema
from bellmark.runner.planning.run_spec import RunSpec

_ALWAYS_USED_KEYS = {"algo", "env", "seed", "seeds", "checkpoint_spacing", "save_tables"}


def check_keys_known(keys: Iterable[str], schemas: list[RunSchema]) -> None:
    """Raise `InputError` if one of `keys` is in none of `schemas`."""
    known_keys = _ALWAYS_USED_KEYS.union(*(schema.keys for schema in schemas))
    if any(schema.algorithm.family_entry.get("K") for schema in schemas):
        known_keys.add("K")
    for key in keys:
        if get_root_key(key) not in known_keys:
            raise InputError(_format_unknown_key(key, schemas, known_keys))


def check_keys_used(
    keys: Iterable[str],
    specs: Sequence[RunSpec],
    problem_unused_keys: Mapping[str, Mapping[str, str]] | None = None,
) -> None:
    """Raise `InputError` if one of `keys`, or a file's key, has no effect on any of `specs`.

    `problem_unused_keys` has the result of `Family.get_unused_keys` by run id, once the problems
    are built. Without it, only the keys that other parameters leave unused are detected.
    """
    problem_unused_keys = problem_unused_keys or {}
    provenances = dict.fromkeys(spec.provenance for spec in specs)
    file_keys = [key for item in provenances for key in item.file_keys]
    used_keys = _ALWAYS_USED_KEYS.union(*(item.referenced_keys for item in provenances))
    for raw_key in dict.fromkeys(map(get_root_key, [*keys, *file_keys])):
        if raw_key in used_keys:
            continue
        reason = None
        for spec in specs:
            key = spec.schema.algorithm.family_entry.get("K") if raw_key == "K" else raw_key
            problem_reason = problem_unused_keys.get(spec.run_id, {}).get(str(key))
            if key in spec.config and not problem_reason:
                break
            reason = reason or spec.unused_keys.get(str(key)) or problem_reason
        else:
            raise InputError(format_unused_key(raw_key, str(reason)))


def format_unused_key(key: str, reason: str) -> str:
    """Return the error message for an overridden `key` that no run uses."""
    return f"{key} would have no effect: {reason.rstrip('.')}."


def _format_unknown_key(key: str, schemas: list[RunSchema], known_keys: set[str]) -> str:
    for schema in schemas:
        if key in schema.fixed_values:
            return (
                f"{schema.algorithm.name} is defined by {key}={schema.fixed_values[key]}: "
                f"omit {key}, or choose an algorithm that takes it."
            )
    if key in ("env.path", "env.id"):
        choices = "env=gym" if key == "env.id" else "env=file, or env=logs for logged episodes"
        return f"{key} is not a key of env={schemas[0].env.name}: add {choices}."
    algorithm_names = ", ".join(dict.fromkeys(schema.algorithm.name for schema in schemas))
    env_names = ", ".join(dict.fromkeys(schema.env.name for schema in schemas))
    similar_key = catalog.find_similar_name(key, {*known_keys, *EXECUTION_KEYS, "experiment"})
    suggestion = f"The nearest valid key is {similar_key}" if similar_key else "No key is similar"
    return (
        f"{key} is not a key of {algorithm_names} on {env_names}. {suggestion}; "
        f"`run algo={schemas[0].algorithm.name} --help` lists them all."
    )
