"""Drawing the default figure of any set of runs, in the layout that `auto_layout` chooses."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.bounds import find_bounds
from bellmark.runner.analysis.interval_metrics import load_interval_metrics
from bellmark.runner.analysis.results import Results, select_last_step
from bellmark.runner.analysis.swept_keys import INSTANCE_KEY
from bellmark.runner.config import catalog
from bellmark.runner.figures.auto_layout import (
    CurveLayout,
    HeatMapLayout,
    PlotOptions,
    choose_layout,
)
from bellmark.runner.figures.curves import broadcast_unused_keys, plot_curves
from bellmark.runner.figures.heat_maps import plot_heat_maps
from bellmark.runner.figures.intervals import REFERENCE_LABEL, plot_intervals
from bellmark.runner.figures.labels import format_metric_label
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_MAX_INTERVAL_ROWS = 48
_DIVISORS = {"sqrt": np.sqrt, "log": np.log, "step": np.positive}


def plot_auto(results: Results, options: PlotOptions) -> tuple[str, PanelFigure]:
    """Return the plotted metric and the figure of `results`, which belong to one family.

    Raises `InputError` if `options` names an unknown key, and `MissingResultsError` if the metric
    is absent or the runs do not fit in one figure.
    """
    options = _resolve_keys(options, results)
    main_metric, recorded_metrics = results.choose_main_metric(), results.metrics
    interval = load_interval_metrics(results.family)
    if (
        interval
        and interval.low in recorded_metrics
        and options == PlotOptions()
        and len(results.runs) <= _MAX_INTERVAL_ROWS
        and not results.has_instance_sample
    ):
        return interval.centre, plot_intervals(results, interval)

    metric = options.metric or main_metric
    unassigned_keys = [key for key in results.swept_keys if key not in options.assigned_keys]
    is_pooled = results.has_instance_sample and INSTANCE_KEY in unassigned_keys
    if is_pooled:
        unassigned_keys.remove(INSTANCE_KEY)
    keys = [key for key in (*options.assigned_keys, *unassigned_keys) if key != "step"]
    rows = _mask_diverged(results.metric(metric, keys))
    rows = rows.assign(is_cumulative=_is_cumulative(rows))
    bounds = find_bounds(results, rows) if options.bound else None
    if bounds:
        rows = rows.assign(bound=bounds.values)
    if options.divide_by:
        rows = _divide_by_step(rows, options.divide_by)
    if is_pooled:
        rows = results.average_by_instance(rows)
    label = format_metric_label(metric, results.family, options.divide_by)

    layout = choose_layout(rows, options, unassigned_keys)
    if isinstance(layout, HeatMapLayout):
        figure = _plot_heat_map_layout(rows, layout, options, label)
        if bounds:
            figure.warnings.append("A heat map shows no bound: set --x and --group for curves.")
    else:
        figure = _plot_curve_layout(rows, layout, options, label)
        if bounds:
            figure.warnings += bounds.warnings
            if bounds.values.notna().any():
                suffix = ", with unknown constants set to 1" if bounds.is_up_to_constants else ""
                figure.captions.append(f"Dotted lines are the theory's upper bounds{suffix}.")
        has_reference = (
            interval and interval.reference in recorded_metrics and not options.divide_by
        )
        if interval and metric == interval.centre and has_reference:
            _draw_reference(figure, results.means(interval.reference, []))
    if is_pooled:
        figure.sample_unit = f"instances ({INSTANCE_KEY}), each averaged over its seeds"
    return metric, figure


def _resolve_keys(options: PlotOptions, results: Results) -> PlotOptions:
    def resolve_key(raw_key: str, *extra_choices: str) -> str:
        key = results.resolve_alias(raw_key)
        choices = [*results.keys, *extra_choices]
        if key not in choices:
            raise InputError(
                f"These runs have no key {raw_key}; try {catalog.find_closest_match(key, choices)}."
            )
        return key

    if options.y and options.x in (None, "step", options.y):
        raise InputError(
            f"--y {options.y} draws a heat map of two config keys: name the other one with --x."
        )
    return replace(
        options,
        x=options.x and resolve_key(options.x, "step"),
        y=options.y and resolve_key(options.y),
        group=options.group and list(map(resolve_key, options.group)),
        panel=options.panel and list(map(resolve_key, options.panel)),
    )


def _is_cumulative(rows: pd.DataFrame) -> bool:
    """Return whether the metric of `rows` has several steps, and never decreases in any seed."""
    increments = rows.groupby(["run", "seed"], dropna=False, observed=True)["value"].diff().dropna()
    return bool((increments >= 0).all() and (increments > 0).any())


def _divide_by_step(rows: pd.DataFrame, function_name: str) -> pd.DataFrame:
    """Return `rows` divided by a function of their step, where that function is positive."""
    rows = rows[rows["step"] > (1 if function_name == "log" else 0)]
    if rows.empty:
        raise MissingResultsError(
            f"divide_by={function_name} is zero at every recorded step; expected a longer run."
        )
    divisors = _DIVISORS[function_name](rows["step"])
    columns = rows.columns.intersection(["value", "ci_low", "ci_high", "bound"])
    return rows.assign(**{column: rows[column] / divisors for column in columns})


def _mask_diverged(rows: pd.DataFrame) -> pd.DataFrame:
    """Replace the large values of diverging runs by infinity, so that they do not set the scale."""
    magnitudes = rows["value"].abs()
    run_maxima = magnitudes.groupby(rows["run"], observed=True).transform("max")
    is_diverged = run_maxima > max(1e12, 1e9 * run_maxima.min())
    is_off_scale = magnitudes > 100 * run_maxima[~is_diverged].max()
    return rows.assign(value=rows["value"].mask(is_diverged & is_off_scale, np.inf))


def _plot_heat_map_layout(
    rows: pd.DataFrame, layout: HeatMapLayout, options: PlotOptions, label: str
) -> PanelFigure:
    rows = select_last_step(rows)
    values = rows.groupby("run", observed=True)["value"]
    seed_counts = rows.get("seeds", pd.Series(np.nan, rows.index)).fillna(values.transform("count"))
    cells = rows.assign(mean=values.transform("mean"), seeds=seed_counts.astype(int))
    log = None if options.log is None else bool(options.log)
    return plot_heat_maps(cells.drop_duplicates("run"), layout.keys, layout.panel, log, label)


def _plot_curve_layout(
    rows: pd.DataFrame, layout: CurveLayout, options: PlotOptions, label: str
) -> PanelFigure:
    if layout.x != "step":
        rows = select_last_step(rows)
    return plot_curves(
        broadcast_unused_keys(
            rows, layout.broadcast_keys, [*layout.group, *layout.panel, layout.x]
        ),
        panel=layout.panel,
        share_y=not any(key.startswith("env") for key in layout.panel),
        x=layout.x,
        group=layout.group,
        band=options.band,
        log=options.log,
        ylabel=label,
    )


def _draw_reference(figure: PanelFigure, means: pd.DataFrame) -> None:
    """Draw the exact value in every panel, if all the runs have the same one."""
    values = means["mean"].round(10).unique()
    if len(values) == 1:
        for axes in figure.panels:
            axes.axhline(values[0], color="black", linestyle="--", lw=0.8, label=REFERENCE_LABEL)
