from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t as student

from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.engine.requirements import check_requirements
from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.mnar import impute, ipw, naive, oracle, prox_fqe, scope
from bellmark.algorithms.offline.mnar.shared.partitions import get_initial_rows, partition_rows
from bellmark.algorithms.offline.protocol import Data, Problem
from bellmark.envs.logs import Logs, StaticLogSource
from bellmark.envs.policies import FunctionPolicy, TablePolicy


def make_random_data(seed, episodes, discrete=True, missing=0.4, gamma=1.0):
    """Episodes that end at random, and a target that depends on the step and the last reward."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 4, episodes)
    rows, starts = lengths.sum(), np.append(0, lengths.cumsum())
    path = rng.integers(3, size=rows + 1) if discrete else rng.normal(size=(rows + 1, 2))
    true = np.round(rng.normal(size=rows) * 2) + 5
    logs = Logs(
        starts,
        path[:-1],
        rng.integers(2, size=rows),
        np.where(rng.random(rows) < missing, np.nan, true),
        path[1:],
        (lengths < 3) | (rng.random(episodes) < 0.5),
        3 if discrete else None,
        2,
        np.full(rows, 0.5),
        true_reward=true,
    )

    def compute_smooth_policy(state, step, observed):
        probability = 1 / (1 + np.exp(state[:, 0] + step - 2 * observed))
        return np.column_stack([probability, 1 - probability])

    table = TablePolicy(rng.dirichlet([1, 1], size=(3, 2, 3)))
    target = table if discrete else FunctionPolicy(compute_smooth_policy, 2, stationary=False)
    source = StaticLogSource(logs, target, "")
    return Data(logs, target, 3, gamma, source, configured_reward_range=(true.min(), true.max()))


def run_reference_fqe(data, pooled=False):
    logs, q = data.logs, None

    def value(state, step, observed):
        probabilities = data.target.get_step_table(step, bool(observed))[state]
        return sum(
            probability * fmean(q.get((state, action)) or q.get((state,)) or q[()])
            for action, probability in enumerate(probabilities)
        )

    for step in reversed(range(data.horizon)):
        targets = defaultdict(list)
        for row in np.flatnonzero(pooled | (logs.step == step)):
            target = logs.true_reward[row]
            if q and not logs.terminal[row]:
                target += data.gamma * value(logs.next_state[row], step + 1, logs.observed[row])
            for size in range(3):
                targets[(logs.state[row], logs.action[row])[:size]].append(target)
        q = targets
    return fmean(value(state, 0, logs.first_observed) for state in logs.starts)


@given(st.integers(0, 999), st.integers(2, 40), st.booleans(), st.sampled_from([1.0, 0.6]))
def test_forward_weights_equal_the_backward_recursion(seed, episodes, pool, gamma):
    data = make_random_data(seed, episodes, gamma=gamma)
    result = oracle.estimate(data, oracle.Params(pool=pool))
    assert result.value == pytest.approx(run_reference_fqe(data, pool))


@pytest.mark.parametrize("name", ["tabular", "continuous"])
def test_episodes_truncated_at_random_are_continued(request, name):
    data = request.getfixturevalue(name)(6000, horizon=3)
    full, lengths = data.logs, np.random.default_rng(0).integers(1, 4, 6000)
    mask = full.step < lengths[full.episode]
    columns = {k: getattr(full, k)[mask] for k in ("state", "action", "reward", "next_state")}
    starts = np.append(0, lengths.cumsum())
    logs = replace(full, episode_start=starts, propensity=None, true_reward=None, **columns)
    source = StaticLogSource(logs, data.target, "")
    check_requirements(prox_fqe.NEEDS, Problem(source, data.objective), pooled=False)
    result = prox_fqe.estimate(replace(data, logs=logs, source=source), prox_fqe.Params())
    assert result.value == pytest.approx(data.source.truth(data.objective), abs=0.06)


def test_kernel_weights_equal_the_backward_recursion():
    data, params = (
        make_random_data(0, 300, discrete=False, gamma=0.9),
        oracle.Params(regression="nystrom", landmarks=20),
    )

    def value(_state, _observed):
        return 0.0

    for step, partition in reversed(
        list(enumerate(partition_rows(data, params.resamples, pooled=False)))
    ):
        next_values = ~partition.terminal * value(partition.next_state, partition.observed)
        basis = params.make_features("nystrom", partition.state, partition)
        target = data.logs.true_reward[partition.rows] + 0.9 * next_values
        _, theta = ridge.tune_ridge(basis.transform(partition.state, partition.action), target)

        def value(state, observed, step=step, basis=basis, theta=theta):
            probabilities = data.target.probabilities(state, step, observed)
            q = [basis.transform(state, np.full(len(state), action)) @ theta for action in range(2)]
            return (probabilities * np.column_stack(q)).sum(axis=1)

    expected = value(data.logs.starts, True).mean()
    assert oracle.estimate(data, params).value == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("estimator", [prox_fqe, naive, impute, oracle])
def test_interval_is_the_jackknife_of_refits_without_each_group(tabular, estimator):
    data = tabular(6000, horizon=2)
    starts = get_initial_rows(data, 5)
    episode, refits = data.logs.episode[starts.rows], []
    for group in range(5):
        mask = replace(data, logs=data.logs.select(episode[starts.group != group]))
        refits.append(estimator.estimate(mask, estimator.Params(resamples=0)).value)
    half_width = student.ppf(0.975, 4) * np.sqrt(4 * np.var(refits))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "widen_for_rare_events", lambda _data, interval, _weight: interval)
        result = estimator.estimate(data, estimator.Params(resamples=5))
    assert (result.low, result.high) == pytest.approx(
        (result.value - half_width, result.value + half_width)
    )


@pytest.mark.parametrize("name", ["tabular", "continuous"])
@pytest.mark.parametrize("estimator", [prox_fqe, naive, impute, ipw])
def test_with_nothing_missing_each_equals_the_oracle(request, name, estimator):
    data = request.getfixturevalue(name)(300, horizon=3, missing=0)
    result, best = (
        estimator.estimate(data, estimator.Params()),
        oracle.estimate(data, oracle.Params()),
    )
    assert (result.value, result.low, result.high) == pytest.approx(
        (best.value, best.low, best.high)
    )
    assert not result.notes


@given(
    st.integers(0, 999),
    st.integers(1, 30),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.0, 0.3, 0.9, 1.0]),
)
@pytest.mark.filterwarnings("error")
def test_any_small_log_gets_a_number_or_a_reason(seed, episodes, discrete, pool, missing):
    data = make_random_data(seed, episodes, discrete, missing)
    before = data.logs.reward.copy()
    estimates = [scope.estimate(data, scope.Params())]
    estimates += [item.estimate(data, item.Params(pool=pool)) for item in (naive, impute, ipw)]
    estimates.append(prox_fqe.estimate(data, prox_fqe.Params(pool=pool)))
    for result in estimates:
        assert np.isfinite(result.value) or result.notes
        assert not result.low > result.high
    if np.isnan(estimates[-1].value):
        assert estimates[-1].metrics["lower_bound"] <= estimates[-1].metrics["upper_bound"] + 1e-6
    np.testing.assert_array_equal(data.logs.reward, before)


def test_a_pair_that_the_log_lacks_widens_the_interval_by_its_worst_case(make_file_data):
    target = TablePolicy(np.array([[0.75, 0.25]]))
    data = make_file_data(np.full(50, 2.0), np.zeros(50, int), target=target, known=(0, 10))
    result = prox_fqe.estimate(data, prox_fqe.Params())
    rare = np.log(40) / 50  # the mass of the extreme rewards that may be due
    low, high = 2 - np.hypot(0.5, 2 * rare), 2 + np.hypot(2, 8 * rare)
    assert (result.low, result.value, result.high) == pytest.approx((low, 2, high))
    assert result.uncovered == pytest.approx(0.25)


@pytest.mark.parametrize("estimator", [prox_fqe, naive])
def test_a_reward_that_was_never_logged_widens_the_interval(make_file_data, estimator):
    data = make_file_data(np.zeros(100), np.zeros(100, int), known=(0, 1))
    result = estimator.estimate(data, estimator.Params())
    assert (result.low, result.high) == pytest.approx((0, 1 - 0.025 ** (1 / 100)), rel=0.02)


def test_an_action_that_a_continuous_log_lacks_is_uncovered(continuous):
    data = continuous(500, horizon=1, missing=0)
    data = replace(data, logs=data.logs.select(np.flatnonzero(data.logs.action == 1)))
    uncovered_probability = data.target.probabilities(data.logs.state, 0, False)[:, 0].mean()
    assert oracle.estimate(data, oracle.Params()).uncovered == pytest.approx(uncovered_probability)
