"""Curves with bands over seeds, from the rows of `Results.metric` or `Results.final`.

To plot a derived quantity, replace `value` with `rows.assign(value=...)`. To group by custom text,
add a column and pass its name as a `labels.LabelColumn`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.config import catalog
from bellmark.runner.figures import labels, palette
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.figures.style import get_appearance
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.statistics import compute_t_half_width

Band = Literal["t", "se", "percentile", "none"]
Keys = str | Sequence[str]

_BAND_CAPTIONS = {
    "t": "Mean of {count} {unit}, with 95% Student-t intervals.",
    "se": "Mean of {count} {unit}, ± one standard error.",
    "percentile": "Median of {count} {unit}, with 10th to 90th percentiles.",
    "none": "Mean of {count} {unit}.",
}
_MAX_MARKED_POINTS = 15
#: The number of markers on a longer curve.
_MARKER_COUNT = 6
BOUND_LABEL = "Upper bound"
_MAX_PANEL_COLUMNS = 6


def plot_curves(
    rows: pd.DataFrame, *, panel: Keys = (), share_y: bool = True, **options: Any
) -> PanelFigure:
    """Return a figure of `rows`, with a panel for each value of the `panel` keys.

    `options` are passed to `draw_curves`.
    """
    keys = _to_key_list(panel)
    groups = list(iter_groups(rows, keys))
    column_count = min(rows[keys[-1]].nunique(), _MAX_PANEL_COLUMNS) if len(keys) > 1 else None
    figure = PanelFigure(len(groups), column_count, share_y=share_y)
    for index, (axes, (values, panel_rows)) in enumerate(zip(figure.panels, groups, strict=True)):
        draw_curves(axes, panel_rows, all_rows=rows, **options)
        if keys:
            axes.set_title(labels.format_setting_label(keys, values))
        if index % figure.column_count:
            axes.set_ylabel("")
    return figure


def draw_curves(
    axes: Axes,
    rows: pd.DataFrame,
    *,
    x: str = "step",
    group: Keys = (),
    band: Band = "t",
    log: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    all_rows: pd.DataFrame | None = None,
) -> None:
    """Draw `value` against column `x` on `axes` of a `PanelFigure`, a curve per value of `group`.

    The first key of `group` sets colour and marker, and the others the dashes. Styles and scales
    are computed from `all_rows` (default `rows`), so that they match across panels. `log` is "",
    "x", "y" or "xy"; the default depends on the metric's `scale` and on the spacing of `x`. A
    column `bound` is drawn as a dotted line beside each curve.

    Raises `MissingResultsError` if a curve has several runs at one `x`, or if `band` is
    "percentile" and the runs have keep=summary.
    """
    figure = cast(PanelFigure, axes.get_figure(root=True))
    keys = _to_key_list(group)
    family, metric = rows["family"].iloc[0], rows["metric"].iloc[0]
    all_rows = rows if all_rows is None else all_rows
    styles = _assign_styles(all_rows, keys)
    ticks = np.asarray(all_rows[x].dropna().unique())
    metadata = catalog.get_metric_metadata(metric, family)
    if log is None:
        log = _choose_log_axes(all_rows, ticks, metadata)
    min_value, max_value = _find_value_range(all_rows, metadata)
    reaches_zero = has_bound = False
    for values, curve_rows in iter_groups(rows, keys):
        points = _compute_band(curve_rows, x, band)
        points[["low", "high"]] = points[["low", "high"]].clip(min_value, max_value)
        reaches_zero |= bool((points["low"] <= 0).any())
        figure.record_sample_sizes(_BAND_CAPTIONS[band], points["seeds"])
        if not np.isfinite(points["centre"]).all():
            figure.captions.append("A curve breaks off where a seed diverged.")
        label = labels.format_setting_label(keys, values)
        style: dict[str, Any] = styles[label] | {"label": label or None}
        # Staggered, so that coinciding curves show every marker.
        stagger = (list(styles).index(label) + 0.5) / len(styles)
        if points.index.hasnans and len(points) > 1:  # Null is a value, but has no position.
            null_label = ", ".join(filter(None, [label, labels.format_value_label(x, None)]))
            null_style: dict[str, Any] = {"label": null_label, "linestyle": "--", "marker": ""}
            axes.axhline(points.loc[points.index.isna(), "centre"].iloc[0], **style | null_style)
            points, curve_rows = points[points.index.notna()], curve_rows.dropna(subset=x)
        positions: Any = points.index
        if points.index.isna().all():  # This algorithm has no parameter `x`.
            axes.axhline(points["centre"].iloc[0], **style)
        elif _is_numeric(ticks):
            style["markevery"] = _choose_marked_indices(positions.to_numpy(), stagger, "x" in log)
            _draw_line_with_band(axes, points, style)
        else:
            positions = pd.Index(ticks).get_indexer(points.index) + 0.5 * (stagger - 0.5)
            style["linestyle"] = ""
            axes.plot(positions, points["centre"], **style)
            axes.vlines(positions, points["low"], points["high"], color=style["color"])
        if "bound" in curve_rows and curve_rows["bound"].notna().any():
            has_bound = True
            bounds = curve_rows.groupby(x, dropna=False, observed=True)["bound"].mean()
            _draw_bound(axes, positions, bounds, style)
    if has_bound:
        axes.plot([], [], ":", color=axes.xaxis.label.get_color(), label=BOUND_LABEL)
    if reaches_zero and "y" in log:
        figure.captions.append("What falls off the log scale reaches zero.")
    _set_scales(axes, log, ticks, x)
    axes.set_xlabel(xlabel or labels.format_key_label(x, family))
    axes.set_ylabel(
        labels.wrap_label(ylabel) if ylabel else labels.format_metric_label(metric, family)
    )


def iter_groups(
    rows: pd.DataFrame, keys: list[str]
) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    """Yield each combination of values of `keys` with its `rows`, in order of first appearance."""
    if keys:
        yield from rows.groupby(keys, sort=False, dropna=False, observed=True)
    else:
        yield (), rows


def broadcast_unused_keys(rows: pd.DataFrame, keys: list[str], run_keys: list[str]) -> pd.DataFrame:
    """Return `rows`, with each row in which one of `keys` is unset repeated at all its values.

    If a row with the same other `run_keys` sets that key, null is one of its swept values, and the
    row is not repeated.
    """
    for key in keys:
        unset_mask = rows[key].isna()
        if other_keys := [name for name in run_keys if name != key]:
            groups = rows.groupby(other_keys, dropna=False, observed=True)[key]
            unset_mask &= groups.transform("count") == 0
        if unset_mask.any() and not unset_mask.all():
            key_values = rows.loc[~unset_mask, [key]].drop_duplicates()
            copies = rows[unset_mask].drop(columns=key).merge(key_values, "cross")
            rows = pd.concat([rows[~unset_mask], copies], ignore_index=True)
    return rows


def _to_key_list(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def _is_numeric(ticks: np.ndarray) -> bool:
    return ticks.dtype.kind in "iuf"


def _assign_styles(rows: pd.DataFrame, keys: list[str]) -> dict[str, dict[str, Any]]:
    """Return line properties by curve label. Curves of one colour or marker differ in dashes."""
    if not keys:
        return {"": palette.assign_styles("algo", [rows["algo"].iloc[0]])[0]}
    settings = [values for values, _ in iter_groups(rows[keys].drop_duplicates(), keys)]
    # Keyed by text, because NaN != NaN.
    hues = {format_config_value(values[0]): values[0] for values in settings}
    hue_styles = dict(zip(hues, palette.assign_styles(keys[0], list(hues.values())), strict=True))
    styles: dict[str, dict[str, Any]] = {}
    for values in settings:
        style = hue_styles[format_config_value(values[0])]
        used_dashes = [
            other["linestyle"]
            for other in styles.values()
            if other["color"] == style["color"] or other["marker"] == style["marker"]
        ]
        candidates = (
            style.get("linestyle", matplotlib.rcParams["lines.linestyle"]),
            *palette.DASHES,
        )
        label = labels.format_setting_label(keys, values)
        if label in styles and get_appearance().labels:
            raise InputError(
                f"Two curves have the label {label}; expected a distinct --label each."
            )
        styles[label] = style | {"linestyle": min(candidates, key=used_dashes.count)}
    return styles


def _find_value_range(rows: pd.DataFrame, metadata: dict[str, Any]) -> tuple[float, float]:
    """Return the range that the metric of `rows` cannot leave, and that therefore limits a band."""
    values = rows["value"]
    if values.min() < -1e-9 * values[np.isfinite(values)].abs().max():
        return -np.inf, np.inf
    is_loss = metadata.get("better") == "lower" or metadata.get("scale") == "log"
    if values.isin([0, 1]).all() and metadata.get("better") == "higher":  # A share of seeds.
        return 0, 1
    is_cumulative = rows["is_cumulative"].all() if "is_cumulative" in rows else False
    return (0 if is_loss or is_cumulative else -np.inf), np.inf


def _compute_band(rows: pd.DataFrame, x: str, band: Band) -> pd.DataFrame:
    """Return the columns `centre, low, high, seeds`, indexed by `x`."""
    if rows.duplicated([x, "seed"]).any():
        raise MissingResultsError(
            f"One curve has several runs at one value of {x}; expected one. Group by the keys "
            "that distinguish them."
        )
    groups = rows.groupby(x, dropna=False, observed=True)
    values = groups["value"]
    with np.errstate(invalid="ignore"):  # The variance is NaN where a seed diverged.
        centre, seed_counts, standard_error = values.mean(), values.count(), values.sem()
        if rows["seed"].isna().all() and "ci_high" in rows:
            if band == "percentile":
                raise MissingResultsError(
                    "--band percentile needs a row per seed, but these runs have keep=summary. "
                    "Choose another band, or run with keep=seeds."
                )
            seed_counts = groups["seeds"].first().astype(int)
            t_quantile = compute_t_half_width(1.0, seed_counts.to_numpy())
            standard_error = (groups["ci_high"].first() - centre) / t_quantile
        if band == "percentile":
            centre, low, high = values.median(), values.quantile(0.1), values.quantile(0.9)
        elif band == "t":
            half_width = compute_t_half_width(standard_error, seed_counts.to_numpy())
            low, high = centre - half_width, centre + half_width
        elif band == "se":
            low, high = centre - standard_error, centre + standard_error
        else:
            low = high = centre
    return pd.DataFrame({"centre": centre, "low": low, "high": high, "seeds": seed_counts})


def _draw_bound(
    axes: Axes, positions: Any, bounds: pd.Series[float], style: dict[str, Any]
) -> None:
    """Draw `bounds` dotted, in the colour of their curve's `style` and with its marker hollow."""
    linestyle = "" if style.get("linestyle") == "" else ":"  # Categories are not joined.
    style = style | {"label": None, "linestyle": linestyle, "markerfacecolor": "none"}
    if bounds.index.isna().all():
        axes.axhline(bounds.iloc[0], **style)
    else:
        axes.plot(positions, bounds, **style)


def _choose_marked_indices(positions: np.ndarray, stagger: float, is_log: bool) -> list[int] | None:
    """Return indices of increasing `positions` that are evenly spaced on the axis; None for all.

    Matplotlib's own spacing allocates memory in proportion to a curve's length outside the limits.
    """
    if len(positions) <= _MAX_MARKED_POINTS:
        return None
    low, high = get_appearance().xlim or (None, None)
    visible = np.clip(positions, low, high).astype(float)
    if is_log and (visible > 0).any():
        visible = np.log(np.maximum(visible, visible[visible > 0].min()))
    fractions = (np.arange(_MARKER_COUNT) + stagger) / _MARKER_COUNT
    targets = visible[0] + fractions * (np.nanmax(visible) - visible[0])
    return sorted(set(map(int, np.searchsorted(visible, targets))))


def _draw_line_with_band(axes: Axes, points: pd.DataFrame, style: dict[str, Any]) -> None:
    axes.plot(points.index, points["centre"], **style)
    axes.fill_between(
        points.index, points["low"], points["high"], color=style["color"], alpha=0.18, linewidth=0
    )


def _choose_log_axes(rows: pd.DataFrame, ticks: np.ndarray, metadata: dict[str, Any]) -> str:
    log = ""
    if _is_numeric(ticks) and ticks.min() > 0 and np.median(ticks) < 0.35 * ticks.max():
        log += "x"
    has_distant_bound = "bound" in rows and rows["bound"].max() > 10 * rows["value"].max()
    if (metadata.get("scale") == "log" or has_distant_bound) and (rows["value"] > 0).any():
        log += "y"
    return log


def _set_scales(axes: Axes, log: str, ticks: np.ndarray, x: str) -> None:
    if not _is_numeric(ticks):
        tick_labels = [labels.format_value_label(x, tick) for tick in ticks]
        is_long = sum(map(len, tick_labels)) > 36
        text_style: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_long else {}
        axes.set_xticks(range(len(ticks)), tick_labels, **text_style)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    elif "x" in log:
        axes.set_xscale("log", nonpositive="mask")
        if len(ticks) <= 7 and 1e-3 <= ticks.min() <= ticks.max() < 1e5:
            axes.set_xticks(ticks, [f"{tick:.5g}" for tick in ticks])
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.tick_params(axis="x", which="minor", bottom=False)
    else:
        axes.locator_params(axis="x", nbins=5, integer=ticks.dtype.kind != "f")
    if "y" in log:
        axes.set_yscale("log")
