"""Heat maps of what a learner learned, from the rows of tables/q_values.csv."""

import math
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from matplotlib.image import AxesImage
from matplotlib.ticker import Formatter

from bellmark.envs.arrays import Floats
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.figures import labels, palette
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

TABLE_NAME = "q_values"
_COLUMNS = ["seed", "step", "state", "action", "q", "greedy"]
_MAX_FIGURES = 8
_MAX_STRIP_STATES, _MAX_STRIPS = 50, 8
#: The most rows that all strips have together.
_MAX_STRIP_ROWS = 80
#: Cells hold text in maps of at most this many states and rows.
_MAX_ANNOTATED_STATES, _MAX_ANNOTATED_ROWS = 12, 24
_MAX_LABEL_LENGTH = 22
_EMPTY_COLOUR = "0.88"


def iter_q_value_figures(results: Results) -> Iterator[tuple[str, PanelFigure]]:
    """Yield a file name suffix and a figure for each of the first runs that saved their values.

    Raises `MissingResultsError` if no run did.
    """
    try:
        table = results.files.read_with_inferred_types(f"tables/{TABLE_NAME}.csv")
    except MissingResultsError as error:
        raise MissingResultsError(f"{error} That table needs save_tables=true.") from None
    runs = results.runs[results.runs["run"].isin(table["run"].unique())]
    if runs.empty:
        raise MissingResultsError(
            f"These runs have no rows in tables/{TABLE_NAME}.csv: run with save_tables=true."
        )
    keys = list(dict.fromkeys(["algo", "env", *Results(results.files, runs).swept_keys]))
    for index, run in enumerate(runs[:_MAX_FIGURES].to_dict("records")):
        title = labels.format_setting_label(keys, [run[key] for key in keys])
        figure = _plot_q_values(table[table["run"] == run["run"]], title)
        if index + 1 == _MAX_FIGURES < len(runs):
            figure.warnings.append(
                f"{TABLE_NAME} is drawn for the first {_MAX_FIGURES} of {len(runs):,} runs. Select "
                f"others with `bellmark plot DIR --metric {TABLE_NAME} --where KEY=VALUE`."
            )
        yield (f"_{index + 1}_{PurePath(run['algo']).stem}" if len(runs) > 1 else ""), figure


def _plot_q_values(rows: pd.DataFrame, title: str) -> PanelFigure:
    """Return the figure of one run's `rows`: values averaged over seeds, and greedy actions.

    Raises `MissingResultsError` if `rows` lack a column.
    """
    if missing_columns := [name for name in _COLUMNS if name not in rows and name != "step"]:
        raise MissingResultsError(
            f"tables/{TABLE_NAME}.csv lacks the column {missing_columns[0]}; expected "
            f"{', '.join(_COLUMNS)}. Repeat the run with save_tables=true."
        )
    rows = rows.reindex(columns=_COLUMNS)
    indices, names = zip(
        *(_factorize(rows[key]) for key in ("step", "state", "action")), strict=True
    )
    steps, states, actions = names
    shape = (len(steps), len(states), len(actions))
    cell_indices = np.ravel_multi_index(indices, shape)

    def sum_by_cell(weights: Any) -> Floats:
        return np.bincount(cell_indices, weights, math.prod(shape)).reshape(shape).astype(float)

    with np.errstate(invalid="ignore"):  # An action that is not available has no rows.
        values = sum_by_cell(rows["q"].to_numpy(float)) / sum_by_cell(None)
    votes = sum_by_cell(rows["greedy"].to_numpy(float))
    strip_count = math.ceil(len(states) / _MAX_STRIP_STATES)
    if len(steps) == 1 and strip_count <= min(_MAX_STRIPS, _MAX_STRIP_ROWS // len(actions)):
        figure = _plot_strips(values[0], votes[0], states, actions, strip_count)
    else:
        figure = _plot_value_and_policy(values, votes, steps, states, actions)
    figure.panels[0].set_title(title)
    if (seed_count := rows["seed"].nunique()) > 1:
        figure.captions.append(
            f"Values are means of {seed_count:,} seeds; the greedy action is that of most seeds."
        )
    if not np.isfinite(values).all():
        figure.captions.append("A grey cell has no finite value.")
    return figure


def _factorize(column: pd.Series[Any]) -> tuple[np.ndarray, list[str]]:
    """Return codes and labels: numbers in increasing order, text in order of first appearance."""
    is_numeric = pd.api.types.is_numeric_dtype(column)
    codes, values = pd.factorize(column, sort=is_numeric, use_na_sentinel=False)
    return codes, [_shorten_label(format_config_value(value)) for value in values]


def _shorten_label(text: str) -> str:
    """Remove the middle of a long label: labels often differ at either end."""
    text, half = " ".join(text.split()), _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def _plot_strips(
    values: Floats, votes: Floats, states: list[str], actions: list[str], strip_count: int
) -> PanelFigure:
    """Draw `values` [S, A] as strips of actions by states, with the greedy cells marked."""
    strip_length = math.ceil(len(states) / strip_count)
    is_annotated = len(states) <= _MAX_ANNOTATED_STATES
    cell_width, cell_height = (0.6, 0.4) if is_annotated else (0.17, 0.17)
    width = max(4.0, 1.7 + _measure_labels(actions) + cell_width * strip_length)
    height = 0.2 + _measure_labels(states) + cell_height * len(actions) + 0.9 / strip_count
    figure = PanelFigure(strip_count, 1, panel_size=(width, height))
    is_greedy = (votes == votes.max(axis=1, keepdims=True)) & (votes > 0)
    norm = _build_norm(values)
    for index, axes in enumerate(figure.panels):
        strip = slice(index * strip_length, (index + 1) * strip_length)
        image = _draw_map(axes, values[strip].T, norm=norm)
        axes.set_xlim(-0.5, strip_length - 0.5)
        _set_ticks(axes.xaxis, states[strip], cell_width * len(states[strip]))
        _set_ticks(axes.yaxis, actions, cell_height * len(actions))
        axes.set_ylabel("Action")
        if is_annotated:
            for (state, action), value in np.ndenumerate(values):
                if not np.isnan(value):
                    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e5 else f"{value:.3g}"
                    text = Formatter.fix_minus(text)
                    _annotate_cell(image, state, action, text, is_boxed=is_greedy[state, action])
        else:
            axes.plot(*np.nonzero(is_greedy[strip]), "o", markersize=4.5, mfc="white", mec="black")
    figure.panels[-1].set_xlabel("State")
    figure.colorbar(image, ax=figure.panels, label="Q", aspect=max(8, 4 * figure.get_figheight()))
    figure.captions.append(f"A {'box' if is_annotated else 'dot'} marks the greedy action.")
    return figure


def _plot_value_and_policy(
    values: Floats, votes: Floats, steps: list[str], states: list[str], actions: list[str]
) -> PanelFigure:
    """Draw a map of `values` [H, S, A] above a map of the greedy action."""
    has_steps = len(steps) > 1
    greedy = votes.argmax(axis=2)
    greedy_values = np.take_along_axis(values, greedy[..., None], axis=2)[..., 0]
    cell_values = greedy_values if has_steps else values[0].T
    map_width = float(np.clip(0.4 * len(states), 3, 9))
    map_height = float(np.clip(0.15 * len(cell_values), 1, 2.6))
    panel_size = (map_width + 2.2, map_height + 0.55 + _measure_labels(states) / 2)
    figure = PanelFigure(2, 1, panel_size=panel_size)
    value_axes, policy_axes = figure.panels
    image = _draw_map(value_axes, cell_values, norm=_build_norm(cell_values))
    figure.colorbar(image, ax=value_axes, label="Q of the greedy action" if has_steps else "Q")
    _set_ticks(value_axes.yaxis, steps if has_steps else actions, map_height)
    value_axes.set_ylabel("Step" if has_steps else "Action")
    value_axes.set_xticks([])

    colours: Any = palette.PALETTE[: len(actions)]
    if len(actions) > len(palette.PALETTE):
        colours = matplotlib.colormaps["turbo"](np.linspace(0, 1, len(actions)))
    policy = np.where(votes.any(axis=2), greedy, np.nan)
    norm = Normalize(-0.5, len(actions) - 0.5)
    image = _draw_map(policy_axes, policy, norm=norm, colour_map=ListedColormap(colours))
    colour_bar = figure.colorbar(image, ax=policy_axes, label="Greedy action")
    _set_ticks(colour_bar.ax.yaxis, actions, map_height)
    _set_ticks(policy_axes.yaxis, steps if has_steps else [], map_height)
    _set_ticks(policy_axes.xaxis, states, map_width)
    policy_axes.set(xlabel="State", ylabel="Step" if has_steps else "")
    if len(steps) <= _MAX_ANNOTATED_ROWS and _measure_labels(actions) <= map_width / len(states):
        for (step, state), action in np.ndenumerate(policy):
            if not np.isnan(action):
                _annotate_cell(image, state, step, actions[int(action)])
    return figure


def _build_norm(values: Floats) -> Normalize:
    finite_values = values[np.isfinite(values)]
    return (
        Normalize(finite_values.min(), finite_values.max()) if finite_values.size else Normalize()
    )


def _draw_map(axes: Axes, grid: Floats, norm: Normalize, colour_map: Any = None) -> AxesImage:
    colour_map = colour_map or matplotlib.colormaps[matplotlib.rcParams["image.cmap"]]
    axes.grid(False)
    return axes.imshow(
        grid, colour_map.with_extremes(bad=_EMPTY_COLOUR), norm, aspect="auto", interpolation="none"
    )


def _annotate_cell(
    image: AxesImage, column: int, row: int, text: str, is_boxed: bool = False
) -> None:
    grid: Any = image.get_array()
    background = to_rgb(tuple(image.to_rgba(grid[row : row + 1, column])[0]))
    colour = "black" if np.dot(background, (0.3, 0.59, 0.11)) > 0.5 else "white"
    box = {"boxstyle": "square,pad=0.3", "fill": False, "color": colour} if is_boxed else None
    image.axes.text(
        column,
        row,
        labels.escape_mathtext(text),
        color=colour,
        bbox=box,
        ha="center",
        va="center",
        fontsize="small",
        in_layout=False,
    )


def _measure_labels(names: list[str]) -> float:
    """Return the approximate length of the longest of `names`, in inches."""
    return 0.06 + 0.07 * max(map(len, names))


def _set_ticks(axis: Axis, names: list[str], inches: float) -> None:
    """Label as many cells as fit in `inches`. Long labels on a horizontal axis stand upright."""
    if not names:
        axis.set_ticks([])
        return
    label_inches, rotation = 0.15, 0
    if axis is axis.axes.xaxis:
        if all(map(str.isdecimal, names)) or _measure_labels(names) <= inches / len(names):
            label_inches = _measure_labels(names)
        else:
            rotation = 90
    stride = math.ceil(len(names) * label_inches / inches - 1e-9)
    if stride > 2:
        stride = 5 * math.ceil(stride / 5)
    tick_labels = [labels.escape_mathtext(name) for name in names[::stride]]
    axis.set_ticks(range(0, len(names), stride), tick_labels, rotation=rotation)
