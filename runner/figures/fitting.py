"""Adjustments that keep text from overlapping in a figure whose layout has been computed."""

import itertools
import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

_MAX_LABEL_LINES = 3
_MIN_FONT_POINTS = 6
_HEADROOM_STEP, _MAX_HEADROOM_STEPS = 0.08, 8


def wrap_text(text: Text, max_pixels: float, max_lines: float = math.inf) -> None:
    """Break `text` at spaces until it is at most `max_pixels` long, or has `max_lines`."""
    content = text.get_text()
    if any(" " in formula for formula in content.replace(r"\$", "").split("$")[1::2]):
        return  # A line break within mathtext would end it.
    width = max(map(len, content.split("\n")))
    while width > 1 and _measure_length(text) > max_pixels:
        width -= 1
        lines = textwrap.wrap(content, width, break_long_words=False, break_on_hyphens=False)
        if len(lines) > max_lines:
            return
        text.set_text("\n".join(lines))


def fit_label(label: Text, max_pixels: float) -> None:
    """Wrap `label`, and reduce its font if it is still longer than `max_pixels`."""
    wrap_text(label, max_pixels, _MAX_LABEL_LINES)
    if (length := _measure_length(label)) > max_pixels:
        points = float(label.get_fontsize())
        label.set_fontsize(max(min(points, _MIN_FONT_POINTS), points * max_pixels / length))


def thin_x_ticks(axes: Axes) -> None:
    """Reduce the number of automatic ticks on the x axis until their labels are apart."""
    if not isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
        return
    for bin_count in (4, 3, 2, 1):
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        if all(right.x0 - left.x1 > left.height / 3 for left, right in itertools.pairwise(boxes)):
            return
        locator.set_params(nbins=bin_count)


def align_titles(panels: list[Axes]) -> None:
    """Raise every title above the power of ten that one of the `panels` shows over its y axis."""
    for offset_text in (axes.yaxis.get_offset_text() for axes in panels):
        if offset_text.get_text():
            for axes in panels:
                pad = 1.5 * float(offset_text.get_fontsize()) + 2
                axes.set_title(axes.get_title(), fontsize=axes.title.get_fontsize(), y=1, pad=pad)
            return


def add_headroom(axes: Axes, legend: Legend) -> None:
    """Raise the upper limit of `axes` until `legend` covers no curve. Keep it if that fails."""
    original_limits = axes.get_ylim()
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(np.array(original_limits))
    for index in range(_MAX_HEADROOM_STEPS + 1):
        top = high + index * _HEADROOM_STEP * (high - low)
        axes.set_ylim(*scale.inverted().transform(np.array([low, top])))
        box = legend.get_window_extent()
        paths = (line.get_transform().transform_path(line.get_path()) for line in axes.lines)
        if not any(len(path) and path.intersects_bbox(box, filled=False) for path in paths):
            return
    axes.set_ylim(original_limits)


def _measure_length(text: Text) -> float:
    box = text.get_window_extent()
    return box.height if text.get_rotation() == 90 else box.width
