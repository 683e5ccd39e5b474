"""A discount of 1: against closed forms, policy enumeration and long horizons."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import yaml

import bellmark
from bellmark import InputError
from bellmark.envs import gym

RETRY_TABLE = """state,action,next_state,probability,reward,terminal
queue,again,queue,0.8,2,false
queue,again,,0.2,2,true
queue,stop,,1,3,true
"""


def test_solve_evaluate_and_describe_give_the_geometric_sum(run_cli, working_directory):
    (working_directory / "m.csv").write_text(RETRY_TABLE)
    solution = bellmark.solve("m.csv", gamma=1)
    assert solution.q == pytest.approx(np.array([[10, 3]]))
    assert (solution.state_labels, solution.action_labels) == (("queue",), ("again", "stop"))
    assert bellmark.evaluate("m.csv", {"queue": "stop"}, gamma=1).v == pytest.approx([3])
    # v = (2 + 0.8 v) / 2 + 3 / 2
    assert bellmark.evaluate("m.csv", [[0.5, 0.5]], gamma=1).v == pytest.approx([2.5 / 0.6])
    description = yaml.safe_load(
        run_cli("bellmark describe env=file env.path=m.csv env.gamma=1").out
    )
    assert description["optimal_value"] == pytest.approx(10)
    assert description["optimal_policy"] == {"queue": "again"}


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [("CliffWalking-v1", -13), ("Taxi-v4", 7.93), ("FrozenLake-v1", 14 / 17)],
)
def test_gymnasium_models_have_their_known_values(env_id, expected):
    mdp = gym.build(gym.Params(env_id))
    solution = bellmark.solve(mdp, gamma=1)
    assert mdp.initial[:-1] @ solution.v == pytest.approx(expected)
    assert bellmark.evaluate(mdp, solution.policy, gamma=1).v == pytest.approx(solution.v)


def test_the_policy_ends_the_episode_where_a_loop_ties_with_it():
    model = bellmark.from_rows([("a", "wait", "a", 1, 0), ("a", "leave", None, 1, 1, True)])
    solution = bellmark.solve(model, gamma=1)
    assert (solution.q.tolist(), solution.policy.tolist()) == ([[1, 1]], [1])


def test_a_loop_without_rewards_is_preferred_to_a_costly_end():
    model = bellmark.from_rows([("a", "leave", None, 1, -1, True), ("a", "wait", "a", 1, 0)])
    assert bellmark.solve(model, gamma=1).v.tolist() == [0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", 0, None, 1, 5, True), ("a", 1, "a", 1, 1e-6)], "returns to state 'a' forever"),
        (
            [("a", 0, None, 1, 0, True), ("a", 1, "b", 1, -1), ("b", 0, "a", 1, 1.5)],
            "returns to state 'a' forever",
        ),
        (
            [("a", 0, None, 1, 0, True), ("a", 1, "b", 1, 0), ("b", 0, "b", 1, -1)],
            "no policy ends the episode from state 'b'",
        ),
        ([("a", 0, "a", 1, 1)], "no policy ends the episode from state 'a'"),
    ],
)
def test_an_unbounded_value_is_an_error_that_names_a_state(rows, message):
    with pytest.raises(InputError, match=f"unbounded: .*{message}"):
        bellmark.solve(bellmark.from_rows(rows), gamma=1)


def test_random_models_match_the_best_policy_over_a_long_horizon():
    rng = np.random.default_rng(0)
    state_count, action_count = 5, 2
    states = np.arange(state_count)
    outcome_counts = {"finite": 0, "unbounded": 0}
    for _ in range(200):
        P = np.eye(state_count)[rng.integers(state_count, size=(2, state_count, action_count))]
        P = P.mean(axis=0) if rng.random() < 0.5 else P[0]
        R = rng.normal(-0.5, size=P.shape[:2]) * rng.integers(2, size=P.shape[:2])
        P[-1], R[-1] = np.eye(state_count)[-1], 0
        totals = []
        for policy in itertools.product(range(action_count), repeat=state_count):
            step = np.eye(state_count + 1)
            step[:-1] = np.column_stack([P[states, policy], R[states, policy]])
            totals.append(np.linalg.matrix_power(step, 2**24)[:-1, -1])
        expected = np.max(totals, axis=0)
        if np.abs(expected).max() > 1e3:
            outcome_counts["unbounded"] += 1
            with pytest.raises(InputError, match="unbounded"):
                bellmark.solve(P, R, gamma=1)
            continue
        outcome_counts["finite"] += 1
        solution = bellmark.solve(P, R, gamma=1)
        assert solution.v == pytest.approx(expected, abs=1e-8)
        assert bellmark.evaluate(P, R, solution.policy, gamma=1).v == pytest.approx(expected)
    assert min(outcome_counts.values()) > 30


def test_a_long_sparse_chain_is_solved():
    size = 20_000
    states = np.arange(size)
    moves = [np.maximum(states - 1, 0), np.minimum(states + 1, size - 1)]
    P = [scipy.sparse.csr_array((np.ones(size), (states, move)), (size, size)) for move in moves]
    R = np.full((size, 2), -1.0)
    R[0, 0] = 0
    assert bellmark.solve(P, R, gamma=1).v == pytest.approx(-states)


@pytest.mark.parametrize("state_count", [20, 600], ids=["dense", "iterative"])
def test_a_large_penalty_does_not_change_the_values_of_other_states(state_count):
    rng = np.random.default_rng(0)
    rows = []
    for state, action in itertools.product(range(state_count), range(3)):
        rows.append((state, action, None, 0.1, rng.normal(), True))
        rows += [(state, action, int(rng.integers(state_count)), 0.3, 0) for _ in range(3)]
    expected = bellmark.solve(bellmark.from_rows(rows), horizon=400).v[0]
    rows += [(0, 3, "trap", 1, 0), ("trap", 0, 1, 1, -1e12)]
    assert bellmark.solve(bellmark.from_rows(rows), gamma=1).v[:-1] == pytest.approx(expected)


def test_costs_are_minimised_and_cannot_be_mapped_to_rewards(tmp_path):
    path = tmp_path / "m.csv"
    path.write_text(RETRY_TABLE.replace("reward", "Cost"))
    assert bellmark.solve(path, gamma=1, columns={"cost": "cost"}).v == pytest.approx([-3])
    with pytest.raises(InputError, match=r"would be maximised.*cost:Cost"):
        bellmark.solve(path, gamma=1, columns={"reward": "cost"})
