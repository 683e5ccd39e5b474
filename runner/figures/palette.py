"""Colours, dashes and markers of the curves in a figure."""

import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import matplotlib
import numpy as np

from bellmark.runner.config import catalog
from bellmark.runner.figures.style import get_appearance

#: Okabe and Ito's colours, then Paul Tol's: both sets suit colour-blind readers.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#888888", "#44AA99", "#661100"),
    *("#117733", "#AA4499", "#CC6677", "#6699CC"),
)
#: No built-in has one of these, so a user's algorithm never changes colour to avoid one.
USER_PALETTE = ("#000000", "#E6002E", "#7A1FFF", "#8C564B", "#FF2FB9", "#4DB300", "#004D4D")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">", "p", "d", "h", "x", "+", "1")
_MAX_DISTINCT_VALUES = 12


def assign_algorithm_styles(names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the line properties of each algorithm in `names`.

    Colour and marker depend on the name alone: on the `colour` of a built-in's YAML, and on a hash
    of a user's file name. A style's own cycle is used in the appearance's order.
    """
    appearance = get_appearance()
    styles = []
    order = [*appearance.algorithm_order, *names]
    for name in names:
        if entry := catalog.load_entry("algo", name):
            colour, marker = PALETTE[entry["colour"]], MARKERS[entry["colour"]]
        else:
            checksum = zlib.crc32(PurePath(name).name.encode(errors="replace"))
            colour = USER_PALETTE[checksum % len(USER_PALETTE)]
            marker = MARKERS[checksum % len(MARKERS)]
        style = {"color": colour, "marker": marker} | _get_cycle_entry(order.index(name))
        styles.append(style | {"color": appearance.colours.get(name, style["color"])})
    return styles


def assign_styles(key: str, values: Sequence[Any]) -> list[dict[str, Any]]:
    """Return line properties for each of the `values` of `key`. Over 3 numbers use a colour map."""
    if key == "algo":
        return assign_algorithm_styles(values)
    is_numeric = all(isinstance(value, int | float | np.number) for value in values)
    colours: Sequence[Any] = PALETTE
    if (is_numeric and len(values) > 3) or len(values) > _MAX_DISTINCT_VALUES:
        colour_map = matplotlib.colormaps[matplotlib.rcParams["image.cmap"]]
        colours = list(map(tuple, colour_map(np.linspace(0, 0.88, len(values)))))
    return [
        {"color": colours[index], "marker": MARKERS[index % len(MARKERS)]} | _get_cycle_entry(index)
        for index in range(len(values))
    ]


def _get_cycle_entry(index: int) -> dict[str, Any]:
    cycle = get_appearance().cycle
    return cycle[index % len(cycle)] if cycle else {}
