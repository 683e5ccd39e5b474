"""Federated Q-learning (Zheng, Gao, Xue and Yang 2024): regret, rounds and the speed-up in M."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.labels import get_algorithm_label
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_COUNTERPARTS = {"fedq_hoeffding": "ucb_hoeffding", "fedq_bernstein": "ucb_bernstein"}
#: Read by machine from the ends of the curves in the paper's Figures 1 and 2.
_PUBLISHED_NORMALISED_REGRET = 4
_PUBLISHED_ROUNDS = {"fedq_hoeffding": 1650, "fedq_bernstein": 1500}


def plot_regret(results: Results) -> PanelFigure:
    """Plot the paper's Figure 1."""
    figure = plot_curves(
        _normalise_regret(results.sweep("published").metric("regret")),
        group="algo",
        band="percentile",
        xlabel="Episodes of all agents, MT / H",
        ylabel=r"Regret / $\sqrt{MT}$",
    )
    figure.panels[0].set_ylim(bottom=0)
    figure.captions.append(f"{_format_agent_count(results)} The UCB learners have one.")
    return figure


def plot_rounds(results: Results) -> PanelFigure:
    """Plot the paper's Figure 2."""
    rows = results.sweep("published").metric("rounds")
    figure = plot_curves(
        rows.assign(agent_episodes=rows["step"] / rows["agents"]),
        x="agent_episodes",
        group="algo",
        band="percentile",
        xlabel="Episodes per agent, T / H",
    )
    figure.panels[0].set_ylim(bottom=0)
    figure.captions.append(_format_agent_count(results))
    return figure


def plot_speedup(results: Results) -> PanelFigure:
    regret, rounds = (_select_equal_budgets(results, name) for name in ("regret", "rounds"))
    regret = regret.assign(value=regret["value"] / regret["agents"])
    figure = PanelFigure(2)
    panels = ((regret, "xy", "Regret per agent"), (rounds, "x", None))
    for axes, (rows, log, label) in zip(figure.panels, panels, strict=True):
        draw_curves(axes, rows, x="agents", group="algo", log=log, xlabel="Agents M", ylabel=label)
    figure.panels[1].set_ylim(0, 1.1 * rounds["value"].max())
    means = regret.groupby("agents")["value"].mean()
    reference = means.iloc[0] * np.sqrt(means.index[0] / means.index)
    figure.panels[0].plot(means.index, reference, "--", color="black", lw=0.8, label="Slope −1/2")
    episode_count = regret["step"].iloc[0] / regret["agents"].iloc[0]
    figure.captions.append(f"Each agent plays {episode_count:,.0f} episodes.")
    return figure


def check_regret_matches_one_agent(results: Results) -> Iterator[Claim]:
    regret = _pivot_instances(results, "regret", [*_COUNTERPARTS, *_COUNTERPARTS.values()])
    for federated, single in _COUNTERPARTS.items():
        ratios = regret[federated] / regret[single]
        labels = get_algorithm_label(federated), get_algorithm_label(single)
        yield Claim(
            claim="{} has the regret of {} with the same total: ratio by instance".format(*labels),
            measured=f"{ratios.min():.3f} to {ratios.max():.3f}",
            expected="within 5% of 1",
            holds=((ratios - 1).abs() <= 0.05).all(),
        )


def check_speedup(results: Results) -> Iterator[Claim]:
    for algorithm, rows in _select_equal_budgets(results, "regret").groupby("algo", sort=False):
        means = rows.groupby("agents")["value"].mean()
        slope = fit_log_log_slope(means.index, means / means.index)
        yield Claim(
            claim=f"Regret per agent of {get_algorithm_label(str(algorithm))}: power of M",
            measured=slope,
            expected="at most -0.4 (the bound has -0.5)",
            holds=slope <= -0.4,
        )


def check_rounds_obey_bound(results: Results) -> Claim:
    rows = results.sweep("published", "instances", "agents").final("rounds")
    max_ratio = (rows["value"] / _compute_round_bound(rows)).max()
    return Claim(
        claim="Rounds stay within Theorem 4.2's bound: greatest ratio",
        measured=max_ratio,
        expected="at most 1",
        holds=max_ratio <= 1,
    )


def check_rounds_are_sublinear(results: Results) -> Iterator[Claim]:
    rows = results.sweep("published").metric("rounds")
    rows = rows[rows["step"] >= rows["step"].max() / 2]
    for algorithm, curve_rows in rows.groupby("algo", sort=False):
        medians = curve_rows.groupby("step")["value"].median()
        slope = fit_log_log_slope(medians.index, medians)
        yield Claim(
            claim=f"Rounds of {get_algorithm_label(str(algorithm))} are sublinear: power of T",
            measured=slope,
            expected="below 0.9, from T/2 to T",
            holds=slope < 0.9,
        )


def check_bernstein_beats_hoeffding(results: Results) -> Iterator[Claim]:
    for metric, noun in (("regret", "less regret"), ("rounds", "fewer rounds")):
        means = _pivot_instances(results, metric, list(_COUNTERPARTS))
        is_lower = means["fedq_bernstein"] < means["fedq_hoeffding"]
        yield Claim(
            claim=f"FedQ-Bernstein ends with {noun} than FedQ-Hoeffding: instances",
            measured=f"{is_lower.sum()} of {len(is_lower)}",
            expected="more than half",
            holds=is_lower.mean() > 0.5,
        )


def check_published_values(results: Results) -> Iterator[Claim]:
    """The paper's instance is unknown, so its values are compared with a range of instances."""
    for algorithm, published_rounds in _PUBLISHED_ROUNDS.items():
        runs = results.sweep("instances").where(algo=algorithm)
        for name, rows, expected in (
            ("Regret/√(MT)", _normalise_regret(runs.final("regret")), _PUBLISHED_NORMALISED_REGRET),
            ("Rounds", runs.final("rounds"), published_rounds),
        ):
            low, high = rows.groupby("env.seed")["value"].mean().agg(["min", "max"])
            yield Claim(
                claim=f"{name} of {get_algorithm_label(algorithm)}: range over instances",
                measured=f"{low:.4g} to {high:.4g}",
                expected=f"includes {expected}",
                holds=low <= expected <= high,
            )


def _normalise_regret(rows: pd.DataFrame) -> pd.DataFrame:
    """Divide by √(M T), where M T is the number of steps of all agents."""
    return rows.assign(value=rows["value"] / np.sqrt(rows["step"] * rows["env.horizon"]))


def _compute_round_bound(rows: pd.DataFrame) -> pd.Series[float]:
    """Return Theorem 4.2's bound at each of `rows`, for T = H step / M steps per agent."""
    horizon, agent_count = rows["env.horizon"], rows["agents"]
    if not {"env.states", "env.actions"} <= set(rows):
        raise MissingResultsError("The bound needs env.states and env.actions: use env=random_mdp.")
    pair_count = rows["env.states"] * rows["env.actions"]
    burn_in = horizon**2 * (horizon + 1) * agent_count
    log_steps = np.log(horizon * rows["step"] / agent_count / burn_in).clip(lower=0)
    log_growth = np.log1p(1 / (2 * agent_count * horizon * (horizon + 1)))
    bound: pd.Series[float] = pair_count * (horizon * log_steps / log_growth + burn_in)
    return bound


def _select_equal_budgets(results: Results, metric: str) -> pd.DataFrame:
    """Return the rows of the sweep `agents` at which every agent has played K / max M episodes."""
    rows = results.sweep("agents").where(algo=list(_COUNTERPARTS)).metric(metric)
    is_selected = rows["step"] * rows["agents"].max() == rows["episodes"] * rows["agents"]
    if (count := rows.loc[is_selected, "agents"].nunique()) < 2:
        raise MissingResultsError(
            f"{count} values of agents have a checkpoint at K / max(agents) episodes per agent; "
            "expected at least 2. Set checkpoints to the largest value of agents."
        )
    selected_rows: pd.DataFrame = rows[is_selected]
    return selected_rows


def _pivot_instances(results: Results, metric: str, algorithms: list[str]) -> pd.DataFrame:
    """Return the mean of `metric` over seeds, for each instance and each of `algorithms`."""
    runs = results.sweep("instances").check_values_present({"algo": algorithms})
    return runs.means(metric).pivot(index="env.seed", columns="algo", values="mean")


def _format_agent_count(results: Results) -> str:
    agent_count = results.sweep("published").where(algo=list(_COUNTERPARTS)).runs["agents"].max()
    return f"FedQ has M = {agent_count:.0f} agents."


FIGURES = {"regret": plot_regret, "rounds": plot_rounds, "speedup": plot_speedup}
CLAIMS = [
    check_regret_matches_one_agent,
    check_speedup,
    check_rounds_obey_bound,
    check_rounds_are_sublinear,
    check_bernstein_beats_hoeffding,
    check_published_values,
]
