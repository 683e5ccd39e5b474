import matplotlib.colors
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bellmark.runner.figures.curves import plot_curves
from bellmark.runner.figures.heat_maps import plot_heat_maps
from bellmark.runner.figures.labels import LabelColumn
from bellmark.runner.figures.panel_figure import PanelFigure

SWEEP = "run -m algo=fedsarsa T=100 seeds=4 checkpoints=4 out=a"


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def get_band_limits(axes):
    """Return the lower and upper limit of the first band, at its last step."""
    x, y = axes.collections[0].get_paths()[0].vertices.T
    return y[x == x.max()].min(), y[x == x.max()].max()


def read_final_values(query):
    return pd.read_csv("a/results.csv").query(f"metric == 'mse' and step == 100 and {query}").value


def test_two_swept_keys_give_curves_in_panels(run_cli, saved_figures):
    run_cli(f"{SWEEP} agents=1,3 env.eps_r=0,0.5")
    figure = saved_figures["mse"]
    assert get_legend_labels(figure) == ["N = 1", "N = 3"]
    assert [axes.get_title() for axes in figure.panels] == ["$ε_r$ = 0", "$ε_r$ = 0.5"]
    assert figure.get_supxlabel() == "Mean of 4 seeds, with 95% Student-t intervals."
    axes, values = figure.panels[1], read_final_values("agents == 1 and `env.eps_r` == 0.5")
    assert axes.get_xlabel() == "Steps per agent"
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(values.mean())
    assert get_band_limits(axes) == pytest.approx(
        stats.t.interval(0.95, 3, values.mean(), stats.sem(values))
    )


def test_a_dense_grid_gives_a_heat_map(run_cli, saved_figures):
    run_cli(f"{SWEEP} agents=range(1,6) K=range(1,7)")
    means = pd.read_csv("a/summary.csv").query("metric == 'mse'")
    expected = means.pivot(index="agents", columns="local_steps", values="mean")
    np.testing.assert_allclose(saved_figures["mse"].panels[0].images[0].get_array(), expected)


def test_algorithm_colour_is_the_same_in_every_figure(run_cli, saved_figures):
    colours = []
    for out, algos in enumerate(("fedtd", "fedsarsa,fedtd")):
        run_cli(f"run -m algo={algos} T=50 seeds=2 out={out}")
        colours.append([line.get_color() for line in saved_figures["mse"].panels[0].lines])
    assert colours[0][0] == colours[1][1] != colours[1][0]


def test_plot_takes_metric_axes_grouping_scales_band_and_style(run_cli, saved_figures):
    run_cli(f"{SWEEP} agents=1,2,4 K=1,5 figures=false")
    run_cli(
        "bellmark plot a --metric mse --x N --group K --log x --band percentile "
        "--style dark_background --name custom"
    )
    (axes,) = saved_figures["custom"].panels
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlabel()) == (
        "log",
        "linear",
        "Agents N",
    )
    assert get_legend_labels(saved_figures["custom"]) == ["K = 1", "K = 5"]
    assert get_band_limits(axes) == pytest.approx(
        tuple(read_final_values("agents == 4 and local_steps == 1").quantile([0.1, 0.9]))
    )
    assert matplotlib.colors.to_hex(axes.get_facecolor()) == "#000000"
    run_cli("bellmark plot a --metric rounds --where agents=2 --where K=5")
    assert saved_figures["rounds"].panels[0].lines[0].get_ydata()[-1] == 20


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--metric regret", "only: mse"),
        ("--x agnets", "try agents"),
        ("--where agents=7", "No run has agents=7"),
        ("--style shiny", "There is no style"),
        ("--x agents --y agents", "name the other one with --x"),
        ("--y agents", "name the other one with --x"),
    ],
)
def test_plot_rejects_invalid_flags(run_cli, flags, expected_message):
    run_cli(f"{SWEEP} agents=1,2 figures=false")
    assert expected_message in run_cli(f"bellmark plot a {flags}", code=1).err


def test_runs_on_different_problems_have_separate_panels(run_cli, saved_figures):
    for overrides in ("algo=fedsarsa env.gamma=0.5", "algo=fedtd"):
        run_cli(f"run {overrides} T=50 seeds=2 out=a")
    assert [axes.get_title() for axes in saved_figures["mse"].panels] == ["γ = 0.5", "γ = 0.2"]


def test_many_instances_are_pooled(run_cli, saved_figures):
    run_cli(f"{SWEEP} env=garnet env.seed=range(6)")
    (axes,) = saved_figures["mse"].panels
    means = pd.read_csv("a/summary.csv").query("metric == 'mse'")["mean"]
    assert get_band_limits(axes) == pytest.approx(
        stats.t.interval(0.95, 5, means.mean(), stats.sem(means))
    )
    assert "Mean of 6 instances" in saved_figures["mse"].get_supxlabel()


def test_baseline_shares_panels_with_swept_algorithm(run_cli, saved_figures):
    run_cli("run -m algo=fedsarsa,fedtd T=100 seeds=2 algo.tau=1,2 out=a")
    assert get_legend_labels(saved_figures["mse"]) == [
        "FedSARSA, τ = 1",
        "FedSARSA, τ = 2",
        "FedTD(0)",
    ]
    run_cli("bellmark plot a --panel algo.tau")
    assert [len(axes.lines) for axes in saved_figures["mse"].panels] == [2, 2]


def test_a_baseline_that_lacks_a_key_stays_in_the_heat_map(run_cli, saved_figures):
    run_cli("run -m algo=fedsarsa,fedtd T=100 seeds=2 K=range(1,6) algo.tau=range(1,6)")
    _, baseline = (axes.images[0].get_array() for axes in saved_figures["mse"].panels)
    assert baseline.shape == (5, 5)
    assert len(np.unique(baseline)) == 5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_diverging_curve_does_not_flatten_the_others(run_cli, saved_figures):
    run_cli("run -m algo=fedsarsa algo.alpha=0.01,0.1,5,50 T=2000 seeds=3")
    low, high = saved_figures["mse"].panels[0].get_ylim()
    assert 1e-3 < low < 1 < 30 < high < 1e5


def test_many_estimates_show_their_error_or_the_truth(
    run_cli, constant_estimator_path, saved_figures
):
    run_cli("run -m algo=constant.py algo.level=range(14,64) episodes=2 seeds=2 out=a")
    run_cli("bellmark plot a --metric estimate")
    assert list(saved_figures) == ["squared_error", "estimate"]
    assert "Exact value" in get_legend_labels(saved_figures["estimate"])


def test_run_removes_stale_figures_and_keeps_named_ones(
    run_cli, working_directory, constant_estimator_path
):
    run_cli(SWEEP)
    run_cli("bellmark plot a --name custom")
    run_cli("run algo=constant.py episodes=2 out=a")
    stems = {path.stem for path in working_directory.glob("a/figures/*.p*")}
    assert stems == {"custom", "federated_mse", "offline_estimate"}


def test_a_diverged_cell_is_marked_and_never_best(run_cli, saved_figures):
    result = run_cli(
        "run -m algo=fedsarsa seeds=2 T=2000 algo.alpha=0.01,0.1,0.5,1,1e9 K=range(1,6)"
    )
    assert "diverged" in result.out
    crosses, star = saved_figures["mse"].panels[0].lines
    assert (list(crosses.get_xdata()), star.get_xdata()[0] < 4) == ([4] * 5, True)


def test_saved_figure_includes_text_outside_the_layout(tmp_path):
    figure = PanelFigure()
    figure.panels[0].set_title("W" * 60)
    figure.save(tmp_path / "wide")
    pixels = matplotlib.image.imread(tmp_path / "wide.png")
    assert pixels.shape[1] > figure.bbox.width
    assert (pixels[:, [0, -1]] == 1).all()


@pytest.mark.parametrize("band", ["t", "percentile"])
def test_caption_reports_nonpositive_band_on_log_scale(band):
    rows = pd.DataFrame({"seed": [0, 1], "value": [1.0, 9.0], "step": 1})
    rows = rows.assign(algo="fedtd", family="federated", metric="mse")
    figure = plot_curves(rows, band=band)
    assert any("reaches zero" in caption for caption in figure.captions) == (band == "t")


def build_rows(**columns):
    defaults = {"seed": 0, "step": 1, "algo": "fedtd", "family": "federated", "metric": "mse"}
    return pd.DataFrame({"value": [1.0, 2.0]} | defaults | columns)


def test_tick_labels_keep_values_that_contain_an_equals_sign():
    names = ["a = 1", "b = 1"]
    rows = build_rows(name=names, kind="x = y", mean=1.0, seeds=1)
    for figure in (plot_curves(rows, x="name"), plot_heat_maps(rows, ["name", "kind"])):
        assert [text.get_text() for text in figure.panels[0].get_xticklabels()] == names


@pytest.mark.parametrize(
    ("key", "expected"),
    [("Kind", [r"Kind = \$a\$", "Kind = b"]), (LabelColumn("Kind"), ["$a$", "b"])],
)
def test_only_label_columns_are_displayed_verbatim(key, expected):
    figure = plot_curves(build_rows(Kind=["$a$", "b"]), group=key)
    assert [line.get_label() for line in figure.panels[0].lines] == expected
