import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import bellmark
from bellmark.envs.user_code.loading import load_user_module
from bellmark.runner.config import catalog
from bellmark.runner.figures.panel_figure import PanelFigure
from bellmark.runner.reporting.artifacts import ArtifactWriter

DOCUMENTED_FIGURES = Path(__file__).parents[3] / "docs/figures"
EXPERIMENTS = catalog.list_options("experiment")


@pytest.fixture(scope="module")
def copy_quick_results(tmp_path_factory):
    """Return a function that copies an experiment's quick run, computed once, to ./a."""
    root = tmp_path_factory.mktemp("experiments")

    def copy_results(name):
        if not (root / name).exists():
            bellmark.run(experiment=name, quick=True, figures=False, out=root / name)
        return shutil.copytree(root / name, Path("a"))

    return copy_results


@pytest.fixture(scope="module")
def synthetic():
    return load_user_module(Path(__file__).with_name("synthetic_results.py"))


def count_plotted_values(axes):
    """Count the finite values in the curves and images of `axes`, without its reference lines."""
    curves = [line.get_ydata() for line in axes.lines if line.get_transform() == axes.transData]
    images = [image.get_array().compressed() for image in axes.images]
    return sum(np.isfinite(np.asarray(values, float)).sum() for values in curves + images)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_quick_experiment_evaluates_every_claim(run_cli, copy_quick_results, name):
    directory = copy_quick_results(name)
    result = run_cli(f"run -m experiment={name} quick=true figures=false out=a")
    assert "Left out" not in result.err
    claims = pd.read_csv("a/claims.csv")
    assert list(claims) == ["claim", "measured", "expected", "holds"]
    assert len(claims) >= len(catalog.import_analysis_module(name).CLAIMS)

    # With a single `algo`, a claim is evaluated or skipped, but raises nothing.
    results = bellmark.load(directory)
    for algorithm in results.runs["algo"].unique():
        ArtifactWriter(directory).write_all(results.where(algo=algorithm), with_figures=False)


@pytest.mark.parametrize("agrees", [True, False])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_claims_hold_only_on_results_that_agree_with_the_paper(
    working_directory, copy_quick_results, synthetic, name, agrees
):
    directory = copy_quick_results(name)
    expected_count = len(pd.read_csv("a/claims.csv"))
    results = synthetic.build_synthetic_results(directory, name, agrees)
    writer = ArtifactWriter(directory).write_all(results, with_figures=False)
    assert writer.skipped == []
    assert [claim for claim in writer.claims if claim.holds != agrees] == []
    assert len(writer.claims) == expected_count


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_documented_figures_are_written_with_data(run_cli, copy_quick_results, monkeypatch, name):
    value_counts, save = {}, PanelFigure.save

    def record_save(figure, stem):
        value_counts[stem.name] = [count_plotted_values(axes) for axes in figure.panels]
        save(figure, stem)

    monkeypatch.setattr(PanelFigure, "save", record_save)
    copy_quick_results(name)
    Path("small.mplstyle").write_text("savefig.dpi: 40")
    assert "Left out" not in run_cli("bellmark plot a --style small.mplstyle").err
    expected_stems = {path.stem for path in DOCUMENTED_FIGURES.glob(f"{name}_*.png")}
    assert set(value_counts) == expected_stems
    for stem, panel_counts in value_counts.items():
        assert min(panel_counts) > 0, stem
        pixels = imread(f"a/figures/{stem}.png")[..., :3]
        assert np.ptp(pixels, axis=2).max() > 0.1, f"{stem} has no coloured pixel"
        assert Path(f"a/figures/{stem}.pdf").read_bytes().startswith(b"%PDF")


def test_claims_and_figures_come_from_the_csvs(run_cli, copy_quick_results, monkeypatch):
    copy_quick_results("fedsarsa")
    original_slope = float(pd.read_csv("a/claims.csv")["measured"][0])
    for name in ("results", "summary"):
        rows = pd.read_csv(f"a/{name}.csv", keep_default_na=False, dtype=str)
        for column in {"value", "mean"} & set(rows):
            rows[column] = rows[column].astype(float) * rows["agents"].astype(int)
        rows.to_csv(f"a/{name}.csv", index=False)
    figures = {}
    monkeypatch.setattr(
        PanelFigure, "save", lambda figure, stem: figures.update({stem.name: figure})
    )
    run_cli("bellmark plot a")
    slope = float(pd.read_csv("a/claims.csv")["measured"][0])
    assert slope == pytest.approx(original_slope + 1, abs=0.01)
    assert len(figures) == len(catalog.import_analysis_module("fedsarsa").FIGURES)
    assert f"slope {slope:.2f}" in figures["fedsarsa_floor_against_agents"].panels[0].get_title()


@pytest.mark.parametrize(
    ("kind", "error"),
    [("FIGURES", KeyError("typo")), ("CLAIMS", KeyError("typo")), ("CLAIMS", ZeroDivisionError())],
)
def test_error_in_a_figure_or_claim_fails_the_command(run_cli, monkeypatch, kind, error):
    def raise_error(results):
        raise error

    functions = {"broken": raise_error} if kind == "FIGURES" else [raise_error]
    monkeypatch.setattr(catalog.import_analysis_module("weighted_fqe"), kind, functions)
    with pytest.raises(type(error)):  # Uncaught, so the interpreter exits with status 1.
        run_cli("run -m experiment=weighted_fqe quick=true algo=fore out=a")
    assert len(pd.read_csv("a/results.csv"))
