"""Heat maps of a dense grid, from the rows of `Results.means`."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import AxesImage

from bellmark.runner.config import catalog
from bellmark.runner.figures import labels
from bellmark.runner.figures.curves import broadcast_unused_keys, iter_groups
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_MAX_TICKS = 6


class _GridSlice(NamedTuple):
    """The `cells` along keys `x` and `y`, with the other keys fixed at those of `best_cell`."""

    cells: pd.DataFrame
    x: str
    y: str
    title: str
    best_cell: pd.Series[Any]


def find_best_cell(cells: pd.DataFrame) -> pd.Series[Any]:
    """Return the row with the highest finite `mean`; the lowest for a `better: lower` metric.

    Raises `MissingResultsError` if no `mean` is finite.
    """
    finite_cells = cells[np.isfinite(cells["mean"])]
    if finite_cells.empty:
        raise MissingResultsError(
            f"All {len(cells):,} cells diverged; expected at least one finite mean."
        )
    means = finite_cells["mean"].to_numpy()
    index = means.argmin() if _get_metadata(cells).get("better") == "lower" else means.argmax()
    best_cell: pd.Series[Any] = finite_cells.iloc[int(index)]
    return best_cell


def plot_heat_maps(
    cells: pd.DataFrame,
    keys: list[str],
    panel: list[str] | None = None,
    log: bool | None = None,
    label: str | None = None,
) -> PanelFigure:
    """Return a figure with a heat map of `mean` per pair of `keys` and per value of `panel`.

    Each map is the slice through the best cell. `log` selects a logarithmic colour scale; the
    default is the metric's `scale`. Raises `MissingResultsError` if several runs share a cell.
    """
    metadata = _get_metadata(cells)
    is_ranked = bool(metadata.get("better"))
    label = label or labels.format_metric_label(cells["metric"].iloc[0], cells["family"].iloc[0])
    cells = broadcast_unused_keys(cells, keys, [*keys, *(panel or [])])
    slices = list(_iter_slices(cells, keys, panel or []))
    means = np.concatenate([grid_slice.cells["mean"] for grid_slice in slices])
    finite_means = means[np.isfinite(means)]
    if log is None:
        log = metadata.get("scale") == "log"
    norm_type = LogNorm if log and finite_means.min() > 0 else Normalize
    norm = norm_type(finite_means.min(), finite_means.max())
    figure = PanelFigure(len(slices), panel_size=(3.5, 3.0) if len(slices) > 1 else None)
    for axes, grid_slice in zip(figure.panels, slices, strict=True):
        image = _draw_heat_map(axes, grid_slice, norm, mark_best=is_ranked)
    figure.colorbar(image, ax=figure.panels, label=label)
    figure.record_sample_sizes(
        "Each cell is the mean of {count} {unit} at the last step.", cells["seeds"]
    )
    if finite_means.size < means.size:
        figure.captions.append("× marks a cell where a seed diverged.")
    if is_ranked:
        figure.captions.append("☆ marks the best cell.")
    return figure


def _get_metadata(cells: pd.DataFrame) -> dict[str, Any]:
    return catalog.get_metric_metadata(cells["metric"].iloc[0], cells["family"].iloc[0])


def _iter_slices(cells: pd.DataFrame, keys: list[str], panel: list[str]) -> Iterator[_GridSlice]:
    for values, panel_cells in iter_groups(cells, panel):
        best_cell = find_best_cell(panel_cells if np.isfinite(panel_cells["mean"]).any() else cells)
        for x, y in itertools.combinations(keys, 2):
            fixed_keys = [key for key in keys if key not in (x, y)]
            fixed_values = best_cell[fixed_keys]
            mask = (panel_cells[fixed_keys].fillna(np.inf) == fixed_values.fillna(np.inf)).all(
                axis=1
            )
            title = labels.format_setting_label([*panel, *fixed_keys], [*values, *fixed_values])
            yield _GridSlice(cells=panel_cells[mask], x=x, y=y, title=title, best_cell=best_cell)


def _draw_heat_map(
    axes: Axes, grid_slice: _GridSlice, norm: Normalize, *, mark_best: bool
) -> AxesImage:
    """Draw cells of equal size, whatever the spacing of the keys' values."""
    cells, x, y, title, best_cell = grid_slice
    if cells.duplicated([x, y]).any():
        raise MissingResultsError(
            f"One cell of {x} and {y} has several runs; expected one. Add the keys that "
            "distinguish them to --panel."
        )
    grid = cells.pivot(index=y, columns=x, values="mean")
    colour_map = matplotlib.colormaps[matplotlib.rcParams["image.cmap"]].with_extremes(bad="0.88")
    image = axes.imshow(grid, colour_map, norm, aspect="auto", origin="lower", interpolation="none")
    diverged_rows, diverged_columns = np.nonzero(np.isinf(grid.to_numpy()))
    axes.plot(diverged_columns, diverged_rows, "x", color="0.2")
    if mark_best:
        column = grid.columns.get_indexer(pd.Index([best_cell[x]]))
        row = grid.index.get_indexer(pd.Index([best_cell[y]]))
        axes.plot(column, row, "*", markersize=10, markerfacecolor="white", markeredgecolor="black")
    for axis, key, values in ((axes.xaxis, x, grid.columns), (axes.yaxis, y, grid.index)):
        stride = math.ceil(len(values) / _MAX_TICKS)
        tick_labels = [labels.format_value_label(key, value) for value in values[::stride]]
        axis.set_ticks(range(0, len(values), stride), tick_labels)
        axis.set_label_text(labels.format_key_label(key, cells["family"].iloc[0]))
    axes.grid(False)
    axes.set_title(title)
    return image
