"""Figures of the federated family's tables: who gains, and how far apart the fixed points are."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.labels import format_setting_label, wrap_label
from bellmark.runner.figures.palette import MARKERS, PALETTE
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.statistics import compute_t_half_width

_POLICY_LABELS = {
    "federated": "Federated",
    "alone": "Alone",
    "finetuned": "Federated, then fine-tuned",
    "federation_fixed_point": "Federation's fixed point",
}
_HETEROGENEITY_LABELS = {"eps_p": "Measured $ε_p$", "eps_r": "Measured $ε_r$"}
_MAX_PANELS = 12
_MAX_NAMED_AGENTS = 20
_MAX_NAME_LENGTH = 20


def iter_agent_figures(results: Results) -> Iterator[tuple[str, PanelFigure]]:
    """Yield (name, figure) for each figure that the tables of `results` allow."""
    try:
        gains, distances = results.table("agents"), results.table("heterogeneity")
    except MissingResultsError:
        return
    if gains["run"].nunique() <= _MAX_PANELS and gains["own_fixed_point"].notna().any():
        yield "agents", plot_gains(results)
    levels = distances.loc[distances["max_distance"] > 0, list(_HETEROGENEITY_LABELS)].round(9)
    if varied_columns := list(levels.columns[levels.nunique() > 1]):
        yield "heterogeneity", plot_distances(dict.fromkeys(varied_columns, results))


def plot_gains(results: Results) -> PanelFigure:
    """Plot each agent's policy values relative to its own fixed point's, with a panel per run."""
    runs = results.table("agents").groupby("run", sort=False, observed=True)
    figure = PanelFigure(len(runs))
    for axes, (_, rows) in zip(figure.panels, runs, strict=True):
        _draw_gains(axes, rows)
        swept_values = rows[results.swept_keys].iloc[0].tolist()
        axes.set_title(wrap_label(format_setting_label(results.swept_keys, swept_values)))
        figure.record_sample_sizes(
            "Bars are 95% intervals of the mean of {count} {unit}.", [rows["seed"].nunique()]
        )
    for axes in figure.panels[:: figure.column_count]:
        axes.set_ylabel("Value relative to own fixed point")
    figure.captions.append(
        "Exact discounted values on each agent's own model. 0 is the policy of its own fixed "
        "point, which it would reach alone with unlimited data."
    )
    return figure


def plot_distances(results_by_axis: dict[str, Results]) -> PanelFigure:
    """Plot both sides of Theorem 1, with a panel for each key: `eps_p` or `eps_r`."""
    figure = PanelFigure(len(results_by_axis), share_y=True)
    for axes, (column, results) in zip(figure.panels, results_by_axis.items(), strict=True):
        rows = results.table("heterogeneity").drop_duplicates("run").sort_values(column)
        rows = rows[rows["max_distance"] > 0]
        series = {
            "recalled_bound": "$Λ / w$ (recalled)",
            "recalled_lambda": "$Λ$ (recalled)",
            "max_distance": "Exact maximum distance",
        }
        for index, (name, label) in enumerate(series.items()):
            axes.plot(rows[column], rows[name], MARKERS[index], color=PALETTE[index], label=label)
        axes.set(xlabel=_HETEROGENEITY_LABELS[column], yscale="log")
    figure.panels[0].set_ylabel("Distance between fixed points")
    figure.captions.append(
        "A point for each run. Theorem 1 bounds the distance by Λ / w. The formula of Λ is "
        "recalled, not read from the paper, and its mixing constant is set to 1."
    )
    return figure


def _draw_gains(axes: Axes, rows: pd.DataFrame) -> None:
    columns = [column for column in _POLICY_LABELS if column in rows and rows[column].notna().any()]
    # Grouped by position, because names such as 1 and 01 are equal once the CSV is parsed.
    agent_indices = rows.groupby("seed").cumcount()
    differences = rows[columns].sub(rows["own_fixed_point"], axis=0).groupby(agent_indices)
    means, standard_errors, seed_counts = differences.mean(), differences.sem(), differences.count()
    has_names = len(means) <= _MAX_NAMED_AGENTS
    if not has_names:
        means = means.sort_values("federated")
    positions = np.arange(1, len(means) + 1)
    for offset, column in enumerate(columns):
        style_index = list(_POLICY_LABELS).index(column)
        half_widths = compute_t_half_width(
            standard_errors.loc[means.index, column].to_numpy(),
            seed_counts.loc[means.index, column].to_numpy(),
        )
        axes.errorbar(
            positions + 0.15 * (offset - (len(columns) - 1) / 2),
            means[column],
            half_widths,
            fmt=MARKERS[style_index],
            color=PALETTE[style_index],
            label=_POLICY_LABELS[column],
            markersize=4 if has_names else 2,
            elinewidth=0.8,
        )
    axes.axhline(0, color="black", linestyle="--", lw=0.8, label="Own fixed point")
    axes.set_xlabel("Agent" if has_names else "Agents, ranked by the federated value")
    if has_names:
        names = [str(name)[:_MAX_NAME_LENGTH] for name in rows["agent"].iloc[: len(means)]]
        rotation = 90 if sum(map(len, names)) > 36 else 0
        axes.set_xticks(positions, names, rotation=rotation, parse_math=False)
