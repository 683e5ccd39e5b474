"""The default table: pooling by a test, unlogged pairs, and terminations that were not logged."""

from dataclasses import replace

import numpy as np
import pytest

from bellmark.algorithms.offline.inference.step_homogeneity import compute_min_p_value
from bellmark.envs.logs import Logs
from bellmark.envs.policies import TablePolicy

FITTED = ["drl", "qmmr", "fqe", "weighted_fqe", "fore", "model_based"]


@pytest.fixture(scope="module")
def problem(driver):
    mdp = driver.build_garnet(terminal_fraction=0.05)
    return driver.build_problem(mdp, horizon=40, target="random")


@pytest.mark.parametrize("name", FITTED)
def test_sparse_steps_that_are_alike_are_pooled(driver, problem, name):
    result = driver.run(problem, name, 200)
    assert result["pooled"] == 1 and not result["notes"]
    assert result["estimate"] == pytest.approx(
        driver.run(problem, "fqe", 200, pool=True)["estimate"]
    )
    assert result["ci_low"] < problem.truth < result["ci_high"] < 1.5 * result["ci_low"]


def test_steps_that_are_alike_are_rarely_rejected(problem):
    logs = (problem.source.logs(problem.objective, 100, seed) for seed in range(100))
    assert np.mean([compute_min_p_value(log) < 2e-3 for log in logs]) <= 0.08


@pytest.mark.parametrize("change", ["trend", "one step", "one action", "dynamics", "termination"])
def test_steps_that_differ_are_not_pooled(driver, problem, change):
    logs = problem.source.logs(problem.objective, 200, 0)
    is_late = logs.step > 10
    columns = {
        "trend": {"reward": logs.reward + np.random.default_rng(0).normal(0.02 * logs.step)},
        "one step": {"reward": logs.reward + (logs.step == 3)},
        "one action": {"reward": logs.reward + (is_late & (logs.action == 1))},
        "dynamics": {"next_state": np.where(is_late & (logs.action == 1), 0, logs.next_state)},
        "termination": {"terminated": logs.terminated & (logs.lengths > 10)},
    }
    changed = driver.build_file_problem(replace(logs, **columns[change]), problem.source.target)
    assert driver.run(changed, "qmmr")["pooled"] == 0
    assert "differ between steps" in driver.run(changed, "qmmr", pool=True)["notes"]


def make_logs(state, action, reward, next_state, steps, state_count):
    columns = map(np.array, (state, action, np.array(reward, float), next_state))
    start = np.arange(0, len(state) + 1, steps)
    return Logs(start, *columns, np.zeros(start.size - 1, bool), state_count, 2)


@pytest.mark.parametrize("name", ["drl", "qmmr", "fqe", "model_based"])
def test_a_pair_that_one_step_lacks_takes_its_advantage_from_the_next_step(driver, name):
    # Action 1 is logged only at step 1, where it pays 1 more than the mean.
    logs = make_logs([0] * 4, [0, 0, 0, 1], [5, 1, 5, 3], [0] * 4, steps=2, state_count=1)
    problem = driver.build_file_problem(logs, TablePolicy(np.array([[0.0, 1.0]])))
    result = driver.run(problem, name, pool=False)
    assert result["uncovered"] == 1 and result["estimate"] == pytest.approx((5 + 1) + 3)


@pytest.mark.parametrize(("options", "expected"), [({}, 2.0), ({"gamma": 0.5}, 2 + 0.5 * 8)])
def test_an_absent_pair_takes_its_state_mean_and_an_absent_state_the_overall_mean(
    driver, options, expected
):
    # State 2 is never logged. Its value m solves m = (2 + 6) / 2 + m / 2.
    logs = make_logs([0, 1], [0, 0], [2, 6], [2, 2], steps=1, state_count=3)
    logs = replace(logs, start_state=np.zeros(2, int))
    problem = driver.build_file_problem(logs, TablePolicy(np.full((3, 2), 0.5)), **options)
    assert driver.run(problem, "fqe")["estimate"] == pytest.approx(expected)


@pytest.mark.parametrize("name", [*FITTED, "mnar.prox_fqe"])
@pytest.mark.parametrize("reward_range", [None, (1, 1)])
def test_a_log_without_a_termination_allows_for_a_rare_one(driver, name, reward_range):
    logs = make_logs([0] * 500, [0] * 500, [1] * 500, [0] * 500, steps=5, state_count=1)
    target = TablePolicy(np.array([[1.0, 0.0]]))
    result = driver.run(driver.build_file_problem(logs, target, reward_range=reward_range), name)
    max_hazard = 1 - 0.025 ** (1 / 400)  # the exact limit, for none in 400 transitions
    assert 4.8 < result["ci_low"] < sum((1 - max_hazard) ** np.arange(5))
    assert result["estimate"] == pytest.approx(5)


def test_imputed_next_states_widen_only_the_intervals_that_read_them(driver):
    logs, target = driver.sample_logs(
        driver.build_garnet(states=3), 500, horizon=2, target="random"
    )

    def compute_width_ratio(name, **options):
        variants = (logs, replace(logs, next_state_imputed=np.ones(500, bool)))
        results = [
            driver.run(driver.build_file_problem(x, target, **options), name) for x in variants
        ]
        logged, imputed = (result["ci_high"] - result["ci_low"] for result in results)
        return imputed / logged

    assert compute_width_ratio("fqe", gamma=0.9) == pytest.approx(np.sqrt(2 + 0.5))
    assert compute_width_ratio("fqe") == compute_width_ratio("wpdis") == 1
