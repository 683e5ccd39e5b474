import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bellmark.runner.analysis.summary_table import SummaryTable
from bellmark.runner.reporting.latex import escape_latex
from bellmark.runner.reporting.summary_table import format_summary_table
from bellmark.runner.storage.preset_labels import update_preset_labels

pytestmark = pytest.mark.usefixtures("constant_estimator_path")

RUN = "run -m algo=ucb_hoeffding,ucbvi K=200 seeds=3 env.horizon=3 figures=false out=a"


def test_table_has_intervals_and_the_best_of_each_environment(run_cli):
    run_cli(f"{RUN} env=random_mdp,river_swim")
    run_cli("bellmark table a --label 'ucbvi=50% & $x_1$' --label river_swim=RiverSwim")
    table = pd.read_csv("a/table.csv").set_index(["algo", "env"])
    finals = pd.read_csv("a/results.csv").query("metric == 'regret' and step == 200")
    for key, values in finals.groupby(["algo", "env"])["value"]:
        expected = stats.t.interval(0.95, 2, values.mean(), stats.sem(values))
        assert table.loc[key, ["ci_low", "ci_high"]].tolist() == pytest.approx(expected)
    assert set(table.index[table["best"]]) == set(table.groupby("env")["mean"].idxmin())
    latex = Path("a/table.tex").read_text()
    assert r"Algorithm & random\_mdp & RiverSwim \\" in latex
    assert r"50\% \& \$x\_1\$ & " in latex
    assert latex.count(r"\textbf") == 2


def test_parameters_that_differ_only_between_environments_share_a_row(run_cli):
    for overrides in ("env=random_mdp algo.level=1", "env=garnet algo.level=2"):
        run_cli(f"run algo=constant.py episodes=2 seeds=2 env.horizon=2 out=a {overrides}")
    assert run_cli("bellmark table a").out.count("constant.py") == 1


def test_instances_are_the_repetitions_of_a_sample(run_cli):
    run_cli(f"{RUN} env.seed=range(5)")
    assert "mean of 5 instances" in run_cli("bellmark table a --output paper").out
    means = pd.read_csv("a/summary.csv").query("metric == 'regret' and algo == 'ucbvi'")["mean"]
    cell = pd.read_csv("paper/table.csv").iloc[1]
    expected = stats.t.interval(0.95, 4, means.mean(), stats.sem(means))
    assert (cell["ci_low"], cell["ci_high"]) == pytest.approx(expected)


def test_runs_with_different_targets_are_not_ranked(run_cli):
    run_cli("run -m algo=fedsarsa,fedtd T=50 seeds=2 figures=false out=a")
    assert "their targets differ" in run_cli("bellmark table a").err
    assert r"\textbf" not in Path("a/table.tex").read_text()


def test_one_log_shows_the_estimators_own_interval(run_cli):
    run_cli("run algo=constant.py algo.level=5 episodes=2 seeds=1 figures=false out=a")
    assert "5.0 [4.0, 6.0]" in run_cli("bellmark table a --metric estimate --decimals 1").out


def test_label_of_a_preset_is_the_default(run_cli):
    run_cli("run algo=constant.py episodes=2 seeds=1 figures=false out=a")
    update_preset_labels(Path("a"), {"constant.py": "Preset"})
    assert "Preset" in run_cli("bellmark table a").out
    assert "Preset" not in run_cli("bellmark table a --label constant.py=Flag").out


def test_several_families_need_a_selection(run_cli):
    run_cli("run algo=constant.py episodes=2 seeds=1 figures=false out=a")
    run_cli(RUN)
    assert "--where family=" in run_cli("bellmark table a", code=1).err
    run_cli("bellmark table a --metric regret")


@pytest.mark.parametrize(
    ("means", "margins", "expected_cells"),
    [
        ([1234.56, 7.891], [56.7, 0.123], ["1,234.56 ± 56.70", "7.89 ± 0.12"]),
        ([1234.56, 0], [56.7, 0], ["1,235 ± 57", "0 ± 0"]),
        ([2e-7, -30], [1e-8, 2], ["2.00e-07 ± 1.00e-08", "-3.00e+01 ± 2.00e+00"]),
        ([np.inf, 1.5], [np.nan, np.nan], ["diverged", "1.50"]),
    ],
)
def test_all_cells_have_one_number_format(means, margins, expected_cells):
    cells = pd.DataFrame({"algo": ["a", "b"], "mean": means, "ci_high": np.add(means, margins)})
    cells = cells.assign(env="e", metric="regret", seeds=3, best=False)
    table = SummaryTable(cells, ["algo"], ["env"], "lower", False, False, [])
    text, _ = format_summary_table(table, {})
    assert [re.split(" {2,}", line)[1] for line in text.splitlines()[1:3]] == expected_cells


def test_greek_letters_and_hyphens_survive_pdflatex():
    assert escape_latex("Q(λ) --Δ") == r"Q($\lambda$) -{}-$\Delta$"


def test_an_endless_greedy_policy_is_not_reported_as_divergence(run_cli):
    environment = "env=gym env.id=CliffWalking-v1 env.gamma=1"
    outputs = [
        run_cli(f"run algo=q_learning {environment} greedy_value=true steps=5 seeds=2 out=a").out,
        run_cli("bellmark table a --metric greedy_value").out,
    ]
    for output in outputs:
        assert re.search(r"  -inf\s", output)
        assert "diverged" not in output
