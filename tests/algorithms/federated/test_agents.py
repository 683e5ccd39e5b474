"""Agents with their own models: fixed points, starts, heterogeneity, gains and errors."""

import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.federated import fedsarsa, policies
from bellmark.algorithms.federated.engine.problem import EnvOptions
from bellmark.algorithms.federated.engine.task import RunOptions
from bellmark.algorithms.federated.family import FAMILY
from bellmark.envs import garnet
from bellmark.envs.mdp.builders import from_arrays, from_rows
from bellmark.envs.mdp.heterogeneity import measure_heterogeneity
from bellmark.envs.support.errors import InputError

#: By agent: P(next state is 1) and the reward of the pairs 00, 01, 10, 11, and the fixed point.
PROBABILITIES = {"a": [0.1, 0.7, 0.2, 0.9], "b": [0.5, 0.2, 0.6, 0.4]}
REWARDS = {"a": [0.2, 0, 0, 1], "b": [0, 0.5, 1, 0]}
THETAS = {
    "a": np.array([0.50757323, 0.55595890, 0.34897084, 1.63875412]),
    "b": np.array([0.50505277, 0.93078970, 1.52980713, 0.48029841]),
}
FEDERATION_THETA = np.array([0.40090967, 0.60370105, 0.75996029, 0.93279098])
TEST_VECTOR = "algo=fedsarsa env=file env.path=agents.csv env.gamma=0.5 algo.tau=1"


@pytest.fixture
def agent_table(working_directory):
    lines = ["agent,state,action,next_state,probability,reward"]
    for agent, pair, next_state in itertools.product("ab", range(4), range(2)):
        probability = PROBABILITIES[agent][pair] if next_state else 1 - PROBABILITIES[agent][pair]
        reward = REWARDS[agent][pair]
        lines.append(f"{agent},{pair // 2},{pair % 2},{next_state},{probability:g},{reward}")
    Path("agents.csv").write_text("\n".join(lines))


def compute_value(agent, theta):
    """Return the value in state 0 of the softmax policy of `theta`, by a 2 × 2 linear solve."""
    policy = policies.softmax(theta.reshape(2, 2), 1.0)
    to_one = (policy * np.reshape(PROBABILITIES[agent], (2, 2))).sum(axis=1)
    reward = (policy * np.reshape(REWARDS[agent], (2, 2))).sum(axis=1)
    return np.linalg.solve(np.eye(2) - 0.5 * np.column_stack([1 - to_one, to_one]), reward)[0]


def make_task(models, params=None, gamma=0.5, **settings):
    problem = FAMILY.build_problem(models, EnvOptions(gamma=gamma))
    settings = RunOptions(**{"agents": len(models)} | settings)
    return Task(problem, fedsarsa, params or fedsarsa.Params(), settings)


def test_describe_gives_the_test_vectors_quantities(run_cli, agent_table):
    description = yaml.safe_load(run_cli(f"bellmark describe {TEST_VECTOR}").out)
    assert description["config"]["agents"] == 2
    federation = description["fixed_point_of_federation"]
    assert federation["theta"] == pytest.approx(FEDERATION_THETA, abs=1e-8)
    for name, theta in THETAS.items():
        agent = description["agents"][name]
        assert agent["fixed_point"]["theta"] == pytest.approx(theta, abs=1e-8)
        distance = np.linalg.norm(theta - FEDERATION_THETA)
        assert agent["distance_to_federation"] == pytest.approx(distance)
        assert agent["value_of_own_policy"] == pytest.approx(compute_value(name, theta))
        expected = compute_value(name, FEDERATION_THETA)
        assert agent["value_of_federation_policy"] == pytest.approx(expected)
    expected = {"eps_p": 1, "eps_r": 1, "agents_compared": 2}
    assert description["measured_heterogeneity"] == pytest.approx(expected)
    theorem = description["theorem_1"]
    distance = np.linalg.norm(THETAS["a"] - THETAS["b"])
    assert theorem["max_distance_between_fixed_points"] == pytest.approx(distance)
    assert theorem["recalled_lambda"] == pytest.approx(2 + 1.5 * np.linalg.norm(THETAS["b"]))
    limit = description["corollary_2_2"]["max_first_step_size"]
    assert limit == pytest.approx(federation["w"] / 64)


def test_run_reaches_the_federations_fixed_point_and_tabulates_gains(run_cli, agent_table):
    run_cli(f"run {TEST_VECTOR} algo.alpha=0.001 T=2e5 algo.finetune_steps=2e5 seeds=2 out=a")
    summary = pd.read_csv("a/summary.csv").set_index("metric")["mean"]
    assert summary["mse_federation"] < 1e-3
    assert pd.read_csv("a/runs.csv")["agents"].tolist() == [2]
    values = pd.read_csv("a/tables/agents.csv").groupby("agent").mean(numeric_only=True)
    for name, theta in THETAS.items():
        row = values.loc[name]
        assert row["federated"] == pytest.approx(compute_value(name, FEDERATION_THETA), abs=0.01)
        for column in ("alone", "finetuned", "own_fixed_point"):
            assert row[column] == pytest.approx(compute_value(name, theta), abs=0.01)
    assert Path("a/figures/agents.png").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agents=3", "agents is 3; expected at most 2"),
        ("env.eps_p=1", "a model for each agent"),
    ],
)
def test_keys_that_contradict_given_agents_are_rejected(run_cli, agent_table, override, message):
    assert message in run_cli(f"run {TEST_VECTOR} {override}", code=1).err


def test_each_agent_starts_and_restarts_in_its_own_state():
    # Each agent lacks the other's state, and the states have different actions.
    models = [
        from_rows([("left", "sell", None, 1, 3, True)]),
        from_rows([("right", "wait", None, 1, 5, True)]),
    ]
    task = make_task(models, fedsarsa.Params(alpha=0.5), steps=2000)
    description = FAMILY.describe(task)
    expected = {"left": {"sell": 3}, "right": {"wait": 5}}
    assert description["fixed_point_of_federation"]["q"] == expected
    assert description["measured_heterogeneity"]["eps_r"] == 0  # No pair is shared.
    assert FAMILY.run(task, range(1), 1).values[0, -1, 1] < 1e-20


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("s", "stay", "s", 1, 0)], "Agent '?bad'? has no action '?go'? in state '?s'?"),
        (
            [("s", "stay", "s", 1, 0), ("s", "go", "trap", 1, 0), ("trap", "stay", "trap", 1, 0)],
            "Agent '?bad'?: State trap is absorbing",
        ),
    ],
)
def test_errors_name_the_agent(rows, message):
    valid = from_rows([("s", "stay", "s", 1, 0), ("s", "go", "s", 1, 1)])
    with pytest.raises(InputError, match=message):
        make_task({"good": valid, "bad": from_rows(rows)})


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 1))
def test_heterogeneity_equals_the_maximum_over_all_pairs(seed, agent_count, density):
    rng = np.random.default_rng(seed)
    kernels = rng.random((agent_count, 4, 2, 4)) * (rng.random((agent_count, 4, 2, 4)) < density)
    kernels[..., 0] += 0.1
    kernels /= kernels.sum(axis=-1, keepdims=True)
    rewards = rng.normal(size=(agent_count, 4, 2))
    models = [from_arrays(*arrays, axes="sas") for arrays in zip(kernels, rewards, strict=True)]
    eps_p = np.abs(kernels[:, None] - kernels).sum(axis=-1).max()
    eps_r = np.abs(rewards[:, None] - rewards).max() / np.abs(rewards).max()
    assert measure_heterogeneity(models) == pytest.approx((eps_p, eps_r), abs=1e-12)


def test_given_agents_give_the_rows_of_the_same_generated_agents():
    problem = FAMILY.build_problem(garnet.build(garnet.Params()), EnvOptions(0.5, 0.5, 0.5))
    params = fedsarsa.Params(tau=1)
    given_task = make_task([agent.model for agent in problem.get_distinct_agents(3)], params)
    generated_task = Task(problem, fedsarsa, params, given_task.settings)
    left, right = (FAMILY.run(task, range(2), 5).values for task in (given_task, generated_task))
    assert np.array_equal(left, right)


def test_decaying_schedule_reports_a_first_step_above_the_limit():
    bandit = from_arrays(np.ones((1, 2, 1)), [[1, 1]])  # w = (1 - γ) / 2, so the limit is 1 / 256
    (warning,) = FAMILY.check(make_task([bandit], fedsarsa.Params(schedule="decaying")))
    assert "2.56 times" in warning
    assert "set algo.alpha=0.0039 " in warning
    params = fedsarsa.Params(schedule="decaying", alpha=0.0039)
    assert FAMILY.check(make_task([bandit], params)) == []
    assert "3.12 times" in FAMILY.check(make_task([bandit], params, local_steps=100))[0]


def test_memory_is_linear_in_the_agents():
    model = from_arrays(np.full((4, 2, 4), 0.25), np.zeros((4, 2)), axes="sas")
    peak_bytes = {}
    for agent_count in (1, 20, 200):  # The first run compiles.
        tracemalloc.start()
        FAMILY.run(make_task([model] * agent_count, steps=10), range(1), 1)
        peak_bytes[agent_count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes[200] < 11 * peak_bytes[20]


@pytest.mark.parametrize(("label", "spelling"), [("low", "Low"), (1, 1.0)])
def test_agents_that_spell_a_state_differently_are_rejected(label, spelling):
    def build_cycle(first_state, second_state):
        return from_rows(
            [(first_state, 0, second_state, 1, 1), (second_state, 0, first_state, 1, 0)]
        )

    models = [build_cycle("start", label), build_cycle("start", spelling)]
    with pytest.raises(InputError, match=f"Agent '1' has the state '{spelling}'.*one spelling"):
        make_task(models, fedsarsa.Params())
    # An agent that reaches both shows that they are distinct.
    task = make_task([*models, build_cycle(str(label), str(spelling))], fedsarsa.Params())
    assert task.problem.nominal.nonterminal_state_count == 3
