import io
import re
from pathlib import Path

import matplotlib.colors
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import yaml

import bellmark
from bellmark.runner.config import catalog
from bellmark.runner.figures import palette
from bellmark.runner.figures.curves import plot_curves

ALGORITHMS = ["ucb_hoeffding", "ucbvi"]
INSTANCE = "env=random_mdp env.horizon=3 env.states=4 env.seed=2"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("regret")
    bellmark.run(*INSTANCE.split(), algo=ALGORITHMS, K=400, seeds=3, out=path, figures=False)
    return path


@pytest.fixture(scope="module")
def rows(directory):
    return bellmark.load(directory).rows


def compute_mean_regret(rows):
    regret = rows.query("algo == 'ucb_hoeffding' and metric == 'regret'")
    return regret.groupby("step")["value"].mean()


def read_page_size(pdf_bytes):
    return [float(x) / 72 for x in re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+)", pdf_bytes).groups()]


@pytest.mark.parametrize("legend", ["inside", "right", "above", "below"])
def test_size_is_exact_and_contains_all_text(run_cli, directory, saved_figures, legend):
    result = run_cli(f"bellmark plot {directory} --size 3.25x2.2 --legend {legend} --output paper")
    assert read_page_size(Path("paper/regret.pdf").read_bytes()) == pytest.approx([3.25, 2.2])
    pixels = matplotlib.image.imread("paper/regret.png")
    assert pixels.shape[:2] == (660, 975)
    assert (pixels[:, [0, -1]] == 1).all()
    assert (pixels[[0, -1]] == 1).all()
    assert bool(saved_figures["regret"].panels[0].get_legend()) == (legend == "inside")
    assert result.err == ""
    assert not (directory / "figures").exists()


def test_labels_limits_colours_and_caption(run_cli, directory, saved_figures):
    result = run_cli(
        f"bellmark plot {directory} --label 'ucbvi=_Ours, $5 = $6' --label step=K --label regret=R "
        "--colour ucbvi=red --xlim -5,300 --ylim 0, --no-caption --output paper"
    )
    figure = saved_figures["regret"]
    (axes,) = figure.panels
    assert figure.legends[0].get_texts()[1].get_text() == "\N{ZERO WIDTH SPACE}_Ours, \\$5 = \\$6"
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.lines[1].get_color()) == ("K", "R", "red")
    assert (axes.get_xlim(), axes.get_ylim()[0]) == ((-5, 300), 0)
    assert figure.get_supxlabel() == ""
    assert "Caption: Mean of 3 seeds" in result.out


def test_inside_legend_covers_no_curve(rows):
    figure = bellmark.plot(rows, size=(3.25, 2.2), legend="upper right")
    (axes,) = figure.panels
    box = axes.get_legend().get_window_extent()
    for line in axes.lines:
        assert box.count_contains(axes.transData.transform(line.get_xydata())) == 0


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--size 3.25", "expected WIDTHxHEIGHT"),
        ("--size 3x", "expected a width and a height"),
        ("--size 3000x2", "between 0.5 and 40 inches"),
        ("--size nanx2", "between 0.5 and 40 inches"),
        ("--size 0.6x0.6", "leaves no room"),
        ("--xlim 5,1", "the lower one first"),
        ("--ylim 0,5 --log y", "expected positive limits"),
        ("--legend middle", "expected one of inside"),
        ("--label ucbvj=A", "try ucbvi"),
        ("--label ucbvi", "expected NAME=TEXT"),
        ("--label ucbvi=A --label ucb_hoeffding=A", "Two curves have the label A"),
        ("--colour ucbvi=shiny", "expected a Matplotlib colour"),
        ("--metric q_values", "save_tables=true"),
    ],
)
def test_invalid_flag_is_named(run_cli, directory, flags, expected_message):
    result = run_cli(f"bellmark plot {directory} {flags} --output paper", code=1)
    assert expected_message in result.err
    assert not Path("paper").exists()


@pytest.mark.parametrize(("name", "function"), [("sqrt", np.sqrt), ("log", np.log), ("step", abs)])
def test_divide_by(rows, name, function):
    means = compute_mean_regret(rows)
    (axes,) = bellmark.plot(rows, divide_by=name).panels
    np.testing.assert_allclose(axes.lines[0].get_ydata(), means / function(means.index.to_numpy()))
    assert re.fullmatch(r"Regret / \$.*K.*\$", axes.get_ylabel())


def test_a_missing_bound_is_reported(rows, capsys):
    bellmark.plot(rows, "local_switches", bound=True)
    assert capsys.readouterr().err.count("No bound on local_switches is drawn for ucb_hoeff") == 1


def test_bound_equals_describe(run_cli, rows):
    (axes,) = bellmark.plot(rows, bound=True, divide_by="step").panels
    curves = [dict(line.get_xydata()) for line in axes.lines[1:4:2]]
    for episode_count in (100, 400):
        output = run_cli(f"bellmark describe algo=ucb_hoeffding {INSTANCE} K={episode_count}").out
        expected = yaml.safe_load(output)["bounds_up_to_constants"]["regret"]
        for algo, curve in zip(ALGORITHMS, curves, strict=True):
            assert curve[episode_count] * episode_count == pytest.approx(expected[algo])
    assert axes.get_yscale() == "log"


def test_bound_of_selected_runs(directory):
    (axes,) = bellmark.plot(directory, bound=True, where="algo=ucb_hoeffding").panels
    assert (axes.lines[1].get_ydata() > axes.lines[0].get_ydata()).all()


def test_bound_of_a_changed_model_is_not_drawn(working_directory, capsys):
    header = "state,action,next_state,probability,reward\n"
    Path("model.csv").write_text(header + "0,0,0,1,0\n0,1,0,1,1\n")
    rows = bellmark.run("env=file", "env.path=model.csv", "env.horizon=2", algo=ALGORITHMS[0], K=20)
    assert bellmark.plot(rows, bound=True).warnings == []
    Path("model.csv").write_text(header + "0,0,0,1,1\n0,1,0,1,0\n")
    figure = bellmark.plot(rows, bound=True)
    assert len(figure.panels[0].lines) == 1
    assert "builds a different model" in capsys.readouterr().err


def test_recorded_bound_is_drawn():
    rows = bellmark.run(algo="delayed_q", steps=200, seeds=2)
    (axes,) = bellmark.plot(rows, "updates", bound=True).panels
    expected = rows.query("metric == 'updates_bound'")["value"].iloc[0]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), expected)


def test_style_settings_are_honoured_after_plot_returns(rows, tmp_path):
    style_path = tmp_path / "paper.mplstyle"
    style_path.write_text(
        "figure.figsize: 4, 2.5\nfont.size: 6\nfont.family: serif\nfont.serif: STIXGeneral\n"
        "lines.linewidth: 3\nlegend.loc: lower right\nsavefig.bbox: tight\n"
        "axes.prop_cycle: cycler(color=['r', 'g']) + cycler(linestyle=['--', ':'])\n"
    )
    figure = bellmark.plot(rows, style=style_path)
    (axes,) = figure.panels
    properties = [(line.get_c(), line.get_ls(), line.get_lw()) for line in axes.lines]
    assert properties == [("r", "--", 3), ("g", ":", 3)]
    assert axes.title.get_fontsize() == axes.get_legend().get_texts()[0].get_fontsize() == 6
    figure.savefig(buffer := io.BytesIO(), format="pdf")
    assert read_page_size(buffer.getvalue()) == pytest.approx([4, 2.5])
    assert b"STIXGeneral" in buffer.getvalue()
    assert b"/Type3" not in buffer.getvalue()
    (line,) = bellmark.plot(rows, style=style_path, where={"algo": "ucbvi"}).panels[0].lines
    assert line.get_color() == "g"


def build_rows(algorithms, values=(1.0, 2.0), metric="regret"):
    records = [
        {"algo": algorithm, "seed": seed, "step": step, "value": value * step}
        for algorithm in algorithms
        for seed, value in enumerate(values)
        for step in range(1, 31)
    ]
    return pd.DataFrame(records).assign(family="episodic", metric=metric)


def test_curves_differ_without_colour_and_keep_it_between_figures():
    names = [*(f"mine_{index}.py" for index in range(12)), *ALGORITHMS]
    lines = plot_curves(build_rows(names), group="algo").panels[0].lines
    assert len({(line.get_marker(), str(line._unscaled_dash_pattern)) for line in lines}) == 14
    reversed_lines = plot_curves(build_rows(names[::-2]), group="algo").panels[0].lines
    assert [line.get_c() for line in reversed_lines] == [line.get_c() for line in lines[::-2]]
    assert not {line.get_c() for line in lines[:12]} & set(palette.PALETTE)


def test_every_built_in_has_a_colour_and_a_marker():
    styles = palette.assign_algorithm_styles(catalog.list_options("algo"))
    assert all(matplotlib.colors.is_color_like(style["color"]) for style in styles)


@pytest.mark.parametrize(
    ("metric", "values", "is_clipped"),
    [("regret", (1, 9), True), ("regret", (-1, 9), False), ("error", (1, 9), False)],
)
def test_band_of_a_nonnegative_metric_stops_at_zero(metric, values, is_clipped):
    (axes,) = plot_curves(build_rows(["ucbvi"], values, metric)).panels
    lowest = axes.collections[0].get_paths()[0].vertices[:, 1].min()
    assert lowest == 0 if is_clipped else lowest < 0


def test_band_of_an_undeclared_cumulative_metric_stops_at_zero(rows):
    regret = rows.query("metric == 'regret'")
    skewed = regret.assign(metric="falls", value=regret["step"] * 10.0 ** regret["seed"])
    (axes,) = bellmark.plot(skewed, divide_by="sqrt").panels
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == 0


def test_compare_takes_rows_however_they_were_combined(directory, rows):
    expected = bellmark.compare(bellmark.load(directory))
    separate_rows = [
        bellmark.run(*INSTANCE.split(), algo=algorithm, K=400, seeds=3) for algorithm in ALGORITHMS
    ]
    for source in (rows, directory, rows[rows["step"] > 100], pd.concat(separate_rows)):
        pd.testing.assert_frame_equal(bellmark.compare(source), expected)
    for baseline in ("ucb_hoeffding", separate_rows[0]):
        assert bellmark.compare(rows, baseline=baseline)["b"].tolist() == ["ucb_hoeffding"]
    other_instance = bellmark.run(*INSTANCE.split()[:-1], algo="ucbvi", K=400, seeds=3)
    with pytest.raises(bellmark.InputError, match="nothing to compare"):
        bellmark.compare(pd.concat([separate_rows[0], other_instance]))


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (lambda rows: rows.drop(columns="value"), "lacks the columns value"),
        (lambda rows: rows[:0], "has 0 rows"),
        (lambda rows: pd.concat([rows, rows]), "several rows"),
        (lambda rows: rows.assign(run=rows["algo"]), "pass their directory"),
        (lambda rows: [rows], "results is a list"),
    ],
)
def test_unsuitable_rows_are_rejected(rows, transform, expected_message):
    with pytest.raises(bellmark.InputError, match=expected_message):
        bellmark.plot(transform(rows))
