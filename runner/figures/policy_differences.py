"""A forest plot of each policy's difference from the baseline, with the warnings of each row."""

import textwrap

import numpy as np
import pandas as pd

from bellmark.envs.arrays import Floats
from bellmark.runner.analysis.policy_ranking import BASELINE_VERDICT, format_row_label
from bellmark.runner.figures import palette
from bellmark.runner.figures.labels import escape_mathtext
from bellmark.runner.figures.panel_figure import PanelFigure

MAX_ROWS = 48
_LINE_INCHES = 0.125
_LABEL_WIDTH, _WARNING_WIDTH = 44, 58  # in characters
#: An interval that extends this many times further than the typical one is cut off.
_MAX_EXTENT_RATIO = 4
_VERDICT_COLOURS = {"better": palette.PALETTE[0], "worse": palette.PALETTE[1]}
_NEUTRAL_COLOUR = "0.35"


def plot_policy_differences(table: pd.DataFrame, caption: str) -> PanelFigure:
    """Return a figure of the first `MAX_ROWS` rows of `table`, the result of `rank_policies`."""
    rows = table.head(MAX_ROWS).to_dict("records")
    labels = [textwrap.fill(format_row_label(row), _LABEL_WIDTH) for row in rows]
    warnings = [_summarise_warnings(row["warnings"]) for row in rows]
    line_counts = [
        max(text.count("\n") + 1 for text in texts) for texts in zip(labels, warnings, strict=True)
    ]
    heights = np.array(line_counts) + 1.3
    positions = np.cumsum(heights) - heights / 2
    width = 4.4 + 0.065 * _count_columns(labels) + 0.052 * _count_columns(warnings)
    figure = PanelFigure(panel_size=(width, 0.7 + _LINE_INCHES * heights.sum()))
    (axes,) = figure.panels

    left, right = _choose_limits(table.head(MAX_ROWS))
    axes.axvline(0, color="black", linewidth=0.8)
    for row, position in zip(rows, positions, strict=True):
        colour = _VERDICT_COLOURS.get(row["verdict"], _NEUTRAL_COLOUR)
        limits = row["difference_ci_low"], row["difference_ci_high"]
        axes.plot(np.clip(limits, left, right), [position] * 2, color=colour, linewidth=2)
        if limits[0] < left:
            axes.plot(left, position, "<", color=colour, clip_on=False)
        if limits[1] > right:
            axes.plot(right, position, ">", color=colour, clip_on=False)
        fill = "white" if row["warnings"] else colour
        axes.plot(row["difference"], position, "o", color=colour, mfc=fill, markersize=6)
        if np.isnan(row["difference"]):
            axes.annotate("no estimate", (0, position), (4, 0), textcoords="offset points")
    baseline = table["policy"][table["verdict"] == BASELINE_VERDICT].iloc[0]
    axes.set(xlim=(left, right), ylim=(heights.sum(), 0))
    axes.set_xlabel(escape_mathtext(f"Value minus that of {baseline}"))
    axes.set_yticks(positions, list(map(escape_mathtext, labels)))

    figure.captions += [caption, "Blue is better than the baseline, orange worse, grey unclear."]
    if any(warnings):
        warning_axis = axes.secondary_yaxis("right")
        warning_axis.set_yticks(positions, list(map(escape_mathtext, warnings)), fontsize=7)
        warning_axis.tick_params(length=0, pad=8)
        warning_axis.spines["right"].set_visible(False)
        figure.captions.append("A hollow dot has warnings, whose full text is in compare.csv.")
    if len(table) > MAX_ROWS:
        figure.captions.append(f"These are the first {MAX_ROWS} of {len(table):,} rows.")
    return figure


def _summarise_warnings(warnings: str) -> str:
    """Return the first sentence of each line of `warnings`, wrapped."""
    sentences = (line.partition(". ")[0].removesuffix(".") + "." for line in warnings.splitlines())
    return "\n".join(textwrap.fill(sentence, _WARNING_WIDTH) for sentence in sentences)


def _count_columns(texts: list[str]) -> int:
    return max(len(line) for text in texts for line in text.split("\n"))


def _choose_limits(table: pd.DataFrame) -> tuple[float, float]:
    """Return limits that contain 0, every estimate, and the intervals of typical extent."""
    differences = _select_finite(table["difference"].to_numpy())
    bounds = table[["difference_ci_low", "difference_ci_high"]].to_numpy()
    extents = _select_finite(np.abs(bounds).max(axis=1))
    extents = extents[extents > 0]
    typical_extent = np.quantile(extents, 0.5, method="lower") if extents.size else 0.0
    max_extent = _MAX_EXTENT_RATIO * max(typical_extent, np.abs(differences).max(initial=0))
    values = np.concatenate([[0.0], differences, bounds[np.abs(bounds) <= max_extent]])
    padding = 0.08 * np.ptp(values) or 1.0
    return values.min() - padding, values.max() + padding


def _select_finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]
