"""Typed parameters: frozen dataclasses whose annotations define the allowed values.

A field may be `bool`, `int`, `float`, `str`, `Path` (an input file), a `Literal`, a `tuple`, `list`
or `dict` of these, `None`, a union, or `Annotated` with a `Range` or with pydantic's constraints.
Its help is its attribute docstring, a `Field(description=)`, or a string in `Annotated`.

Constraints on several fields go in `__post_init__`, which raises `InputError`. A class may define
`get_unused_fields(self) -> dict[str, str]`, which returns the reason, by field name, for each field
that the other values leave unused. Those fields are omitted from the run id.
"""

import dataclasses
import json
import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, reduce
from numbers import Real
from pathlib import Path
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

lazy import pydantic
lazy from pydantic.fields import FieldInfo

from bellmark.envs.support.errors import InputError, truncate_text


@dataclasses.dataclass(frozen=True)
class Range:
    """The bounds of a numeric parameter."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None


_MAX_COUNT = 1e15  # Integers up to here survive a round trip through float64 and 15 digits.

Count = Annotated[int, Range(at_least=1, at_most=_MAX_COUNT)]
NonNegativeInt = Annotated[int, Range(at_least=0, at_most=_MAX_COUNT)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Probability = Annotated[float, Range(at_least=0, at_most=1)]
OpenUnitInterval = Annotated[float, Range(above=0, below=1)]
Discount = Annotated[float, Range(at_least=0, below=1)]

#: Takes a key, for the error message, and its raw value. Returns the converted value.
type Converter = Callable[[str, Any], Any]

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a finite number",
    str: "a string",
    Path: "the path of an existing file",
    NoneType: "null",
    dict: "a mapping such as {depth:3}",
    list: "a [list]",
    tuple: "a [list]",
}
_CONSTRAINT_DESCRIPTIONS = {
    "ge": "at least",
    "gt": "above",
    "le": "at most",
    "lt": "below",
    "multiple_of": "a multiple of",
    "min_length": "of length at least",
    "max_length": "of length at most",
}


@cache
def get_field_types(cls: type) -> dict[str, Any]:
    """Return the annotation of each field of the dataclass `cls`."""
    hints = get_type_hints(cls, include_extras=True)
    return {
        field.name: Annotated[hints[field.name], field.default]
        if isinstance(field.default, FieldInfo)
        else hints[field.name]
        for field in dataclasses.fields(cls)
    }


@cache
def get_field_defaults(cls: type) -> dict[str, Any]:
    """Return the default of each field of the dataclass `cls` that has one."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if isinstance(field.default, FieldInfo):
            if not field.default.is_required():
                defaults[field.name] = field.default.get_default(call_default_factory=True)
        elif callable(field.default_factory):
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return defaults


@cache
def get_field_converters(cls: type) -> dict[str, Converter]:
    """Return the converter of each field of the dataclass `cls`."""
    return {name: _build_converter(hint) for name, hint in get_field_types(cls).items()}


def get_field_help(cls: type) -> dict[str, str]:
    """Return the help of each field of the dataclass `cls` that has any, as one line."""
    config = pydantic.ConfigDict(use_attribute_docstrings=True, arbitrary_types_allowed=True)
    texts = {}
    bases: list[Any] = [base for base in reversed(cls.__mro__) if dataclasses.is_dataclass(base)]
    for base in bases:
        # pydantic reads the attribute docstrings of one class, not those of its bases.
        is_frozen = base.__dataclass_params__.frozen
        model = pydantic.dataclasses.dataclass(base, config=config, frozen=is_frozen)
        for name, info in model.__pydantic_fields__.items():
            strings = (item for item in info.metadata if isinstance(item, str))
            if text := info.description or next(strings, None):
                texts[name] = " ".join(text.split())
    return texts


def convert_value(key: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the type `annotation`, or raise an `InputError` that names `key`."""
    return _build_converter(annotation)(key, value)


def describe_annotation(annotation: Any) -> str:
    """Return the values that `annotation` allows, as a noun phrase."""
    if isinstance(annotation, TypeAliasType):
        return describe_annotation(annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        bounds = " and ".join(
            f"{phrase} {bound:g}"
            for constraint in _get_constraints(arguments[1:])
            for name, phrase in _CONSTRAINT_DESCRIPTIONS.items()
            if isinstance(bound := getattr(constraint, name, None), Real)
        )
        return f"{describe_annotation(arguments[0])} {bounds}".rstrip()
    if origin is Union:
        return ", or ".join(map(describe_annotation, arguments))
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is tuple and ... not in arguments:
        items = "; ".join(map(describe_annotation, arguments))
        return f"a [list] of length {len(arguments)} ({items})"
    if origin in (tuple, list) and arguments:
        return f"a [list], each item {describe_annotation(arguments[0])}"
    return _TYPE_DESCRIPTIONS.get(origin or annotation, str(annotation))


def _build_converter(annotation: Any) -> Converter:
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    validate = pydantic.TypeAdapter(_add_validators(annotation), config=config).validator

    def is_valid_literal(text: str) -> bool:
        try:
            validate.validate_python(json.loads(text))
        except ValueError, OverflowError, RecursionError:
            return False
        return True

    def convert(key: str, value: Any) -> Any:
        try:
            return validate.validate_python(value)
        except pydantic.ValidationError, OverflowError:
            text = "null" if value is None else truncate_text(str(value), 200)
            if isinstance(value, str) and is_valid_literal(value):
                raise InputError(
                    f'{key}="{text}" is a string, not {describe_annotation(annotation)}: '
                    "remove the quotes."
                ) from None
            raise InputError(
                f"{key}={text} is not allowed: give {describe_annotation(annotation)}."
            ) from None

    return convert


def _add_validators(annotation: Any) -> Any:
    """Return `annotation` with strict scalars, preceded by the coercions of `_COERCIONS`."""
    if isinstance(annotation, TypeAliasType):
        return _add_validators(annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        constraints = _get_constraints(arguments[1:])
        inner = _add_validators(arguments[0])
        return Annotated[inner, *constraints] if constraints else inner
    if origin is Union:
        union = reduce(operator.or_, map(_add_validators, arguments))
        if len(arguments) == 2 and NoneType in arguments:
            return union
        return Annotated[union, pydantic.Field(union_mode="left_to_right")]
    if origin in (tuple, list, dict):
        return origin[*map(_add_validators, arguments)]
    if annotation is bool:
        return pydantic.StrictBool
    if coerce := _COERCIONS.get(annotation):
        return Annotated[annotation, pydantic.Strict(), pydantic.BeforeValidator(coerce)]
    if isinstance(annotation, type) and annotation not in (Any, NoneType, tuple, list, dict):
        return Annotated[annotation, pydantic.InstanceOf()]  # type: ignore[type-arg]
    return annotation


def _get_constraints(metadata: Iterable[Any]) -> list[Any]:
    """Return the items of an `Annotated` in the form that pydantic applies to any type."""
    constraints = []
    for item in metadata:
        if isinstance(item, Range):
            item = pydantic.Field(ge=item.at_least, gt=item.above, le=item.at_most, lt=item.below)
        constraints += item.metadata if isinstance(item, FieldInfo) else [item]
    return constraints


def _check_finite_number(value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(value)


def _coerce_integer(value: Any) -> Any:
    """Accept `1e5` as an integer."""
    _check_finite_number(value)
    return math.floor(value) if value == math.floor(value) else value


def _coerce_float(value: Any) -> float:
    """Round to 15 digits, so that range()'s 0.15000000000000002 has the run id of 0.15."""
    _check_finite_number(value)
    return float(f"{float(value):.15g}") + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _coerce_string(value: Any) -> Any:
    """Accept a label that the command line has parsed as a number."""
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _coerce_file_path(value: Any) -> Path:
    """Accept a directory too, since a Parquet dataset is one."""
    if not (value and isinstance(value, str | Path)):
        raise ValueError(value)
    path = Path(value).expanduser()
    if not (path.is_file() or path.is_dir()):
        raise ValueError(value)
    return path


_COERCIONS: dict[Any, Callable[[Any], Any]] = {
    int: _coerce_integer,
    float: _coerce_float,
    str: _coerce_string,
    Path: _coerce_file_path,
}
