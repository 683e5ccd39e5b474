"""Logs as people hold them, under default settings: each answer is right, or says why not."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.offline.engine.time_limits import detect_time_limit
from bellmark.algorithms.offline.solvers import stages
from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy, TablePolicy
from bellmark.envs.support.errors import InputError

STEPS = 6


def compute_drain_policy(state, *_):
    return np.where(state[:, :1] > 0, [0.05, 0.95], [0.95, 0.05])


def simulate_tank(episodes, columns, *, target=False):
    """A level that pays near zero and that the action drains. The other columns are noise."""
    rng, rows = np.random.default_rng(0), []
    state = rng.normal(0, 0.7, (episodes, columns))
    for _ in range(STEPS):
        action = (rng.random(episodes) < (compute_drain_policy(state)[:, 1] if target else 0.5)) * 1
        after = 0.9 * state + rng.normal(0, 0.3, state.shape)
        after[:, 0] += 0.35 - 0.7 * action
        rows.append((state, action, np.exp(-(state[:, 0] ** 2)), after))
        state = after
    parts = [np.stack(part, 1).reshape(-1, *part[0].shape[1:]) for part in zip(*rows, strict=True)]
    return Logs(STEPS * np.arange(episodes + 1), *parts, np.zeros(episodes, bool), None, 2)


@pytest.fixture(scope="module")
def tank_value():
    return simulate_tank(100_000, 1, target=True).reward.sum() / 100_000


def test_the_default_class_follows_one_curve_among_twenty_columns(driver, tank_value):
    result = driver.run(
        driver.build_file_problem(simulate_tank(2000, 20), FunctionPolicy(compute_drain_policy, 2)),
        "qmmr",
    )
    assert result["ci_low"] < tank_value < result["ci_high"] < result["ci_low"] + 0.3
    assert not result["notes"]


def test_a_class_that_the_residuals_contradict_widens_its_interval(driver, tank_value):
    problem = driver.build_file_problem(
        simulate_tank(2000, 2), FunctionPolicy(compute_drain_policy, 2)
    )
    linear, kernel = (driver.run(problem, "fqe", model=model) for model in ("linear", "auto"))
    assert abs(linear["estimate"] - tank_value) > 0.5
    assert "does not contain Q" in linear["notes"]
    assert kernel["misfit"] == 0 and not kernel["notes"]
    for result in (linear, kernel):
        assert result["ci_low"] < tank_value < result["ci_high"]


@pytest.mark.parametrize("options", [{}, {"gamma": 0.8}])
def test_a_state_that_omits_something_gives_a_warning(driver, options):
    logs, target = driver.sample_logs(driver.build_garnet(), 2000, target="random")
    hidden = np.random.default_rng(0).normal(size=logs.episode_count)[logs.episode]
    markov = driver.run(driver.build_file_problem(logs, target, **options), "qmmr")
    logs = replace(logs, reward=logs.reward + hidden)
    result = driver.run(driver.build_file_problem(logs, target, **options), "qmmr")
    assert markov["misfit"] == 0 and "state omits" in result["notes"]
    assert result["misfit"] == pytest.approx(5, rel=0.15)  # a deviation of 1, over 5 steps


def make_time_limited_logs(driver, episodes, **options):
    """Logs in which a time limit is marked as termination, their target, and its true value."""
    problem = driver.build_problem(
        driver.build_garnet(1, terminal_fraction=0.1), target="random", **options
    )
    logs = problem.source.logs(problem.objective, episodes, 0)
    return replace(logs, terminated=np.ones(episodes, bool)), problem.source.target, problem.truth


@pytest.mark.parametrize("name", ["qmmr", "fqe", "fore", "weighted_fqe", "model_based", "wpdis"])
def test_a_time_limit_marked_as_termination_does_not_shrink_a_discounted_value(driver, name):
    logs, target, truth = make_time_limited_logs(driver, 5000, horizon=4, gamma=0.9)
    problem = driver.build_file_problem(logs, target, gamma=0.9)
    result = driver.run(problem, name)
    assert problem.objective == (4, 0.9) and "over 4 steps" in problem.notes[0]
    assert result["estimate"] == pytest.approx(truth, rel=0.05)
    assert result["ci_low"] < truth < result["ci_high"]


def test_a_distant_time_limit_leaves_the_steps_pooled(driver):
    logs, target, truth = make_time_limited_logs(driver, 2000, horizon=12, gamma=0.5)
    problem = driver.build_file_problem(logs, target, gamma=0.5)
    result = driver.run(problem, "fqe")
    assert problem.objective.horizon is None and problem.source.fixed.max_episode_length == 11
    assert result["ci_low"] < truth < result["ci_high"]


def test_steps_are_not_pooled_across_a_time_limit(driver):
    logs, target, _ = make_time_limited_logs(driver, 200, horizon=4)
    with pytest.raises(InputError, match="lasts 4 steps terminates"):
        driver.build_task(driver.build_file_problem(logs, target), "fqe", pool=True)
    assert (
        driver.run(driver.build_file_problem(logs, target, horizon=3), "fqe", pool=True)["estimate"]
        > 0
    )


def test_terminations_that_the_state_explains_are_no_time_limit(driver):
    random_terminations = driver.build_garnet(terminal_fraction=0.3)
    for seed in range(30):
        assert (
            detect_time_limit(
                driver.sample_logs(random_terminations, 100, seed, horizon=300, target="random")[0]
            )
            is None
        )
    logs = make_time_limited_logs(driver, 200, horizon=4)[0]
    assert detect_time_limit(replace(logs, state=logs.step)) is None


def make_one_step_logs(rewards):
    rows, zeros = len(rewards), np.zeros(len(rewards), int)
    columns = (zeros, zeros, np.array(rewards, float), zeros, np.ones(rows, bool))
    return Logs(np.arange(rows + 1), *columns, 1, 1, np.ones(rows)), TablePolicy(np.ones((1, 1)))


@pytest.mark.parametrize("name", ["qmmr", "fore", "is", "dr", "mis"])
def test_a_log_too_small_or_too_uniform_for_its_interval_gives_a_warning(driver, name):
    def run_on_rewards(rewards, **options):
        return driver.run(driver.build_file_problem(*make_one_step_logs(rewards), **options), name)

    single, rare = run_on_rewards([3]), run_on_rewards([0] * 30, reward_range=(0, 1))
    assert single["estimate"] == 3 and np.isnan(single["ci_low"])
    assert "one episode" in single["notes"]
    assert "below 10" in run_on_rewards([0, 1, 1])["notes"]
    assert "env.reward_range" in run_on_rewards([0] * 30)["notes"]
    assert rare["ci_high"] == pytest.approx(1 - 0.025 ** (1 / 30), rel=0.1)  # the exact limit
    assert not rare["notes"]
    assert not run_on_rewards([0, 1] * 15)["notes"]


def test_sparsely_logged_steps_suggest_pooling(driver):
    problem = driver.build_problem(driver.build_garnet(1), horizon=40, target="random")
    fixed = driver.build_file_problem(
        problem.source.logs(problem.objective, 30, 0), problem.source.target
    )
    per_step, pooled = (driver.run(fixed, "qmmr", pool=pool) for pool in (False, True))
    assert "uncovered > 0.5" in per_step["notes"] and "algo.pool=true" in per_step["notes"]
    assert pooled["estimate"] == pytest.approx(problem.truth, rel=0.03) and not pooled["notes"]


@given(st.integers(0, 1000), st.integers(2, 60), st.sampled_from(["qmmr", "weighted_fqe", "dr"]))
def test_merging_equal_transitions_changes_no_pooled_result(driver, seed, episodes, name):
    logs, target = driver.sample_logs(
        driver.build_garnet(2, 0.2, states=4), episodes, seed, horizon=4
    )
    noise = np.random.default_rng(seed).normal(size=logs.row_count)
    problem = driver.build_file_problem(
        replace(logs, reward=logs.reward + noise), target, horizon=4
    )
    merged = driver.run(problem, name, pool=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "group_equal_transitions", lambda logs: None)
        plain = driver.run(problem, name, pool=True)
    for metric in ("estimate", "ci_low", "ci_high", "ess", "uncovered"):
        assert merged[metric] == pytest.approx(plain[metric], rel=1e-7, abs=1e-9)
    if name == "qmmr":
        assert merged["weights_table"]["weight"] == pytest.approx(plain["weights_table"]["weight"])


@pytest.mark.parametrize("name", ["qmmr", "wpdis", "mnar.prox_fqe"])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_termination_gives_the_interval_of_a_count_of_one(driver, name, sign):
    start, zeros = np.r_[0, 1:400:2], np.zeros(399, int)
    columns = (zeros, zeros, np.full(399, sign * 10.0), zeros, np.arange(200) == 0)
    logs = Logs(start, *columns, 1, 1, np.ones(399))
    result = driver.run(driver.build_file_problem(logs, TablePolicy(np.ones((1, 1)))), name)
    # The exact upper limit for a count of 1 is 5.57.
    assert result["ci_low"] < sign * (20 - 10 * 5.57 / 200) < result["ci_high"]
    assert result["ci_high"] - result["ci_low"] < 0.7


@pytest.mark.parametrize("name", ["wpdis", "dr", "mnar.prox_fqe"])
def test_one_long_run_gives_no_interval_to_an_estimator_over_episodes(driver, name):
    logs, target = driver.sample_logs(driver.build_garnet(), 2, gamma=0.5, length=200)
    problem = driver.build_file_problem(logs.select(np.arange(1)), target, gamma=0.5)
    result = driver.run(problem, name)
    assert np.isnan(result["ci_low"]) and "one episode" in result["notes"]
    assert np.isfinite(driver.run(problem, "qmmr")["ci_low"])


@pytest.mark.parametrize("name", ["wis", "dr", "mis"])
def test_one_actions_propensity_in_every_row_gives_a_warning(driver, name):
    action = (np.arange(500) % 5 == 0) * 1
    logs, target = make_one_step_logs(action)[0], TablePolicy(np.full((1, 2), 0.5))

    def get_notes(propensity):
        modified_logs = replace(logs, action=action, action_count=2, propensity=propensity)
        return driver.run(driver.build_file_problem(modified_logs, target), name)["notes"]

    assert not get_notes(np.where(action, 0.2, 0.8))
    assert "propensities are inconsistent" in get_notes(np.full(500, 0.2))
