"""Figures and claims for occupancy-weighted FQE and FORE.

On the chain Q = θφ with θ = 1, and the value is θ/10, so an iterate's value gives its error in θ.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bellmark.envs.arrays import Floats
from bellmark.runner.analysis.claims import Claim
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.curves import draw_curves
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.palette import PALETTE
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_METHOD = LabelColumn("method")
_SAMPLE_SIZE = LabelColumn("sample_size")
_DESIGN_CAPTION = "Our own design, not a figure of the papers."
_PLAIN, _EXACT, _FITTED = "FQE", "Weighted FQE, exact ratio", "Weighted FQE, FORE ratio"
_TABULAR = "Tabular FQE"
_PUBLISHED_MULTIPLIERS = {_PLAIN: "2.103", _EXACT: "0.801", "FORE": "0.1425", _TABULAR: "0.95"}
_MAX_PLOTTED_ITERATION = 30
_DIVERGENCE_LABEL = "Share of logs on which the iteration diverges"


def plot_baird_chain(results: Results) -> PanelFigure:
    figure = PanelFigure(2)
    chain = results.sweep("chain", "chain_tabular")
    radii = _label_methods(chain.means("spectral_radius")).set_index(_METHOD)["mean"]
    _check_methods_present(radii.index, _PUBLISHED_MULTIPLIERS)
    trace = _label_methods(chain.table("trace"))
    trace = trace[trace["iteration"] <= _MAX_PLOTTED_ITERATION]
    axes = figure.panels[0]
    for method, colour in zip(_PUBLISHED_MULTIPLIERS, PALETTE, strict=False):
        rows = trace[trace[_METHOD] == method]
        error = rows["ratio_error"] if method == "FORE" else np.sqrt(rows["q_error"])
        label = f"{method}: × {radii[method]:.4g}"
        axes.semilogy(rows["iteration"], error, marker=".", color=colour, label=label)
    axes.set(xlabel="Iteration", ylabel="Error in Q, or in the ratio", title="Exact moments")
    axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.22))
    axes = figure.panels[1]
    rows = _label_methods(_flag_divergence(results.sweep("sampled")))
    axis_labels: dict[str, Any] = {"xlabel": "Transitions", "ylabel": _DIVERGENCE_LABEL}
    draw_curves(axes, rows, x="episodes", group=_METHOD, log="x", **axis_labels)
    axes.set_title("Sampled transitions")
    axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.22))
    figure.captions.append("The left panel has no sampling noise. The right is our own design.")
    figure.set_figheight(figure.get_figheight() + 0.8)
    return figure


def plot_linear_gaussian(results: Results) -> PanelFigure:
    figure = PanelFigure()
    rows = _get_gaussian_errors(results)
    axis_labels: dict[str, Any] = {"xlabel": "Effective share of the sample, under the exact ratio"}
    (axes,) = figure.panels
    draw_curves(axes, rows, x="share", group=_METHOD, band="percentile", log="y", **axis_labels)
    axes.invert_xaxis()
    figure.captions.append("After 35 iterations, with features that cannot represent Q.")
    return figure


def plot_contraction_against_coverage(results: Results) -> PanelFigure:
    runs = results.sweep("tempering", "tempering_large")
    figure = PanelFigure(3)
    max_size_runs = results.sweep("tempering_large")
    temper_label = r"Power $α$ of the weights $ω^α$"
    metric_labels = {"spectral_radius": "Multiplier of the error", "weight_ess": "Effective share"}
    for axes, (metric, ylabel) in zip(figure.panels, metric_labels.items(), strict=False):
        rows = max_size_runs.final(metric)
        draw_curves(
            axes,
            rows,
            x="algo.temper",
            log="",
            xlabel=temper_label,
            ylabel=ylabel,
            band="percentile",
        )
    figure.panels[0].axhline(1, color="black", linestyle=":", label="Limit of contraction")
    axis_labels: dict[str, Any] = {"xlabel": temper_label, "ylabel": "|θ − 1| after 30 iterations"}
    errors = _compute_theta_errors(runs)
    draw_curves(
        figure.panels[2],
        errors,
        x="algo.temper",
        group=_SAMPLE_SIZE,
        band="percentile",
        log="y",
        **axis_labels,
    )
    figure.captions.append(_DESIGN_CAPTION)
    return figure


def plot_ratio_error(results: Results) -> PanelFigure:
    figure = PanelFigure(2)
    radii = results.sweep("perturbed").final("spectral_radius")
    noise = "Standard deviation of the log ratio's error"
    draw_curves(figure.panels[0], radii, x="algo.perturb", band="percentile", log="", xlabel=noise)
    figure.panels[0].axhline(1, color="black", linestyle=":", label="Limit of contraction")
    figure.panels[0].set_title("Median and percentiles")
    figure.panels[1].set_title("Mean and interval")
    axis_labels: dict[str, Any] = {"xlabel": noise, "ylabel": _DIVERGENCE_LABEL}
    draw_curves(
        figure.panels[1],
        _flag_divergence(results.sweep("perturbed")),
        x="algo.perturb",
        log="",
        **axis_labels,
    )
    levels = np.linspace(0, radii["algo.perturb"].max(), 100)
    figure.panels[1].plot(
        levels, _compute_divergence_probability(levels), "k--", label="Exact chance"
    )
    figure.captions += [
        "Each state's ratio is multiplied by its own log-normal draw.",
        _DESIGN_CAPTION,
    ]
    return figure


def check_multipliers(results: Results) -> Iterator[Claim]:
    radii = _label_methods(results.sweep("chain", "chain_tabular").means("spectral_radius"))
    for method, radius in zip(radii[_METHOD], radii["mean"], strict=True):
        if method not in _PUBLISHED_MULTIPLIERS:
            continue
        published = _PUBLISHED_MULTIPLIERS[method]
        rounded = f"{radius:.{len(published.partition('.')[2])}f}"
        claim = f"On the Baird-style chain, the error's multiplier for {method}"
        yield Claim(claim=claim, measured=radius, expected=published, holds=rounded == published)


def check_sampled_chain(results: Results) -> Claim:
    rows = _label_methods(_flag_divergence(results.sweep("sampled")))
    fractions = rows[rows["episodes"] == rows["episodes"].max()].groupby(_METHOD)["value"].mean()
    _check_methods_present(fractions.index, (_PLAIN, _EXACT, _FITTED))
    measured = ", ".join(f"{fractions[method]:.0%}" for method in (_PLAIN, _EXACT, _FITTED))
    claim = "On large samples FQE diverges, and with exact or FORE weights it does not"
    holds = fractions[_PLAIN] == 1 and fractions[_EXACT] == fractions[_FITTED] == 0
    return Claim(claim=claim, measured=measured, expected="100%, 0%, 0% of logs", holds=holds)


def check_gaussian_errors(results: Results) -> Iterator[Claim]:
    medians = _get_gaussian_errors(results).groupby([_METHOD, "env.shift"])["value"].median()
    _check_methods_present(medians.index.unique(_METHOD), (_PLAIN, _EXACT, _FITTED))
    published = (
        ("FQE's error in Q without a shift", medians[_PLAIN].iloc[0], 0.02),
        ("FQE's error in Q at the largest shift", medians[_PLAIN].iloc[-1], 3000),
        ("The largest error in Q with exact weights", medians[_EXACT].max(), 0.06),
        (
            "The error in Q with estimated weights at the largest shift",
            medians[_FITTED].iloc[-1],
            30,
        ),
    )
    for claim, measured, value in published:
        expected = f"about {value:g}, within a factor of 2"
        yield Claim(
            claim=claim,
            measured=measured,
            expected=expected,
            holds=value / 2 <= measured <= 2 * value,
        )


def check_trade_off(results: Results) -> Iterator[Claim]:
    max_size_runs = results.sweep("tempering_large")
    radius, ess_fraction = (
        max_size_runs.means(metric).sort_values("algo.temper")["mean"]
        for metric in ("spectral_radius", "weight_ess")
    )
    measured = f"multiplier {radius.iloc[0]:.3f} to {radius.iloc[-1]:.3f}, "
    measured += f"effective share 1 to {ess_fraction.iloc[-1]:.3f}"
    both_decrease = radius.is_monotonic_decreasing and ess_fraction.is_monotonic_decreasing
    yield Claim(
        claim="Stronger weights contract faster and waste samples",
        measured=measured,
        expected="both fall",
        holds=both_decrease,
    )
    errors = _compute_theta_errors(results.sweep("tempering", "tempering_large"))
    best = errors.groupby(["episodes", "algo.temper"])["value"].median().unstack().idxmin(axis=1)
    claim = "The best power of the weights rises with the sample"
    measured = ", ".join(f"{temper_label:g}" for temper_label in best)
    yield Claim(
        claim=claim,
        measured=measured,
        expected="last above first",
        holds=best.iloc[-1] > best.iloc[0],
    )


def check_robustness(results: Results) -> Claim:
    fractions = _flag_divergence(results.sweep("perturbed")).groupby("algo.perturb")["value"]
    predicted = _compute_divergence_probability(fractions.mean().index.to_numpy(float))
    error = np.sqrt(np.maximum(predicted * (1 - predicted), 1e-12) / fractions.size())
    max_z_score = float(((fractions.mean() - predicted).abs() / error).max())
    claim = (
        "Contraction is lost just when the ratio is wrong by a factor of 10.3 between the states"
    )
    return Claim(
        claim=claim,
        measured=max_z_score,
        expected="shares within 3 standard errors of that rule's",
        holds=max_z_score <= 3,
    )


def _label_methods(rows: pd.DataFrame) -> pd.DataFrame:
    methods = rows["algo"].astype(str).map({"fqe": _PLAIN, "fore": "FORE"})
    options = rows.reindex(columns=["algo.weights", "algo.model"])
    weighted = options["algo.weights"].map({"exact": _EXACT, "fore": _FITTED})
    methods = methods.astype(object).fillna(weighted)
    return rows.assign(method=methods.mask(options["algo.model"] == "tabular", _TABULAR))


def _check_methods_present(methods: Container[str], expected: Iterable[str]) -> None:
    if missing_methods := [method for method in expected if method not in methods]:
        raise MissingResultsError(f"No run uses the method {missing_methods[0]}; expected one.")


def _flag_divergence(runs: Results) -> pd.DataFrame:
    """Return rows whose `value` is 1 if the spectral radius is at least 1 or missing, else 0."""
    rows, radii = runs.final("converged"), runs.final("spectral_radius", [])
    contracting = pd.MultiIndex.from_frame(radii.loc[radii["value"] < 1, ["run", "seed"]])
    failed = ~pd.MultiIndex.from_frame(rows[["run", "seed"]]).isin(contracting)
    return rows.assign(value=failed.astype(float))


def _compute_divergence_probability(noise: Floats) -> Floats:
    """Return P(multiplier > 1) when each state's log ratio has standard deviation `noise`."""
    upper, lower = 0.95 * 1920 / 8683, 0.05 * 7220 / 457  # the target's occupancy
    # The multiplier is below 1 while Σ weight φ r is positive.
    margin = np.log(lower * 0.221 / (upper * 0.1 * 0.80725))
    with np.errstate(divide="ignore"):
        return np.asarray(ndtr(-margin / (np.sqrt(2) * noise)), float)


def _get_gaussian_errors(results: Results) -> pd.DataFrame:
    runs = results.sweep("gaussian")
    fractions = runs.where({"algo.weights": "exact"}).means("weight_ess").set_index("env.shift")
    rows = _label_methods(runs.final("q_error"))
    return rows.assign(share=rows["env.shift"].map(fractions["mean"]))


def _compute_theta_errors(runs: Results) -> pd.DataFrame:
    """Return rows whose `value` is |θ − 1| at the last iterate."""
    rows = runs.final("last_iterate").sort_values("episodes", kind="stable")
    sizes = rows["episodes"].map("n = {:,.0f}".format)
    return rows.assign(value=(10 * rows["value"] - 1).abs(), sample_size=sizes)


FIGURES = {
    "baird_chain": plot_baird_chain,
    "linear_gaussian": plot_linear_gaussian,
    "contraction_against_coverage": plot_contraction_against_coverage,
    "ratio_error": plot_ratio_error,
}
CLAIMS = [
    check_multipliers,
    check_sampled_chain,
    check_gaussian_errors,
    check_trade_off,
    check_robustness,
]
