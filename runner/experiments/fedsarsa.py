"""FedSARSA's figures and claims. A floor is a seed's mean error over the last tenth of its run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.figures.curves import draw_curves, plot_curves
from bellmark.runner.figures.federated_agents import plot_distances
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError

_LEVEL = LabelColumn("level")
_VARIED = LabelColumn("varied")
_VARIANT = LabelColumn("variant")
_START = LabelColumn("start")
_HETEROGENEITY_LABEL = "Heterogeneity $ε$"
_FLOOR_LABEL = "Error floor, to agent 1's fixed point"
_FLOOR_CAPTION = "A floor is the mean error over the last tenth of a run."

#: The floors of the paper's Figure 1 by N and ε, read from its logarithmic axis to about 15%.
PUBLISHED_FLOORS = pd.DataFrame(
    {
        0.0: [0.9, 0.45, 0.18, 0.09, 0.047, 0.028],
        1.0: [0.85, 1.4, 0.85, 0.2, 0.43, 0.13],
        2.0: [0.95, 2.4, 3.1, 2.7, 2.6, 0.31],
    },
    index=[1, 2, 5, 10, 20, 40],
)
#: One more draw falls outside the range of 20 with probability 2/21. Of 18 independent floors,
#: more than 4 do so with probability 0.024.
_MAX_FLOORS_OUTSIDE = 4
#: Below this heterogeneity, the floor's excess over identical agents is within sampling error.
_MIN_FITTED_HETEROGENEITY = 0.5


def plot_published_grid(results: Results) -> PanelFigure:
    """Plot the paper's Figure 1, with its published floors marked."""
    levels = list(PUBLISHED_FLOORS.columns)
    rows = _select_equal_heterogeneity(
        results.sweep("grid").where({"env.eps_p": levels}).metric("mse")
    )
    figure = plot_curves(rows, group="agents", panel=_LEVEL)
    for axes, (level, panel_rows) in zip(
        figure.panels, rows.groupby("env.eps_p", sort=False), strict=True
    ):
        agent_counts = panel_rows["agents"].unique()
        colours = [line.get_color() for line in axes.get_lines()]
        floors = PUBLISHED_FLOORS[level].reindex(agent_counts)
        positions = np.full(len(floors), 1.04 * rows["step"].max())
        axes.scatter(positions, floors, c=colours, marker="<", s=26)
        axes.scatter([], [], color="black", marker="<", s=26, label="Published floor")
    figure.captions.append(
        "ε is both the kernels' and the rewards' heterogeneity. The agents are redrawn for each N, "
        "so at ε > 0 each curve and each published floor is one random draw."
    )
    return figure


def plot_published_floors(results: Results) -> PanelFigure:
    """Plot each floor of Figure 1 beside the floors of every draw."""
    floors = _compute_floors_by_draw(results)
    levels = floors.index.unique("env.eps_p")
    figure = PanelFigure(len(levels), share_y=True)
    for axes, level in zip(figure.panels, levels, strict=True):
        draws = floors.loc[level]
        points = draws.stack()
        axes.plot(points.index.get_level_values(0), points, "_", color="C0", ms=10, label="A draw")
        published = PUBLISHED_FLOORS[level].reindex(draws.index)
        axes.plot(draws.index, published, "<", color="black", ms=5, label="Published floor")
        axes.set(xscale="log", yscale="log", xlabel="Agents N", title=f"$ε$ = {level:g}")
        axes.set_xticks(draws.index, map(str, draws.index))
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    figure.panels[0].set_ylabel(_FLOOR_LABEL)
    figure.captions += [f"{floors.shape[1]} draws of the model and the agents.", _FLOOR_CAPTION]
    return figure


def plot_garnet_grid(results: Results) -> PanelFigure:
    rows = _select_equal_heterogeneity(results.sweep("garnet").metric("mse"))
    figure = plot_curves(rows, group="agents", panel=_LEVEL)
    floors = _compute_floors(rows[rows["agents"] == rows["agents"].min()])
    for axes in figure.panels:
        label = f"Floor of N = {floors['agents'].iloc[0]}"
        axes.axhline(floors["value"].mean(), color="black", linestyle="--", lw=0.8, label=label)
    figure.captions.append(f"On {rows['env'].iloc[0]}; ε is both the kernels' and the rewards'.")
    return figure


def plot_floor_against_agents(results: Results) -> PanelFigure:
    figure = PanelFigure(2)
    all_rows = _select_equal_heterogeneity(results.sweep("grid", "garnet").final("mse"))
    for axes, name in zip(figure.panels, ("grid", "garnet"), strict=True):
        floors = _compute_floors(_select_equal_heterogeneity(results.sweep(name).metric("mse")))
        draw_curves(
            axes,
            floors,
            x="agents",
            group=_LEVEL,
            log="xy",
            ylabel=_FLOOR_LABEL,
            all_rows=all_rows,
        )
        axes.set_title(
            f"{floors['env'].iloc[0]}: slope {_fit_speedup_slope(results, name):.2f} at $ε$ = 0"
        )
    figure.captions.append(_FLOOR_CAPTION)
    return figure


def plot_floor_against_heterogeneity(results: Results) -> PanelFigure:
    grid = _compute_floors(_select_max_agents(results.sweep("grid")).metric("mse"))
    published = [
        _label_varied_key(
            _compute_floors(results.sweep("kernels").metric("mse")), "env.eps_p", "Kernels only"
        ),
        _label_varied_key(
            _compute_floors(results.sweep("rewards").metric("mse")), "env.eps_r", "Rewards only"
        ),
        _label_varied_key(grid, "env.eps_p", "Both"),
    ]
    garnet = [
        _label_varied_key(
            _compute_floors(results.sweep("garnet_kernels").metric("mse")),
            "env.eps_p",
            "Kernels only",
        ),
        _label_varied_key(
            _compute_floors(results.sweep("garnet_rewards").metric("mse")),
            "env.eps_r",
            "Rewards only",
        ),
    ]
    figure = PanelFigure(2)
    all_rows = pd.concat([*published, *garnet])
    for axes, rows in zip(figure.panels, map(pd.concat, (published, garnet)), strict=True):
        axis_labels: dict[str, Any] = {"xlabel": _HETEROGENEITY_LABEL, "ylabel": _FLOOR_LABEL}
        draw_curves(axes, rows, x="eps", group=_VARIED, log="xy", all_rows=all_rows, **axis_labels)
        axes.set_title(f"{rows['env'].iloc[0]}, N = {rows['agents'].iloc[0]}")
    figure.captions.append(_FLOOR_CAPTION)
    return figure


def plot_decaying_step(results: Results) -> PanelFigure:
    rows = results.sweep("decaying").metric("mse")
    figure = plot_curves(
        rows, group="agents", log="xy", ylabel="Squared error of the weighted average"
    )
    single = rows[rows["agents"] == rows["agents"].min()].groupby("step")["value"].mean()
    reference_line = 2 * single.iloc[-1] * single.index[-1] / single.index
    figure.panels[0].plot(single.index, reference_line, "--", color="black", label="Slope −1")
    return figure


def plot_error_against_rounds(results: Results) -> PanelFigure:
    figure = PanelFigure(2)
    for axes, name in zip(figure.panels, ("rounds", "garnet_rounds"), strict=True):
        rows = results.sweep(name).metric("mse_federation")
        rows = rows[rows["step"] % rows["local_steps"] == 0]
        variant = rows["algo.control_variates"].map({False: "plain", True: "control variates"})
        rows = rows.assign(rounds=rows["step"] // rows["local_steps"], variant=variant)
        group = ["local_steps", _VARIANT] if variant.nunique() > 1 else ["local_steps"]
        draw_curves(axes, rows, x="rounds", group=group, log="xy", xlabel="Communication rounds")
        axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2)
        axes.set_title(f"{rows['env'].iloc[0]}, $ε$ = {rows['env.eps_p'].iloc[0]:g}")
    figure.set_figheight(figure.get_figheight() + 0.7)
    return figure


def plot_warm_start(results: Results) -> PanelFigure:
    runs = results.sweep("finetune")
    starts = {"mse_warm": "From the federation", "mse_cold": "From zero"}
    rows = pd.concat(runs.metric(metric).assign(start=name) for metric, name in starts.items())
    rows = _select_equal_heterogeneity(rows).assign(step=lambda rows: rows["step"] - rows["steps"])
    label = "Squared error to each agent's own fixed point"
    return plot_curves(rows, group=_START, panel=_LEVEL, xlabel="Steps alone", ylabel=label)


def plot_fixed_point_distance(results: Results) -> PanelFigure:
    sweeps = {"eps_p": "distance_kernels", "eps_r": "distance_rewards"}
    figure = plot_distances({column: results.sweep(name) for column, name in sweeps.items()})
    for axes, title in zip(figure.panels, ("Kernels only", "Rewards only"), strict=True):
        axes.set_title(title)
    return figure


def check_linear_speedup(results: Results) -> Iterator[Claim]:
    for name, mdp_name in (("grid", "the published MDP"), ("garnet", "a Garnet MDP")):
        slope = _fit_speedup_slope(results, name)
        claim = f"Without heterogeneity the floor falls as 1/N, on {mdp_name}"
        yield Claim(
            claim=claim,
            measured=slope,
            expected="log-log slope -1 ± 0.15",
            holds=abs(slope + 1) <= 0.15,
        )


def check_published_floors(results: Results) -> Iterator[Claim]:
    floors = _compute_floors_by_draw(results)
    published = pd.Series([PUBLISHED_FLOORS.at[n, eps] for eps, n in floors.index], floors.index)
    min_floors, max_floors = floors.min(axis=1), floors.max(axis=1)
    in_range = published.between(min_floors, max_floors)
    yield Claim(
        claim=f"Figure 1's floors lie within the range of {floors.shape[1]} draws",
        measured=f"{in_range.sum()} of {len(in_range)}",
        expected=f"all but at most {_MAX_FLOORS_OUTSIDE}",
        holds=(~in_range).sum() <= _MAX_FLOORS_OUTSIDE,
    )
    max_agents = floors.index.unique("agents").max()
    for level in floors.index.unique("env.eps_p"):
        cell = (level, max_agents)
        yield Claim(
            claim=f"Figure 1's floor for N = {max_agents} at ε = {level:g} lies within that range",
            measured=f"{min_floors[cell]:.2g} to {max_floors[cell]:.2g}",
            expected=f"a range that contains {published[cell]:g}",
            holds=in_range[cell],
        )


def check_heterogeneity(results: Results) -> Iterator[Claim]:
    floors = _compute_floors(_select_max_agents(results.sweep("grid")).metric("mse"))
    means = floors.groupby("env.eps_p")["value"].mean()
    excess = (means - means.iloc[0])[means.index >= _MIN_FITTED_HETEROGENEITY]
    slope = fit_log_log_slope(excess.index, excess.abs())
    claim = "The floor's excess over identical agents grows as the square of the heterogeneity"
    expected = f"log-log slope 2 ± 0.3 from ε = {_MIN_FITTED_HETEROGENEITY:g}"
    yield Claim(
        claim=claim,
        measured=slope,
        expected=expected,
        holds=abs(slope - 2) <= 0.3 and (excess > 0).all(),
    )
    results.sweep("draws").check_values_present({"agents": [1, 40]})
    by_draw = _compute_floors_by_draw(results)
    agent_counts = by_draw.index.unique("agents")
    federated, single = (by_draw.xs(n, level="agents") for n in agent_counts[[-1, 0]])
    win_counts = pd.DataFrame(federated < single).sum(axis=1)
    yield Claim(
        claim=f"{agent_counts[-1]} agents beat {agent_counts[0]} at each heterogeneity of Figure 1",
        measured=", ".join(f"{count} at ε = {level:g}" for level, count in win_counts.items()),
        expected=f"in most of {by_draw.shape[1]} draws",
        holds=(win_counts > by_draw.shape[1] / 2).all(),
    )
    yield _check_kernel_effect(
        _compute_floors(results.sweep("kernels").metric("mse")), "the published MDP"
    )


def check_garnet_heterogeneity(results: Results) -> Claim:
    floors = _compute_floors(results.sweep("garnet_kernels").metric("mse"))
    return _check_kernel_effect(floors, "a Garnet MDP")


def check_decaying_rate(results: Results) -> Iterator[Claim]:
    rows = results.sweep("decaying").metric("mse")
    tail_rows = rows[rows["step"] >= rows["steps"] / 5].pivot_table("value", "agents", "step")
    slope = fit_log_log_slope(tail_rows.columns, tail_rows.iloc[-1])
    claim = "With decaying steps the error falls as 1/T"
    yield Claim(
        claim=claim,
        measured=slope,
        expected="log-log slope -1 ± 0.25",
        holds=abs(slope + 1) <= 0.25,
    )
    slope = fit_log_log_slope(tail_rows.index, tail_rows.mean(axis=1))
    claim = "With decaying steps the error falls as 1/N"
    yield Claim(
        claim=claim,
        measured=slope,
        expected="log-log slope -1 ± 0.25",
        holds=abs(slope + 1) <= 0.25,
    )


def check_communication(results: Results) -> Iterator[Claim]:
    floors = (
        _compute_floors(results.sweep("rounds").metric("mse"))
        .groupby("local_steps")["value"]
        .mean()
    )
    ratio = floors.iloc[-1] / floors.iloc[0]
    claim = f"Among identical agents, K = {floors.index[-1]} has the floor of K = {floors.index[0]}"
    yield Claim(
        claim=claim, measured=ratio, expected="ratio of floors under 1.25", holds=ratio < 1.25
    )
    runs = results.sweep("garnet_rounds").check_values_present(
        {"algo.control_variates": [False, True]}
    )
    drift = _compute_floors(runs.metric("mse_federation"))
    drift = drift[drift["local_steps"] == drift["local_steps"].max()]
    plain, corrected = drift.groupby("algo.control_variates")["value"].mean()
    claim = f"Control variates remove most of the drift of K = {drift['local_steps'].iloc[0]}"
    yield Claim(
        claim=claim,
        measured=corrected / plain,
        expected="ratio of floors under 0.5",
        holds=corrected / plain < 0.5,
    )


def check_fine_tuning(results: Results) -> Claim:
    runs = results.sweep("finetune")
    warm, cold = (
        runs.metric(m).groupby("env.eps_p")["value"].mean() for m in ("mse_warm", "mse_cold")
    )
    ratio = (warm / cold).max()
    claim = "Fine-tuning from the federation beats a cold start at each heterogeneity"
    return Claim(
        claim=claim,
        measured=ratio,
        expected="largest ratio of mean errors under 1",
        holds=ratio < 1,
    )


def _compute_floors(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row per run and seed, whose `value` is the mean over the last 10% of steps."""
    tail_rows = rows[rows["step"] > 0.9 * rows["steps"]]
    floors = tail_rows.groupby(["run", "seed"], observed=True, dropna=False)["value"].transform(
        "mean"
    )
    return tail_rows.assign(value=floors)[tail_rows["step"] == tail_rows["steps"]]


def _compute_floors_by_draw(results: Results) -> pd.DataFrame:
    """Return mean floors, with a row for each (ε, N) and a column for each `env.seed`."""
    levels, agent_counts = list(PUBLISHED_FLOORS.columns), list(PUBLISHED_FLOORS.index)
    runs = results.sweep("draws").where({"env.eps_p": levels, "agents": agent_counts})
    floors = _compute_floors(_select_equal_heterogeneity(runs.metric("mse"))).astype(
        {"env.eps_p": float}
    )
    return floors.pivot_table("value", ["env.eps_p", "agents"], "env.seed")


def _select_equal_heterogeneity(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with `env.eps_p` equal to `env.eps_r`, labelled with that level."""
    rows = rows[rows["env.eps_p"] == rows["env.eps_r"]]
    if rows.empty:
        raise MissingResultsError(
            "Every run has env.eps_p != env.eps_r; expected at least one with equal values."
        )
    return rows.assign(level=rows["env.eps_p"].map("$ε$ = {:g}".format))


def _select_max_agents(runs: Results) -> Results:
    return runs.where(agents=runs.runs["agents"].max())


def _label_varied_key(floors: pd.DataFrame, key: str, name: str) -> pd.DataFrame:
    if not (floors[key] > 0).any():
        raise MissingResultsError(f"Every run has {key}=0; expected at least one value above 0.")
    return floors[floors[key] > 0].assign(eps=lambda rows: rows[key], varied=name)


def _fit_speedup_slope(results: Results, sweep: str) -> float:
    """Return the log-log slope of the floor against `agents`, for identical agents."""
    identical = results.sweep(sweep).where({"env.eps_p": 0, "env.eps_r": 0})
    means = _compute_floors(identical.metric("mse")).groupby("agents")["value"].mean()
    return fit_log_log_slope(means.index, means)


def _check_kernel_effect(floors: pd.DataFrame, mdp_name: str) -> Claim:
    means = floors.groupby("env.eps_p")["value"].mean()
    ratio = means.iloc[-1] / means.iloc[0]
    expected = f"floor at eps_p {means.index[-1]:g} over 2 × that at {means.index[0]:g}"
    return Claim(
        claim=f"Kernel heterogeneity alone raises the floor, on {mdp_name}",
        measured=ratio,
        expected=expected,
        holds=ratio > 2,
    )


FIGURES = {
    "published_grid": plot_published_grid,
    "published_floors": plot_published_floors,
    "garnet_grid": plot_garnet_grid,
    "floor_against_agents": plot_floor_against_agents,
    "floor_against_heterogeneity": plot_floor_against_heterogeneity,
    "decaying_step": plot_decaying_step,
    "error_against_rounds": plot_error_against_rounds,
    "warm_start": plot_warm_start,
    "fixed_point_distance": plot_fixed_point_distance,
}
CLAIMS = [
    check_linear_speedup,
    check_published_floors,
    check_heterogeneity,
    check_garnet_heterogeneity,
    check_decaying_rate,
    check_communication,
    check_fine_tuning,
]
