"""`env.policy=behaviour`, `bellmark compare` on a log, and `bellmark.evaluate_policies`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import bellmark
from bellmark.runner.analysis.policy_ranking import ESTIMATE_COLUMNS
from bellmark.runner.figures.policy_differences import plot_policy_differences

EXAMPLES = Path(__file__).parents[3] / "examples"
VISITS, TARGET = EXAMPLES / "visits.csv", EXAMPLES / "target.csv"
RUN = "run -m env=logs env.path=visits.csv out=out figures=false"


def build_constant_policy(action):
    states = ["mild", "moderate", "severe"]
    return pd.DataFrame({"state": states, "action": action, "probability": 1})


def get_behaviour(log, policy=TARGET, **options):
    return bellmark.evaluate_policies(log, {"target": policy}, **options).iloc[-1]


def sample_decisions(row_count, rng):
    """Action 1 earns 0.1 more than action 0, and the state adds far more variance than that."""
    state, action = rng.integers(4, size=row_count), rng.integers(2, size=row_count)
    reward = state + 0.1 * action + rng.normal(0, 0.1, row_count)
    return pd.DataFrame({"state": state, "action": action, "reward": reward})


def choose_one(state):
    return np.ones(len(state), int)


@pytest.fixture
def inputs(working_directory):
    shutil.copy(VISITS, "visits.csv")
    shutil.copy(TARGET, "target.csv")
    build_constant_policy("wait").to_csv("wait.csv", index=False)
    build_constant_policy(["wait", "treat", "surgery"]).to_csv("unlogged.csv", index=False)


@pytest.mark.parametrize(("horizon", "gamma"), [(None, None), (2, None), (3, 0.5)])
def test_behaviour_is_the_mean_logged_return(horizon, gamma):
    log = pd.read_csv(VISITS).drop(columns="propensity")
    rewards = (log["reward"] * (gamma or 1) ** log["step"]).where(log["step"] < (horizon or 4), 0)
    returns = rewards.groupby(log["episode"]).sum()
    row = get_behaviour(log, horizon=horizon, gamma=gamma)
    assert row["estimate"] == pytest.approx(returns.mean())
    assert row["ci_high"] - row["ci_low"] == pytest.approx(2 * 1.97 * returns.sem(), rel=0.05)


@pytest.mark.parametrize("has_missing_rewards", [False, True])
def test_behaviour_weights_the_episodes_that_are_not_censored(has_missing_rewards):
    """Each step earns its state, 0 or 1, which is constant. Most episodes in 1 are censored."""
    rows = [
        (episode, step, episode % 2, 0, episode % 2, episode % 2, False)
        for episode in range(200)
        for step in range(1 if episode % 2 and episode > 50 else 2)
    ]
    names = ["episode", "step", "state", "action", "reward", "next_state", "terminated"]
    log = pd.DataFrame(rows, columns=names)
    if has_missing_rewards:
        log["reward"] = log["reward"].mask(log["episode"] % 5 == 0)
    row = get_behaviour(log, np.zeros_like, algo="prox_fqe" if has_missing_rewards else "drl")
    assert row["estimate"] == pytest.approx(1, abs=1e-3)  # The plain mean is 0.625.


def test_behaviour_imputes_missing_rewards():
    """The next state and the action determine the reward, so the complete log has the truth."""
    truth = pd.read_csv(VISITS).groupby("episode")["reward"].sum().mean()
    row = get_behaviour(EXAMPLES / "visits_missing.csv", algo="prox_fqe")
    assert row["estimate"] == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize("state_column", ["state", "state_0"])
def test_behaviour_fits_the_discounted_tail_of_short_episodes(state_column, capsys):
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(1500), 3)
    log = pd.DataFrame({"episode": episode, "step": step, "action": 0})
    log[state_column] = log[f"next_{state_column}"] = episode % 2
    log["reward"] = episode % 2 + rng.normal(0, 0.1, 1500)
    row = get_behaviour(log, lambda state: np.zeros(len(state), int), gamma=0.9)
    assert row["estimate"] == pytest.approx(5, abs=0.1)  # The logged returns have mean 1.36.
    assert "behaviour (logged): The log has too few complete returns" in capsys.readouterr().err


def test_pairing_separates_policies_whose_own_intervals_overlap():
    log = sample_decisions(2000, np.random.default_rng(0))
    policy, behaviour = bellmark.evaluate_policies(log, {"one": choose_one}).itertuples()
    assert policy.ci_low < behaviour.ci_high
    assert 0 < policy.difference_ci_low < 0.05 < policy.difference_ci_high


def test_copies_within_a_cluster_do_not_narrow_the_difference():
    log = sample_decisions(200, np.random.default_rng(0)).reset_index(names="cluster")
    log["reward"] += np.random.default_rng(1).normal(0, 3, 200)
    value = log["state"].map(log[log["action"] == 1].groupby("state")["reward"].mean())
    ratio = log["action"] / log.groupby("state")["action"].transform("mean")
    terms = value + ratio * (log["reward"] - value) - log["reward"]
    row = bellmark.evaluate_policies(pd.concat([log] * 9), {"one": choose_one}).iloc[0]
    assert row["difference"] == pytest.approx(terms.mean())
    width = row["difference_ci_high"] - row["difference_ci_low"]
    assert width == pytest.approx(2 * 1.97 * terms.sem(), rel=0.05)


def test_forms_of_a_policy_give_equal_rows():
    log = pd.read_csv(VISITS).assign(p_wait=0.25, p_treat=0.75)
    table = pd.concat(
        [
            build_constant_policy("wait").assign(probability=0.25),
            build_constant_policy("treat").assign(probability=0.75),
        ]
    )
    policies = {
        "table": table,
        "columns": ["p_wait", "p_treat"],
        "function": lambda state: pd.DataFrame({"wait": [0.25] * len(state), "treat": 0.75}),
        "classifier": DummyClassifier().fit([[0]] * 4, ["wait", "treat", "treat", "treat"]),
    }
    result = bellmark.evaluate_policies(log, policies)
    assert list(result.columns) == ESTIMATE_COLUMNS
    assert set(result["policy"]) == {*policies, "behaviour"}
    numbers = result.iloc[:4, 2:].to_numpy(float)
    assert numbers == pytest.approx(np.tile(numbers[0], (4, 1)))


@pytest.mark.parametrize(
    ("policies", "options", "message"),
    [
        ([TARGET], {}, "expected a mapping"),
        ({}, {}, "at least one"),
        ({"behaviour": TARGET}, {}, "always added"),
        ({"a": "absent.csv"}, {}, r"policies\['a'\]: .*absent.csv does not exist"),
        ({"a": TARGET}, {"algo": "ucbvi"}, "algo='ucbvi'; expected one or more of dr, drl"),
        ({"a": TARGET}, {"level": 95}, "level=95"),
        ({"a": TARGET}, {"horizon": 0}, "env.horizon=0"),
    ],
)
def test_invalid_argument_is_named(policies, options, message):
    with pytest.raises(bellmark.InputError, match=message):
        bellmark.evaluate_policies(VISITS, policies, **options)


def test_command_ranks_policies_and_equals_the_function(inputs, run_cli):
    names = ["wait.csv", "unlogged.csv", "target.csv"]
    run_cli(f"{RUN} algo=drl,wis env.policy=behaviour,{','.join(names)}")
    shutil.rmtree("out/store")
    output = run_cli("bellmark compare out --baseline env.policy=behaviour").out
    table = pd.read_csv("out/compare.csv")
    expected = bellmark.evaluate_policies(
        "visits.csv", dict(zip(names, names, strict=True)), algo=["drl", "wis"]
    )
    pd.testing.assert_frame_equal(table[ESTIMATE_COLUMNS], expected, check_dtype=False)
    assert table[["rank", "policy", "verdict"]][:3].to_numpy().tolist() == [
        [1, "target.csv", "better"],
        [2, "unlogged.csv", "unclear"],
        [3, "wait.csv", "worse"],
    ]
    assert "unlogged.csv (drl)" in output.partition("uncovered > 0.01")[0]
    assert Path("out/figures/compare.png").exists()

    figure = plot_policy_differences(bellmark.compare("out"), "")
    (warning_axis,) = figure.axes[0].child_axes
    texts = [label.get_text() for label in warning_axis.get_yticklabels()]
    assert [text.startswith("uncovered") for text in texts[:3]] == [False, True, False]


def test_any_policy_is_a_baseline_and_objectives_are_separate(inputs, run_cli):
    pd.read_csv(VISITS).assign(p_wait=0.5, p_treat=0.5).to_csv("visits.csv", index=False)
    run_cli(f"{RUN} algo=drl env.policy=wait.csv,[p_wait,p_treat] env.horizon=2,3")
    run_cli(f"{RUN} algo=drl env.policy=wait.csv env.horizon=4")
    assert (
        "not paired" in run_cli("bellmark compare out --baseline env.policy=[p_wait,p_treat]").err
    )
    table = pd.read_csv("out/compare.csv")
    assert table["setting"].tolist() == ["env.horizon=2"] * 2 + ["env.horizon=3"] * 2
    assert table["policy"].tolist() == ["wait.csv", "[p_wait,p_treat]"] * 2
    estimates = table["estimate"].to_numpy()
    assert table["difference"][::2].tolist() == pytest.approx(estimates[::2] - estimates[1::2])
    assert "run -m env.policy=behaviour,POLICY" in run_cli("bellmark compare out", code=1).err


def test_changed_log_is_not_paired(inputs, run_cli):
    run_cli(f"{RUN} algo=drl env.policy=behaviour")
    pd.read_csv(VISITS).eval("reward = reward + 1").to_csv("visits.csv", index=False)
    run_cli(f"{RUN} algo=drl env.policy=target.csv")
    assert "nothing to compare" in run_cli("bellmark compare out", code=1).err


def test_estimator_without_terms_is_unpaired_and_disjoint_intervals_are_noted(inputs, run_cli):
    Path("constant.py").write_text(
        "from bellmark.algorithms.offline.protocol import Estimate\n"
        'FAMILY = "offline"\n'
        "def estimate(data, params):\n"
        "    return Estimate(5.0, 4.9, 5.1)\n"
    )
    output = run_cli(f"{RUN} algo=drl,constant.py env.policy=behaviour,target.csv").out
    assert output.count("disjoint") == 1
    assert "The intervals of drl env.policy=target.csv and constant.py" in output
    warnings = bellmark.compare("out").set_index("algo")["warnings"]
    assert "not paired" in warnings["constant.py"]
    assert "not paired" not in warnings["drl"]
    assert "disjoint" in warnings["drl"]


def test_influence_table_is_bounded_and_keeps_the_variance(run_cli):
    log = sample_decisions(20_000, np.random.default_rng(0)).sort_values("state")
    log.to_csv("visits.csv", index=False)
    run_cli(f"{RUN} algo=drl env.policy=behaviour")
    table = pd.read_csv("out/tables/influence.csv")
    assert (len(table), table["units"].sum()) == (1000, 20_000)
    assert np.linalg.norm(table["term"]) == pytest.approx(log["reward"].sem(), rel=0.1)


def test_behaviour_needs_a_log_file(run_cli):
    error = run_cli("run algo=drl env=garnet env.policy=behaviour", code=1).err
    assert "env.policy=behaviour is for env=logs" in error
