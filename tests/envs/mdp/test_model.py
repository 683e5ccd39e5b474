import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bellmark
from bellmark.envs import garnet
from bellmark.envs.mdp.builders import from_arrays, from_rows, from_transitions
from bellmark.envs.mdp.sampling import make_sampler, sample_transition
from bellmark.envs.mdp.solvers import compute_q_backup, solve_discounted
from bellmark.envs.streams import draw_integer, draw_uint64, make_streams, uniform
from bellmark.envs.support.errors import InputError

SEEDS = st.integers(0, 10_000)


def sample_arrays(seed, *leading, state_count=3, action_count=2):
    rng = np.random.default_rng(seed)
    kernel = rng.dirichlet(np.ones(state_count) / 2, (*leading, state_count, action_count))
    return kernel, rng.normal(size=kernel.shape[:-1])


def test_the_stream_is_splitmix64():
    streams = np.array([1234567], np.uint64)
    assert [draw_uint64(streams, 0) for _ in range(2)] == [6457827717110365317, 3203168211198807973]


def test_draws_are_uniform_and_streams_do_not_depend_on_their_number():
    streams = make_streams(3, 5)
    assert (streams[:2] == make_streams(3, 2)).all()
    assert np.mean([uniform(streams, 0) for _ in range(10_000)]) == pytest.approx(0.5, abs=0.01)
    counts = np.bincount([draw_integer(streams, 1, 3) for _ in range(9000)])
    assert counts == pytest.approx([3000] * 3, abs=200)


@given(SEEDS, st.integers(1, 30))
def test_alias_tables_hold_exactly_the_rows_probabilities(seed, state_count):
    kernel, rewards = sample_arrays(seed, state_count=state_count)
    sampler = make_sampler(from_arrays(kernel, rewards))
    for row, expected in enumerate(kernel.reshape(-1, state_count)):
        slots = sampler.slots[sampler.row_start[row] : sampler.row_start[row + 1]]
        primary_probability = slots["threshold"] / 2**32
        weights = np.bincount(slots["primary_state"], primary_probability, state_count)
        weights += np.bincount(slots["alias_state"], 1 - primary_probability, state_count)
        assert weights / len(slots) == pytest.approx(expected, abs=1e-9)


def test_a_drawn_reward_belongs_to_its_next_state():
    sampler = make_sampler(from_arrays([[[0.2, 0.8]], [[1, 0]]], [[[3, 7]], [[0, 0]]]))
    streams = make_streams(0)
    draws = [sample_transition(sampler, 0, streams, 0) for _ in range(5000)]
    assert set(draws) == {(3, 0), (7, 1)}
    assert draws.count((7, 1)) / 5000 == pytest.approx(0.8, abs=0.02)


def test_repeated_transitions_merge_and_terminal_ones_have_value_zero():
    mdp = from_transitions((1, 1, 1), 0, 0, [0.25, 0.25, 0.5], [4, 0, 1], terminal=[0, 0, 1])
    assert (mdp.state_count, mdp.terminal, list(mdp.entry_reward)) == (2, 1, [2, 1, 0])
    assert solve_discounted(mdp, 0.5).v == pytest.approx([1.5 / (1 - 0.25), 0])


@given(SEEDS, st.floats(0, 0.99))
def test_the_discounted_optimum_is_the_best_of_all_policies(seed, gamma):
    kernel, rewards = sample_arrays(seed)
    values = [
        np.linalg.solve(np.eye(3) - gamma * kernel[range(3), policy], rewards[range(3), policy])
        for policy in itertools.product(range(2), repeat=3)
    ]
    solution = bellmark.solve(kernel, rewards, gamma=gamma)
    assert solution.v == pytest.approx(np.max(values, axis=0), abs=1e-9)
    assert bellmark.evaluate(kernel, rewards, [0, 0, 1], gamma=gamma).v == pytest.approx(values[1])


@given(SEEDS)
def test_the_finite_horizon_optimum_is_plain_backward_induction(seed):
    kernel, rewards = sample_arrays(seed, 4)
    value = np.zeros(3)
    for step in (3, 2, 1, 0):
        value = (rewards[step] + kernel[step] @ value).max(axis=1)
    solution = bellmark.solve(kernel, rewards)
    assert solution.v[0] == pytest.approx(value)
    assert bellmark.evaluate(kernel, rewards, solution.policy).v[0] == pytest.approx(value)


def test_a_large_sparse_model_satisfies_bellmans_equation():
    mdp = garnet.build(garnet.Params(states=3000))
    v = solve_discounted(mdp, 0.99).v
    assert compute_q_backup(mdp, v, 0.99).max(axis=1) == pytest.approx(v, abs=1e-9)


@given(SEEDS, st.floats(-100, 100))
def test_rescaling_keeps_the_optimal_policy_with_terminal_transitions(seed, shift):
    kernel, rewards = sample_arrays(seed)
    row, successor = np.divmod(np.arange(18), 3)
    entries = (kernel.ravel(), rewards.ravel()[row] + shift)
    mdp = from_transitions((1, 3, 2), row, successor, *entries, terminal=successor == 2)
    scaled = mdp.rescale_rewards(*mdp.reward_range)
    assert scaled.reward_range == pytest.approx((0, 1))
    assert (solve_discounted(scaled, 0.9).policy == solve_discounted(mdp, 0.9).policy).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": np.full((2, 3, 3), 1 / 3)}, r"\[A,S,S\]"),
        ({"P": np.full((3, 2, 3), 0.3)}, "State 0, action 0 .* sum to 0.9"),
        (
            {"P": np.zeros((3, 2, 3)) + np.eye(3)[0] * [[[1]], [[1]], [[0]]]},
            "State 2 has no way",
        ),
        ({"R": np.full((3, 2), np.nan)}, "not a finite number"),
        ({"gamma": 1}, "gamma=1 the value is unbounded"),
        ({"gamma": None}, "Give gamma, horizon"),
        ({"policy": [0, 1, 2]}, "In state 2"),
        ({"policy": np.full((3, 2), 0.4)}, "In state 0"),
        ({"policy": [0.0, 1.0, 1.0]}, "integer actions"),
    ],
)
def test_bad_arrays_raise_an_error_with_the_cause(change, message):
    kernel, rewards = sample_arrays(0)
    arguments = {"P": kernel, "R": rewards, "policy": [0, 1, 0], "gamma": 0.5}
    with pytest.raises(InputError, match=message):
        bellmark.evaluate(**arguments | change)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a", "go", "a", 1, 2, "false"), "sixth item .* is 'false'"),
        (("a", "go", "a", 1, 2, np.nan), "sixth item .* is nan"),
        ({"state": "a"}, "expected a tuple"),
        (("a", "go", "a", "one", 2), "probability column"),
        (([0], "go", [0], 1, 2), "not hashable"),
    ],
)
def test_a_malformed_row_is_rejected(row, message):
    with pytest.raises(InputError, match=message):
        from_rows([row])


def test_a_ragged_policy_is_rejected():
    with pytest.raises(InputError, match="rows of one length"):
        bellmark.evaluate(from_rows([("a", "go", "a", 1, 2)]), [[1], [0, 1]], gamma=0.5)


@pytest.mark.parametrize("horizon", [None, 2])
def test_the_greedy_action_of_an_evaluated_policy_is_available(horizon):
    model = from_rows([("a", "go", "b", 1, -1), ("b", "stay", "b", 1, -1)])
    solution = bellmark.evaluate(model, [0, 1], gamma=0.5, horizon=horizon)
    assert (solution.policy == [0, 1]).all()
