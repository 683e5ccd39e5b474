from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from bellmark.algorithms.offline.engine.requirements import check_requirements
from bellmark.algorithms.offline.mnar import impute, ipw, naive, oracle, prox_fqe, scope
from bellmark.algorithms.offline.protocol import Problem
from bellmark.envs import icu_sepsis
from bellmark.envs.support.errors import InputError


def compute_limit(method):
    """Where a method converges on the tabular instance, by dynamic programming on its laws."""
    s, a, r, next_state, observed = np.indices((3, 2, 2, 3, 2))
    success = np.array([[0.2, 0.5], [0.5, 0.4], [0.8, 0.6]])[s, a]
    sample_data = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])[r, next_state]
    probability = expit(-1 + 2.5 * r - 0.3 * s + 0.2 * a)
    distribution = np.where(r, success, 1 - success) * (0.2 * (next_state == s) + 0.8 * sample_data)
    distribution = distribution * np.where(observed, probability, 1 - probability)
    weight = distribution * {"naive": observed, "ipw": observed / probability}.get(method, 1)
    if total := {"impute": (2, 3, 4), "impute_next": (2, 4)}.get(method):
        mean = (distribution * observed * r).sum(total, keepdims=True) / (
            distribution * observed
        ).sum(total, keepdims=True)
        r = np.where(observed, r, mean)
    value = np.zeros((3, 2))
    for _ in range(5):
        q = (weight * (r + value[next_state, observed])).sum((2, 3, 4)) / weight.sum((2, 3, 4))
        value = q @ [[0.2, 0.8], [0.8, 0.2]]
    return value[:, 0].mean()


@pytest.fixture(scope="module")
def large(tabular):
    return tabular(200_000)


@pytest.mark.parametrize(
    ("method", "estimator", "options", "expected"),
    [
        ("bridge", prox_fqe, {}, 2.573271),
        ("bridge", prox_fqe, {"pool": True}, 2.573271),
        ("oracle", oracle, {}, 2.573271),
        ("naive", naive, {}, 3.837480),
        ("impute", impute, {}, 3.734520),
        ("impute_next", impute, {"use_next_state": True}, 3.455682),
        ("ipw", ipw, {"chances": "exact"}, 2.454605),
    ],
)
def test_each_method_reaches_its_exact_limit(large, method, estimator, options, expected):
    assert compute_limit(method) == pytest.approx(expected, abs=1e-6)
    result = estimator.estimate(large, estimator.Params(resamples=0, **options))
    assert result.value == pytest.approx(expected, abs=0.015)


def test_tabular_intervals_have_nominal_coverage(tabular):
    result = [prox_fqe.estimate(tabular(1000, seed), prox_fqe.Params()) for seed in range(50)]
    assert np.mean([item.low <= 2.573271 <= item.high for item in result]) >= 0.92
    assert np.mean([np.isfinite(item.value) for item in result]) >= 0.95
    assert np.median([item.high - item.low for item in result]) < 0.6


def test_the_simulation_has_the_published_errors(continuous):
    logs = [continuous(2048, seed) for seed in range(4)]

    def compute_mse(estimator, **options):
        params = estimator.Params(resamples=0, **options)
        return np.mean([(estimator.estimate(data, params).value - 5.232) ** 2 for data in logs])

    assert compute_mse(prox_fqe) < 2 * 0.0052
    assert compute_mse(naive, regression="nystrom") == pytest.approx(1.28, rel=0.2)
    assert compute_mse(scope, telescope=False) == pytest.approx(0.98, rel=0.5)
    assert compute_mse(impute, regression="nystrom") < 0.05  # The published 28 is a scaling bug.


def test_the_linear_bridge_recovers_every_sofa_drop(sample_data):
    data = sample_data(icu_sepsis.build(icu_sepsis.Params(missing=0.4)), 3000, 0)
    best = oracle.estimate(data, oracle.Params(pool=True, resamples=0)).value
    result = prox_fqe.estimate(data, prox_fqe.Params(bridge="linear", pool=True, resamples=0))
    assert result.value == pytest.approx(best, abs=1e-3)
    assert naive.estimate(data, naive.Params(pool=True, resamples=0)).value > best + 1


@pytest.mark.parametrize("gamma", [1.0, 0.7])
def test_scope_is_unbiased_when_nothing_is_missing(tabular, gamma):
    data = tabular(100_000, horizon=3, gamma=gamma, missing=0)
    result = scope.estimate(data, scope.Params())
    assert result.value == pytest.approx(data.source.truth(data.objective), abs=0.02)
    assert result.high - result.low < 0.05


def test_fitted_weights_correct_selection_that_the_next_state_reveals(make_file_data):
    rng = np.random.default_rng(0)
    state, move = rng.normal(size=(2, 30_000, 1))
    reward = np.where(rng.random(30_000) < expit(0.5 + move[:, 0]), move[:, 0], np.nan)
    data = make_file_data(reward, state + move, state=state)
    assert naive.estimate(data, naive.Params()).value > 0.3
    assert ipw.estimate(data, ipw.Params(bridge="linear")).value == pytest.approx(0, abs=0.03)
    assert ipw.estimate(data, ipw.Params(bridge="linear", cap=1.5)).value > 0.15


@pytest.mark.parametrize("estimator", [naive, impute, ipw, scope])
def test_a_baseline_warns_about_missing_rewards(tabular, estimator):
    assert "prox_fqe" in estimator.estimate(tabular(300), estimator.Params()).notes[-1]


@pytest.mark.parametrize("estimator", [prox_fqe, naive, impute, ipw, scope])
def test_only_the_oracle_reads_hidden_rewards(continuous, estimator):
    data = continuous(200, horizon=2)
    data_without_true_rewards = replace(data, logs=replace(data.logs, true_reward=None))
    result = [
        estimator.estimate(item, estimator.Params()) for item in (data, data_without_true_rewards)
    ]
    assert (result[0].low, result[0].high) == (result[1].low, result[1].high)


def test_invalid_configuration_is_rejected_when_planning(tabular, continuous, make_file_data):
    file_data = make_file_data(np.array([1.0, np.nan]), np.zeros(2, int))
    for data, estimator, options, message in [
        (tabular(2), prox_fqe, {"bridge": "nystrom"}, "needs states with coordinates"),
        (continuous(2), naive, {"regression": "tabular"}, "needs discrete states"),
        (file_data, oracle, {}, "needs a simulated environment"),
        (file_data, ipw, {"chances": "exact"}, "needs a simulator"),
    ]:
        problem = Problem(data.source, data.objective)
        with pytest.raises(InputError, match=message):
            check_requirements(estimator.NEEDS, problem, pooled=False)
            estimator.check(problem, estimator.Params(**options))
    with pytest.raises(InputError, match=r"Logs\.true_reward"):
        oracle.estimate(file_data, oracle.Params())
    with pytest.raises(InputError, match="at least 2"):
        prox_fqe.Params(resamples=1)


def test_an_exact_kernel_rejects_a_large_log(continuous):
    with pytest.raises(InputError, match="choose nystrom"):
        prox_fqe.estimate(continuous(20_000, horizon=1), prox_fqe.Params(bridge="kernel"))
