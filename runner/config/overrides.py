"""Parsing and formatting `key=value` overrides in Hydra's grammar. Key aliases end here."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import ChoiceSweep, Glob, Quote, QuotedString
from hydra.errors import HydraException

from bellmark.envs.parameters import Converter
from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.interpolation import InterpolatedText
from bellmark.runner.config.keys import DELETED, get_config_key, merge_values

MAX_POINTS = 250_000
_SWEEPER_PARAMS = "hydra.sweeper.params"
_QUOTED_PATTERN = r"""\s*(?:'(?:\\.|[^'])*'|"(?:\\.|[^"])*")\s*"""
_UNQUOTED_PATTERN = r"[\w /+.$%*@?|:-]*"
_LIST_PATTERN = r"\[[^\[\]]*\]"
#: A list, a mapping, an interpolation, or a call such as `range(3)`.
_EXPRESSION_PATTERN = r"^[\[{]|\$\{|^\w+\(.*\)$"

#: The values of each key. A key with several values is swept.
SweepValues = dict[str, list[Any]]
#: Returns the options of a config group, for `glob`.
type OptionLister = Callable[[str], Sequence[str]]


@dataclass
class Overrides:
    """The parsed overrides of one command."""

    axes: SweepValues = field(default_factory=dict)
    #: The unparsed overrides that configure Hydra itself.
    hydra_overrides: list[str] = field(default_factory=list)
    #: The unparsed entries of `hydra.sweeper.params`.
    sweeper_params: dict[str, Any] = field(default_factory=dict)
    #: Whether `hydra.mode=MULTIRUN` is given.
    is_multirun: bool = False

    def add(self, raw_key: str, values: list[Any]) -> None:
        """Set the `values` of a key or its alias. As in Hydra, a later override wins."""
        key = catalog.KEY_ALIASES.get(raw_key, raw_key)
        if key.startswith("algo."):
            key = get_config_key("algo.", key.removeprefix("algo."))
        if not values:
            raise InputError(f"{key} has an empty sweep: give at least one value.")
        earlier_values = self.axes.pop(key, [])
        if len(earlier_values) == 1:
            values = [merge_values(earlier_values[0], value) for value in values]
        self.axes[key] = values


def parse_overrides(
    arguments: Iterable[str], list_options: OptionLister = catalog.list_options
) -> Overrides:
    """Parse `key=value` strings. Raises `InputError` on invalid syntax."""
    overrides = Overrides()
    for argument in arguments:
        raw_key, separator, text = argument.partition("=")
        key = raw_key.lstrip("+~")
        if key.startswith(_SWEEPER_PARAMS) and text:
            overrides.sweeper_params |= _parse_sweeper_override(key, text)
        elif key == "hydra.mode" and text in ("RUN", "MULTIRUN"):
            overrides.is_multirun = text == "MULTIRUN"
        elif key.startswith(("hydra.", "hydra/")):
            overrides.hydra_overrides.append(argument)
        elif raw_key.startswith("~"):
            overrides.add(key, [DELETED])
        elif not (key and separator and text):
            raise InputError(
                f"Cannot read '{argument}': write key=value, with no spaces around = or commas."
            )
        elif key == "out":
            overrides.add(key, [text.strip("'\"")])
        else:
            overrides.add(key, _parse_values(key, text, list_options))
    return overrides


def parse_sweeper_params(params: Mapping[str, Any], list_options: OptionLister) -> SweepValues:
    """Return the axes of `hydra.sweeper.params`, whose strings are in the override grammar."""
    parsed = parse_overrides(
        (
            f"{key}={value if isinstance(value, str) else format_override_value(value)}"
            for key, value in params.items()
        ),
        list_options,
    )
    if parsed.hydra_overrides:
        raise InputError(
            f"{_SWEEPER_PARAMS} has {parsed.hydra_overrides[0]}, but Hydra's own keys cannot be "
            "swept: set it on the command line or under `hydra:`."
        )
    return parsed.axes


def convert_raw_value(convert: Converter, key: str, value: Any) -> Any:
    """Return `convert(key, value)`. Text from an interpolation may be parsed, as `4` or `true`."""
    if not isinstance(value, InterpolatedText):
        return convert(key, value)
    try:
        return convert(key, str(value))
    except InputError:
        parsed_values = _parse_values(key, value or "''")
        return convert(key, parsed_values[0] if len(parsed_values) == 1 else str(value))


def format_override_value(value: Any) -> str:
    """Return `value` in Hydra's override grammar."""
    match value:
        case None:
            return "null"
        case bool() | int() | float():
            return str(value)
        case list() | tuple():
            return f"[{','.join(map(format_override_value, value))}]"
        case dict():
            items = (f"{key}:{format_override_value(item)}" for key, item in value.items())
            return f"{{{','.join(items)}}}"
        case _:
            return QuotedString(str(value), Quote.single).with_quotes()


def _parse_sweeper_override(key: str, text: str) -> dict[str, Any]:
    if name := key.removeprefix(_SWEEPER_PARAMS).removeprefix("."):
        return {name: text[1:-1] if re.fullmatch(r"'[^']*'|\"[^\"]*\"", text) else text}
    params, *extra_values = _parse_values(key, text)
    if extra_values or not isinstance(params, dict):
        raise InputError(f"{key}={text} is not allowed: give a mapping such as {{agents:'1,4'}}.")
    return params


def _parse_values(
    key: str, text: str, list_options: OptionLister = catalog.list_options
) -> list[Any]:
    if not re.search(_EXPRESSION_PATTERN, text):
        text = _quote_items(key, text)
    try:
        override = _get_parser().parse_overrides([f"key={text}"])[0]
        if isinstance(pattern := override.value(), Glob):
            return list(pattern.filter(list(list_options(key))))
        if not override.is_sweep_override():
            return [override.value()]
        return list(
            map(_unquote_strings, itertools.islice(override.sweep_iterator(), MAX_POINTS + 1))
        )
    except (HydraException, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Cannot read {key}={text} ({reason}): give a value, a list A,B,C or range(A,B,STEP)."
        ) from None


def _quote_items(key: str, text: str) -> str:
    """Quote each comma-separated item that Hydra would reject or convert.

    File names contain accents and brackets, and a state label such as 007 is not a number.
    """
    unquoted_pattern = "null" if key == "env.start" else _UNQUOTED_PATTERN
    return ",".join(
        item
        if re.fullmatch(f"{_QUOTED_PATTERN}|{_LIST_PATTERN}|{unquoted_pattern}", item, re.ASCII)
        else format_override_value(item)
        for item in re.findall(
            rf"(?:^|,)((?:{_QUOTED_PATTERN}|{_LIST_PATTERN})(?=,|$)|[^,]*)", text
        )
    )


def _unquote_strings(value: Any) -> Any:
    match value:
        case QuotedString():
            return value.text
        case list():
            return list(map(_unquote_strings, value))
        case dict():
            return {key: _unquote_strings(item) for key, item in value.items()}
        case _:
            return value


def _expand_range(start: float, stop: float | None = None, step: float = 1) -> ChoiceSweep:
    """Return `range(start, stop, step)` in decimal arithmetic, up to one value past the limit.

    Hydra 1.3 includes `stop` in some float ranges, and shifts the values of some sorted ranges.
    """
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("the step is 0")
    number_type = int if all(isinstance(bound, int) for bound in (start, stop, step)) else float
    first, end, increment = (Decimal(str(bound)) for bound in (start, stop, step))
    count = math.ceil(min((end - first) / increment, Decimal(MAX_POINTS + 1)))
    return ChoiceSweep(list=[number_type(first + index * increment) for index in range(count)])


@cache
def _get_parser() -> OverridesParser:
    functions = create_functions()
    functions.functions["range"] = _expand_range
    return OverridesParser(functions)
