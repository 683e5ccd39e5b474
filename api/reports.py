"""Comparisons and figures of results, from Python."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis import comparison
from bellmark.runner.analysis.loading import (
    ResultsSource,
    filter_results,
    resolve_results,
    select_baseline,
)
from bellmark.runner.analysis.results import Results
from bellmark.runner.reporting import terminal
lazy from bellmark.runner.figures.auto_plot import plot_auto
lazy from bellmark.runner.figures.plot_request import build_plot_request
lazy from bellmark.runner.figures.q_values import TABLE_NAME, iter_q_value_figures
lazy from bellmark.runner.figures.style import apply_appearance


def compare(
    results: ResultsSource,
    metric: str | None = None,
    baseline: Results | pd.DataFrame | str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Return the rows of compare.csv: a paired difference for each pair of comparable runs.

    `results` is what `run` or `load` returns, or a results directory. `metric` is compared at the
    last step. `baseline` is a selection of `results`, an algorithm's name or `KEY=VALUE`. `level`
    is the simultaneous confidence level. Raises `InputError` if there is nothing to compare.
    """
    results = resolve_results(results)
    if isinstance(baseline, str):
        baseline = select_baseline(results, baseline)
    baseline_results = None if baseline is None else resolve_results(baseline)
    return comparison.compare(results, metric, baseline_results, level)


def plot(
    results: ResultsSource,
    metric: str | None = None,
    *,
    where: Mapping[str, Any] | Sequence[str] | str = (),
    x: str | None = None,
    y: str | None = None,
    group: Sequence[str] | str | None = None,
    panel: Sequence[str] | str | None = None,
    log: str | None = None,
    band: str = "t",
    divide_by: str | None = None,
    bound: bool = False,
    style: str | os.PathLike[str] | None = None,
    size: tuple[float, float] | str | None = None,
    label: Mapping[str, str] | Sequence[str] | str = (),
    colour: Mapping[str, Any] | Sequence[str] | str = (),
    legend: str | None = None,
    xlim: tuple[float | None, float | None] | str | None = None,
    ylim: tuple[float | None, float | None] | str | None = None,
    no_caption: bool = False,
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> Figure:
    """Return the Matplotlib figure that `bellmark plot` draws with these flags.

    `results` is what `run` or `load` returns, or a results directory. A keyword takes its flag's
    text, or a tuple, list or mapping. Files are written only with `output`, a directory. Raises
    `InputError` for an invalid keyword, or if the runs need several figures.
    """
    results = resolve_results(results)
    if isinstance(where, Mapping):
        results = results.where(where)
    else:
        results = filter_results(results, [where] if isinstance(where, str) else list(where))
    options, appearance = build_plot_request(
        results,
        metric=metric,
        x=x,
        y=y,
        group=group,
        panel=panel,
        log=log,
        band=band,
        divide_by=divide_by,
        bound=bound,
        style=style,
        size=size,
        label=label,
        colour=colour,
        legend=legend,
        xlim=xlim,
        ylim=ylim,
        no_caption=no_caption,
    )
    with apply_appearance(appearance):
        if metric == TABLE_NAME:
            figures = [(metric, figure) for _, figure in iter_q_value_figures(results)]
        else:
            figures = [plot_auto(runs, options) for runs in results.split_by_family(metric)]
        if len(figures) > 1:
            raise InputError(
                "These runs need several figures, one for each family or each table of values; "
                "expected one. Select its runs with where=."
            )
        ((default_name, figure),) = figures
        if output is None:
            figure.finalize()
        else:
            figure.save(Path(output).expanduser() / (name or default_name).replace("/", "_"))
    for warning in (*terminal.format_unfinished_runs(results), *figure.warnings):
        print(warning, file=sys.stderr)
    return figure
