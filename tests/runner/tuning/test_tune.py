import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bellmark
from bellmark.runner.config import catalog
from bellmark.runner.execution.sweep_runner import SweepRunner
from bellmark.runner.tuning.ranges import TuningRange
from bellmark.tuning import tune

#: Needs no compilation. It overestimates by about 100 + `distance`, and its `ess` identifies the
#: simulated log.
SOURCE = """
import math
from dataclasses import dataclass
from pathlib import Path

from bellmark.algorithms.offline.protocol import Estimate, Needs
from bellmark.envs.parameters import Positive, Probability

FAMILY = "offline"
NEEDS = Needs()


@dataclass(frozen=True)
class Params:
    {fields}


def estimate(data, params):
    width = getattr(params, "width", 1.0)
    if width == 13 and not Path("repaired").exists():
        raise ValueError("invalid width")
    with open("calls.txt", "a") as file:
        print(width, file=file)
    value = 100 + {distance}
    return Estimate(value, value - 1, value + 1, ess=float(data.logs.reward.sum()))
"""
PROBLEM = "episodes=20 seeds=3 tuning_seeds=2 figures=false"


def write_estimator(name, optimum, fields="width: Positive = 1.0", distance=None):
    """Write an estimator whose error is smallest at `width` = `optimum`."""
    distance = distance or f"abs(math.log10(width / {optimum}))"
    Path(name).write_text(SOURCE.format(fields=fields, distance=distance))


def read_selected(directory="a"):
    return pd.read_csv(f"{directory}/tuning.csv").query("selected")


def test_tuning_seeds_and_reported_seeds_are_disjoint(run_cli):
    write_estimator("first.py", 0.1)
    write_estimator("second.py", 1)
    run_cli(f"bellmark tune algo=first.py,second.py {PROBLEM} seed=4 out=a")
    reported, tuning = bellmark.load("a").final("ess"), bellmark.load("a/tuning").final("ess")
    assert set(reported["seed"]) == {4, 5, 6}
    assert set(tuning["seed"]).isdisjoint(reported["seed"])
    assert set(tuning["value"]).isdisjoint(reported["value"])  # The logs differ too.
    assert len(set(tuning.groupby("run", observed=True)["seed"].agg(frozenset))) == 1
    assert tuning.groupby("algo").size().to_dict() == {"first.py": 9 * 2, "second.py": 9 * 2}
    assert reported.groupby("algo")["algo.width"].agg(set).to_dict() == {
        "first.py": {0.1},
        "second.py": {1},
    }

    first_seed = tuning["seed"].min()
    result = run_cli(f"bellmark tune algo=first.py {PROBLEM} seed={first_seed - 2} out=b", code=1)
    assert "include tuning seeds" in result.err
    assert not Path("b").exists()


@pytest.mark.parametrize(
    ("optimum", "expected_width", "is_at_edge"),
    [(0.18, 0.18, False), (0.003, 0.0032, False), (30, 32, False), (1e-6, 0.001, True)],
)
def test_default_grid_is_refined_extended_or_flagged(run_cli, optimum, expected_width, is_at_edge):
    write_estimator("mine.py", optimum)
    result = run_cli(f"bellmark tune algo=mine.py {PROBLEM} out=a")
    rows = pd.read_csv("a/tuning.csv")
    assert rows["algo.width"].nunique() == len(rows) == 9
    assert read_selected()["algo.width"].item() == expected_width
    assert read_selected()["mean"].item() == rows["mean"].min()
    assert rows["at_edge"].sum() == is_at_edge == ("Sweep lower values" in result.err)


def test_bound_of_the_parameter_is_not_exceeded(run_cli):
    write_estimator("mine.py", 5, "width: Probability = 1.0")
    result = run_cli(f"bellmark tune algo=mine.py {PROBLEM} out=a")
    assert len(pd.read_csv("a/tuning.csv")) == 9
    assert read_selected()[["algo.width", "at_edge"]].to_numpy().tolist() == [[1, True]]
    assert "Sweep higher" not in result.err


def test_tie_selects_an_inner_point(run_cli):
    write_estimator("mine.py", None, distance="float(width > 2)")
    run_cli(f"bellmark tune algo=mine.py algo.width=1,2,3 {PROBLEM} out=a")
    assert read_selected()[["algo.width", "at_edge"]].to_numpy().tolist() == [[2, False]]


def test_swept_grid_sets_the_budget_of_every_algorithm(run_cli):
    write_estimator("first.py", 0.1)
    write_estimator("second.py", None, "left: int = 0\n    right: int = 0", "params.left")
    grid = "algo.left=1,0,2 algo.right=1,2"
    run_cli(f"bellmark tune algo=first.py,second.py {grid} {PROBLEM} out=a")
    rows = pd.read_csv("a/tuning.csv")
    assert rows.groupby("algo").size().to_dict() == {"first.py": 6, "second.py": 6}
    assert read_selected()["algo.left"].dropna().item() == 0

    command = f"bellmark tune algo=first.py,second.py {grid} algo.width=1,2 {PROBLEM}"
    assert "(2 for first.py, 6 for second.py)" in run_cli(command, code=1).err


def test_problems_are_tuned_separately_and_instances_together(run_cli):
    distance = "abs(math.log10(width * (len(data.logs.episode_start) - 1)))"
    write_estimator("mine.py", None, distance=distance)
    run_cli(f"bellmark tune algo=mine.py {PROBLEM} episodes=10,100 env.seed=0,1 out=a")
    expected = [[10, 0.1], [100, 0.01]]
    assert read_selected()[["episodes", "algo.width"]].to_numpy().tolist() == expected
    runs = bellmark.load("a").runs
    assert sorted(runs[["episodes", "algo.width"]].to_numpy().tolist()) == sorted(2 * expected)
    scores = bellmark.load("a/tuning").where({"episodes": 10, "algo.width": 0.1})
    assert read_selected()["mean"].iloc[0] == pytest.approx(
        scores.final("squared_error")["value"].mean()
    )


def test_new_search_replaces_the_earlier_selection(run_cli):
    write_estimator("first.py", 1)
    write_estimator("second.py", 1)
    run_cli(f"bellmark tune algo=first.py,second.py algo.width=3,4 {PROBLEM} tuning_seeds=4 out=a")
    result = run_cli(f"bellmark tune algo=first.py algo.width=2,3 {PROBLEM} out=a")
    expected = [["first.py", 2], ["second.py", 3]]
    assert bellmark.load("a").runs[["algo", "algo.width"]].to_numpy().tolist() == expected
    assert read_selected()[["algo", "algo.width"]].to_numpy().tolist() == expected
    # algo.width=3 has 4 stored seeds, of which this search may use 2.
    assert list(pd.read_csv("a/tuning.csv")["seeds"]) == [2, 2, 4, 4]
    assert "unequal budgets" in result.err

    run_cli(f"bellmark tune algo=first.py algo.width=3,4 {PROBLEM} out=a")
    assert list(bellmark.load("a").runs["algo.width"]) == [3, 3]

    write_estimator("first.py", 2)
    run_cli("run algo=first.py episodes=20 seeds=3 figures=false out=a")
    assert list(read_selected()["algo"]) == ["second.py"]


@pytest.mark.parametrize("stage_count", [1, 2])
def test_interrupted_search_resumes_without_repeating_a_seed(
    run_cli, monkeypatch, read_results_bytes, stage_count
):
    write_estimator("mine.py", 0.2)
    keys = f"algo=mine.py {PROBLEM}".split()
    run_missing_seeds, stages = SweepRunner._run_missing_seeds, []

    def interrupt_after_stages(*arguments):
        run_missing_seeds(*arguments)
        stages.append(None)
        if len(stages) == stage_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepRunner, "_run_missing_seeds", interrupt_after_stages)
        tune(*keys, out="a")
    tune(*keys, out="a")
    assert len(Path("calls.txt").read_text().split()) == 9 * 2 + 3
    rows = tune(*keys, out="b")
    assert set(rows["algo.width"]) == {0.18}
    assert read_results_bytes("a") == read_results_bytes("b")
    assert Path("a/tuning.csv").read_bytes() == Path("b/tuning.csv").read_bytes()

    run_cli("run --config-name b/configs/001.yaml figures=false out=c")
    assert read_results_bytes("c") == read_results_bytes("b")


def test_failed_point_selects_nothing_until_it_runs(run_cli):
    write_estimator("mine.py", 13)
    command = f"bellmark tune algo=mine.py algo.width=1,13,20 {PROBLEM} out=a"
    assert "invalid width" in run_cli(command, code=1).err
    assert not Path("a/results.csv").exists()
    Path("repaired").touch()
    run_cli(command)
    assert read_selected()["algo.width"].item() == 13


def test_launcher_gives_the_same_bytes(run_cli, spawn_cli, read_results_bytes):
    write_estimator("mine.py", 0.2)
    command = f"bellmark tune algo=mine.py {PROBLEM}"
    run_cli(f"{command} out=a")
    process = spawn_cli(f"{command} hydra/launcher=joblib jobs=1 out=b")
    assert process.wait() == 0, process.stderr.read()
    assert len(list(Path("b/tuning/store/logs").iterdir())) == 2
    assert read_results_bytes("a") == read_results_bytes("b")
    assert Path("a/tuning.csv").read_bytes() == Path("b/tuning.csv").read_bytes()


def test_preset_sets_the_range_and_experiment_tunes_only_its_listed_sweeps(run_cli):
    write_estimator("mine.py", 200)
    files = {
        "algo/wide": {"module": "mine.py", "tuning_range": {"key": "width", "min": 2, "max": 2e4}},
        "experiment/both": {
            "sweeps": {"search": "algo=wide", "plain": "algo=wide algo.width=5,6"},
            "tuned": ["search"],
        },
    }
    for name, content in files.items():
        Path(f"conf/{name}").parent.mkdir(parents=True)
        Path(f"conf/{name}.yaml").write_text(json.dumps(content))
    run_cli(f"run -cd conf experiment=both {PROBLEM} tuning_points=3 out=a")
    assert list(pd.read_csv("a/tuning.csv")["algo.width"]) == [2, 200, 2e4]
    runs = bellmark.load("a").runs
    expected = {5: "both/plain", 6: "both/plain", 200: "both/search"}
    assert dict(zip(runs["algo.width"], runs["sweeps"], strict=True)) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bellmark tune algo=two.py", "numeric parameters are algo.left, algo.right"),
        ("bellmark tune algo=none.py", "no numeric parameter"),
        ("bellmark tune algo=mine.py algo.width=2", "fixes the parameter"),
        ("bellmark tune algo=mine.py algo.width=1,2 tuning_points=3", "unequal numbers"),
        ("bellmark tune algo=mine.py tuning_metric=estimate", "tuning_better=lower"),
        ("run algo=mine.py tuning_seeds=3", "would have no effect"),
    ],
)
def test_invalid_search_is_rejected_before_any_run(run_cli, command, message):
    write_estimator("mine.py", 1)
    write_estimator("two.py", 1, "left: float = 1.0\n    right: float = 1.0")
    write_estimator("none.py", 1, "pass")
    assert message in run_cli(f"{command} out=a", code=1).err
    assert not Path("a").exists()


def test_metric_and_direction_can_be_chosen(run_cli):
    write_estimator("mine.py", 2)
    objective = "tuning_metric=estimate tuning_better=higher"
    run_cli(f"bellmark tune algo=mine.py algo.width=1,2,8 {objective} {PROBLEM} out=a")
    assert read_selected()[["metric", "algo.width"]].to_numpy().tolist() == [["estimate", 8]]


@pytest.mark.parametrize("family", ["episodic", "federated", "pac", "traces"])
def test_every_learner_and_template_has_a_default_grid(run_cli, family):
    run_cli(f"bellmark new {family} mine.py")
    names = catalog.list_options("algo")
    names = [name for name in names if catalog.load_entry("algo", name)["family"] == family]
    assert all("tuning_range" in catalog.load_entry("algo", name) for name in names)
    result = run_cli(f"bellmark tune algo={','.join(names)},mine.py seeds=4 dry_run=true")
    rows = [line.split() for line in result.out.splitlines()[1 : len(names) + 2]]
    assert {row[0]: row[2:4] for row in rows} == {
        name: ["10", str(9 * 5 + 4)] for name in (*names, "mine.py")
    }


@pytest.mark.parametrize(
    ("keys", "metric", "choose_index"),
    [
        ("algo=ucb_hoeffding K=500 regret=gaps", "summed_gaps", "idxmin"),
        ("algo=fedsarsa agents=2 steps=500", "mse", "idxmin"),
        ("algo=rmax steps=500", "bad_steps", "idxmin"),
        ("algo=q_learning", "score", "idxmax"),
    ],
)
def test_selection_has_the_best_score_of_a_plain_sweep(
    working_directory, keys, metric, choose_index
):
    tune(*keys.split(), seeds=2, figures=False, out="a")
    rows = pd.read_csv("a/tuning.csv")
    key = rows.columns[2]
    sweep = bellmark.run(*keys.split(), {key: rows[key]}, seeds=5, seed=rows["first_seed"][0])
    final_rows = sweep[(sweep["metric"] == metric) & (sweep["step"] == 500)]
    means = final_rows.groupby(key)["value"].mean()
    np.testing.assert_allclose(rows["mean"], means)
    assert read_selected()["mean"].item() == pytest.approx(means[getattr(means, choose_index)()])


@given(st.integers(1, 50), st.integers(1, 1000), st.integers(2, 300), st.booleans())
def test_range_gives_the_requested_number_of_increasing_values(low, width, count, is_integer):
    values = TuningRange("algo.x", low, low + width, is_integer).compute_values(count)
    assert len(values) == count
    assert values[0] == low
    assert np.all(np.diff(values) > 0)
    assert values[-1] == low + width or (is_integer and values[-1] == low + count - 1)
