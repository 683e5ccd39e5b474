"""A forest plot: each estimator's estimate and interval, and the exact value if it is known."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bellmark.envs.arrays import Floats
from bellmark.runner.analysis.interval_metrics import IntervalMetrics
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures import labels, palette
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.figures.style import get_appearance

REFERENCE_LABEL = "Exact value"


def plot_intervals(results: Results, metrics: IntervalMetrics) -> PanelFigure:
    """Return a figure with a row per finished run of `results`, which must have at least one.

    A row shows the means of `metrics` over seeds, and a tick for each seed's estimate.
    """
    keys = list(dict.fromkeys(["algo", *results.swept_keys]))
    summary = results.summary
    runs = results.runs[results.runs["run"].isin(summary["run"])]
    columns = [metrics.centre, metrics.low, metrics.high, metrics.reference, metrics.annotation]
    means = summary.pivot(index="run", columns="metric", values="mean").reindex(columns=columns)
    means = means.loc[runs["run"]]
    centres, lows, highs, references, annotations = (means[column] for column in columns)
    row_labels = [
        labels.format_setting_label(keys, values) for values in runs[keys].itertuples(index=False)
    ]
    figure = PanelFigure(
        panel_size=(4.6 + 0.07 * max(map(len, row_labels)), 1.1 + 0.27 * len(runs))
    )
    (axes,) = figure.panels
    positions = np.arange(len(runs))
    names = runs["algo"].unique().tolist()
    styles = dict(zip(names, palette.assign_algorithm_styles(names), strict=True))
    colours = [styles[name]["color"] for name in runs["algo"]]
    axes.scatter(centres, positions, color=colours, zorder=3)
    _draw_bars(axes, lows.to_numpy(), highs.to_numpy(), colours)
    seed_count = int(summary["seeds"].max())
    if seed_count > 1 and metrics.centre in results.metrics:
        seed_rows = results.final(metrics.centre, []).dropna(subset="seed")
        tick_positions = means.index.get_indexer(pd.Index(seed_rows["run"])) + 0.28
        axes.scatter(
            seed_rows["value"], tick_positions, s=14, marker="|", color="0.5", linewidths=0.6
        )
    if references.nunique() == 1:
        axes.axvline(references.max(), color="black", linestyle="--", label=REFERENCE_LABEL)
    elif references.notna().any():
        axes.scatter(references, positions, 150, "black", marker="|", label=REFERENCE_LABEL)
    axes.set_yticks(positions, row_labels)
    axes.set_ylim(len(runs) - 0.4, -0.6)
    default_label = "Value of the target policy"
    axes.set_xlabel(
        labels.escape_mathtext(get_appearance().labels.get(metrics.centre, default_label))
    )
    if annotations.notna().any():
        right_axis = axes.secondary_yaxis("right")
        percentages = ["" if np.isnan(fraction) else f"{fraction:.1%}" for fraction in annotations]
        right_axis.set_yticks(positions, percentages)
        right_axis.set_ylabel("Uncovered\ntarget mass")
    figure.captions.append(_format_caption(runs, seed_count))
    if centres.isna().any():
        figure.captions.append("A bar with no dot bounds a value that the log does not identify.")
    if np.isinf([lows, highs]).any():
        figure.captions.append("An arrow marks an infinite limit.")
    return figure


def _draw_bars(axes: Axes, lows: Floats, highs: Floats, colours: list[str]) -> None:
    """Draw an interval on each row. An infinite limit ends in an arrow beyond all finite ones."""
    limits = np.concatenate([lows, highs])
    finite = limits[np.isfinite(limits)] if np.isfinite(limits).any() else np.zeros(1)
    margin = 0.15 * (np.ptp(finite) or 1.0)
    left, right = finite.min() - margin, finite.max() + margin
    positions = np.arange(lows.size)
    starts, ends = np.clip([lows, highs], left, right)
    axes.hlines(positions, starts, ends, colors=colours, linewidth=2)
    for values, edge, marker in ((lows, left, "<"), (highs, right, ">")):
        for position in np.flatnonzero(np.isinf(values)):
            axes.plot(edge, position, marker=marker, color=colours[position])


def _format_caption(runs: pd.DataFrame, seed_count: int) -> str:
    levels = 1 - runs["delta"].dropna().unique() if "delta" in runs else []
    interval = f"{levels[0] * 100:g}% interval" if len(levels) == 1 else "interval"
    if seed_count == 1:
        return f"Each estimator's estimate and {interval}, from one log."
    return f"Mean estimate and mean {interval} over {seed_count} seeds; ticks are single estimates."
