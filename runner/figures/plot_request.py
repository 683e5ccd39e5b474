"""Converting the flags of `bellmark plot`, as text or as Python values, into a figure's options."""

import os
from collections.abc import Sequence
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.custom_labels import parse_labels, resolve_labels
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.auto_layout import PlotOptions
from bellmark.runner.figures.style import Appearance


def build_plot_request(results: Results, **flags: Any) -> tuple[PlotOptions, Appearance]:
    """Return what to draw of `results`, and how. Raises `InputError` for an invalid flag."""
    options = PlotOptions(
        metric=flags["metric"],
        x=flags["x"],
        y=flags["y"],
        group=_parse_keys(flags["group"]),
        panel=_parse_keys(flags["panel"]),
        log="" if flags["log"] == "none" else flags["log"],
        band=flags["band"] or "t",
        divide_by=flags["divide_by"],
        bound=flags["bound"],
    )
    size = _parse_pair("size", flags["size"], "x", "WIDTHxHEIGHT in inches, such as 3.25x2.2")
    if size and None in size:
        raise InputError(f"size={flags['size']}; expected a width and a height, such as 3.25x2.2.")
    limits_format = "LOW,HIGH, such as 0,100; an empty limit is automatic"
    appearance = Appearance(
        style=flags["style"] and os.fspath(flags["style"]),
        size=size,
        labels=resolve_labels(flags["label"], results),
        colours=parse_labels("colour", flags["colour"], results),
        legend=flags["legend"],
        xlim=_parse_pair("xlim", flags["xlim"], ",", limits_format),
        ylim=_parse_pair("ylim", flags["ylim"], ",", limits_format),
        has_caption=not flags["no_caption"],
        algorithm_order=tuple(results.files.read_runs()["algo"].unique()),
    )
    return options, appearance


def _parse_keys(keys: Sequence[str] | str | None) -> list[str] | None:
    if keys is None:
        return None
    return [key for key in (keys.split(",") if isinstance(keys, str) else keys) if key]


def _parse_pair(name: str, value: Any, separator: str, expected_format: str) -> Any:
    """Return the two numbers of `value`, with None for an empty one; None if `value` is None."""
    if value is None:
        return None
    try:
        items = value.split(separator) if isinstance(value, str) else value
        first, second = (None if item in (None, "") else float(item) for item in items)
    except TypeError, ValueError:
        raise InputError(f"{name}={value}; expected {expected_format}.") from None
    return first, second
