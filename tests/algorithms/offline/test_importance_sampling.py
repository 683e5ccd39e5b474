from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.envs.logs import Logs
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.policies import TablePolicy


def pad_columns(logs, target, horizon):
    """Action ratios and rewards [episodes, horizon], with 1 and 0 after an episode's end."""
    ratio, reward = np.ones((logs.episode_count, horizon)), np.zeros((logs.episode_count, horizon))
    for row, mask in enumerate(zip(logs.episode, logs.step, strict=True)):
        ratio[mask] = (
            target.get_step_table(mask[1])[logs.state[row], logs.action[row]] / logs.propensity[row]
        )
        reward[mask] = logs.reward[row]
    return ratio, reward


@given(st.integers(0, 1000), st.sampled_from([0, 0.3]), st.floats(0, 1))
def test_the_four_estimates_follow_their_definitions(driver, seed, terminal_fraction, gamma):
    logs, target = driver.sample_logs(
        driver.build_garnet(-0.3, terminal_fraction), 50, seed, horizon=4, gamma=gamma
    )
    ratio, reward = pad_columns(logs, target, 4)
    c, reward = ratio.cumprod(axis=1), reward * gamma ** np.arange(4)
    full = (c[:, -1] * reward.sum(axis=1)).mean()
    expected = {
        "is": full,
        "wis": full / c[:, -1].mean(),
        "pdis": (c * reward).mean(axis=0).sum(),
        "wpdis": ((c * reward).mean(axis=0) / c.mean(axis=0)).sum(),
    }
    for name, value in expected.items():
        result = driver.run(driver.build_file_problem(logs, target, horizon=4, gamma=gamma), name)
        assert result["estimate"] == pytest.approx(value, abs=1e-12)
        assert result["ess"] == pytest.approx((c.sum(axis=0) ** 2 / (c**2).sum(axis=0)).min())


def test_wpdis_interval_is_the_jackknife_when_episodes_end_early(driver):
    logs, target = driver.sample_logs(
        driver.build_garnet(5, 0.3), 3000, horizon=4, mismatch=0.3, seed=3
    )
    ratio, reward = pad_columns(logs, target, 4)
    c = ratio.cumprod(axis=1)
    without = (((c * reward).sum(axis=0) - c * reward) / (c.sum(axis=0) - c)).sum(axis=1)
    result = driver.run(driver.build_file_problem(logs, target), "wpdis")
    widening = 24 * max(1 - c.mean(axis=0).min(), 0)
    width = 2 * 1.96 * without.std() * np.sqrt(logs.episode_count)
    assert 0.98 * width < result["ci_high"] - result["ci_low"] < 1.03 * width + widening


def test_mis_follows_its_definition(driver):
    logs, target = driver.sample_logs(
        driver.build_garnet(terminal_fraction=0.2), 80, horizon=4, gamma=0.9
    )
    weights, total = np.bincount(logs.starts, minlength=logs.state_count) / 80, 0.0
    for step in range(4):
        rows = np.flatnonzero(logs.step == step)
        state, action = logs.state[rows], logs.action[rows]
        u = (
            weights[state]
            / np.bincount(state)[state]
            * target.get_step_table(step)[state, action]
            * 3
        )
        total += 0.9**step * u @ logs.reward[rows]
        weights = np.bincount(logs.next_state[rows], u * ~logs.terminal[rows], logs.state_count)
    result = driver.run(driver.build_file_problem(logs, target, gamma=0.9, horizon=4), "mis")
    assert result["estimate"] == pytest.approx(total, abs=1e-12)


@pytest.mark.parametrize("params", [{}, {"pool": True}, {"model": "kernel"}])
def test_dr_is_exactly_unbiased_over_every_log_of_two_episodes(driver, params):
    # The action is the next state, and the reward is 1 + state + 2 action.
    target, total = np.array([[0.9, 0.1], [0.3, 0.7]]), 0.0
    for actions in map(np.array, product(range(2), repeat=4)):
        state = np.array([0, actions[0], 0, actions[2]])
        columns = (state, actions, 1.0 + state + 2 * actions, actions, np.zeros(2, bool))
        logs = Logs(np.array([0, 2, 4]), *columns, 2, 2, np.full(4, 0.5))
        problem = driver.build_file_problem(logs, TablePolicy(target), reward_range=(1, 4))
        total += driver.run(problem, "dr", **params)["estimate"] / 16
    assert total == pytest.approx(1.2 + 0.9 * 1.2 + 0.1 * 3.4, abs=1e-9)


def test_dr_has_no_noise_where_its_fit_is_exact(driver):
    transitions = np.eye(2)[np.array([[0, 1], [0, 1]])]
    problem = driver.build_problem(from_arrays(transitions, [[1.0, 3.0], [2.0, -1.0]]), horizon=3)
    for params in ({}, {"normalise": True, "folds": 5}):
        assert abs(driver.run(problem, "dr", 400, **params)["error"]) < 1e-12
    assert abs(driver.run(problem, "pdis", 400)["error"]) > 1e-3


def test_products_of_thousands_of_ratios_stay_finite(driver):
    problem = driver.build_problem(driver.build_garnet(), horizon=3000, target="random")
    for name in ("wis", "wpdis"):
        result = driver.run(problem, name, 5)
        assert np.isfinite([result["estimate"], result["ess"]]).all()
        assert result["covered"] == 1 and result["uncovered"] > 0.99


def test_no_estimate_where_the_target_matches_no_episode(driver):
    result = driver.run(
        driver.build_problem(driver.build_garnet(), horizon=30, explore=0.0), "wis", 10
    )
    assert np.isnan(result["estimate"]) and result["covered"] == 1
    assert "every episode has probability zero" in result["notes"]


@pytest.mark.parametrize("name", ["is", "pdis", "wis", "wpdis", "dr", "mis"])
def test_long_episodes_approximate_a_discounted_run(driver, name):
    problem = driver.build_problem(driver.build_garnet(100), gamma=0.6, mismatch=0.0)
    result = driver.run(problem, name, 2000)
    assert result["covered"] == 1 and abs(result["error"]) < 0.05
    assert result["ci_high"] - result["ci_low"] < 0.2
