from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.approximation.state_action_features import StateActionFeatures
from bellmark.algorithms.offline.mnar import prox_fqe
from bellmark.algorithms.offline.mnar.bridge import fitting, minimax
from bellmark.algorithms.offline.mnar.shared.params import BridgeParams
from bellmark.algorithms.offline.mnar.shared.partitions import partition_rows


def compute_weight_matrix(critic):
    """M and δ, written as the paper's solution has them."""
    rows = len(critic)
    delta = 5 / rows**0.4
    inner = critic.T @ critic / (2 * rows * delta**2) + np.eye(critic.shape[1]) / 2
    return critic @ np.linalg.solve(inner, critic.T), delta


def solve_closed_form(critic, design, reward, c):
    weight, delta = compute_weight_matrix(critic)
    penalty = c * delta**4 * np.diag(np.arange(design.shape[1]) > 0)
    return np.linalg.solve(design.T @ weight @ design + penalty, design.T @ weight @ reward)


@pytest.fixture
def moments():
    rng = np.random.default_rng(0)
    critic, design = (np.column_stack([np.ones(83), rng.normal(size=(83, k))]) for k in (6, 4))
    return critic, design, critic[:, 1] + design[:, 2] + rng.normal(size=83)


def test_gram_matrices_give_the_closed_form(moments, tabular):
    (partition,) = partition_rows(tabular(83, horizon=1), 4, pooled=False)
    result = minimax.solve_minimax(partition, *moments, 0.7)
    assert result[:, 0] == pytest.approx(solve_closed_form(*moments, 0.7), abs=1e-10)


def test_closed_form_solves_the_min_max(moments):
    from scipy.optimize import minimize

    critic, design, reward = moments
    delta = 5 / 83**0.4

    def game(w):
        def gain(v):
            f = critic @ v
            return -((reward - design @ w) @ f - (v @ v + np.mean(f**2) / delta**2) / 8)

        return -minimize(gain, np.zeros(7)).fun + 0.7 * delta**4 * w[1:] @ w[1:]

    best = solve_closed_form(*moments, 0.7)
    for move in 0.02 * np.vstack([np.eye(5), -np.eye(5)]):
        assert game(best + move) > game(best)


def test_validation_losses_equal_refitting_each_fold(moments):
    critic, design, reward = moments
    expected = np.zeros(3)
    for index, c in enumerate([0.02, 2, 200]):
        for fold in range(5):
            held_out = np.arange(83) % 5 == fold
            w = solve_closed_form(critic[~held_out], design[~held_out], reward[~held_out], c)
            error = reward[held_out] - design[held_out] @ w
            expected[index] += (
                error @ compute_weight_matrix(critic[held_out])[0] @ error / held_out.sum() ** 2
            )
    result = minimax.CrossValidator(critic, reward).compute_losses(design, np.array([0.02, 2, 200]))
    assert result == pytest.approx(expected, rel=1e-9)


def test_tuning_keeps_the_penalty_with_the_least_leave_one_out_error():
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(25), rng.normal(size=(25, 12))])
    target, weight = design[:, 1] + rng.normal(size=25) + 7, rng.uniform(0.5, 2, 25)

    def fit(mask, penalty):
        weighted = design[mask].T * weight[mask]
        system = weighted @ design[mask] + penalty * np.diag(np.arange(13) > 0)
        return np.linalg.solve(system, weighted @ target[mask])

    rows = np.arange(25)
    errors = [
        sum(weight[i] * (target[i] - design[i] @ fit(rows != i, penalty)) ** 2 for i in rows)
        for penalty in ridge.PENALTIES
    ]
    penalty, coefficients = ridge.tune_ridge(design, target, weight)
    assert penalty == ridge.PENALTIES[np.argmin(errors)]
    assert coefficients == pytest.approx(fit(rows, penalty))


def test_features_on_every_row_reproduce_the_kernel():
    rng = np.random.default_rng(2)
    points, action = rng.normal(size=(60, 3)) * [1, 50, 0.01], rng.integers(2, size=60)
    features = StateActionFeatures(points, action, 2, 60, trend=False).transform(points, action)[
        :, 1:
    ]
    lower, _, upper = np.sort(points, axis=0)[[15, 30, 45]]
    scaled = np.column_stack([points / (upper - lower), action])
    median = np.sort(pdist(scaled, "sqeuclidean"))[60 * 59 // 4]
    kernel = np.exp(-cdist(scaled, scaled, "sqeuclidean") / (4 * median))
    assert features @ features.T == pytest.approx(kernel, abs=1e-8)


def test_landmarks_agree_with_the_exact_kernel(continuous):
    data = continuous(400, horizon=3)
    fixed = {"resamples": 0, "bandwidths": 1, "ridge": 0.2, "tolerance": 1}
    exact = prox_fqe.estimate(data, prox_fqe.Params(bridge="kernel", regression="kernel", **fixed))
    assert prox_fqe.estimate(
        data, prox_fqe.Params(regression="nystrom", **fixed)
    ).value == pytest.approx(exact.value, abs=0.005)


def test_tabular_bridge_equals_its_formula_in_each_cell_and_replicate(tabular):
    (partition,) = partition_rows(tabular(900, horizon=1), 3, pooled=False)
    (values,) = fitting.fit_bridges([partition], BridgeParams(ridge=0.1))
    for replicate, state, action in np.ndindex(4, 3, 2):
        cell = (partition.state == state) & (partition.action == action)
        used = cell & partition.observed & (partition.group != replicate - 1)
        counts = np.zeros((2, 3))
        np.add.at(counts, (partition.reward[used].astype(int), partition.next_state[used]), 1)
        d, has_reward = counts.sum(axis=1), counts.sum(axis=0)
        start = np.where(
            has_reward, counts[1] / np.maximum(has_reward, 1), partition.reward[used].mean()
        )
        p = counts / np.maximum(d, 1)[:, None]
        b = start + np.linalg.solve(p.T * d @ p + 0.1 * np.eye(3), p.T * d @ ([0, 1] - p @ start))
        assert values[cell, replicate] == pytest.approx(b[partition.next_state[cell]])
    assert values.min() < 0 < 1 < values.max()  # A valid bridge leaves the range of rewards.


@pytest.mark.parametrize("jitter", [0, 0.001, 0.05])
def test_bins_keep_the_bridge_unbiased_when_every_reward_differs(make_file_data, jitter):
    rng = np.random.default_rng(3)
    good = rng.random(40_000) < 0.5
    next_state = (rng.random(good.size) < np.where(good, 0.8, 0.2)).astype(int)
    reward = good + jitter * rng.normal(size=good.size)
    reward[rng.random(good.size) > np.where(good, 0.9, 0.2)] = np.nan
    result = prox_fqe.estimate(make_file_data(reward, next_state), prox_fqe.Params())
    assert result.value == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("kind", ["linear", "nystrom"])
def test_bridge_undoes_selection_that_regression_on_the_next_state_keeps(make_file_data, kind):
    from bellmark.algorithms.offline.mnar import impute

    rng = np.random.default_rng(4)
    state, reward = rng.normal(size=(20_000, 1)), rng.normal(size=20_000)
    next_state = state + reward[:, None] + rng.normal(size=state.shape)
    reward[rng.random(reward.size) > 1 / (1 + np.exp(-1.5 * reward))] = np.nan
    data = make_file_data(reward, next_state, state=state)
    assert abs(prox_fqe.estimate(data, prox_fqe.Params(bridge=kind)).value) < 0.04
    assert impute.estimate(data, impute.Params(use_next_state=True)).value > 0.25


@pytest.mark.parametrize("name", ["tabular", "continuous"])
def test_estimate_follows_a_change_of_reward_units(request, name):
    data = request.getfixturevalue(name)(600, horizon=3)
    logs = replace(data.logs, reward=100 - 30 * data.logs.reward)
    moved = replace(data, logs=logs, configured_reward_range=(60, 110))
    params = prox_fqe.Params(bandwidths=2, tolerance=1, resamples=5)
    before, after = prox_fqe.estimate(data, params), prox_fqe.estimate(moved, params)
    assert after.value == pytest.approx(300 - 30 * before.value, abs=1e-3)
    assert after.metrics["shadow_strength"] == pytest.approx(before.metrics["shadow_strength"])


@given(st.integers(0, 999), st.integers(2, 15))
def test_a_reward_that_the_transition_determines_is_recovered_exactly(make_file_data, seed, states):
    rng = np.random.default_rng(seed)
    state, next_state = rng.integers(states, size=(2, 900))
    true, observed = rng.normal(size=(states, states))[state, next_state], rng.random(900) < 0.4
    partitions = partition_rows(
        make_file_data(np.where(observed, true, np.nan), next_state, state=state, steps=3), 0, False
    )
    rows = np.concatenate([partition.rows for partition in partitions])
    transition = state * states + next_state
    has_reward = np.isin(transition[rows], transition[observed])
    values = np.concatenate(fitting.fit_bridges(partitions, BridgeParams()))[:, 0]
    assert values[has_reward] == pytest.approx(true[rows][has_reward])


def test_interval_allows_for_a_bridge_that_the_ridge_shrinks(make_file_data):
    rng = np.random.default_rng(5)
    true = rng.normal(size=4000)
    reward = np.where(rng.random(4000) < 1 / (1 + np.exp(-1.5 * true)), true, np.nan)
    data = make_file_data(reward, (true + rng.normal(size=4000))[:, None])
    tuned, shrunk = (
        prox_fqe.estimate(data, prox_fqe.Params(bridge="linear", ridge=c)) for c in (None, 1.5e7)
    )
    assert tuned.metrics["bridge_slope"] > 0.97
    assert not tuned.notes
    assert shrunk.metrics["bridge_slope"] < 0.9
    assert shrunk.value - tuned.value > 0.05
    assert shrunk.low == pytest.approx(tuned.low, abs=0.02)
    assert "likely too high" in shrunk.notes[0]
