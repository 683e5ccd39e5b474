import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import bellmark
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.checkpoints import compute_checkpoint_steps
from bellmark.runner.config import overrides
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.execution import worker
from bellmark.runner.figures.auto_layout import PlotOptions
from bellmark.runner.figures.auto_plot import plot_auto
from bellmark.runner.planning.expansion import expand_request


def expand_command(keys):
    request = Request(overrides.parse_overrides(keys.split()), HydraAdapter())
    return expand_request(request)


def test_log_steps_have_equal_ratios():
    assert compute_checkpoint_steps((10_000,), 4, "log").tolist() == [10, 100, 1000, 10_000]
    assert compute_checkpoint_steps((100, 4), 2, "log").tolist() == [10, 100, 102, 104]


@given(st.integers(1, 10**12), st.integers(1, 1500), st.integers(0, 10**9))
@example(101, 100, 1)
@example(100, 100, 900)
@example(1, 5, 0)
def test_log_steps_are_distinct_and_allow_a_larger_budget(budget, checkpoints, increase):
    steps = compute_checkpoint_steps((budget,), checkpoints, "log")
    assert (steps.size, steps[-1]) == (min(budget, checkpoints), budget)
    assert (np.diff(steps, prepend=0) > 0).all()
    recorded = compute_checkpoint_steps((budget,), checkpoints, "log", fine=True)
    larger = compute_checkpoint_steps((budget + increase,), checkpoints, "log")
    assert np.isin([*steps, *larger[larger < budget]], recorded).all()


@pytest.mark.parametrize(
    "keys", ["algo=rmax", "algo=delayed_q env=lock seeds=1", "algo=rmax env=lock steps=1e9"]
)
def test_the_default_pac_figure_shows_the_learning_curve(run_cli, keys):
    run_cli(f"run {keys} figures=false out=a")
    metric, figure = plot_auto(bellmark.load("a"), PlotOptions())
    (axes,) = figure.panels
    bad_steps = axes.lines[0].get_ydata()
    assert (metric, axes.get_xscale()) == ("bad_steps", "log")
    assert bad_steps[0] <= 1 < bad_steps[-1]
    assert np.unique(bad_steps).size >= 10


def test_spacing_changes_no_value(run_cli):
    run_cli("run -m algo=rmax checkpoint_spacing=linear,log figures=false out=a")
    rows = bellmark.load("a").rows
    values = rows.pivot(index=["seed", "step", "metric"], columns="run", values="value").dropna()
    assert values.index.get_level_values("step").nunique() > 10
    assert values.iloc[:, 0].tolist() == pytest.approx(values.iloc[:, 1].tolist(), rel=1e-12)


def test_a_larger_budget_continues_a_log_spaced_run(run_cli, monkeypatch):
    monkeypatch.setattr(worker, "MIN_SNAPSHOT_SECONDS", 0)
    command = "run algo=rmax early_stop=false seeds=1 figures=false"
    run_cli(f"{command} steps=1234 out=a")
    run_cli(f"{command} steps=56789 out=b")
    positions, advance = [], BatchRun.advance

    def record_position(batch_run, end):
        positions.append(batch_run.position)
        advance(batch_run, end)

    monkeypatch.setattr(BatchRun, "advance", record_position)
    run_cli(f"{command} steps=56789 out=a")
    assert positions[0] == 1233
    continued, fresh = bellmark.load("a").where(steps=56789).rows, bellmark.load("b").rows
    columns = ["step", "metric", "value"]
    assert continued[columns].to_numpy().tolist() == fresh[columns].to_numpy().tolist()


def test_an_estimator_evaluates_log_spaced_prefixes(run_cli):
    run_cli("run algo=is K=1000 seeds=1 checkpoints=3 checkpoint_spacing=log figures=false out=a")
    assert bellmark.load("a").metric("estimate")["step"].tolist() == [10, 100, 1000]


@pytest.mark.parametrize(
    ("keys", "released_id"),
    [
        ("algo=rmax checkpoint_spacing=linear", "rcfbb577676f679"),
        ("algo=rmax checkpoints=1", "r9ab8d84c60b012"),
        ("algo=rmax steps=50", "rbbe1937fe6601f"),
        ("algo=ucb_hoeffding", "r13d3e1e771208a"),
        ("algo=ucb_hoeffding env=river_swim", "rccf9db51695624"),
        ("algo=gated_q", "r2aa8fcfa743d70"),
    ],
)
def test_unchanged_rows_keep_the_run_id_of_format_1(keys, released_id):
    assert expand_command(keys)[0].run_id == released_id


def test_the_default_spacing_is_not_shared_between_families():
    specs = expand_command("algo=rmax,ucb_hoeffding env=lock")
    assert [spec.config.get("checkpoint_spacing") for spec in specs] == ["log", None]
