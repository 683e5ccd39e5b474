"""ProxFQE against its baselines when rewards are missing not at random (Wei, Qu and Miao 2026)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures import labels
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

#: The authors' table at n = 2,048, by intercept: the missing rate and each method's MSE.
PUBLISHED = pd.DataFrame(
    {
        "missing": [0.20, 0.37, 0.54, 0.78],
        "prox_fqe": [0.0036, 0.0032, 0.0052, 0.0164],
        "mnar_naive": [0.17, 0.65, 1.28, 2.03],
        "mnar_impute": [152, 42, 28, 19],
    },
    index=[0.3, -0.7, -1.5, -2.8],
)
TABULAR_TRUTH = 2.573271
#: Where each method converges on `mnar_tabular`; the tests derive these by dynamic programming.
TABULAR_LIMITS = {
    "ProxFQE": TABULAR_TRUTH,
    "Naive": 3.837480,
    "IPW, exact chances": 2.454605,
    "Impute": 3.734520,
    "Impute, with the next state": 3.455682,
}
_VARIANT = LabelColumn("variant")
_METHOD = LabelColumn("method")
_MISSING_RATE = LabelColumn("missing_rate")
_SEPSIS_CAPTION = "ICU-Sepsis stands in for the paper's MIMIC-III data, which needs credentials."


def plot_error_by_episodes(results: Results) -> PanelFigure:
    return _plot_error_panels(results.sweep("episodes"), "episodes", "Logged episodes", "xy")


def plot_error_by_horizon(results: Results) -> PanelFigure:
    return _plot_error_panels(results.sweep("horizon"), "env.horizon", "Horizon", "xy")


def plot_error_by_reward(results: Results) -> PanelFigure:
    return _plot_error_panels(results.sweep("reward"), "env.reward", "Reward", "y")


def plot_separation(results: Results) -> PanelFigure:
    rows = results.sweep("separation").final("error")
    figure = plot_curves(rows, x="episodes", group="algo", log="x")
    figure.panels[0].axhline(0, color="black", linewidth=0.8)
    figure.captions.append("Linear reward with transition noise 0.5: our variant, not the paper's.")
    return figure


def plot_sepsis(results: Results) -> PanelFigure:
    runs = results.sweep("sepsis")
    rows = runs.final("estimate")
    figure = plot_curves(rows, x="env.missing", group="algo", xlabel="Share of the rewards missing")
    truth = runs.final("truth").groupby("env.missing")["value"].first()
    axes = figure.panels[0]
    axes.plot(truth.index, truth, "k:", label="Exact value")
    axes.set_title("ICU-Sepsis, standing in for MIMIC-III")
    axes.set_ylabel("Estimated total drop in the SOFA score")
    figure.captions.append(_SEPSIS_CAPTION)
    return figure


def plot_tabular(results: Results) -> PanelFigure:
    rows = _label_methods(results.sweep("tabular").final("estimate"))
    figure = plot_curves(rows, x="episodes", group=["algo", _VARIANT], log="x")
    axes = figure.panels[0]
    for limit in TABULAR_LIMITS.values():
        axes.axhline(limit, color="0.6", linewidth=0.6, zorder=0)
    figure.captions.append("Grey lines are the exact limits; ProxFQE's is the true value.")
    return figure


def plot_shadow(results: Results) -> PanelFigure:
    runs = results.sweep("shadow")
    figure = PanelFigure(2)
    value_axes, unidentified_axes = figure.panels
    metrics = ("ci_low", "ci_high", "truth", "estimate")
    means = {name: runs.means(name).set_index("env.shadow") for name in metrics}
    low, high, truth = (means[name]["mean"].sort_index() for name in ("ci_low", "ci_high", "truth"))
    value_axes.fill_between(low.index, low, high, alpha=0.2, linewidth=0, label="Mean 95% interval")
    value_axes.plot(means["estimate"]["mean"], "o", label="Mean estimate, where one is given")
    value_axes.plot(truth, "k:", label="Exact value")
    label = "How far the next state follows the reward"
    value_axes.set(xlabel=label, ylabel="Value of the target policy")
    draw_curves(unidentified_axes, runs.final("unidentified"), x="env.shadow", xlabel=label, log="")
    return figure


def check_bridge_matches_published_error(results: Results) -> Iterator[Claim]:
    runs = results.sweep("published").where({"episodes": 2048, "env.intercept": [*PUBLISHED.index]})
    seed_count = runs.runs["seeds"].max()
    for _, run in runs.means("squared_error").iterrows():
        missing, published = PUBLISHED.loc[run["env.intercept"], ["missing", "prox_fqe"]]
        yield Claim(
            claim=f"ProxFQE's MSE at n = 2,048 with {missing:.0%} missing",
            measured=run["mean"],
            expected=f"at most twice the published {published:g}, with an estimate from every seed",
            holds=run["mean"] <= 2 * published and run["seeds"] == seed_count,
        )


def check_bridge_converges(results: Results) -> Claim:
    errors = _pivot_mse(results.sweep("episodes").where(algo="prox_fqe"), "episodes")[
        "prox_fqe"
    ].unstack(0)
    slope = max(fit_log_log_slope(errors.index, errors[column]) for column in errors)
    claim = "ProxFQE's MSE falls with n: the flattest log-log slope over the missing rates"
    return Claim(
        claim=claim,
        measured=slope,
        expected="below -0.5; the parametric rate is -1",
        holds=slope < -0.5,
    )


def check_naive_bias_persists(results: Results) -> Iterator[Claim]:
    runs = results.sweep("episodes").where(algo="mnar_naive")
    errors = _pivot_mse(runs.check_values_present({"episodes": [512, 2048]}), "episodes")[
        "mnar_naive"
    ].unstack()
    min_ratio = (errors[2048] / errors[512]).min()
    claim = "The naive bias stays: the least ratio of MSE at n = 2,048 to MSE at n = 512"
    yield Claim(
        claim=claim,
        measured=min_ratio,
        expected="above 0.5; pure variance gives 0.25",
        holds=min_ratio > 0.5,
    )
    ratios = (errors[2048] / PUBLISHED["mnar_naive"]).dropna()
    factor = np.maximum(ratios, 1 / ratios).max()
    claim = "The naive MSE at n = 2,048: the largest factor away from the published values"
    yield Claim(claim=claim, measured=factor, expected="below 2", holds=factor < 2)


def check_imputation_error(results: Results) -> Claim:
    runs = results.sweep("episodes").where(algo="mnar_impute", episodes=2048)
    errors = _pivot_mse(runs, "episodes")["mnar_impute"].unstack()
    ratio = (errors[2048] / PUBLISHED["mnar_impute"]).max()
    claim = (
        "Imputation is as poor as published: the largest ratio of our MSE to theirs at n = 2,048"
    )
    return Claim(
        claim=claim,
        measured=ratio,
        expected="at least 0.5 (theirs comes from a scaling bug)",
        holds=ratio >= 0.5,
    )


def check_bridge_beats_discarding(results: Results) -> Iterator[Claim]:
    for sweep, key in (("horizon", "env.horizon"), ("reward", "env.reward")):
        baselines = ["mnar_naive", "mnar_ipw", "mnar_scope"]
        errors = _pivot_mse(
            results.sweep(sweep).check_values_present({"algo": ["prox_fqe", *baselines]}), key
        )
        best_baseline = errors[baselines].min(axis=1)
        wins = errors["prox_fqe"] < best_baseline
        yield Claim(
            claim=f"ProxFQE has a lower MSE than Naive, IPW and SCOPE "
            f"at each {sweep} and missing rate",
            measured=f"{wins.sum()} of {wins.size}",
            expected=f"{wins.size} of {wins.size}",
            holds=wins.all(),
        )


def check_bridge_separates_from_imputation(results: Results) -> Claim:
    runs = results.sweep("separation").check_values_present({"algo": ["prox_fqe", "mnar_impute"]})
    bias = runs.where(episodes=runs.runs["episodes"].max()).means("error").set_index("algo")["mean"]
    return Claim(
        claim="With noisier transitions, imputation is biased and the bridge is not",
        measured=f"bridge {bias['prox_fqe']:+.2f}, imputation {bias['mnar_impute']:+.2f}",
        expected="the bridge's bias is under a fifth of imputation's",
        holds=5 * abs(bias["prox_fqe"]) < abs(bias["mnar_impute"]),
    )


def check_sepsis_ordering(results: Results) -> Iterator[Claim]:
    algorithms = ["prox_fqe", "mnar_naive", "mnar_oracle"]
    means = results.sweep("sepsis").check_values_present({"algo": algorithms}).means("estimate")
    values = means.pivot(index="env.missing", columns="algo", values="mean")
    gaps = values.drop(columns="mnar_oracle").sub(values["mnar_oracle"], axis=0)
    nearest = gaps.abs().idxmin(axis=1) == "prox_fqe"
    yield Claim(
        claim="On ICU-Sepsis, standing in for MIMIC-III, ProxFQE is nearest the oracle",
        measured=f"{nearest.sum()} of {nearest.size} missing rates",
        expected="at every missing rate",
        holds=nearest.all(),
    )
    naive = gaps["mnar_naive"]
    yield Claim(
        claim="On ICU-Sepsis, standing in for MIMIC-III, "
        "the naive excess grows with the missing rate",
        measured=", ".join(f"{gap:.2f}" for gap in naive),
        expected="positive and rising",
        holds=naive.min() > 0 and naive.is_monotonic_increasing,
    )


def check_tabular_limits(results: Results) -> Iterator[Claim]:
    runs = results.sweep("tabular")
    truth = runs.means("truth")["mean"].iloc[0]
    holds = abs(truth - TABULAR_TRUTH) < 1e-6
    yield Claim(
        claim="The tabular instance's value",
        measured=f"{truth:.6f}",
        expected=f"{TABULAR_TRUTH}",
        holds=holds,
    )
    max_size_runs = runs.where(episodes=runs.runs["episodes"].max())
    means = _label_methods(max_size_runs.means("estimate")).set_index(_METHOD)["mean"]
    for method, limit in TABULAR_LIMITS.items():
        if method not in means:
            raise MissingResultsError(f"The sweep tabular has no estimate by {method}.")
        holds = abs(means[method] - limit) < 0.02
        yield Claim(
            claim=f"Tabular limit: {method}",
            measured=means[method],
            expected=f"{limit} ± 0.02",
            holds=holds,
        )


def check_complete_data(results: Results) -> Claim:
    estimates = results.sweep("complete").final("estimate").groupby(["env", "seed"])["value"]
    gap = (estimates.max() - estimates.min()).max()
    claim = "With nothing missing, the FQE methods equal the oracle: the largest gap"
    return Claim(claim=claim, measured=gap, expected="below 1e-9", holds=gap < 1e-9)


def check_bounds_replace_estimate(results: Results) -> Iterator[Claim]:
    runs = results.sweep("shadow")
    uninformative_runs = runs.where({"env.shadow": 0})
    estimate_count = (
        len(uninformative_runs.final("estimate")) if "estimate" in uninformative_runs.metrics else 0
    )
    yield Claim(
        claim="Estimates given when the next state ignores the reward",
        measured=estimate_count,
        expected="0",
        holds=not estimate_count,
    )
    covered = runs.final("covered")["value"].mean()
    claim = "Share of 95% intervals that hold the truth, over all strengths of the shadow"
    yield Claim(claim=claim, measured=covered, expected="at least 0.92", holds=covered >= 0.92)


def _plot_error_panels(runs: Results, x: str, xlabel: str, log: str) -> PanelFigure:
    rows = runs.final("squared_error").sort_values("env.intercept", ascending=False, kind="stable")
    rate = PUBLISHED["missing"].map(" ({:.0%} missing in the paper)".format)
    rows[_MISSING_RATE] = [f"$c_0$ = {c0:g}{rate.get(c0, '')}" for c0 in rows["env.intercept"]]
    axis_options = {"x": x, "xlabel": xlabel, "ylabel": "Mean squared error", "log": log}
    figure = plot_curves(
        rows, panel=_MISSING_RATE, group="algo", band="se", share_y=True, **axis_options
    )
    figure.captions.append("Impute is free of the scaling bug behind its published errors.")
    return figure


def _pivot_mse(runs: Results, key: str) -> pd.DataFrame:
    """Return the MSE with a column per algorithm, indexed by (`env.intercept`, `key`)."""
    means = runs.means("squared_error")
    return means.pivot(index=["env.intercept", key], columns="algo", values="mean")


def _label_methods(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the label columns of the variant and of the full method name."""
    options = rows.reindex(columns=["algo.use_next_state", "algo.chances"])
    variant = np.select(
        [options["algo.use_next_state"].eq(True), options["algo.chances"].eq("exact")],
        ["with the next state", "exact chances"],
        "",
    )
    methods = [
        labels.format_setting_label(["algo", _VARIANT], values)
        for values in zip(rows["algo"], variant, strict=True)
    ]
    return rows.assign(variant=variant, method=methods)


FIGURES = {
    "by_episodes": plot_error_by_episodes,
    "by_horizon": plot_error_by_horizon,
    "by_reward": plot_error_by_reward,
    "separation": plot_separation,
    "sepsis": plot_sepsis,
    "tabular": plot_tabular,
    "shadow": plot_shadow,
}
CLAIMS = [
    check_bridge_matches_published_error,
    check_bridge_converges,
    check_naive_bias_persists,
    check_imputation_error,
    check_bridge_beats_discarding,
    check_bridge_separates_from_imputation,
    check_sepsis_ordering,
    check_tabular_limits,
    check_complete_data,
    check_bounds_replace_estimate,
]
