"""Choosing the layout of a figure: which keys become axes, curves and panels. Nothing is drawn."""

import math
from dataclasses import dataclass

import pandas as pd

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.results import select_last_step
from bellmark.runner.figures.curves import Band
from bellmark.runner.storage.csv_files import MissingResultsError

#: The layout stays within the preferred counts where it can. Above the maxima it is an error.
_PREFERRED_CURVES, _MAX_CURVES = 24, 48
_PREFERRED_PANELS, _MAX_PANELS = 12, 36
_MAX_CURVES_WITH_BASELINES = 8
#: A numeric key with this many values becomes the x axis; two with fewer become a heat map.
_MIN_AXIS_VALUES, _MIN_GRID_VALUES = 9, 5
CHOICES = {
    "log": ("x", "y", "xy", "none"),
    "band": ("t", "se", "percentile", "none"),
    "divide_by": ("sqrt", "log", "step"),
}


@dataclass(frozen=True)
class PlotOptions:
    """The flags of `bellmark plot`. A field that is None is chosen from the data."""

    metric: str | None = None
    x: str | None = None
    y: str | None = None
    group: list[str] | None = None
    panel: list[str] | None = None
    log: str | None = None
    band: Band = "t"
    divide_by: str | None = None
    bound: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) and value not in choices:
                raise InputError(f"{name}={value}; expected one of {', '.join(choices)}.")

    @property
    def assigned_keys(self) -> list[str]:
        """The keys that these options assign to an axis, to curves or to panels."""
        return [key for key in (self.x, self.y, *(self.group or []), *(self.panel or [])) if key]


@dataclass(frozen=True)
class HeatMapLayout:
    """A heat map for each pair of `keys` and each value of `panel`."""

    keys: list[str]
    panel: list[str]


@dataclass(frozen=True)
class CurveLayout:
    """A curve against `x` for each value of `group`, in a panel for each value of `panel`."""

    x: str
    group: list[str]
    panel: list[str]
    #: Panel keys that some algorithms lack. Those algorithms are repeated in every panel.
    broadcast_keys: list[str]


def choose_layout(
    rows: pd.DataFrame, options: PlotOptions, unassigned_keys: list[str]
) -> HeatMapLayout | CurveLayout:
    """Return a layout for `rows` of `Results.metric` that respects `options`.

    `unassigned_keys` are the swept keys that `options` does not mention. Raises
    `MissingResultsError` if the layout would have too many curves or panels.
    """
    runs = rows.drop_duplicates("run")
    value_counts = {key: runs[key].nunique(dropna=False) for key in unassigned_keys}
    numeric_keys = [key for key in unassigned_keys if pd.api.types.is_numeric_dtype(runs[key])]
    numeric_keys.sort(key=lambda key: -value_counts[key])

    if math.prod(value_counts.values()) > _PREFERRED_CURVES * _PREFERRED_PANELS:
        grid_keys = numeric_keys
    else:
        grid_keys = [key for key in numeric_keys if value_counts[key] >= _MIN_GRID_VALUES]
    if options.x and options.y:
        return _choose_heat_map_layout(runs, [options.x, options.y], options, unassigned_keys)
    if len(grid_keys) > 1 and not (options.x or options.group):
        return _choose_heat_map_layout(runs, grid_keys, options, unassigned_keys)

    if options.x:
        x = options.x
    elif not rows.duplicated(["run", "seed"]).any():  # Each seed has a single step.
        x = (numeric_keys or [key for key in unassigned_keys if key != "algo"] or ["algo"])[0]
    elif numeric_keys and value_counts[numeric_keys[0]] >= _MIN_AXIS_VALUES:
        x = numeric_keys[0]
    else:
        x = "step"
    if x != "step":
        rows = select_last_step(rows)
    return _choose_curve_layout(rows, x, options, [key for key in unassigned_keys if key != x])


def _choose_heat_map_layout(
    runs: pd.DataFrame, keys: list[str], options: PlotOptions, unassigned_keys: list[str]
) -> HeatMapLayout:
    panel = [*(options.panel or []), *(key for key in unassigned_keys if key not in keys)]
    _check_group_count(runs, panel, _MAX_PANELS)
    return HeatMapLayout(keys=keys, panel=panel)


def _choose_curve_layout(
    rows: pd.DataFrame, x: str, options: PlotOptions, unassigned_keys: list[str]
) -> CurveLayout:
    group, panel = list(options.group or []), list(options.panel or [])
    remaining_keys = list(unassigned_keys)
    if "env" in remaining_keys and options.panel is None:
        remaining_keys.remove("env")
        panel.append("env")
    if remaining_keys and not group:
        group.append(remaining_keys.pop(0))
    # A baseline that lacks a swept key shares a panel with the algorithm that has it.
    partial_keys = [
        key
        for key in (*remaining_keys, *panel)
        if not key.startswith("env") and rows[key].isna().any()
    ]
    if partial_keys and _count_groups(rows, [*group, *partial_keys]) <= _MAX_CURVES_WITH_BASELINES:
        group += [key for key in remaining_keys if key in partial_keys]
        remaining_keys = [key for key in remaining_keys if key not in partial_keys]
    if options.panel is None:
        while (
            remaining_keys
            and _count_groups(rows, [*panel, remaining_keys[-1]]) <= _PREFERRED_PANELS
        ):
            panel.append(remaining_keys.pop())
    group += remaining_keys
    _check_group_count(rows, group, _MAX_CURVES)
    _check_group_count(rows, panel, _MAX_PANELS)
    broadcast_keys = [key for key in panel if key in partial_keys]
    return CurveLayout(x=x, group=group or ["algo"], panel=panel, broadcast_keys=broadcast_keys)


def _count_groups(rows: pd.DataFrame, keys: list[str]) -> int:
    return len(rows.drop_duplicates(keys)) if keys else 1


def _check_group_count(rows: pd.DataFrame, keys: list[str], max_count: int) -> None:
    if (group_count := _count_groups(rows, keys)) > max_count:
        raise MissingResultsError(
            f"{', '.join(keys)} take {group_count:,} values; expected at most {max_count} in one "
            "figure. Select fewer with `bellmark plot DIR --where KEY=VALUE`."
        )
