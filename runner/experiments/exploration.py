"""Every episodic learner after tuning, on three problems that need exploration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bellmark.runner.analysis.claims import Claim, fit_log_log_slope
from bellmark.runner.analysis.results import Results
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import is_tunable_key
from bellmark.runner.figures.curves import plot_curves
from bellmark.runner.figures.labels import LabelColumn, escape_mathtext, get_algorithm_label
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.storage.csv_files import MissingResultsError
from bellmark.runner.storage.selections import TUNING_CSV_NAME

_ENVIRONMENT = LabelColumn("environment")
_ENVIRONMENT_LABELS = {"river_swim": "RiverSwim", "deep_sea": "DeepSea", "gridworld": "Gridworld"}
_MODEL_BASED = ["ucbvi", "strong_euler", "psrl", "rlsvi"]
_TUNED_KEY = "algo.bonus_scale"
#: From this exponent, a run's notes call its regret linear.
_LINEAR_EXPONENT = 0.9


def plot_regret(results: Results) -> PanelFigure:
    figure = _plot_by_environment(results.sweep("regret").metric("regret"), log="y")
    figure.captions.append("Each learner has the parameters that were best on other seeds.")
    return figure


def plot_sensitivity(results: Results) -> PanelFigure:
    """Plot the regret of every grid point on the tuning seeds."""
    points = _read_grid_points(results)
    if _TUNED_KEY not in points:
        raise MissingResultsError(f"No search is over {_TUNED_KEY}; expected at least one.")
    rows = points.dropna(subset=_TUNED_KEY).assign(
        family="episodic", seed=np.nan, value=points["mean"]
    )
    figure = _plot_by_environment(rows, x=_TUNED_KEY, band="none", log="xy", xlabel="Bonus scale")
    figure.captions.append("These are the tuning seeds. The default scale is 1.")
    return figure


def check_sublinear_regret(results: Results) -> Iterator[Claim]:
    rows = results.sweep("regret").metric("regret", ["env"])
    rows = rows[rows["step"] >= rows["step"].max() / 2]
    for env, env_rows in rows.groupby("env", sort=False):
        exponents = {}
        for algorithm, curve_rows in env_rows.groupby("algo"):
            means = curve_rows.groupby("step")["value"].mean()
            exponent = fit_log_log_slope(means.index, means) if means.min() > 0 else 0.0
            exponents[str(algorithm)] = exponent
        worst = max(exponents, key=exponents.__getitem__)
        yield Claim(
            claim=f"Every learner's regret is sublinear on {_get_label(env)}: greatest power of K",
            measured=f"{exponents[worst]:.2f} ({get_algorithm_label(worst)})",
            expected=f"below {_LINEAR_EXPONENT}, from K/2 to K",
            holds=exponents[worst] < _LINEAR_EXPONENT,
        )


def check_model_based_beats_model_free(results: Results) -> Iterator[Claim]:
    runs = results.sweep("regret").check_values_present({"algo": [*_MODEL_BASED, "ucb_hoeffding"]})
    means = runs.means("regret", ["env"])
    means = means[means["algo"].isin(catalog.list_options("algo"))]  # A user's may be either kind.
    for env, rows in means.groupby("env", sort=False):
        is_model_based = rows["algo"].isin(_MODEL_BASED)
        first, second = (
            rows[mask].sort_values("mean").iloc[0] for mask in (is_model_based, ~is_model_based)
        )
        claim = f"The best model-based learner beats the best model-free one on {_get_label(env)}"
        yield _check_lower_regret(claim, first, second)


def check_psrl_beats_ucbvi(results: Results) -> Claim:
    runs = results.sweep("regret").where(env="river_swim")
    psrl, ucbvi = (runs.where(algo=name).means("regret").iloc[0] for name in ("psrl", "ucbvi"))
    return _check_lower_regret("Posterior sampling beats optimism on RiverSwim", psrl, ucbvi)


def check_grids_contain_optima(results: Results) -> Claim:
    points = _read_grid_points(results)
    edge_count = int(points["at_edge"].sum())
    return Claim(
        claim="Searches whose best value is at the edge of the grid",
        measured=f"{edge_count} of {int(points['selected'].sum())}",
        expected="0",
        holds=edge_count == 0,
    )


def _get_label(env: object) -> str:
    return _ENVIRONMENT_LABELS.get(str(env), str(env))


def _read_grid_points(results: Results) -> pd.DataFrame:
    """Return the rows of tuning.csv whose searches selected the runs of the sweep, in its order."""
    runs = results.sweep("regret").runs
    points = results.files.read_with_inferred_types(TUNING_CSV_NAME)
    keys = [key for key in points if key in results.keys and not is_tunable_key(key)]
    return runs[keys].drop_duplicates().merge(points)


def _plot_by_environment(rows: pd.DataFrame, **options: Any) -> PanelFigure:
    rows = rows.assign(environment=rows["env"].map(_get_label).map(escape_mathtext))
    return plot_curves(rows, panel=_ENVIRONMENT, share_y=False, group="algo", **options)


def _check_lower_regret(claim: str, first: pd.Series[Any], second: pd.Series[Any]) -> Claim:
    regrets = (f"{get_algorithm_label(row['algo'])} {row['mean']:.1f}" for row in (first, second))
    return Claim(
        claim=claim,
        measured=", ".join(regrets),
        expected="less regret, with 95% intervals apart",
        holds=first["ci_high"] < second["ci_low"],
    )


FIGURES = {"regret": plot_regret, "sensitivity": plot_sensitivity}
CLAIMS = [
    check_sublinear_regret,
    check_model_based_beats_model_free,
    check_psrl_beats_ucbvi,
    check_grids_contain_optima,
]
