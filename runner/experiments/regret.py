"""Figures and claims on gap-dependent regret (Zheng, Zhang and Xue 2025, and their follow-up)."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.labels import LabelColumn, get_algorithm_label
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

#: The published ordering, by increasing regret.
PUBLISHED_ORDER = ["q_early_settled", "ucb_advantage", "ucb_hoeffding", "amb"]
_SHORT_LABELS = {
    "q_early_settled": "EarlySettled",
    "ucb_advantage": "Advantage",
    "ucb_hoeffding": "Hoeffding",
    "ucb_bernstein": "Bernstein",
}
_INSTANCE_SWEEPS = {
    "small_instances": "small instances",
    "literal_instances": "small instances, literal scale",
    "large_instances": "large instances",
}
_INSTANCE_LABEL = LabelColumn("instance_label")
_NORMALISED_REGRET_LABEL = "Regret / log(K + 1)"
_LOGARITHMIC_EXPECTATION = "Regret / log(K+1) at K over K/2 under 1.1"


def plot_published(results: Results) -> PanelFigure:
    rows = _divide_by_log_step(results.sweep("small", "large").metric("regret"))
    return _plot_by_instance(rows, log="y", ylabel=_NORMALISED_REGRET_LABEL)


def plot_published_linear(results: Results) -> PanelFigure:
    runs = results.sweep("small", "large")
    runs = runs.where(algo=[name for name in runs.runs["algo"].unique() if name != "amb"])
    figure = _plot_by_instance(
        _divide_by_log_step(runs.metric("regret")), log="", ylabel=_NORMALISED_REGRET_LABEL
    )
    figure.captions.append("AMB is left out, to show the others on a linear axis.")
    return figure


def plot_switching_cost(results: Results) -> PanelFigure:
    return _plot_by_instance(results.sweep("small", "large").metric("local_switches"), log="xy")


def plot_against_gap(results: Results) -> PanelFigure:
    rows = results.sweep("gaps").final("regret")
    rows = rows.assign(inverse=1 / rows["env.gap"])
    label = r"1 / $Δ_{\min}$"
    figure = plot_curves(rows, x="inverse", group="algo", band="percentile", log="xy", xlabel=label)
    x_range = rows["inverse"].agg(["min", "max"])
    reference_line = (
        1.5 * rows.loc[rows["inverse"] == x_range.min(), "value"].max() * x_range / x_range.min()
    )
    figure.panels[0].plot(x_range, reference_line, "--", color="black", lw=0.8, label="Slope 1")
    figure.captions.append(
        f"{_format_conditions(results.sweep('gaps'))} "
        "A curve bends where exploration is unfinished."
    )
    return figure


def plot_against_beta(results: Results) -> PanelFigure:
    runs = results.sweep("beta")
    figure = PanelFigure(3)
    metrics = ("regret", "settled_references", "settling_error")
    for axes, metric in zip(figure.panels, metrics, strict=True):
        draw_curves(axes, runs.final(metric), x="beta", group="algo", band="percentile", log="x")
        axes.set_ylim(bottom=0)
    non_optimistic_rows = runs.final("optimistic").query("value == 0")
    figure.captions.append(_format_conditions(runs))
    for name, subset in non_optimistic_rows.groupby("algo", observed=True):
        figure.captions.append(
            f"{len(subset)} trajectories of {get_algorithm_label(str(name))}, "
            f"at β from {subset['beta'].min():g}, ended with $V_1$ below its optimum."
        )
    return figure


def plot_model_based(results: Results) -> PanelFigure:
    runs = results.sweep("model_based")
    figure = PanelFigure(3)
    regret, memory = runs.final("regret"), runs.final("memory")
    run_table = runs.runs.set_index("run")
    microseconds = 1e6 * run_table["seconds"] / run_table["seeds"] / run_table["episodes"]
    time = memory.assign(value=memory["run"].astype(str).map(microseconds))
    panels = ((regret, None), (memory, None), (time, "CPU microseconds per episode"))
    for axes, (rows, label) in zip(figure.panels, panels, strict=True):
        draw_curves(
            axes, rows, x="env.states", group="algo", band="percentile", log="xy", ylabel=label
        )
    figure.captions.append(
        f"{_format_conditions(runs)} All are on the literal scale. "
        "UCBVI and StrongEuler take the same memory. "
        "Time is the mean over seeds, and includes scoring the exact regret."
    )
    return figure


def plot_instances(results: Results) -> PanelFigure:
    figure = PanelFigure(len(_INSTANCE_SWEEPS), share_y=True)
    for axes, (sweep, title) in zip(figure.panels, _INSTANCE_SWEEPS.items(), strict=True):
        regret = _pivot_median_regret(results.sweep(sweep))
        names = []
        for position, (better, worse) in enumerate(pairwise(PUBLISHED_ORDER)):
            ratios = regret[better] / regret[worse]
            positions = position + np.linspace(-0.3, 0.3, len(ratios))
            for deterministic, marker in ((False, "o"), (True, "^")):
                subset = ratios.index.get_level_values("env.deterministic") == deterministic
                style, label = f"C{int(deterministic)}{marker}", _get_instance_kind(deterministic)
                axes.plot(positions[subset], ratios[subset], style, markersize=3, label=label)
            names.append(
                f"{_get_short_label(better)} /\n{_get_short_label(worse)}\n"
                f"{(ratios < 1).sum()} of {len(ratios)}"
            )
        axes.axhline(1, color="black", lw=0.8)
        axes.set_xticks(range(len(names)), names, fontsize=7.5)
        axes.set(yscale="log", title=title.capitalize())
    figure.panels[0].set_ylabel("Ratio of final regrets")
    figure.captions.append(
        "A point per instance. Those below 1, counted underneath, follow the published ordering."
    )
    return figure


def plot_elimination(results: Results) -> PanelFigure:
    rows = _divide_by_log_step(results.sweep("follow_up", "follow_up_amb").metric("regret"))
    return _plot_by_instance(rows, log="", ylabel=_NORMALISED_REGRET_LABEL)


def check_published_ordering(results: Results) -> Iterator[Claim]:
    runs = results.sweep("small", "large").check_values_present({"algo": PUBLISHED_ORDER})
    rows = _label_instances(runs.final("regret"))
    for instance, subset in rows.groupby(_INSTANCE_LABEL, sort=False):
        regret = subset.groupby("algo")["value"].median()[PUBLISHED_ORDER]
        claim = f"The published ordering of regret, at {instance}"
        yield Claim(
            claim=claim,
            measured=_format_ranking(regret),
            expected=_format_ordering(PUBLISHED_ORDER),
            holds=regret.is_monotonic_increasing,
        )


def check_ordering_across_instances(results: Results) -> Iterator[Claim]:
    for sweep, title in _INSTANCE_SWEEPS.items():
        regret = _pivot_median_regret(results.sweep(sweep))
        first, second, third, fourth = (regret[name] for name in PUBLISHED_ORDER)
        comparisons = {
            "The published ordering": (first < second) & (second < third) & (third < fourth),
            "Both advantage methods < Hoeffding < AMB": (np.maximum(first, second) < third)
            & (third < fourth),
        }
        for name, holds_by_instance in comparisons.items():
            count = f"{holds_by_instance.sum()} of {len(holds_by_instance)}"
            yield Claim(
                claim=f"{name}, across {title}",
                measured=count,
                expected="on every instance",
                holds=bool(holds_by_instance.all()),
            )


def check_logarithmic_regret(results: Results) -> Iterator[Claim]:
    for size in ("small", "large"):
        rows = _label_instances(
            _divide_by_log_step(_select_advantage_runs(results, size).metric("regret"))
        )
        for name in PUBLISHED_ORDER[:2]:
            growth = _compute_second_half_growth(rows[rows["algo"] == name]).max()
            claim = f"{get_algorithm_label(name)}'s regret is logarithmic on both {size} instances"
            yield Claim(
                claim=claim, measured=growth, expected=_LOGARITHMIC_EXPECTATION, holds=growth < 1.1
            )


def check_switching_cost(results: Results) -> Iterator[Claim]:
    runs = results.sweep("small", "large").check_values_present({"algo": ["ucb_advantage"]})
    if runs.runs["algo"].nunique() < 2:
        raise MissingResultsError(
            "Every run has algo=ucb_advantage; expected at least one other algorithm."
        )
    rows = _label_instances(runs.metric("local_switches"))
    growth = _compute_second_half_growth(
        _divide_by_log_step(rows[rows["algo"] == "ucb_advantage"])
    ).max()
    claim = "UCB-Advantage's local switching cost is logarithmic on all four instances"
    yield Claim(
        claim=claim,
        measured=growth,
        expected="cost / log(K+1) at K over K/2 under 1.1",
        holds=growth < 1.1,
    )
    final = rows[rows["step"] == rows["episodes"]]
    cost = final.pivot_table("value", _INSTANCE_LABEL, "algo", aggfunc="median")
    max_ratio = (cost["ucb_advantage"] / cost.drop(columns="ucb_advantage").min(axis=1)).max()
    claim = "UCB-Advantage switches least on all four instances"
    yield Claim(
        claim=claim,
        measured=max_ratio,
        expected="largest ratio to the next best under 1",
        holds=max_ratio < 1,
    )


def check_gap_dependence(results: Results) -> Iterator[Claim]:
    rows = _select_advantage_runs(results, "gaps").final("regret")
    regret = rows.pivot_table("value", "env.gap", "algo", aggfunc="median")
    for name in PUBLISHED_ORDER[:2]:
        slope = fit_log_log_slope(1 / regret.index, regret[name])
        claim = f"{get_algorithm_label(name)}'s regret grows with 1/Δ_min, at most linearly"
        yield Claim(
            claim=claim,
            measured=slope,
            expected="log-log slope above 0 and at most 1.1",
            holds=0 < slope <= 1.1,
        )


def check_beta_trade_off(results: Results) -> Iterator[Claim]:
    rows = _select_advantage_runs(results, "beta").final("regret")
    regret = rows.pivot_table("value", "beta", "algo", aggfunc="median")
    for name in PUBLISHED_ORDER[:2]:
        ratio = regret[name].iloc[[0, -1]].min() / regret[name].min()
        claim = (
            f"{get_algorithm_label(name)}'s regret is least at an intermediate β, as its bound is"
        )
        yield Claim(
            claim=claim,
            measured=ratio,
            expected="the better end of the range over 1.1 × the least",
            holds=ratio > 1.1,
        )


def check_memory_growth(results: Results) -> Claim:
    runs = results.sweep("model_based").check_values_present({"algo": ["q_early_settled", "ucbvi"]})
    rows = runs.final("memory")
    memory = rows.pivot_table("value", "env.states", "algo").iloc[-2:]
    model_free_slope, model_based_slope = (
        fit_log_log_slope(memory.index, memory[name]) for name in ("q_early_settled", "ucbvi")
    )
    return Claim(
        claim="Memory is linear in S for Q-EarlySettled-Advantage, and nears quadratic for UCBVI",
        measured=f"{model_free_slope:.2f} and {model_based_slope:.2f}",
        expected="last log-log slopes under 1.1 and over 1.5",
        holds=model_free_slope < 1.1 and model_based_slope > 1.5,
    )


def check_follow_up_ordering(results: Results) -> Claim:
    algorithms = ["ucb_hoeffding", "ulcb_hoeffding", "refined_amb", "amb"]
    runs = results.sweep("follow_up", "follow_up_amb").check_values_present({"algo": algorithms})
    rows = runs.final("regret")
    regret = rows.groupby("algo")["value"].median()
    middle = regret[["ulcb_hoeffding", "refined_amb"]]
    holds = regret["ucb_hoeffding"] < middle.min() and middle.max() < regret["amb"]
    expected = "Hoeffding < ULCB-Hoeffding and Refined AMB < AMB"
    return Claim(
        claim="The follow-up paper's ordering of regret",
        measured=_format_ranking(regret),
        expected=expected,
        holds=holds,
    )


def check_follow_up_logarithmic_regret(results: Results) -> Iterator[Claim]:
    rows = _label_instances(_divide_by_log_step(results.sweep("follow_up").metric("regret")))
    for name, subset in rows.groupby("algo", observed=True):
        growth = _compute_second_half_growth(subset).max()
        claim = (
            f"{get_algorithm_label(str(name))}'s regret flattens in the follow-up paper's setting"
        )
        yield Claim(
            claim=claim, measured=growth, expected=_LOGARITHMIC_EXPECTATION, holds=growth < 1.1
        )


def _select_advantage_runs(results: Results, sweep: str) -> Results:
    return results.sweep(sweep).check_values_present({"algo": PUBLISHED_ORDER[:2]})


def _plot_by_instance(rows: pd.DataFrame, log: str, ylabel: str | None = None) -> PanelFigure:
    rows = _label_instances(rows)
    groups = list(rows.groupby(_INSTANCE_LABEL, sort=False))
    figure = PanelFigure(len(groups))
    for axes, (title, instance_rows) in zip(figure.panels, groups, strict=True):
        draw_curves(axes, instance_rows, group="algo", band="percentile", log=log, ylabel=ylabel)
        axes.set_title(str(title))
        if not log:
            axes.set_ylim(bottom=0)
    return figure


def _format_conditions(runs: Results) -> str:
    sizes = {"H": "env.horizon", "S": "env.states", "A": "env.actions"}
    first = runs.runs.iloc[0]
    fixed = [
        f"{name} = {first[key]:g}" for name, key in sizes.items() if runs.runs[key].nunique() == 1
    ]
    return f"After {first['episodes']:,} episodes, at {', '.join(fixed)}."


def _label_instances(rows: pd.DataFrame) -> pd.DataFrame:
    keys = ["env.horizon", "env.states", "env.actions", "env.deterministic"]
    instance_labels = rows[keys].drop_duplicates()
    instance_labels[_INSTANCE_LABEL] = [
        f"(H, S, A) = ({horizon}, {states}, {actions}), {_get_instance_kind(deterministic).lower()}"
        for horizon, states, actions, deterministic in instance_labels.itertuples(index=False)
    ]
    return rows.merge(instance_labels).sort_values(keys, kind="stable")


def _divide_by_log_step(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(value=rows["value"] / np.log(rows["step"] + 1))


def _compute_second_half_growth(rows: pd.DataFrame) -> pd.Series[float]:
    """Return, per instance, the ratio of the median at step K to the median at step K/2."""
    medians = rows.groupby([_INSTANCE_LABEL, "step"])["value"].median()
    return medians.groupby(_INSTANCE_LABEL).agg(
        lambda subset: subset.iloc[-1] / subset.iloc[len(subset) // 2 - 1]
    )


def _pivot_median_regret(runs: Results) -> pd.DataFrame:
    """Return the median final regret: a row per instance, a column per algorithm."""
    rows = runs.check_values_present({"algo": PUBLISHED_ORDER}).final("regret")
    return rows.pivot_table("value", ["env.seed", "env.deterministic"], "algo", aggfunc="median")


def _format_ranking(regret: pd.Series[float]) -> str:
    return _format_ordering(list(regret.sort_values().index))


def _format_ordering(names: list[str]) -> str:
    return " < ".join(map(_get_short_label, names))


def _get_short_label(name: str) -> str:
    return _SHORT_LABELS.get(name, get_algorithm_label(name))


def _get_instance_kind(deterministic: bool) -> str:
    return "Deterministic" if deterministic else "General"


FIGURES = {
    "published": plot_published,
    "published_linear": plot_published_linear,
    "switching_cost": plot_switching_cost,
    "instances": plot_instances,
    "against_gap": plot_against_gap,
    "against_beta": plot_against_beta,
    "model_based": plot_model_based,
    "elimination": plot_elimination,
}
CLAIMS = [
    check_published_ordering,
    check_ordering_across_instances,
    check_logarithmic_regret,
    check_switching_cost,
    check_gap_dependence,
    check_beta_trade_off,
    check_memory_growth,
    check_follow_up_ordering,
    check_follow_up_logarithmic_regret,
]
