import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bellmark
from bellmark.algorithms.federated import fedsarsa, template
from bellmark.algorithms.federated.engine.problem import EnvOptions, FederatedProblem
from bellmark.algorithms.federated.engine.targets import hash_fixed_points
from bellmark.envs import garnet
from bellmark.runner.analysis.comparison import adjust_holm

LABELS = ["=1+1", "$x_", "a, b", "née", "007", "NA", "_5% & #1"]


def test_differences_equal_scipys_paired_test(run_cli):
    run_cli("run -m algo=fedsarsa algo.alpha=0.01,0.1,0.11 T=300 seeds=6 out=a figures=false")
    result = run_cli("bellmark compare a")
    table = pd.read_csv("a/compare.csv")
    rows = pd.read_csv("a/results.csv").query("metric == 'mse' and step == 300")
    final_values = rows.pivot(index="seed", columns="algo.alpha", values="value")
    tests = [
        stats.ttest_rel(final_values[a], final_values[b])
        for a, b in [(0.01, 0.1), (0.01, 0.11), (0.1, 0.11)]
    ]
    intervals = [tuple(test.confidence_interval(1 - 0.05 / 3)) for test in tests]
    np.testing.assert_allclose(table[["ci_low", "ci_high"]], intervals)
    assert table["p_adjusted"].min() == pytest.approx(3 * min(test.pvalue for test in tests))
    assert table["verdict"][0] == "b is better"
    assert "fedsarsa algo.alpha=0.11" in result.out
    assert Path("a/compare.tex").read_text().count(r"\\") == 4

    run_cli("bellmark compare a --baseline algo.alpha=0.1")
    assert pd.read_csv("a/compare.csv")["b"].tolist() == ["fedsarsa algo.alpha=0.1"] * 2


def test_only_runs_on_one_problem_are_paired(run_cli):
    run_cli("run -m algo=fedsarsa env.seed=0,1 T=50 seeds=2 out=a figures=false")
    assert "nothing to compare" in run_cli("bellmark compare a", code=1).err
    run_cli("run -m algo=fedsarsa env.seed=0,1 K=2 T=50 seeds=2 out=a figures=false")
    assert bellmark.compare(bellmark.load("a"))["setting"].tolist() == ["env.seed=0", "env.seed=1"]


def test_many_instances_are_paired_by_instance(run_cli):
    run_cli(
        "run -m algo=fedsarsa env=garnet env.seed=range(6) K=1,9 T=50 seeds=1 out=a figures=false"
    )
    (row,) = bellmark.compare(bellmark.load("a")).itertuples()
    means = pd.read_csv("a/summary.csv").query("metric == 'mse'")
    test = stats.ttest_rel(*(means[means["local_steps"] == k]["mean"] for k in (1, 9)))
    assert (row.setting, row.seeds) == ("env.seed=all", 6)
    assert row.p_adjusted == pytest.approx(test.pvalue)


def test_bad_steps_are_compared_at_one_accuracy_only(run_cli):
    run_cli("run -m algo=rmax ε=0.5,2 T=500 seeds=2 out=a figures=false")
    assert "nothing to compare" in run_cli("bellmark compare a", code=1).err
    assert "epsilon=2" in run_cli("bellmark compare a --metric reward").out


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_holm_rejects_what_the_step_down_rule_does(p_values, level):
    rejected = 0
    for p in sorted(p_values):
        if p * (len(p_values) - rejected) > level:
            break
        rejected += 1
    assert (adjust_holm(np.array(p_values)) <= level).sum() == rejected


def test_labels_stay_text_in_every_output(run_cli, constant_estimator_path):
    algo = constant_estimator_path.rename("=$né_.py")
    sweep = {"algo.name": LABELS}
    rows = bellmark.run(sweep, algo=algo, seeds=2, episodes=5, out="a")
    assert set(rows["algo.name"]) == set(LABELS)
    assert set(rows["algo"]) == {algo.name}
    run_cli("bellmark plot a --metric estimate --x algo.name")
    run_cli("bellmark compare a")
    for name in ("results", "summary", "runs", "compare"):
        with Path(f"a/{name}.csv").open(newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert not any(cell.startswith("=") for cell in cells)
        assert name == "compare" or {"'=1+1", *LABELS[1:]} <= cells
    latex = Path("a/compare.tex").read_text()
    assert all(text in latex for text in (r"\$x\_", r"\_5\% \& \#1", "née", "=1+1"))


def edit_runs(transform):
    transform(pd.read_csv("a/runs.csv", dtype=str)).to_csv("a/runs.csv", index=False)


@pytest.mark.parametrize("env_seeds", ["0", "range(5)"])
def test_runs_with_different_instance_hashes_are_not_paired(run_cli, env_seeds):
    run_cli(f"run -m algo=wis,pdis env.seed={env_seeds} K=20 seeds=3 out=a figures=false")
    assert len(bellmark.compare(bellmark.load("a"))) == 1
    edit_runs(lambda runs: runs.assign(instance=runs["instance"] + runs["algo"]))
    assert "instances differ" in run_cli("bellmark compare a", code=1).err
    with pytest.raises(bellmark.InputError, match="instances differ"):
        bellmark.compare(bellmark.load("a"))


def test_copies_of_one_instance_are_not_a_sample(run_cli):
    run_cli("run -m algo=wis,pdis env=gym env.seed=range(5) K=20 seeds=3 out=a figures=false")
    table = bellmark.compare(bellmark.load("a"))
    assert table["setting"].tolist() == [f"env.seed={seed}" for seed in range(5)]
    assert set(table["seeds"]) == {3}


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize(
    ("sweep", "metric"),
    [
        ("algo=fedsarsa,fedtd", "mse"),
        ("algo=fedsarsa algo.tau=1,2", "mse"),
        ("algo=fedtd algo.evaluates=uniform,first", "mse"),
        ("algo=fedsarsa agents=2,3 env.eps_r=1", "mse_federation"),
    ],
)
def test_errors_to_different_fixed_points_are_not_ranked(run_cli, sweep, metric, has_hashes):
    run_cli(f"run -m {sweep} env=garnet T=50 seeds=3 out=a figures=false")
    if not has_hashes:
        edit_runs(lambda runs: runs.drop(columns="targets"))
    assert "targets differ" in run_cli(f"bellmark compare a --metric {metric}", code=1).err
    assert len(bellmark.compare(bellmark.load("a"), "rounds")) == 1


def test_runs_that_share_a_fixed_point_are_paired_and_the_rest_reported(run_cli):
    sweep = "algo=fedsarsa algo.tau=1,2 agents=2,3"
    run_cli(f"run -m {sweep} env=garnet T=50 seeds=3 out=a figures=false")
    assert "targets differ" in run_cli("bellmark compare a --metric mse_federation").err
    assert pd.read_csv("a/compare.csv")[["a", "b"]].to_numpy().tolist() == [
        [f"fedsarsa agents={count} algo.tau={tau}" for count in (2, 3)] for tau in (1, 2)
    ]


def test_the_template_has_the_fixed_point_of_fedsarsa():
    problem = FederatedProblem(garnet.build(garnet.Params()), EnvOptions())
    hashes = [
        hash_fixed_points(problem, module, module.Params(tau=tau), 2)
        for module, tau in [(fedsarsa, 1), (template, 1), (template, 1.01)]
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("sweep", "metric"),
    [
        ("algo=gated_q algo.lam=0.5,0.9 T=50", "fixed_point_error"),
        ("algo=wis,fqe env.gamma=0.5 K=20", "ess"),
        ("algo=wis δ=0.05,0.5 K=20", "covered"),
        ("algo=wis env.explore=0.1,0.5 K=20", "squared_error"),
    ],
)
def test_other_families_do_not_rank_different_quantities(run_cli, sweep, metric):
    run_cli(f"run -m {sweep} seeds=3 out=a figures=false")
    assert "nothing to compare" in run_cli(f"bellmark compare a --metric {metric}", code=1).err
