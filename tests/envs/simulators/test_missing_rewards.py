import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from bellmark.envs import icu_sepsis, mnar_continuous, mnar_tabular
from bellmark.envs.logs import Objective
from bellmark.envs.mdp.model import as_mdp
from bellmark.envs.simulators.missing_rewards import solve_intercept
from bellmark.envs.support.errors import InputError


def build_tabular_source(**params):
    return mnar_tabular.build(mnar_tabular.Params(**params)).source


def build_continuous_source(**params):
    return mnar_continuous.build(mnar_continuous.Params(**params))


def test_tabular_value_and_missing_rate():
    source, objective = build_tabular_source(), Objective(5, 1.0)
    assert source.truth(objective) == pytest.approx(2.573271, abs=1e-6)
    assert source.describe(objective)["missing"] == pytest.approx(0.491, abs=5e-4)


def test_tabular_next_state_depends_on_the_reward_but_not_on_its_missingness():
    logs = build_tabular_source().logs(Objective(5, 1.0), 60_000, 0)
    for reward, expected in enumerate([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]):
        for observed in (False, True):
            rows = (logs.state == 0) & (logs.true_reward == reward) & (logs.observed == observed)
            frequencies = np.bincount(logs.next_state[rows]) / rows.sum()
            assert frequencies == pytest.approx(0.8 * np.array(expected) + [0.2, 0, 0], abs=0.02)


def test_tabular_model_serves_other_families():
    mdp = as_mdp(mnar_tabular.build(mnar_tabular.Params()), "A learner")
    assert mdp.reward[0] == pytest.approx(np.array([[0.2, 0.5], [0.5, 0.4], [0.8, 0.6]]))


@pytest.mark.parametrize("build_source", [build_tabular_source, build_continuous_source])
def test_truth_equals_importance_sampling_of_the_hidden_rewards(build_source):
    source, objective = build_source(), Objective(3, 0.8)
    logs = source.logs(objective, 200_000, 1)
    probability = source.target.probability_of(
        logs.state, logs.action, logs.step, logs.previous_observed
    )
    weight = (probability / logs.propensity).reshape(-1, 3).cumprod(axis=1)
    returns = weight * logs.true_reward.reshape(-1, 3) @ 0.8 ** np.arange(3)
    assert abs(returns.mean() - source.truth(objective)) < 4 * returns.std() / 200_000**0.5


@pytest.mark.parametrize(
    ("intercept", "missing", "value"),
    [(0.3, 0.20, 4.480), (-0.7, 0.37, 4.895), (-1.5, 0.54, 5.228), (-2.8, 0.78, 5.581)],
)
def test_simulation_has_the_published_rates_and_values(intercept, missing, value):
    source, objective = build_continuous_source(intercept=intercept), Objective(8, 1.0)
    assert source.truth(objective) == pytest.approx(value, abs=0.02)
    assert 1 - source.logs(objective, 10_000, 0).observed.mean() == pytest.approx(
        missing, abs=0.015
    )


@pytest.mark.parametrize("build_source", [build_tabular_source, build_continuous_source])
@pytest.mark.parametrize("missing", [0, 0.25, 0.9])
def test_a_missing_rate_sets_the_intercept(build_source, missing):
    source = build_source(missing=missing)
    logs = source.logs(Objective(4, 1.0), 20_000, 5)
    assert 1 - logs.observed.mean() == pytest.approx(missing, abs=0.01)
    assert source.properties.missing_rewards == (not logs.observed.all())
    assert (logs.reward == logs.true_reward)[logs.observed].all()


@given(st.floats(1e-6, 1 - 1e-6), st.lists(st.floats(-30, 30), min_size=1, max_size=9))
def test_intercept_gives_the_rate(missing, logits):
    intercept = solve_intercept(missing, np.array(logits), np.ones(len(logits)))
    assert expit(-intercept - np.array(logits)).mean() == pytest.approx(missing)


@pytest.mark.parametrize("reward", ["sigmoid", "linear"])
def test_rewards_stay_in_their_stated_range(reward):
    source = build_continuous_source(reward=reward)
    rewards = source.logs(Objective(8, 1.0), 5000, 0).true_reward
    min_reward, max_reward = source.reward_range
    assert min_reward <= rewards.min() < min_reward + 0.01
    assert max_reward - 0.01 < rewards.max() <= max_reward


def test_sepsis_stand_in():
    source = icu_sepsis.build(icu_sepsis.Params(missing=0.4))
    objective = source.objective(None, None)
    assert source.get_intercept(objective) == pytest.approx(0.595, abs=0.002)
    assert source.truth(objective) == pytest.approx(0.7352, abs=1e-4)
    logs = source.logs(objective, 5000, 0)
    assert 1 - logs.observed.mean() == pytest.approx(0.4, abs=0.01)
    assert logs.terminal.any()
    assert not logs.true_reward[logs.terminal].any()  # A terminal step has reward 0.


def test_a_discount_needs_a_horizon():
    with pytest.raises(InputError, match=r"env\.horizon"):
        build_tabular_source().objective(None, 0.9)
