"""Objects of the running program, as the values of keys that otherwise name files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NamedObject:
    """As for a file, `name` enters the run id and the CSVs, and `hash` the run's version."""

    name: str
    hash: str
    value: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ModelCollection(NamedObject):
    """The agents of a federated algorithm, and for any other a sweep over `models`."""

    models: tuple[NamedObject, ...] = field(compare=False, repr=False)


def unwrap_object(value: Any) -> Any:
    """Return the object of a `NamedObject`, and any other `value` unchanged."""
    return value.value if isinstance(value, NamedObject) else value


def select_environments(value: Any, family_name: str) -> Iterable[Any]:
    """Return the environments that a value of `env` gives to an algorithm of `family_name`."""
    if isinstance(value, ModelCollection) and family_name != "federated":
        return value.models
    return [value]
