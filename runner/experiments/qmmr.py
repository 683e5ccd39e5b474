"""Figures and claims for Q-MMR. We know of no experiments in its paper, so these are our own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures import labels, palette
from bellmark.runner.figures.curves import draw_curves
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure

_METHOD = LabelColumn("method")
_DESIGN_CAPTION = "Our own design, not a figure of the paper."
_MSE_LABEL = "Mean squared error"


def plot_error_against_size(results: Results) -> PanelFigure:
    return _plot_errors(results, "size", "episodes")


def plot_error_against_horizon(results: Results) -> PanelFigure:
    return _plot_errors(results, "horizon", "env.horizon")


def plot_bound_and_interval(results: Results) -> PanelFigure:
    figure = PanelFigure(2, share_y=True)
    for axes, model in zip(figure.panels, ("tabular", "linear"), strict=True):
        runs = results.sweep("bound").where({"algo.model": model})
        axes.set_prop_cycle(color=palette.PALETTE)
        for name in ("hoeffding", "martingale"):
            bounds = _pivot_by_seed(runs.where({"algo.inequality": name}))
            means = bounds.groupby("episodes")["bound"].mean()
            axes.loglog(means, marker="o", label=f"{name.capitalize()} bound")
        per_seed = _pivot_by_seed(runs.where({"algo.inequality": "martingale"}))
        max_half_width = (
            per_seed[["ci_low", "ci_high"]].sub(per_seed["estimate"], axis=0).abs().max(axis=1)
        )
        axes.loglog(
            max_half_width.groupby("episodes").mean(), marker="s", label="95% interval, longer side"
        )
        errors = per_seed["error"].abs().groupby("episodes").quantile(0.95)
        axes.loglog(errors, "k--", marker="x", label="95th percentile of the error")
        axes.set(title=f"Q-MMR, {model}", xlabel="Episodes")
    figure.panels[0].set_ylabel("Distance from the true value")
    seed_count = per_seed.groupby("episodes").size().min()
    figure.captions += [f"Bounds and intervals are means over {seed_count} seeds.", _DESIGN_CAPTION]
    return figure


def plot_coverage_against_mismatch(results: Results) -> PanelFigure:
    runs = results.sweep("mismatch")
    figure = PanelFigure(3)
    tabular = runs.where({"algo": "qmmr", "algo.model": "tabular"}).table("coverage")
    tabular = tabular.assign(value=tabular["coverage"], metric="coverage", family="offline")
    axis_options: dict[str, Any] = {
        "xlabel": "Step h",
        "ylabel": r"Coverage $\|w_h\|$ of tabular Q-MMR",
    }
    draw_curves(figure.panels[0], tabular, group="env.mismatch", log="", **axis_options)
    for axes, metric in zip(figure.panels[1:], ("ess", "squared_error"), strict=True):
        rows = _label_methods(runs.final(metric))
        xlabel = "Mismatch: how often the behaviour is uniform"
        draw_curves(axes, rows, x="env.mismatch", group=_METHOD, log="y", xlabel=xlabel)
    figure.captions.append(_DESIGN_CAPTION)
    return figure


def plot_no_regret_solver(results: Results) -> PanelFigure:
    figure = PanelFigure()
    axis_options: dict[str, Any] = {
        "xlabel": "Rounds T",
        "ylabel": "Moment mismatch at the first step",
    }
    rows = _get_first_step_mismatch(results)
    axis_options |= {"group": "algo", "band": "percentile"}
    draw_curves(figure.panels[0], rows, x="algo.rounds", log="xy", **axis_options)
    guarantee = rows.groupby("algo.rounds")["guarantee"].mean()
    figure.panels[0].plot(guarantee, "--", color="black", label="Guarantee CM/√T")
    figure.captions.append(_DESIGN_CAPTION)
    return figure


def plot_icu_sepsis(results: Results) -> PanelFigure:
    runs = results.sweep("sepsis").check_values_present({"algo": ["qmmr"]})
    figure = PanelFigure(3)
    for axes, metric in zip(figure.panels, ("estimate", "squared_error", "uncovered"), strict=True):
        rows = runs.final(metric)
        pooled = rows["algo.pool"].map({True: ", steps pooled", False: ", by step"}).fillna("")
        rows = rows.assign(method=rows["algo"].map(labels.get_algorithm_label) + pooled)
        log = "xy" if metric == "squared_error" else "x"
        selected_rows = rows[rows["algo"] == "qmmr"] if metric == "uncovered" else rows
        draw_curves(
            axes,
            selected_rows,
            x="episodes",
            group=_METHOD,
            log=log,
            band="percentile",
            all_rows=rows,
        )
    figure.panels[2].set_ylabel("Target mass on unseen pairs")
    truth = runs.means("truth")["mean"].iloc[0]
    figure.panels[0].axhline(truth, color="black", linestyle="--", label="Exact value")
    figure.panels[0].set_ylabel("Chance of survival within 20 steps")
    figure.captions += ["Logs are simulated from the ICU-Sepsis model.", _DESIGN_CAPTION]
    return figure


def check_identities(results: Results) -> Iterator[Claim]:
    cases = (
        ("size_linear", "fqe", "Linear Q-MMR equals linear FQE"),
        ("size", "model_based", "Tabular Q-MMR equals the counted model's value"),
    )
    for sweep, baseline, claim in cases:
        qmmr_rows, baseline_rows = (
            _pivot_by_seed(results.sweep(sweep).where(algo=name)) for name in ("qmmr", baseline)
        )
        max_difference = float((qmmr_rows["estimate"] - baseline_rows["estimate"]).abs().max())
        yield Claim(
            claim=claim,
            measured=max_difference,
            expected="within 1e-10",
            holds=max_difference <= 1e-10,
        )


def check_accuracy(results: Results) -> Iterator[Claim]:
    linear = results.sweep("size_linear").where(algo="qmmr").means("squared_error")
    slope = fit_log_log_slope(linear["episodes"], linear["mean"]) / 2
    claim = "Linear Q-MMR's error falls as 1/√n"
    yield Claim(
        claim=claim,
        measured=slope,
        expected="log-log slope -0.5 ± 0.1",
        holds=abs(slope + 0.5) <= 0.1,
    )
    baselines = ["is", "pdis", "wis", "wpdis", "dr"]
    errors = (
        results.sweep("horizon")
        .check_values_present({"algo": ["qmmr", *baselines]})
        .means("squared_error")
    )
    max_horizon_errors = errors[errors["env.horizon"] == errors["env.horizon"].max()].set_index(
        "algo"
    )["mean"]
    ratio = float(np.sqrt(max_horizon_errors[baselines].min() / max_horizon_errors["qmmr"]))
    claim = "At the longest horizon, products of ratios all err more than tabular Q-MMR"
    yield Claim(claim=claim, measured=ratio, expected="ratio of RMSEs above 1", holds=ratio > 1)


def check_guarantees(results: Results) -> Iterator[Claim]:
    runs = results.sweep("bound")
    per_seed = runs.final("bound", []).merge(runs.final("error", []), on=["run", "seed"])
    valid_fractions = (
        (per_seed["value_y"].abs() <= per_seed["value_x"])
        .groupby(per_seed["run"], observed=True)
        .mean()
    )
    claim = "The finite-sample bound holds, for the worst class, inequality and size"
    yield Claim(
        claim=claim,
        measured=float(valid_fractions.min()),
        expected="in at least 95% of logs",
        holds=valid_fractions.min() >= 0.95,
    )
    covered = float(results.sweep("size", "bound").means("covered")["mean"].min())
    claim = "Default 95% intervals hold the truth, for the worst estimator and size"
    yield Claim(
        claim=claim, measured=covered, expected="in at least 92% of logs", holds=covered >= 0.92
    )
    rows = _get_first_step_mismatch(results)
    max_ratio = float((rows["value"] / rows["guarantee"]).max())
    claim = "The no-regret solver's mismatch, over its guarantee CM/√T"
    yield Claim(claim=claim, measured=max_ratio, expected="at most 1", holds=max_ratio <= 1)


def check_coverage(results: Results) -> Iterator[Claim]:
    tabular = results.sweep("mismatch").where({"algo": "qmmr", "algo.model": "tabular"})
    norms = tabular.means("coverage").sort_values("env.mismatch")["mean"]
    measured = f"{norms.iloc[0]:.2f} to {norms.iloc[-1]:.2f}"
    claim = "Tabular coverage grows from 1 with the policies' mismatch"
    is_increasing = norms.is_monotonic_increasing and abs(norms.iloc[0] - 1) < 0.1
    yield Claim(
        claim=claim, measured=measured, expected="rising, from within 0.1 of 1", holds=is_increasing
    )
    covered = float(results.sweep("sepsis").means("covered")["mean"].mean())
    claim = "On ICU-Sepsis, intervals hold the truth despite uncovered pairs"
    yield Claim(
        claim=claim, measured=covered, expected="in at least 92% of logs", holds=covered >= 0.92
    )


def _plot_errors(results: Results, sweep: str, x: str) -> PanelFigure:
    figure = PanelFigure(2, share_y=True)
    frames = [results.sweep(name).final("squared_error") for name in (sweep, f"{sweep}_linear")]
    titles = ("Importance sampling and tables", "Four features that contain Q")
    for axes, rows, title in zip(figure.panels, frames, titles, strict=True):
        # Runs shared with another sweep have extra seeds. Compare estimators on the same logs.
        rows = rows[rows["seed"] <= rows.groupby("run", observed=True)["seed"].max().min()]
        draw_curves(axes, rows, x=x, group="algo", log="xy", ylabel=_MSE_LABEL, band="none")
        axes.set_title(title)
    figure.captions += [
        "Q-MMR hides the model-based curve, and the four on the right nearly coincide.",
        _DESIGN_CAPTION,
    ]
    return figure


def _label_methods(rows: pd.DataFrame) -> pd.DataFrame:
    model = (", " + rows["algo.model"].dropna().astype(str)).reindex(rows.index, fill_value="")
    return rows.assign(method=rows["algo"].map(labels.get_algorithm_label) + model)


def _pivot_by_seed(runs: Results) -> pd.DataFrame:
    """Return a column per metric, indexed by (episodes, seed). `runs` differ only in size."""
    rows = runs.rows.rename(columns={"episodes": "size"}).rename(columns={"step": "episodes"})
    return rows.pivot(index=["episodes", "seed"], columns="metric", values="value")


def _get_first_step_mismatch(results: Results) -> pd.DataFrame:
    """Return the no-regret solver's moment mismatch at step 0, as the rows of a metric."""
    rows = results.sweep("solver").table("mismatch")
    rows = rows[rows["step"] == 0]
    return rows.assign(value=rows["mismatch"], metric="mismatch", family="offline")


FIGURES = {
    "error_against_size": plot_error_against_size,
    "error_against_horizon": plot_error_against_horizon,
    "bound_and_interval": plot_bound_and_interval,
    "coverage_against_mismatch": plot_coverage_against_mismatch,
    "no_regret_solver": plot_no_regret_solver,
    "icu_sepsis": plot_icu_sepsis,
}
CLAIMS = [check_identities, check_accuracy, check_guarantees, check_coverage]
