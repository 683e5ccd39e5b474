"""Conversion, validation and help of typed parameters."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import Field

from bellmark.envs.arrays import Floats
from bellmark.envs.parameters import (
    Count,
    Discount,
    Positive,
    Range,
    convert_value,
    get_field_converters,
    get_field_defaults,
    get_field_help,
)
from bellmark.envs.support.errors import InputError

type Momentum = Discount


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Count, 1e5, 100_000),
        (Count, np.int64(3), 3),
        (Count | None, None, None),
        (float, 1, 1.0),
        (float, 0.15000000000000002, 0.15),
        (float, -0.0, 0.0),
        (Momentum, 0, 0.0),
        (str, 7, "7"),
        (str | int, 7, "7"),
        (int | str, 7, 7),
        (Positive | Literal["auto"] | None, "auto", "auto"),
        (Annotated[float, "step size"], 2, 2.0),
        (Annotated[Count, "rounds"], 2.0, 2),
        (Annotated[float | None, Range(above=0)], None, None),
        (tuple[int, float], [2, 0.25], (2, 0.25)),
        (tuple[float, ...], [1, 2], (1.0, 2.0)),
        (list[float], [1, 2.5], [1.0, 2.5]),
        (dict[str, Any], {"depth": 3}, {"depth": 3}),
        (Path | None, __file__, Path(__file__)),
    ],
)
def test_value_is_converted(annotation, value, expected):
    assert repr(convert_value("key", value, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Count, True, "an integer at least 1"),
        (Count, 2.5, "an integer at least 1"),
        (Count, 0, "an integer at least 1"),
        (Count, 10**400, "an integer at least 1"),
        (float, float("inf"), "a finite number"),
        (float, None, "a finite number"),
        (bool, 1, "true or false"),
        (str, True, "a string"),
        (Momentum, 1, "a finite number at least 0 and below 1"),
        (Annotated[float, Field(gt=2)], 2, "a finite number above 2"),
        (Annotated[Count, "rounds"], 0, "an integer at least 1"),
        (Literal["a", "b"], "c", "one of a, b"),
        (tuple[int, float], [2], "a [list] of length 2 (an integer; a finite number)"),
        (tuple[int, float], [0.5, 2], "a [list] of length 2"),
        (tuple[str, ...], "ab", "a [list], each item a string"),
        (list[float], ["a", "b"], "a [list], each item a finite number"),
        (Path, "absent.csv", "the path of an existing file"),
    ],
)
def test_invalid_value_raises_with_the_expected_values(annotation, value, expected):
    with pytest.raises(InputError, match=r"^key=.* is not allowed") as raised:
        convert_value("key", value, annotation)
    assert f"give {expected}" in str(raised.value)


def test_quoted_number_raises_with_the_expected_values():
    with pytest.raises(InputError, match='key="3" is a string, not an integer at least 1'):
        convert_value("key", "3", Count)


@dataclass(frozen=True)
class BaseParams:
    inherited: Count = 1
    """Defined in
    the base."""
    overridden: Count = 1
    """Base text."""
    new_default: Count = 1
    """Kept text."""


@dataclass(frozen=True)
class Params(BaseParams):
    overridden: Count = 2
    """Subclass text."""
    new_default: Count = 2
    annotated: Annotated[Positive, "String in Annotated"] = 1.0
    described: Annotated[float, Field(description="Field in Annotated")] = 1.0
    assigned: float = Field(0.5, lt=1, description="Field as the default")
    commented: float = 1.0  # A comment is not help.
    function: Callable[[float], float] = abs
    table: Floats = field(default_factory=lambda: np.zeros(2))


def test_help_comes_from_docstrings_fields_and_strings():
    assert get_field_help(Params) == {
        "inherited": "Defined in the base.",
        "overridden": "Subclass text.",
        "new_default": "Kept text.",
        "annotated": "String in Annotated",
        "described": "Field in Annotated",
        "assigned": "Field as the default",
    }


def test_field_as_default_gives_the_default_and_the_bounds():
    assert get_field_defaults(Params)["assigned"] == 0.5
    with pytest.raises(InputError, match="below 1"):
        get_field_converters(Params)["assigned"]("assigned", 1)


def test_importing_the_aliases_does_not_import_pydantic():
    code = "import sys, bellmark.envs.parameters; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
