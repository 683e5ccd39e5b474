"""Double reinforcement learning, censored episodes, estimated propensities and influence terms."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bellmark
from bellmark.algorithms.offline import dr, drl, fqe, importance_sampling, mis, qmmr
from bellmark.algorithms.offline.inference import debiasing
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.propensities import get_propensities
from bellmark.envs.logs import Logs, StaticLogSource
from bellmark.envs.policies import FunctionPolicy

TARGET = FunctionPolicy(lambda state, *_: np.eye(2)[(state[:, 0] * state[:, 1] > 0) * 1], 2)


def simulate_logs(episode_count, step_count=1, columns=10, seed=0):
    """Independent normal states. The reward is ±|x_0 x_1|, so `TARGET` earns 2/π at each step."""
    rng, row_count = np.random.default_rng(seed), episode_count * step_count
    state = rng.normal(size=(row_count + 1, columns))
    product = state[:-1, 0] * state[:-1, 1]
    probability = np.where(state[:-1, 2] > 0, 0.7, 0.3)
    action = (rng.random(row_count) < probability) * 1
    return Logs(
        episode_start=step_count * np.arange(episode_count + 1),
        state=state[:-1],
        action=action,
        reward=(2 * action - 1) * product + 0.2 * rng.normal(size=row_count),
        next_state=state[1:],
        terminated=np.zeros(episode_count, bool),
        state_count=None,
        action_count=2,
        propensity=np.where(action, probability, 1 - probability),
    )


def make_data(logs, target=TARGET):
    source = StaticLogSource(logs, target, "log")
    return Data(logs, target, logs.max_episode_length, 1.0, source)


def censor(logs, lengths):
    """Return `logs` with each episode truncated after at most `lengths` steps."""
    lengths = np.minimum(lengths, logs.lengths)
    rows = logs.step < lengths[logs.episode]
    names = ("state", "action", "reward", "next_state", "propensity")
    return replace(
        logs,
        episode_start=np.r_[0, np.cumsum(lengths)],
        terminated=logs.terminated & (lengths == logs.lengths),
        **{name: getattr(logs, name)[rows] for name in names},
    )


@pytest.mark.parametrize("has_propensities", [True, False])
@pytest.mark.parametrize(("options", "steps"), [({}, 3), ({"gamma": 0.5}, 2)])
def test_drl_finds_an_interaction_in_censored_logs(driver, has_propensities, options, steps):
    logs = censor(simulate_logs(900, 3), np.resize([3, 3, 1], 900))
    logs = logs if has_propensities else replace(logs, propensity=None)
    result = driver.run(driver.build_file_problem(logs, TARGET, **options), "drl")
    # About three standard errors. Coverage is tested over many logs in test_coverage_study.py.
    assert result["estimate"] == pytest.approx(steps * 2 / np.pi, rel=0.12)
    assert result["ci_high"] - result["ci_low"] < 0.55


def test_debiasing_corrects_a_class_that_cannot_represent_q(driver):
    problem = driver.build_file_problem(simulate_logs(6000), TARGET)
    fitted, debiased = (driver.run(problem, name, landmarks=1) for name in ("fqe", "drl"))
    assert abs(fitted["estimate"] - 2 / np.pi) > 0.2
    assert debiased["estimate"] == pytest.approx(2 / np.pi, abs=0.06)
    assert fitted["ci_low"] <= debiased["ci_low"] < 2 / np.pi < debiased["ci_high"]
    assert debiased["ci_high"] <= fitted["ci_high"]


def test_estimators_share_one_debiasing_until_the_log_or_target_changes(monkeypatch):
    calls, cross_fit = [], debiasing.cross_fit
    monkeypatch.setattr(
        debiasing, "cross_fit", lambda *args, **keys: calls.append(1) or cross_fit(*args, **keys)
    )
    results = [
        module.estimate(make_data(simulate_logs(200, 2, seed=7)), module.Params())
        for module in (drl, fqe, qmmr)
    ]
    assert len(calls) == 1 and results[1].value == pytest.approx(results[2].value, abs=1e-9)
    logs = simulate_logs(200, 2, seed=7)
    drl.estimate(make_data(replace(logs, reward=-logs.reward)), drl.Params())
    uniform = FunctionPolicy(lambda state, *_: np.full((len(state), 2), 0.5), 2)
    drl.estimate(make_data(logs, uniform), drl.Params())
    assert len(calls) == 3


@pytest.mark.parametrize("has_propensities", [True, False])
def test_actions_that_the_behaviour_never_takes_are_uncovered(driver, has_propensities):
    logs = simulate_logs(1500, columns=3)
    propensity = np.ones(1500) if has_propensities else None
    logs = replace(logs, action=(logs.state[:, 2] > 0) * 1, propensity=propensity)
    for name in ("drl", "qmmr"):
        result = driver.run(driver.build_file_problem(logs, TARGET), name)
        assert result["uncovered"] == pytest.approx(0.5, abs=0.07) and "absent" in result["notes"]


def test_estimated_propensities_are_close_to_the_true_ones():
    logs = simulate_logs(3000)
    estimated = get_propensities(make_data(replace(logs, propensity=None))).values
    assert np.abs(estimated - logs.propensity).mean() < 0.06


@pytest.mark.parametrize("name", ["is", "wis", "pdis", "wpdis", "dr"])
def test_censoring_that_depends_on_the_next_state_causes_no_bias(driver, name):
    problem = driver.build_problem(driver.build_garnet(states=4), horizon=2, explore=0.8)
    logs = problem.source.logs(problem.objective, 60_000, 0)
    # The second reward is large after state 0, where most episodes are censored.
    is_marked = (logs.step == 1) & (logs.state == 0)
    logs = replace(logs, reward=logs.reward + 10 * is_marked)
    is_censored = is_marked[1::2] & (np.random.default_rng(0).random(60_000) < 0.75)
    complete, censored = (
        driver.run(driver.build_file_problem(variant, problem.source.target), name)
        for variant in (logs, censor(logs, 2 - is_censored))
    )
    assert is_marked.mean() > 0.03
    assert censored["estimate"] == pytest.approx(complete["estimate"], rel=0.02)
    assert censored["ci_low"] < complete["estimate"] < censored["ci_high"]


def test_censoring_by_a_continuous_state_causes_no_bias(driver):
    logs = simulate_logs(20_000, 2, columns=3)
    logs = replace(logs, reward=logs.state[:, 2] + 1)
    is_censored = (logs.state[1::2, 2] > 0) & (np.arange(20_000) % 4 > 0)
    result = driver.run(driver.build_file_problem(censor(logs, 2 - is_censored), TARGET), "wpdis")
    assert result["ci_low"] < 2 < result["ci_high"] < result["ci_low"] + 0.4


@pytest.mark.parametrize("options", [{"horizon": 4}, {"gamma": 0.5, "length": 12}])
def test_dr_estimates_missing_propensities_on_a_censored_log(driver, options):
    problem = driver.build_problem(driver.build_garnet(), **options)
    logs = censor(problem.source.logs(problem.objective, 3000, 0), np.r_[1, np.full(2999, 99)])
    logs, gamma = replace(logs, propensity=None), options.get("gamma")
    result = driver.run(driver.build_file_problem(logs, problem.source.target, gamma=gamma), "dr")
    assert result["ci_low"] < problem.truth < result["ci_high"] < result["ci_low"] + 0.6


@pytest.mark.parametrize("module", [drl, fqe, qmmr, dr, importance_sampling, mis])
def test_influence_terms_give_the_variance_over_logs(driver, module):
    problem = driver.build_problem(driver.build_garnet(states=3), horizon=2)
    logs = (problem.source.logs(problem.objective, 400, seed) for seed in range(100))
    results = [module.estimate(make_data(x, problem.source.target), module.Params()) for x in logs]
    terms = np.array([result.influence for result in results])
    assert terms.shape == (100, 400) and np.abs(terms.sum(axis=1)).max() < 1e-12
    expected = np.std([result.value for result in results])
    assert np.linalg.norm(terms, axis=1).mean() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("name", ["drl", "qmmr", "dr", "wpdis", "is", "mis"])
def test_copies_of_an_episode_in_one_cluster_do_not_narrow_the_interval(driver, name):
    logs, target = driver.sample_logs(
        driver.build_garnet(states=3, bernoulli=True), 1000, explore=1.0
    )
    copies = np.repeat(np.arange(1000), 9)
    variants = (logs, logs.select(copies), replace(logs.select(copies), cluster=copies))
    results = [driver.run(driver.build_file_problem(x, target), name) for x in variants]
    original, independent, clustered = (x["ci_high"] - x["estimate"] for x in results)
    assert independent < original / 2 and clustered == pytest.approx(original, rel=0.3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["pipeline", "make_model"])
def test_a_pipeline_is_a_regressor(working_directory, monkeypatch, name):
    monkeypatch.syspath_prepend(working_directory)
    Path("own_pipeline.py").write_text(
        "from sklearn.pipeline import make_pipeline\n"
        "from sklearn.preprocessing import StandardScaler\n"
        "from sklearn.tree import DecisionTreeRegressor\n"
        "def make_model():\n    return make_pipeline(StandardScaler(), DecisionTreeRegressor())\n"
        "pipeline = make_model()\n"
    )
    keys = {"algo": "weighted_fqe", "env": "garnet", "env.states": 3, "seeds": 1}
    table = keys | {"algo.model": "tabular"}
    results = [
        bellmark.run(**x) for x in (table, table | {"algo.regressor": f"own_pipeline.{name}"})
    ]
    expected, actual = (x.query("metric == 'estimate'")["value"].item() for x in results)
    assert actual == pytest.approx(expected)


def test_two_clusters_give_one_degree_of_freedom(driver):
    logs, target = driver.sample_logs(driver.build_garnet(states=3), 2000, horizon=1)
    logs = replace(logs, cluster=np.arange(2000) % 2, reward=logs.reward + np.arange(2000) % 2)
    result = driver.run(driver.build_file_problem(logs, target), "drl")
    # The standard error is 1/2, and Student's quantile is 12.7.
    assert result["ci_high"] - result["estimate"] == pytest.approx(12.7 / 2, rel=0.1)
