from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.envs.logs import Logs
from bellmark.envs.policies import TablePolicy

TABULAR = ("qmmr", "fqe", "model_based", "weighted_fqe", "fore")


def compute_empirical_value(logs, target, horizon, gamma, pool=False):
    """Dynamic programming on the counted model, with unseen pairs worth zero."""
    observed = defaultdict(list)
    for row in range(logs.row_count):
        observed[0 if pool else logs.step[row], logs.state[row], logs.action[row]].append(row)
    values = np.zeros(logs.state_count)
    for step in reversed(range(horizon)):
        q = np.zeros((logs.state_count, logs.action_count))
        for (subset, state, action), rows in observed.items():
            if pool or subset == step:
                next_values = values[logs.next_state[rows]] * ~logs.terminal[rows]
                q[state, action] = np.mean(logs.reward[rows] + gamma * next_values)
        values = (target.get_step_table(step) * q).sum(axis=1)
    return values[logs.starts].mean()


@given(st.integers(0, 1000), st.integers(2, 150), st.sampled_from([0, 0.4]), st.floats(0, 1))
def test_tabular_estimators_equal_the_empirical_model(
    driver, seed, episodes, terminal_fraction, gamma
):
    mdp = driver.build_garnet(-0.5, terminal_fraction, seed=seed, states=4, actions=2)
    logs, target = driver.sample_logs(mdp, episodes, seed, horizon=4, gamma=gamma)
    problem = driver.build_file_problem(logs, target, horizon=4, gamma=gamma, reward_range=(-1, 1))
    for name in TABULAR:
        result = driver.run(problem, name, model="tabular")
        assert result["estimate"] == pytest.approx(
            compute_empirical_value(logs, target, 4, gamma), abs=1e-12
        )
        assert result["ci_low"] <= result["estimate"] <= result["ci_high"]
    expected = compute_empirical_value(logs, target, 4, gamma, pool=True)
    for name in TABULAR[:3]:
        assert driver.run(problem, name, model="tabular", pool=True)["estimate"] == pytest.approx(
            expected, abs=1e-12
        )


def make_bandit_logs(rewards, actions):
    rows, zeros = len(rewards), np.zeros(len(rewards), int)
    columns = (zeros, np.array(actions), np.array(rewards, float), zeros, np.ones(rows, bool))
    return Logs(np.arange(rows + 1), *columns, 1, 2, np.ones(rows))


@pytest.mark.parametrize("name", [*TABULAR, "wis", "wpdis"])
def test_an_action_that_was_never_logged_is_reported_and_bounded(driver, name):
    logs = make_bandit_logs([0.5] * 10_000, [0] * 10_000)
    problem = driver.build_file_problem(
        logs, TablePolicy(np.array([[0.7, 0.3]])), reward_range=(0, 1)
    )
    result = driver.run(problem, name)
    assert result["uncovered"] == pytest.approx(0.3)
    assert (result["ci_low"], result["ci_high"]) == pytest.approx((0.35, 0.65), abs=1e-3)
    assert "worst case" in result["notes"]


@pytest.mark.parametrize("name", [*TABULAR, "dr", "wis", "wpdis"])
def test_shifting_every_reward_shifts_the_estimate_and_interval(driver, name):
    low, high = (
        driver.run(driver.build_problem(driver.build_garnet(shift)), name, 60) for shift in (1, 101)
    )
    for metric in ("estimate", "ci_low", "ci_high"):
        assert high[metric] - low[metric] == pytest.approx(500, abs=1e-8)


def test_an_outcome_paid_once_bounds_the_return_by_that_outcome(driver):
    mdp = driver.build_garnet(terminal_fraction=0.2, outcome=True)
    result = driver.run(driver.build_problem(mdp, horizon=30), "qmmr", 20, pool=False)
    assert result["uncovered"] > 0.5
    assert 0 <= result["ci_low"] < result["ci_high"] <= 1


@pytest.mark.parametrize("name", [*TABULAR, "mis"])
def test_censored_episodes_count_for_the_steps_that_they_have(driver, name):
    problem = driver.build_problem(driver.build_garnet(), target="random")
    logs = problem.source.logs(problem.objective, 20_000, 0)
    lengths = np.random.default_rng(0).integers(1, 6, logs.episode_count)
    mask = logs.step < lengths[logs.episode]
    names = ("state", "action", "reward", "next_state", "propensity", "true_reward")
    columns = {column: getattr(logs, column)[mask] for column in names}
    censored = replace(logs, episode_start=np.append(0, np.cumsum(lengths)), **columns)
    result = driver.run(driver.build_file_problem(censored, problem.source.target), name)
    assert result["ci_low"] < problem.truth < result["ci_high"] < result["ci_low"] + 0.25


def test_the_first_step_follows_first_observed(driver):
    logs, reacting = make_bandit_logs([0, 1], [0, 1]), TablePolicy(np.eye(2).reshape(1, 2, 1, 2))
    for observed in (False, True):
        problem = driver.build_file_problem(replace(logs, first_observed=observed), reacting)
        for name in ("fqe", "wis"):
            assert driver.run(problem, name)["estimate"] == observed


def test_a_table_holds_only_the_pairs_that_were_logged(driver):
    logs, target = driver.sample_logs(driver.build_garnet(), 50, target="random")
    table = np.zeros((1_000_000, 3))
    table[::100_000] = target.get_step_table(0)
    wide = replace(logs, state=logs.state * 100_000, next_state=logs.next_state * 100_000)
    spread = driver.build_file_problem(replace(wide, state_count=len(table)), TablePolicy(table))
    for name in ("qmmr", "mis"):
        expected = driver.run(driver.build_file_problem(logs, target), name)["estimate"]
        assert driver.run(spread, name)["estimate"] == pytest.approx(expected, abs=1e-12)
