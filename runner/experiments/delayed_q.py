"""Delayed Q-learning's figures and claims."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures import labels, palette
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_THEORETICAL_M_SWEEPS = ("epsilon", "delta", "gamma", "heuristic", "optimism")
_COMPARISON_SWEEPS = (
    "river_swim_models",
    "river_swim_delayed_q",
    "six_arms_models",
    "six_arms_delayed_q",
)
#: Strehl and Littman (2008): total reward over 5,000 steps, as recalled from their bar charts.
_PUBLISHED_REWARDS = {
    ("river_swim", "rmax"): 3.0e6,
    ("river_swim", "mbie_eb"): 3.1e6,
    ("six_arms", "rmax"): 2.8e6,
    ("six_arms", "mbie_eb"): 9.5e6,
}
_KIND = LabelColumn("kind")
_TIGHTNESS_LABEL = "Share of the way from 1/(1−γ) to V*"
_OPTIMISM_LABEL = "Share of seeds with\nQ ≥ Q* throughout"
_INTERVAL_CAPTION = "Shares have 95% Clopper-Pearson intervals."


def plot_bad_steps_and_bound(results: Results) -> PanelFigure:
    """Plot the final bad-step count and its bound H·M against ε, δ and γ."""
    figure = PanelFigure(3, share_y=True)
    panels = {"epsilon": ("epsilon", "xy"), "delta": ("delta", "xy"), "gamma": ("env.gamma", "y")}
    for axes, (name, (key, log)) in zip(figure.panels, panels.items(), strict=True):
        sweep = results.sweep(name)
        rows = pd.concat(
            [
                sweep.final("bad_steps").assign(kind="measured"),
                sweep.final("bad_steps_bound").assign(kind="bound H·M"),
            ]
        )
        draw_curves(axes, rows, x=key, group=["env", _KIND], log=log, ylabel="Bad steps")
        axes.set_title(_format_setting(sweep, excluded_key=key))
    figure.captions.append("The lock is deterministic. ε is in units of the greatest reward.")
    return figure


def plot_learning_at_theoretical_m(results: Results) -> PanelFigure:
    """Plot bad steps, escapes and updates over time, at the batch size m of the proof."""
    chain = results.sweep("gamma").where(env="chain")
    max_gamma_runs = chain.where({"env.gamma": chain.runs["env.gamma"].max()})
    figure = PanelFigure(3)
    max_step = max(
        1.2 * max_gamma_runs.final("final_step")["value"].max(),
        max_gamma_runs.runs["steps"].max() / 20,
    )
    for axes, metric in zip(figure.panels, ("bad_steps", "escapes", "updates"), strict=True):
        rows = max_gamma_runs.metric(metric)
        draw_curves(axes, rows[rows["step"] <= max_step], log="")
        axes.set_title(f"Bound: {max_gamma_runs.means(f'{metric}_bound')['mean'].iloc[0]:.3g}")
        axes.set_ylim(bottom=0)
    figure.captions.append(
        f"{_format_chain_name(max_gamma_runs)} at {_format_setting(max_gamma_runs)}, "
        "until Q is final on every seed."
    )
    return figure


def plot_tighter_heuristic(results: Results) -> PanelFigure:
    sweep = results.sweep("heuristic")
    figure = PanelFigure(2)
    for axes, metric in zip(figure.panels, ("bad_steps", "bad_steps_bound"), strict=True):
        log = "y" if metric == "bad_steps_bound" else ""
        draw_curves(
            axes,
            sweep.final(metric),
            x="algo.tightness",
            group="env",
            log=log,
            xlabel=_TIGHTNESS_LABEL,
        )
    figure.captions.append(
        f"{_format_setting(sweep)}. m follows the heuristic's Vmax. "
        "Ties go to the first action, which advances on the chain and resets the lock."
    )
    return figure


def plot_optimism_against_delta(results: Results) -> PanelFigure:
    sweep = results.sweep("optimism")
    figure = PanelFigure()
    (axes,) = figure.panels
    _draw_optimism_fractions(axes, sweep.means("optimism"), "delta", marker="o", label="Measured")
    axes.plot([0, 1], [1, 0], "--", color="black", label="1 − δ")
    axes.set_xlabel(labels.format_key_label("delta", "pac"))
    seed_count = sweep.runs["seeds"].max()
    setting = _format_setting(sweep, excluded_key="delta")
    figure.captions.append(
        f"{_format_chain_name(sweep)} at {setting}, {seed_count} seeds. {_INTERVAL_CAPTION}"
    )
    return figure


def plot_manual_batch_size(results: Results) -> PanelFigure:
    """Plot bad steps and optimism against `algo.m`, with the theoretical m as a reference."""
    sweep = results.sweep("batch").check_values_present({"algo.m": [None]})
    figure = PanelFigure(2)
    if sweep.runs["algo.m"].isna().all():
        raise MissingResultsError(
            "Every run of the sweep batch has algo.m=null; expected at least one numeric value."
        )
    bad_steps_axes, optimism_axes = figure.panels
    theoretical_m_style: dict[str, Any] = {
        "color": "black",
        "linestyle": ":",
        "label": "At the proof's m",
    }
    rows = sweep.final("bad_steps").assign(kind="Hand-set m")
    manual_mask = rows["algo.m"].notna()
    draw_curves(
        bad_steps_axes, rows[manual_mask], x="algo.m", group=_KIND, band="percentile", log="xy"
    )
    # A seed that converges to a bad policy accrues bad steps until the end; percentiles hide it.
    worst = rows[manual_mask].groupby("algo.m")["value"].max()
    bad_steps_axes.plot(worst.index, worst, "v", color=palette.PALETTE[1], label="Worst seed")
    bad_steps_axes.axhline(rows.loc[~manual_mask, "value"].median(), **theoretical_m_style)
    optimism_fractions = sweep.means("optimism")
    _draw_optimism_fractions(
        optimism_axes, optimism_fractions.dropna(subset="algo.m"), "algo.m", marker="o"
    )
    optimism_axes.axhline(
        optimism_fractions.loc[optimism_fractions["algo.m"].isna(), "mean"].iloc[0],
        **theoretical_m_style,
    )
    optimism_axes.axhline(
        1 - sweep.runs["delta"].iloc[0], color="black", linestyle="--", label="1 − δ"
    )
    optimism_axes.set_xscale("log")
    for axes in figure.panels:
        axes.set_xlabel("Batch size m")
    figure.captions.append(
        f"{_format_chain_name(sweep)} at {_format_setting(sweep)}, "
        f"over {sweep.runs['steps'].max():,} steps, with the "
        f"proof's $ε_1$. {_INTERVAL_CAPTION}"
    )
    return figure


def plot_river_swim_and_six_arms(results: Results) -> PanelFigure:
    rows = results.sweep(*_COMPARISON_SWEEPS).metric("reward")
    figure = plot_curves(rows, panel="env", group="algo", share_y=False)
    for axes, env in zip(figure.panels, rows["env"].unique(), strict=True):
        published = [total for (name, _), total in _PUBLISHED_REWARDS.items() if name == env]
        positions = [rows["step"].max()] * len(published)
        axes.scatter(positions, published, marker="x", color="black", label="Published", zorder=3)
    figure.captions += [
        "Delayed Q has a hand-set batch here, so no guarantee.",
        "The published totals, of R-max and MBIE-EB, are recalled and approximate.",
    ]
    return figure


def check_bounds(results: Results) -> Iterator[Claim]:
    runs = results.sweep(*_THEORETICAL_M_SWEEPS)
    final_fraction = len(runs.final("final_step")) / len(runs.final("bad_steps"))
    yield Claim(
        claim="Q becomes final: share of seeds, at the proof's m",
        measured=final_fraction,
        expected="1",
        holds=final_fraction == 1,
    )
    for metric, bound in (("bad_steps", "H·M"), ("updates", "G"), ("escapes", "2mG")):
        counts, bounds = (
            runs.final(name).set_index(["run", "seed"])["value"]
            for name in (metric, f"{metric}_bound")
        )
        worst = float((counts / bounds).max())
        claim = f"{metric.replace('_', ' ').capitalize()} stay within {bound}: greatest ratio"
        yield Claim(claim=claim, measured=worst, expected="at most 1", holds=worst <= 1)


def check_growth_rates(results: Results) -> Iterator[Claim]:
    for env in ("chain", "lock"):
        rows = results.sweep("epsilon").where(env=env).means("bad_steps")
        slope = fit_log_log_slope(1 / rows["epsilon"], rows["mean"])
        yield Claim(
            claim=f"Bad steps on the {env}: power of 1/ε",
            measured=slope,
            expected="0 to 4",
            holds=0 < slope <= 4,
        )
        rows = results.sweep("gamma").where(env=env).means("bad_steps")
        slope = fit_log_log_slope(1 / (1 - rows["env.gamma"]), rows["mean"])
        yield Claim(
            claim=f"Bad steps on the {env}: power of 1/(1-γ)",
            measured=slope,
            expected="0 to 8",
            holds=0 < slope <= 8,
        )
        rows = results.sweep("delta").where(env=env).means("bad_steps")
        correlation = float(np.corrcoef(-np.log(rows["delta"]), rows["mean"])[0, 1])
        claim = f"Bad steps on the {env} are linear in ln(1/δ): correlation"
        yield Claim(
            claim=claim, measured=correlation, expected="above 0.99", holds=correlation > 0.99
        )


def check_heuristic_effect(results: Results) -> Iterator[Claim]:
    for env in ("chain", "lock"):
        sweep = results.sweep("heuristic").where(env=env)
        for metric, name in (("bad_steps", "bad steps"), ("bad_steps_bound", "bound H·M")):
            means = sweep.means(metric).sort_values("algo.tightness")["mean"]
            yield Claim(
                claim=f"A tighter heuristic lowers the {name} on the {env}",
                measured=" → ".join(f"{mean:.2g}" for mean in means),
                expected="never rises, and ends lower",
                holds=means.is_monotonic_decreasing and means.iloc[-1] < means.iloc[0],
            )


def check_optimism(results: Results) -> Iterator[Claim]:
    rows = results.sweep("optimism").means("optimism")
    yield Claim(
        claim="Optimism holds at the proof's m: least share of seeds over δ",
        measured=float(rows["mean"].min()),
        expected="at least 1 - δ",
        holds=bool((rows["mean"] >= 1 - rows["delta"]).all()),
    )
    rows = results.sweep("batch").means("optimism").dropna(subset="algo.m")
    failing_batch_sizes = rows.loc[rows["mean"] < 1 - rows["delta"], "algo.m"]
    yield Claim(
        claim="A small hand-set m loses optimism: largest m tried whose share is below 1 - δ",
        measured=float(failing_batch_sizes.max()) if len(failing_batch_sizes) else "none",
        expected="at least 1",
        holds=bool(len(failing_batch_sizes)),
    )


def check_total_rewards(results: Results) -> Iterator[Claim]:
    runs = results.sweep(*_COMPARISON_SWEEPS)
    for env in ("river_swim", "six_arms"):
        runs.where(env=env).check_values_present({"algo": ["mbie_eb", "rmax", "delayed_q"]})
    rewards = runs.means("reward").set_index(["env", "algo"])
    means, lows, highs = (rewards[column].to_dict() for column in ("mean", "ci_low", "ci_high"))
    for (env, algo), published in _PUBLISHED_REWARDS.items():
        yield Claim(
            claim=f"{labels.get_algorithm_label(algo)} on {env}: total reward, in millions",
            measured=means[env, algo] / 1e6,
            expected=f"within 15% of {published / 1e6:g}",
            holds=abs(means[env, algo] / published - 1) <= 0.15,
        )
    for env in ("river_swim", "six_arms"):
        for better, worse in (("mbie_eb", "rmax"), ("rmax", "delayed_q")):
            names = " earns more than ".join(map(labels.get_algorithm_label, (better, worse)))
            yield Claim(
                claim=f"{names} on {env}: ratio",
                measured=means[env, better] / means[env, worse],
                expected="above 1, with intervals apart",
                holds=lows[env, better] > highs[env, worse],
            )


def _format_chain_name(results: Results) -> str:
    return f"The {results.runs['env.states'].iloc[0]:.0f}-state chain"


def _format_setting(results: Results, excluded_key: str = "") -> str:
    keys = [key for key in ("env.gamma", "epsilon", "delta") if key != excluded_key]
    return labels.format_setting_label(keys, results.runs[keys].iloc[0].tolist())


def _draw_optimism_fractions(axes: Axes, means: pd.DataFrame, x: str, **style: Any) -> None:
    """Draw the fraction of optimistic seeds against `x`, with Clopper-Pearson intervals."""
    means = means.sort_values(x)
    fraction = means["mean"].to_numpy()
    seeds = means["seeds"].to_numpy()
    optimistic_count = np.rint(fraction * seeds)
    low = np.where(
        optimistic_count > 0, betaincinv(optimistic_count, seeds - optimistic_count + 1, 0.025), 0
    )
    high = np.where(
        optimistic_count < seeds,
        betaincinv(optimistic_count + 1, seeds - optimistic_count, 0.975),
        1,
    )
    axes.errorbar(
        means[x], fraction, [fraction - low, high - fraction], color=palette.PALETTE[0], **style
    )
    axes.set_ylim(-0.04, 1.04)
    axes.set_ylabel(_OPTIMISM_LABEL)


FIGURES = {
    "bad_steps_and_bound": plot_bad_steps_and_bound,
    "learning_at_the_proofs_m": plot_learning_at_theoretical_m,
    "tighter_heuristic": plot_tighter_heuristic,
    "optimism_against_delta": plot_optimism_against_delta,
    "hand_set_batch": plot_manual_batch_size,
    "river_swim_and_six_arms": plot_river_swim_and_six_arms,
}
CLAIMS = [
    check_bounds,
    check_growth_rates,
    check_heuristic_effect,
    check_optimism,
    check_total_rewards,
]
