"""A `SummaryTable` as text and as LaTeX, with one number format for all its cells."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.analysis.summary_table import SummaryTable
from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.config import catalog
from bellmark.runner.reporting import terminal
from bellmark.runner.reporting.latex import LatexSource, escape_latex, format_latex_table

#: Fixed-point numbers with more digits than this give way to scientific notation.
_MAX_FIXED_DIGITS = 9
_MAX_FIXED_DECIMALS = 5


def format_summary_table(
    table: SummaryTable, labels: Mapping[str, str], decimals: int | None = None
) -> tuple[str, str]:
    """Return `table` for the terminal and for LaTeX, each with its caption.

    `labels` replaces names. `decimals` sets the decimal places, which the data otherwise decide.
    """
    cells = table.cells.assign(margin=table.cells["ci_high"] - table.cells["mean"])
    number_format = _choose_number_format(cells) if decimals is None else f",.{decimals}f"
    row_ids, row_labels = _label_groups(cells, table.row_keys, labels)
    column_ids, column_labels = _label_groups(cells, table.column_keys, labels)
    text_rows = [[label, *["-"] * len(column_labels)] for label in row_labels]
    latex_rows = [[label, *[LatexSource("--")] * len(column_labels)] for label in row_labels]
    records = cells.to_dict("records")
    suffixes = [
        _format_interval(cell, number_format, table.has_estimator_intervals) for cell in records
    ]
    widest_suffixes: dict[int, str] = {}
    for column, suffix in zip(column_ids, suffixes, strict=True):
        widest_suffixes[column] = max(widest_suffixes.get(column, ""), suffix, key=len)
    for row, column, cell, suffix in zip(row_ids, column_ids, records, suffixes, strict=True):
        mean = _format_number(cell["mean"], number_format)
        if not math.isfinite(cell["mean"]):
            mean = terminal.format_infinite_mean(cell["mean"], cell["metric"])
        text_rows[row][column + 1] = mean + suffix + (" *" if cell["best"] else "")
        latex_mean = _convert_numbers_to_latex(mean)
        if cell["best"]:
            latex_mean = rf"\textbf{{{latex_mean}}}"
        # Padding aligns the means of a right-aligned column. A digit is one \enspace wide.
        padding = widest_suffixes[column][3 : 3 + len(widest_suffixes[column]) - len(suffix)]
        latex_suffix = _convert_numbers_to_latex(suffix)
        if suffix.startswith(" ±"):
            spaces = "".join(r"\hphantom{,}" if char == "," else r"\enspace{}" for char in padding)
            latex_suffix = latex_suffix.replace(r"$\pm$ ", rf"$\pm$ {spaces}")
        latex_rows[row][column + 1] = LatexSource(latex_mean + latex_suffix)
    header = [labels.get("algo", "Algorithm"), *column_labels]
    caption = _format_caption(table, labels)
    best = f"the {'lowest' if table.better == 'lower' else 'highest'} mean of a column."
    has_best = cells["best"].any()
    text = f"{terminal.format_table(header, text_rows)}\n\n{caption}"
    latex = format_latex_table(
        header,
        latex_rows,
        alignment="@{}l" + "r" * len(column_labels) + "@{}",
        comment=f"{caption} Bold marks {best}" if has_best else caption,
    )
    return f"{text} * marks {best}" if has_best else text, latex


def _choose_number_format(cells: pd.DataFrame) -> str:
    """Return the format that shows each margin to 2 digits, or else its mean to 3."""
    means, margins = cells["mean"].abs(), cells["margin"].abs()
    largest = means[np.isfinite(means)].max()
    resolutions = np.fmax(margins / 10, means / 100)
    # Round-off in a mean that is exactly zero does not set the format.
    resolutions = resolutions[np.isfinite(resolutions) & (means > 1e-12 * largest)]
    if resolutions.empty:
        return ",.0f"
    decimals = max(0, -math.floor(math.log10(resolutions.min())))
    digit_count = max(1, math.floor(math.log10(largest)) + 1) + decimals
    is_fixed = digit_count <= _MAX_FIXED_DIGITS and decimals <= _MAX_FIXED_DECIMALS
    return f",.{decimals}f" if is_fixed else ".2e"


def _format_number(value: float, number_format: str) -> str:
    return format(value, f"z{number_format}")


def _format_interval(
    cell: Mapping[Any, Any], number_format: str, is_estimator_interval: bool
) -> str:
    if math.isnan(cell["margin"]) or not math.isfinite(cell["mean"]):
        return ""
    if is_estimator_interval:  # It need not be symmetric.
        low, high = (_format_number(cell[key], number_format) for key in ("ci_low", "ci_high"))
        return f" [{low}, {high}]"
    return f" ± {_format_number(cell['margin'], number_format)}"


def _convert_numbers_to_latex(text: str) -> str:
    text = re.sub(r"e([-+]\d+)", lambda match: rf"$\times10^{{{int(match[1])}}}$", text)
    text = re.sub(r"(?<!\{)-", "$-$", text)
    return text.replace("±", escape_latex("±")).replace("inf", r"$\infty$")


def _label_groups(
    cells: pd.DataFrame, keys: list[str], labels: Mapping[str, str]
) -> tuple[list[int], list[str]]:
    """Return each cell's group of equal `keys`, and each group's label."""
    group_ids = cells.groupby(keys, dropna=False, sort=False).ngroup()
    group_labels = []
    for name, *values in cells.loc[~group_ids.duplicated(), keys].itertuples(index=False):
        fields = [labels.get(name, catalog.load_entry(keys[0], name).get("label", name))]
        fields += [
            f"{labels.get(key, key.rpartition('.')[2])} = {format_config_value(value)}"
            for key, value in zip(keys[1:], values, strict=True)
            if not pd.isna(value)
        ]
        group_labels.append(", ".join(fields))
    return group_ids.tolist(), group_labels


def _format_caption(table: SummaryTable, labels: Mapping[str, str]) -> str:
    metric, counts = table.cells["metric"].iloc[0], table.cells["seeds"]
    name = labels.get(metric, catalog.get_metric_metadata(metric).get("label", metric))
    if table.has_estimator_intervals:
        return f"{name} and each estimator's own interval, from one log."
    if counts.max() == 1:
        return f"{name} at the last step, from one seed."
    count = " to ".join(f"{int(count):,}" for count in sorted({counts.min(), counts.max()}))
    unit = "instances" if table.is_pooled else "seeds"
    return f"{name} at the last step: mean of {count} {unit} ± a 95% Student-t interval."
