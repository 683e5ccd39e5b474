"""Gated Q(λ) (Daley, 2026): the published grid, the bias that the gate adds, and two caveats.

The grid selects each method's best cell. Follow-up sweeps record those cells' learning curves, run
them for more steps, and compare them on seeds that were not used for the selection.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import format_config_value
from bellmark.runner.figures import labels
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.heat_maps import find_best_cell, plot_heat_maps
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.statistics import compute_mean_sem_count, compute_t_half_width

_START = LabelColumn("start")
_GRID_KEYS = ["algo.alpha", "algo.lam", "algo.gate"]
_PUBLISHED_GATE = 0.45
#: The fixed `algo.gate` of each method; None allows any gate.
_METHOD_GATES = {"gated_q": None, "peng_q": 1.0, "watkins_q": 0.0}
_ZERO_START_GATES = {"gated_q": _PUBLISHED_GATE, "watkins_q": 0.0}
_STAGE_OVERRIDES = {
    "curve": "draws=published seeds=300 keep=summary",
    "long": "steps=5000 seeds=300 keep=summary",
    "fresh": "seeds=3000 checkpoints=1",
}


def follow_up(results: Results) -> dict[str, str]:
    """Return the overrides of each follow-up sweep, by name, at the best cells of the grids."""
    commands: dict[str, str] = {}
    for method, gate in _METHOD_GATES.items():
        command = _format_overrides(_find_best_setting(results, "grid", gate))
        commands |= {
            f"{stage}_{method}": f"{command} {keys}" for stage, keys in _STAGE_OVERRIDES.items()
        }
    for method, gate in _ZERO_START_GATES.items():
        command = _format_overrides(_find_best_setting(results, "zero_grid", gate))
        commands[f"zero_fresh_{method}"] = f"{command} initial_noise=0 {_STAGE_OVERRIDES['fresh']}"
    return commands


def plot_learning_curves(results: Results) -> PanelFigure:
    """Plot the paper's Figure 1."""
    figure = _plot_score_curves(results, "curve")
    (axes,) = figure.panels
    axes.set_ylim(0, max(50, axes.get_ylim()[1]))
    return figure


def plot_auc_heat_map(results: Results) -> PanelFigure:
    """Plot the paper's Figure 2, in its colour range."""
    cells = _get_auc_cells(results, "grid")
    figure = plot_heat_maps(cells, _GRID_KEYS)
    for axes in figure.panels:
        axes.images[0].set_clim(0, max(0.25, find_best_cell(cells)["mean"]))
    figure.captions.append("Areas below 0 take the colour of 0.")
    return figure


def plot_bias(results: Results) -> PanelFigure:
    runs = results.sweep("bias").where(algo="gated_q")
    exact, learned = runs.final("fixed_point_score"), runs.final("score")
    figure = PanelFigure(2, share_y=True)
    for axes, rows, title in zip(
        figure.panels, (exact, learned), ("Exact fixed point", "End of a long run"), strict=True
    ):
        errors = rows.assign(value=1 - rows["value"])
        label = "RMS distance to Q*, as a share of the initial one"
        draw_curves(axes, errors, x="algo.gate", group="algo.lam", log="", ylabel=label)
        axes.set_title(title)
    figure.panels[1].set_ylabel("")
    first = runs.runs.iloc[0]
    figure.captions.append(f"Runs take {first['steps']:,} steps at α = {first['algo.alpha']:g}.")
    return figure


def plot_zero_start(results: Results) -> PanelFigure:
    frames = []
    for sweep, start in (("grid", "Tiny noise, as published"), ("zero_grid", "All zeros")):
        cells = _get_auc_cells(results, sweep)
        best = [find_best_cell(gate_cells)["run"] for _, gate_cells in cells.groupby("algo.gate")]
        frames.append(results.where(run=best).final("auc").assign(start=start))
    rows = pd.concat(frames).sort_values("algo.gate", kind="stable")
    figure = plot_curves(rows, x="algo.gate", group=_START, log="", ylabel="Best AUC over α and λ")
    figure.captions += [
        "Cells share their seeds, so their differences are far surer than the bands suggest.",
        "The legend names the initial Q. χ = 0 is Watkins' Q(λ), χ = 1 Peng's.",
    ]
    return figure


def plot_long_run(results: Results) -> PanelFigure:
    figure = _plot_score_curves(results, "long")
    grid_step_count = results.sweep("grid").runs["steps"].iloc[0]
    figure.panels[0].axvline(
        grid_step_count, color="black", linestyle=":", label="End of the grid's runs"
    )
    return figure


def check_best_gate(results: Results) -> Iterator[Claim]:
    best = _find_best_setting(results, "grid", None)
    gate = best["algo.gate"]
    is_near = abs(gate - _PUBLISHED_GATE) < 0.11
    yield Claim(
        claim="The grid's best gate is near the published one",
        measured=gate,
        expected="0.45 ± 0.1",
        holds=is_near,
    )
    cells = _get_auc_cells(results, "grid")
    by_gate = cells[cells["algo.gate"].between(0.2, 0.6)].groupby("algo.gate")["mean"].max()
    if by_gate.empty:
        raise MissingResultsError(
            "The sweep grid has no algo.gate in [0.2, 0.6]; expected at least one."
        )
    auc_fraction = by_gate.min() / best["mean"]
    claim = "Every gate from 0.2 to 0.6 does about as well (least share of the best AUC)"
    yield Claim(
        claim=claim, measured=auc_fraction, expected="at least 0.9", holds=auc_fraction >= 0.9
    )


def check_best_auc(results: Results) -> Iterator[Claim]:
    for (method, gate), expected in zip(_METHOD_GATES.items(), (0.17, 0.12, 0.10), strict=True):
        auc = _find_best_setting(results, "grid", gate)["mean"]
        claim = f"Best AUC of {labels.get_algorithm_label(method)}"
        yield Claim(
            claim=claim,
            measured=auc,
            expected=f"{expected:.2f} ± 0.01",
            holds=abs(auc - expected) <= 0.01,
        )


def check_gate_beats_endpoints(results: Results) -> Iterator[Claim]:
    for method in ("peng_q", "watkins_q"):
        claim = f"On fresh seeds the best gate beats {labels.get_algorithm_label(method)} in AUC"
        yield _check_paired_difference(claim, results, "fresh_gated_q", f"fresh_{method}")


def check_bias_grows_with_gate(results: Results) -> Iterator[Claim]:
    runs = results.sweep("bias").where(algo="gated_q")
    scores = runs.means("fixed_point_score").pivot(
        index="algo.gate", columns="algo.lam", values="mean"
    )
    if len(scores) < 2:
        raise MissingResultsError("The sweep bias has 1 value of algo.gate; expected at least 2.")
    min_increase = -np.diff(scores, axis=0).max()
    claim = "The fixed point's bias grows with the gate (least rise between neighbours)"
    yield Claim(claim=claim, measured=min_increase, expected="above 0", holds=min_increase > 0)
    learned, exact = (runs.means(name).set_index("run") for name in ("score", "fixed_point_score"))
    max_difference = (learned["mean"] - exact["mean"]).abs().max()
    claim = "Long runs end at the score of their exact fixed point (largest difference)"
    yield Claim(
        claim=claim, measured=max_difference, expected="below 0.05", holds=max_difference < 0.05
    )


def check_zero_start_favours_watkins(results: Results) -> Claim:
    claim = "Caution: from an all-zero Q, Watkins' Q(λ) beats the gate 0.45 in AUC on fresh seeds"
    return _check_paired_difference(claim, results, "zero_fresh_watkins_q", "zero_fresh_gated_q")


def check_long_run_favours_watkins(results: Results) -> Claim:
    watkins, gated, peng = (
        results.sweep(f"long_{method}").means("score").iloc[0]
        for method in ("watkins_q", "gated_q", "peng_q")
    )
    return Claim(
        claim=f"Caution: after {watkins['step']:,} steps the scores rank Watkins', Gated, Peng's",
        measured=", ".join(f"{method['mean']:.3f}" for method in (watkins, gated, peng)),
        expected="falling, with 95% intervals apart",
        holds=watkins["ci_low"] > gated["ci_high"] and gated["ci_low"] > peng["ci_high"],
    )


def _get_auc_cells(results: Results, sweep: str) -> pd.DataFrame:
    return results.sweep(sweep).where(algo="gated_q").means("auc")


def _find_best_setting(results: Results, sweep: str, gate: float | None) -> pd.Series[Any]:
    cells = _get_auc_cells(results, sweep)
    if gate is not None and (cells := cells[cells["algo.gate"] == gate]).empty:
        raise MissingResultsError(f"The sweep {sweep} has no cell with algo.gate={gate:g}.")
    return find_best_cell(cells)


def _format_overrides(cell: pd.Series[Any]) -> str:
    return " ".join(
        ["algo=gated_q", *(f"{key}={format_config_value(cell[key])}" for key in _GRID_KEYS)]
    )


def _plot_score_curves(results: Results, stage: str) -> PanelFigure:
    frames = []
    for method in _METHOD_GATES:
        rows = results.sweep(f"{stage}_{method}").metric("score")
        percent = {column: 100 * rows[column] for column in ("value", "ci_high") if column in rows}
        frames.append(rows.assign(algo=method, **percent))
    figure = plot_curves(
        pd.concat(frames), group=["algo", *_GRID_KEYS], ylabel="Prediction accuracy (%)"
    )
    figure.captions.append("Each method has the settings of its best cell in the grid.")
    return figure


def _check_paired_difference(
    claim: str, results: Results, first_sweep: str, second_sweep: str
) -> Claim:
    """Check that the paired 95% interval of AUC, `first_sweep` − `second_sweep`, is above 0."""
    first, second = (
        results.sweep(name).final("auc").dropna(subset="seed").set_index("seed")["value"]
        for name in (first_sweep, second_sweep)
    )
    mean, standard_error, seed_count = compute_mean_sem_count((first - second).to_numpy())
    half_width = compute_t_half_width(standard_error, seed_count)
    return Claim(
        claim=claim,
        measured=f"{mean:+.4f} ± {half_width:.4f}",
        expected="paired 95% interval above 0",
        holds=mean > half_width,
    )


FIGURES = {
    "learning_curves": plot_learning_curves,
    "heat_map": plot_auc_heat_map,
    "bias": plot_bias,
    "zero_start": plot_zero_start,
    "long_run": plot_long_run,
}
CLAIMS = [
    check_best_gate,
    check_best_auc,
    check_gate_beats_endpoints,
    check_bias_grows_with_gate,
    check_zero_start_favours_watkins,
    check_long_run_favours_watkins,
]
