from dataclasses import replace

import numpy as np
import pytest

from bellmark.algorithms.offline.mnar import oracle, prox_fqe

PARAMS = prox_fqe.Params()


def hide_rewards(reward, rng):
    """Larger rewards are likelier to be seen."""
    return np.where(rng.random(reward.size) < np.where(reward > 0.5, 0.9, 0.2), reward, np.nan)


def sample_bernoulli(rng, rows):
    return rng.integers(2, size=rows)


def sample_informative_states(reward, rng):
    return np.where(rng.random(reward.size) < 0.8, reward, 1 - reward)


def as_states(next_state, discrete, rng):
    return (
        next_state
        if discrete
        else next_state[:, None] + 0.1 * rng.normal(size=(next_state.size, 1))
    )


def get_bounds(result):
    return result.metrics["lower_bound"], result.metrics["upper_bound"]


@pytest.mark.parametrize("discrete", [True, False])
def test_an_unrelated_next_state_gives_bounds_and_the_reason(make_file_data, discrete):
    rng = np.random.default_rng(0)
    reward = hide_rewards(sample_bernoulli(rng, 5000), rng)
    next_state = as_states(sample_bernoulli(rng, 5000), discrete, rng)
    result, one_sided, unbounded = (
        prox_fqe.estimate(make_file_data(reward, next_state, known=known), PARAMS)
        for known in ((0, 1), (0, np.inf), None)
    )
    min_reward = np.nansum(reward) / 5000
    assert np.isnan(result.value)
    assert get_bounds(result) == pytest.approx(
        (min_reward, min_reward + np.isnan(reward).mean()), abs=1e-6
    )
    assert result.low < min_reward < 0.5 < get_bounds(result)[1] < result.high
    assert "not detectably related" in result.notes[0]
    assert get_bounds(one_sided) == (pytest.approx(min_reward, abs=1e-6), np.inf)
    assert get_bounds(unbounded) == (unbounded.low, unbounded.high) == (-np.inf, np.inf)
    assert "env.reward_range" in unbounded.notes[1]
    assert result.metrics["shadow_strength"] < 0.01


def test_bounds_are_the_values_with_the_extreme_rewards_filled_in(tabular):
    data = tabular(3000, gamma=0.8, horizon=4, shadow=0)
    result = prox_fqe.estimate(data, PARAMS)
    filled = [
        replace(data.logs, true_reward=np.nan_to_num(data.logs.reward, nan=r)) for r in (0, 1)
    ]
    values = [oracle.estimate(replace(data, logs=logs), oracle.Params()).value for logs in filled]
    assert get_bounds(result) == pytest.approx(values)
    assert values[0] < data.source.truth(data.objective) < values[1]


@pytest.mark.parametrize("discrete", [True, False])
@pytest.mark.parametrize("fault", ["no reward", "not detectably related"])
def test_one_faulty_action_is_bounded_while_the_other_is_bridged(make_file_data, discrete, fault):
    rng = np.random.default_rng(1)
    true, action = sample_bernoulli(rng, 20_000), sample_bernoulli(rng, 20_000)
    reward, next_state = hide_rewards(true, rng), sample_informative_states(true, rng)
    if fault == "no reward":
        reward[action == 1] = np.nan
    else:
        next_state = np.where(action, sample_bernoulli(rng, true.size), next_state)
    data = make_file_data(reward, as_states(next_state, discrete, rng), action=action, known=(0, 1))
    result = prox_fqe.estimate(data, PARAMS)
    expected = (0.25, 0.75) if fault == "no reward" else (0.475, 0.7)
    assert np.isnan(result.value)
    assert get_bounds(result) == pytest.approx(expected, abs=0.02)
    assert fault in result.notes[0]


@pytest.mark.parametrize("discrete", [True, False])
def test_an_uninformative_last_step_cannot_inherit_the_pooled_test(make_file_data, discrete):
    rng = np.random.default_rng(2)
    true = sample_bernoulli(rng, 9000)
    next_state = np.where(
        np.arange(9000) % 3 == 2, sample_bernoulli(rng, 9000), sample_informative_states(true, rng)
    )
    data = make_file_data(hide_rewards(true, rng), as_states(next_state, discrete, rng), steps=3)
    result = prox_fqe.estimate(data, PARAMS)
    table = result.tables["bridge_cells" if discrete else "bridge"]
    assert list(table["verdict"]) == ["bridged", "bridged", "unrelated"]
    assert result.metrics["unidentified"] == pytest.approx(0.45 / 3, abs=0.01)
    assert np.isnan(result.value)


def test_a_region_of_states_without_rewards_is_not_extrapolated(make_file_data):
    rng = np.random.default_rng(3)
    state, true = rng.normal(size=(6000, 1)), sample_bernoulli(rng, 6000)
    reward = np.where(state[:, 0] > 0, np.nan, hide_rewards(true, rng))
    data = make_file_data(
        reward, as_states(sample_informative_states(true, rng), False, rng), state=state
    )
    result = prox_fqe.estimate(data, PARAMS)
    assert np.isnan(result.value)
    assert "no reward" in result.notes[0]


def test_two_next_states_cannot_bridge_three_rewards(make_file_data):
    rng = np.random.default_rng(4)
    true = rng.integers(3, size=30_000)
    next_state = (rng.random(true.size) < np.array([0.1, 0.9, 0.9])[true]).astype(int)
    reward = np.where(rng.random(true.size) < np.array([0.5, 0.2, 0.9])[true], true, np.nan)
    result = prox_fqe.estimate(make_file_data(reward, next_state), PARAMS)
    assert np.isnan(result.value)
    assert get_bounds(result)[0] < 1 < get_bounds(result)[1]
    assert "no bridge fits" in result.notes[0]


def test_a_reward_that_follows_the_size_of_a_move_is_detected(make_file_data):
    rng = np.random.default_rng(5)
    state, move = rng.normal(size=(2, 6000, 1))
    true = np.minimum(np.abs(move[:, 0]), 2)
    result = prox_fqe.estimate(
        make_file_data(hide_rewards(true, rng), state + move, state=state), PARAMS
    )
    assert result.value == pytest.approx(true.mean(), abs=0.03)


def test_a_shared_curve_in_the_state_is_not_taken_for_a_shadow(make_file_data):
    rng = np.random.default_rng(6)
    state = rng.normal(size=(20_000, 2))
    curve = np.sin(2 * state[:, :1]) * state[:, 1:]
    true = curve[:, 0] + sample_bernoulli(rng, 20_000)
    reward = np.where(np.isnan(hide_rewards(true - curve[:, 0], rng)), np.nan, true)
    next_state = curve + 0.3 * rng.normal(size=state.shape)
    assert np.isnan(
        prox_fqe.estimate(make_file_data(reward, next_state, state=state), PARAMS).value
    )


@pytest.mark.parametrize("discrete", [True, False])
def test_rewards_that_the_pair_determines_need_no_shadow(make_file_data, discrete):
    rng = np.random.default_rng(7)
    state, action, next_state = rng.integers(2, size=(3, 4000))
    true = state + 3.0 * action
    if not discrete:
        state, next_state = 1.0 * state[:, None], 1.0 * next_state[:, None]
    result = prox_fqe.estimate(
        make_file_data(hide_rewards(true, rng), next_state, state=state, action=action), PARAMS
    )
    assert result.value == pytest.approx(state.mean() + 1.5, abs=0.002)
    assert "can never be observed" in result.notes[0]


def test_constant_rewards_are_censored_if_the_missing_rows_move_differently(make_file_data):
    rng = np.random.default_rng(8)
    true, state = sample_bernoulli(rng, 4000), sample_bernoulli(rng, 4000)
    reward = np.where(true, 1.0 + state, np.nan)
    result = prox_fqe.estimate(
        make_file_data(reward, sample_informative_states(true, rng), state=state), PARAMS
    )
    assert np.isnan(result.value)
    assert "never vary" in result.notes[0]


@pytest.mark.parametrize("observed", [np.nan, 1.0])
def test_a_log_with_under_two_rewards_needs_their_range(make_file_data, observed):
    reward, next_state = np.tile([observed, np.nan], 50), np.zeros(100, int)
    result = prox_fqe.estimate(make_file_data(reward, next_state), PARAMS)
    assert np.isnan([result.value, result.low, result.high]).all()
    assert "env.reward_range" in result.notes[0]
    result = prox_fqe.estimate(make_file_data(reward, next_state, known=(-1, 1)), PARAMS)
    assert np.isnan(result.value)
    assert get_bounds(result) == pytest.approx((-1, 1) if np.isnan(observed) else (0, 1))


def test_a_negligible_unidentified_fraction_widens_the_interval_only(make_file_data):
    rng = np.random.default_rng(9)
    true, state = sample_bernoulli(rng, 20_000), (np.arange(20_000) < 100).astype(int)
    reward = np.where(state, np.nan, hide_rewards(true, rng))
    data = make_file_data(reward, sample_informative_states(true, rng), state=state, known=(0, 1))
    result = prox_fqe.estimate(data, PARAMS)
    min_reward, max_reward = get_bounds(result)
    assert result.low < min_reward <= result.value <= max_reward < result.high
    assert max_reward - min_reward == pytest.approx(0.005)
    assert np.isnan(prox_fqe.estimate(data, prox_fqe.Params(tolerance=0)).value)


def test_strength_is_the_partial_r_squared(make_file_data):
    rng = np.random.default_rng(10)
    state, shock, noise = rng.normal(size=(3, 20_000, 1))
    reward = (5 * state + shock + 3**0.5 * noise)[:, 0]
    reward[::2] = np.nan
    result = prox_fqe.estimate(make_file_data(reward, state + shock, state=state), PARAMS)
    assert result.metrics["shadow_strength"] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("discrete", [True, False])
def test_a_next_state_that_has_no_observed_reward_is_bounded(make_file_data, discrete):
    rng = np.random.default_rng(11)
    next_state = rng.integers(3, size=3000)
    true = np.array([0.0, 1, -5])[next_state]
    reward = np.where(next_state == 2, np.nan, hide_rewards(true, rng))
    data = make_file_data(reward, as_states(next_state, discrete, rng), known=(-5, 1))
    result = prox_fqe.estimate(data, PARAMS)
    assert np.isnan(result.value)
    assert result.low < true.mean() < result.high
    assert "occur only with a missing reward" in result.notes[0]


def test_an_termination_that_has_no_observed_reward_is_bounded(make_file_data):
    rng = np.random.default_rng(12)
    move, ended = rng.normal(size=(3000, 1)), rng.random(3000) < 0.1
    true = np.where(ended, -9, move[:, 0])
    reward = np.where(ended, np.nan, hide_rewards(true, rng))
    result = prox_fqe.estimate(make_file_data(reward, move, ended=ended, known=(-9, 9)), PARAMS)
    assert np.isnan(result.value)
    assert get_bounds(result)[0] == pytest.approx(true.mean(), abs=0.02)


@pytest.mark.parametrize("final_state_logged", [True, False])
def test_a_terminal_reward_needs_a_separate_shadow_variable(make_file_data, final_state_logged):
    rng = np.random.default_rng(13)
    state, move = rng.normal(size=(2, 8000, 2))
    ended = rng.random(8000) < 0.3
    true = ended * np.sign(move[:, 0])
    # A file's empty next state is read as the state itself.
    next_state = state + move * (final_state_logged | ~ended)[:, None]
    data = make_file_data(hide_rewards(true, rng), next_state, state=state, ended=ended)
    result = prox_fqe.estimate(data, PARAMS)
    assert result.low < true.mean() < result.high
    assert list(result.tables["bridge"]["rows"]) == ["running", "ending"]
    expected = true.mean() if final_state_logged else np.nan
    assert result.value == pytest.approx(expected, abs=0.03, nan_ok=True)


def test_a_continuous_next_state_of_two_kinds_cannot_bridge_three_rewards(make_file_data):
    rng = np.random.default_rng(14)
    true = rng.integers(3, size=8000)
    next_state = 1.0 * (rng.random(true.size) < np.array([0.1, 0.9, 0.9])[true])
    reward = np.where(rng.random(true.size) < np.array([0.5, 0.2, 0.9])[true], true, np.nan)
    result = prox_fqe.estimate(make_file_data(reward, next_state[:, None]), PARAMS)
    assert np.isnan(result.value)
    assert "no bridge fits" in result.notes[0]


@pytest.mark.parametrize("last_pay", [1, 3])
def test_a_next_state_is_pooled_only_if_rewards_do_not_depend_on_the_step(make_file_data, last_pay):
    rng = np.random.default_rng(15)
    next_state, last = rng.integers(3, size=3000), np.arange(3000) % 3 == 2
    true = (next_state - 1.0) * np.where(last, last_pay, 1)
    reward = np.where(last & (next_state == 0), np.nan, hide_rewards(true, rng))
    result = prox_fqe.estimate(make_file_data(reward, next_state, steps=3, known=(-3, 3)), PARAMS)
    assert result.low < 3 * true.mean() < result.high
    assert result.value == pytest.approx(3 * true.mean() if last_pay == 1 else np.nan, nan_ok=True)
