"""Default settings give a meaningful result, and oversized federations are rejected."""

import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.federated import fedsarsa, template
from bellmark.algorithms.federated.engine.defaults import choose_step_count, compute_temperature
from bellmark.algorithms.federated.engine.problem import EnvOptions, FederatedProblem
from bellmark.algorithms.federated.engine.task import RunOptions
from bellmark.algorithms.federated.family import FAMILY
from bellmark.envs import chain, garnet, river_swim, shifted_mdp
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.support import memory
from bellmark.envs.support.errors import InputError

EXAMPLE_MDP = Path(__file__).parents[3] / "examples" / "my_mdp.csv"


def read_final_mse(output_directory):
    return pd.read_csv(f"{output_directory}/summary.csv").set_index("metric").loc["mse", "mean"]


def scale_rewards(mdp, factor):
    return replace(mdp, entry_reward=factor * mdp.entry_reward)


@pytest.mark.parametrize(
    "env",
    [
        "chain",
        "garnet",
        "random_walk",
        "river_swim",
        "six_arms",
        "file env.path=my_mdp.csv",
        "lock",
        "chain env.states=7 env.slip=0.05",
    ],
)
def test_default_run_ends_below_a_quarter_of_the_initial_error(run_cli, env):
    shutil.copy(EXAMPLE_MDP, ".")
    description = yaml.safe_load(run_cli(f"bellmark describe algo=fedsarsa env={env}").out)
    run_cli(f"run algo=fedsarsa env={env} seeds=1 figures=false out=a")
    assert read_final_mse("a") < description["fixed_point_of_agent_1"]["squared_norm"] / 4


@pytest.mark.parametrize(
    ("algorithm", "env", "factor"),
    [(fedsarsa, river_swim, 100), (fedsarsa, garnet, 1e-6), (template, chain, 100)],
)
def test_mse_scales_with_the_square_of_the_rewards(algorithm, env, factor):
    mdp, options = env.build(env.Params()), EnvOptions(eps_p=0.3, eps_r=0.3)
    tasks = (
        Task(
            FederatedProblem(model, options),
            algorithm,
            algorithm.Params(),
            RunOptions(3, steps=5000),
        )
        for model in (mdp, scale_rewards(mdp, factor))
    )
    original, scaled = (FAMILY.run(task, range(2), 10).values[..., :2] for task in tasks)
    np.testing.assert_allclose(scaled / factor**2, original, rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize(
    ("rewards", "expected"), [([1, 3], 6), ([-1, -3], 6), ([-1, 3], 8), ([0, 0], 1)]
)
def test_temperature_spans_zero_and_the_values_of_a_bandit(rewards, expected):
    bandit = from_arrays(np.ones((1, 2, 1)), [rewards])
    assert compute_temperature([bandit], gamma=0.5) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("probability", "expected"), [(0.5, 20_000), (0.01, 200_000), (1e-9, 2_000_000)]
)
def test_step_count_follows_the_rarest_visited_pair(probability, expected):
    occupancy = np.array([[0, probability, 1 - probability]])
    assert choose_step_count(occupancy, np.array([[0, 1, 2]]), 0.9) == expected
    assert choose_step_count(occupancy, np.eye(3)[None], 0.9) == expected


@pytest.mark.parametrize(
    ("features", "expected"), [("own", 20_000), ("random", 20_000), ("table", 2_000_000)]
)
def test_step_count_follows_the_features_and_not_the_pairs(features, expected):
    # 1 / (α w) is about 125 d: 25 shared features, 8 random ones, or 10,000 pairs.
    mdp = shifted_mdp.build(shifted_mdp.Params())
    problem = FederatedProblem(mdp, EnvOptions(gamma=0.2, features=features))
    assert problem.default_step_count == expected


def test_explicit_tau_is_in_reward_units():
    problem = FederatedProblem(from_arrays(np.ones((1, 2, 1)), [[0, 10]]), EnvOptions(gamma=0.5))
    theta = problem.get_fixed_point(fedsarsa, fedsarsa.Params(tau=5), range(1)).theta
    value = 10 / (1 + np.exp(-10 / 5)) / (1 - 0.5)
    assert theta == pytest.approx([0.5 * value, 10 + 0.5 * value])


def test_published_command_ends_near_the_published_floor(run_cli):
    run_cli("run algo=fedsarsa agents=40 env.eps_p=1 env.eps_r=1 figures=false out=a")
    assert 0.13 / 2 < read_final_mse("a") < 0.13 * 2
    run = pd.read_csv("a/runs.csv").iloc[0]
    assert (run["algo.tau"], run["steps"], run["env.reward_noise"]) == (100, 20_000, "symmetric")


def test_default_reward_noise_raises_and_lowers_rewards_equally():
    nominal = shifted_mdp.build(shifted_mdp.Params(states=20))
    rng = np.random.default_rng(0)
    rewards = [nominal.sample_perturbation(rng, 0, 2)[1] for _ in range(2000)]
    assert np.mean(rewards, axis=0) == pytest.approx(nominal.state_reward, rel=0.2)


def test_agent_seed_redraws_every_agent_but_the_first():
    mdp = garnet.build(garnet.Params())
    left, right = (FederatedProblem(mdp, EnvOptions(eps_r=1, agent_seed=seed)) for seed in (0, 1))
    assert np.array_equal(left.get_agent(0).reward, right.get_agent(0).reward)
    assert (left.get_agent(1).reward != right.get_agent(1).reward).all()
    assert left.instance_hash != right.instance_hash
    homogeneous_hashes = {
        FederatedProblem(mdp, EnvOptions(seed=seed, agent_seed=seed)).instance_hash
        for seed in (0, 1)
    }
    assert len(homogeneous_hashes) == 1


@pytest.fixture
def measure_peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize(("agent_count", "eps_r"), [(30_000_000, 0), (500_000, 1)])
def test_oversized_federation_is_rejected_before_allocation(
    monkeypatch, measure_peak_memory, agent_count, eps_r
):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2_000_000_000)
    problem = FederatedProblem(chain.build(chain.Params()), EnvOptions(eps_r=eps_r))
    with pytest.raises(InputError, match=f"{agent_count:,} agents.*2.0 GB.*lower agents"):
        FAMILY.check(Task(problem, fedsarsa, fedsarsa.Params(), RunOptions(agent_count)))
    assert measure_peak_memory() < 50e6


def test_fixed_point_memory_is_linear_in_the_model(measure_peak_memory):
    # The unfactored system of these 4,000 pairs has 16 million entries, or 190 MB.
    mdp = garnet.build(garnet.Params(states=50, actions=80, successors=50))
    problem = FederatedProblem(mdp, EnvOptions())
    tracemalloc.reset_peak()
    initial_bytes = measure_peak_memory()
    assert not problem.get_fixed_point(fedsarsa, fedsarsa.Params(tau=1), range(1)).failure
    assert measure_peak_memory() - initial_bytes < 100 * mdp.successor.size


def test_memory_estimate_of_heterogeneous_agents_is_within_a_factor_of_3(request):
    mdp = garnet.build(garnet.Params(states=100, actions=10, successors=30))
    tasks = [
        Task(
            FederatedProblem(mdp, EnvOptions(eps_p=0.5)),
            fedsarsa,
            fedsarsa.Params(),
            RunOptions(n, steps=9),
        )
        for n in (1, 20)
    ]
    FAMILY.run(tasks[0], range(1), 1)  # Compile before tracing starts.
    measure_peak_memory = request.getfixturevalue("measure_peak_memory")
    FAMILY.run(tasks[1], range(1), 1)
    cost = FAMILY.estimate_cost(tasks[1])
    assert 1 / 3 < (cost.shared_memory + cost.memory) / measure_peak_memory() < 3
