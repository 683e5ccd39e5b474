"""On-policy learners, `episode_return`, `greedy_value`, users' metrics, and a discount of 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bellmark
from bellmark.algorithms.common.array_trees import select_seed
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.family import Task
from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.traces import gated_q
from bellmark.algorithms.traces.engine.greedy_values import compute_greedy_value
from bellmark.algorithms.traces.expected import expected_operator, fixed_point
from bellmark.algorithms.traces.family import FAMILY, EnvOptions, RunOptions
from bellmark.algorithms.traces.table import copy_q_values
from bellmark.envs import gym, random_walk
from bellmark.envs.user_code.loading import load_user_module

STEP_COUNT = 300
Q_LEARNING = gated_q.Params(alpha=0.3, lam=0)
#: The example's SARSA(λ), which also logs its transitions and draws random numbers.
RECORDING_SOURCE = f"""
import numpy as np

METRICS = ("step_count", "draw", "feature_count")

class Recorder(NamedTuple):
    sarsa: Learner
    log: np.ndarray
    count: np.ndarray
    rng: np.random.Generator
    features: np.ndarray

def start(params, problem):
    sarsa = start_sarsa(params, problem)
    log = np.zeros(({STEP_COUNT}, 9))
    return Recorder(sarsa, log, np.zeros(1, np.int64), problem.rng, problem.features)

@inline
def update(table, learner, t):
    update_sarsa(table, learner.sarsa, t)
    row = learner.log[learner.count[0]]
    row[0], row[1], row[2], row[3], row[4] = t.state, t.action, t.reward, t.next_state, t.done
    row[5], row[6], row[7], row[8] = t.next_action, t.chance, t.next_chance, learner.rng.random()
    learner.count[0] += 1

@inline
def measure(learner, out):
    out[0], out[1] = learner.count[0], learner.log[learner.count[0] - 1, 8]
    out[2] = learner.features.shape[2]
"""


@pytest.fixture(scope="module")
def sarsa_task(tmp_path_factory):
    source = (Path(__file__).parents[3] / "examples/sarsa.py").read_text()
    source = source.replace("def start", "def start_sarsa").replace(
        "def update", "def update_sarsa"
    )
    path = tmp_path_factory.mktemp("traces") / "recording.py"
    path.write_text(source + RECORDING_SOURCE)
    algorithm = load_user_module(path)
    rng = np.random.default_rng(0)
    rows = [
        (state, action, next_state, 0.25, rng.normal(), next_state == 3)
        for state in range(3)
        for action in range(2)
        for next_state in range(4)
    ]
    problem = FAMILY.build_problem(bellmark.from_rows(rows), EnvOptions(0.9))
    options = RunOptions(STEP_COUNT, exploration=0.3, initial_noise=0, greedy_value=True)
    return Task(problem, algorithm, algorithm.Params(alpha=0.2, lam=0.7), options)


def test_sarsa_and_its_metrics_equal_a_plain_replay(sarsa_task):
    batch = BatchRun(FAMILY, sarsa_task, range(4, 6), np.arange(1, STEP_COUNT + 1))
    batch.advance(STEP_COUNT)
    mdp = sarsa_task.problem.mdp
    P, R = mdp.kernels[0].toarray().reshape(4, 2, 4), mdp.reward[0]
    for index, seed in enumerate(batch.seeds):
        log = batch.state.learners[index].log[0]
        metrics = dict(zip(batch.metric_names, batch.values[index].T, strict=True))
        continues = log[:-1, 4] == 0
        assert np.array_equal(log[:-1, [5, 7]][continues], log[1:, [1, 6]][continues])
        q, z = np.zeros((2, 4, 2))
        total, last_return, returns, greedy_values = 0, np.nan, [], []
        for row in log:
            state, action, _, next_state, done, next_action = row[:6].astype(int)
            is_greedy = q[next_state] == q[next_state].max()
            if not done:
                assert row[7] == pytest.approx(
                    0.15 + 0.7 * is_greedy[next_action] / is_greedy.sum()
                )
            z *= 0.9 * 0.7
            z[state, action] = 1
            q += 0.2 * (row[2] + 0.9 * q[next_state, next_action] - q[state, action]) * z
            total += row[2]
            if done:
                z[:], last_return, total = 0, total, 0
            policy = q == q.max(axis=1, keepdims=True)
            policy = policy / policy.sum(axis=1, keepdims=True)
            chain = np.einsum("sa,san->sn", policy, P)
            greedy_values.append(np.linalg.solve(np.eye(4) - 0.9 * chain, (policy * R).sum(1))[0])
            returns.append(last_return)
        assert copy_q_values(select_seed(batch.state.tables, index)) == pytest.approx(q)
        assert metrics["episode_return"] == pytest.approx(returns, nan_ok=True)
        assert metrics["greedy_value"] == pytest.approx(greedy_values)
        assert metrics["step_count"].tolist() == batch.steps.tolist()
        assert metrics["draw"].tolist() == make_rng(seed).random(STEP_COUNT).tolist()
        assert set(metrics["feature_count"]) == {8}


def test_rows_do_not_depend_on_slices_checkpoints_or_other_seeds(sarsa_task):
    expected = FAMILY.run(sarsa_task, range(3), 30).values
    batch = FAMILY.start_batch(sarsa_task, range(2, 3), 3)
    for end in (1, 7, 100, 101, 250, STEP_COUNT):
        batch.advance(end)
    assert np.array_equal(batch.values[0], expected[2, 9::10])


def test_greedy_value_changes_no_other_metric():
    problem = FAMILY.build_problem(random_walk.build(random_walk.Params()), EnvOptions())
    plain, extended = (
        FAMILY.run(Task(problem, gated_q, gated_q.Params(), options), range(2), 5)
        for options in (RunOptions(), RunOptions(greedy_value=True))
    )
    assert extended.metric_names == (*plain.metric_names, "greedy_value")
    assert np.array_equal(extended.values[..., :-1], plain.values)


@pytest.mark.parametrize(("env_id", "expected"), [("CliffWalking-v1", -13), ("Taxi-v4", 7.93)])
def test_q_learning_finds_the_undiscounted_optimum(env_id, expected):
    problem = FAMILY.build_problem(gym.build(gym.Params(env_id)), EnvOptions(1))
    options = RunOptions(1_000_000, exploration=0.5, greedy_value=True)
    task = Task(problem, gated_q, Q_LEARNING, options)
    assert FAMILY.describe(task)["optimal_value"] == pytest.approx(expected)
    assert FAMILY.run(task, range(1), 1).values[0, 0, -1] == pytest.approx(expected)


def test_an_endless_greedy_policy_has_an_infinite_cost_only_if_the_start_leads_to_it():
    rows = [(0, "end", None, 1, -2, True), (0, "go", 1, 1, -1), (1, "go", 1, 1, -1)]
    mdp = bellmark.from_rows([*rows, (1, "end", None, 1, 0, True)])
    problem = FAMILY.build_problem(mdp, EnvOptions(1))
    assert compute_greedy_value(problem, np.array([[1, 0], [0, 1], [0, 0]])) == -2
    assert compute_greedy_value(problem, np.array([[0, 1], [0, 1], [0, 0]])) == -np.inf
    options = RunOptions(1, greedy_value=True, initial_noise=1)
    result = FAMILY.run(Task(problem, gated_q, Q_LEARNING, options), range(20), 1)
    endless_seeds = np.flatnonzero(np.isinf(result.values[:, 0, -1])).tolist()
    assert 0 < len(endless_seeds) < 20
    assert [seed for seed, text in result.warnings if "loop forever" in text] == endless_seeds


@pytest.mark.parametrize("lam", [0.4, 1.0])
def test_the_undiscounted_fixed_point_is_the_limit_of_the_discounted_ones(lam):
    mdp = random_walk.build(random_walk.Params(states=5))
    q = fixed_point(mdp, 1, lam)
    assert q == pytest.approx(fixed_point(mdp, 1 - 1e-9, lam), abs=1e-6)
    assert q == pytest.approx(expected_operator(mdp, 1 - 1e-9, q, lam), abs=1e-6)


def test_invalid_declarations_are_rejected(sarsa_task, monkeypatch):
    with pytest.raises(bellmark.InputError, match="ON_POLICY"):
        FAMILY.check(replace(sarsa_task, settings=RunOptions(draws="published")))
    monkeypatch.setattr(sarsa_task.algorithm, "METRICS", ("episode_return",))
    with pytest.raises(bellmark.InputError, match="METRICS repeats the name episode_return"):
        FAMILY.check(sarsa_task)
