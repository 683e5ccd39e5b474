import random

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from numpy.random import default_rng
from quantecon.markov import DiscreteDP, backward_induction

import bellmark
from bellmark.envs import gym
from bellmark.envs.mdp.solvers import solve_discounted, solve_finite_horizon
from bellmark.envs.support.errors import InputError


def get_latest_id(name):
    return max(key for key in gymnasium.registry if key.startswith(f"{name}-v"))


def build_quantecon_model(env, gamma):
    state_count = env.observation_space.n
    action_count = env.action_space.n
    kernel, reward = (
        np.zeros((state_count + 1, action_count, state_count + 1)),
        np.zeros((state_count + 1, action_count)),
    )
    kernel[state_count, :, state_count] = 1
    for state, action in np.ndindex(state_count, action_count):
        for probability, next_state, transition_reward, terminated in env.P[state][action]:
            kernel[state, action, state_count if terminated else next_state] += probability
            reward[state, action] += probability * transition_reward
    return DiscreteDP(reward, kernel, gamma)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("FrozenLake", {}),
        ("FrozenLake", {"map_name": "8x8"}),
        ("CliffWalking", {}),
        ("CliffWalking", {"is_slippery": True}),
        ("Taxi", {}),
        ("Taxi", {"is_rainy": True}),
    ],
)
def test_optimal_values_match_quantecon(name, kwargs):
    mdp = gym.build(gym.Params(get_latest_id(name), kwargs))
    reference = build_quantecon_model(gymnasium.make(get_latest_id(name), **kwargs).unwrapped, 0.95)
    expected = reference.solve("modified_policy_iteration", epsilon=1e-11).v
    np.testing.assert_allclose(solve_discounted(mdp, 0.95).v, expected, atol=1e-9)
    expected = backward_induction(reference, 20)[0]
    np.testing.assert_allclose(solve_finite_horizon(mdp, 20, 0.95).v, expected, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "start", "horizon", "value"),
    [
        ("CliffWalking", None, 50, -13),  # up, eleven to the right, down
        ("CliffWalking", "35", 50, -1),
        ("FrozenLake", None, 100, 0.74),  # the optimum in Gymnasium's registry
        ("FrozenLake", None, 5000, 14 / 17),
    ],
)
def test_optimal_values_match_known_results(name, start, horizon, value):
    mdp = gym.build(gym.Params(get_latest_id(name), start=start))
    assert solve_finite_horizon(mdp, horizon).v[0] @ mdp.initial == pytest.approx(value, abs=0.005)


def test_the_default_horizon_reaches_the_goal():
    rows = bellmark.run(algo="model_based", env="gym", seeds=1, episodes=20)
    assert rows.loc[rows["metric"] == "truth", "value"].item() > 0


class Coin(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, heads_probability=0.5, heads_reward=1.0, initial_state_count=1):
        self.P = [[[(0.5, 0, 0.0, False), (0.5, 1, 1.0, False)]]] * 2
        self.heads_probability, self.heads_reward, self.initial_state_count = (
            heads_probability,
            heads_reward,
            initial_state_count,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(self.initial_state_count)), {}

    def step(self, action):
        side = int(self.np_random.random() < self.heads_probability)
        return side, side * self.heads_reward, False, False, {}


@pytest.fixture(autouse=True)
def registered_coin(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Coin-v0", Coin)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def test_custom_environment_has_its_exact_value():
    assert solve_finite_horizon(gym.build(gym.Params("Coin-v0")), 4).v[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Taxi", {"fickle_passenger": True}, r"does not match step\(\): the fickle passenger"),
        ("Coin", {"heads_reward": 2.0}, r"does not match step\(\): action 0 .* reward 2.0"),
        (
            "Coin",
            {"heads_probability": 0.6},
            r"does not match step\(\): .* differs from its expectation",
        ),
        ("Coin", {"initial_state_count": 2}, "returned 2 different states"),
        ("CartPole", {}, "has no transition table"),
        ("FrozenLake", {"slippery": False}, "cannot make .*slippery"),
    ],
)
def test_invalid_environment_is_rejected(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        gym.build(gym.Params(get_latest_id(name), kwargs))


def register_env(monkeypatch, constructor):
    spec = gymnasium.envs.registration.EnvSpec("Custom-v0", constructor)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return spec.id


def test_env_seed_draws_a_random_map():
    default, zero, seven, seven_again = (
        gym.build(gym.Params(kwargs={"map_name": None}, seed=seed)).instance_hash
        for seed in (None, 0, 7, 7)
    )
    assert default == zero != seven == seven_again


def test_two_commands_use_one_random_map(run_cli):
    overrides = (
        "env=gym env.horizon=40 'env.kwargs={map_name:null}' seeds=2 K=20 out=a figures=false"
    )
    for algo in ("wis", "pdis"):
        run_cli(f"run algo={algo} {overrides}")
    results = bellmark.load("a")
    assert results.runs["instance"].nunique() == 1
    assert bellmark.compare(results, "truth")["difference"].tolist() == [0]
    assert "env.seed" not in results.runs  # The run ids of earlier directories stay valid.


def make_random_coin(sample_reward):
    class RandomCoin(Coin):
        def __init__(self):
            super().__init__(heads_reward=sample_reward())
            self.P = [[[(0.5, 0, 0.0, False), (0.5, 1, self.heads_reward, False)]]] * 2

    return RandomCoin


@pytest.mark.parametrize(
    "sample_reward", [random.random, np.random.rand, lambda: default_rng().random()]
)
def test_env_seed_draws_a_custom_model_and_restores_the_generators(monkeypatch, sample_reward):
    env_id = register_env(monkeypatch, make_random_coin(sample_reward))
    rng_states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    first, second, other_seed = (
        gym.build(gym.Params(env_id, seed=seed)).instance_hash for seed in (3, 3, 4)
    )
    assert first == second != other_seed
    assert rng_states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_a_model_that_env_seed_does_not_control_is_rejected(monkeypatch):
    env_id = register_env(monkeypatch, make_random_coin(default_rng(0).random))
    with pytest.raises(InputError, match=r"different transition tables for env\.seed=0"):
        gym.build(gym.Params(env_id))


def test_a_model_that_is_redrawn_in_reset_is_rejected(monkeypatch):
    class RedrawnCoin(Coin):
        def reset(self, **arguments):
            outcome = super().reset(**arguments)
            self.heads_reward = self.np_random.random()
            self.P = [[[(0.5, 0, 0.0, False), (0.5, 1, self.heads_reward, False)]]] * 2
            return outcome

    with pytest.raises(InputError, match="changed its transition table in reset"):
        gym.build(gym.Params(register_env(monkeypatch, RedrawnCoin)))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("no", "write false"),
        ("Off", "write false"),
        ('"false"', "write false"),
        ("yes", "write true"),
        ("n", "use true or false"),
        ("0.2", "use true or false"),
        ("null", "use true or false"),
    ],
)
def test_a_boolean_argument_must_be_a_boolean(run_cli, value, message):
    error = run_cli(f"bellmark describe env=gym 'env.kwargs={{is_slippery:{value}}}'", code=1).err
    assert "env.kwargs.is_slippery" in error
    assert message in error


@pytest.mark.parametrize("value", ["false", "False", "0"])
def test_a_false_argument_is_applied(run_cli, value):
    output = run_cli(f"bellmark describe env=gym 'env.kwargs={{is_slippery:{value}}}'").out
    assert yaml.safe_load(output)["optimal_value"] == 1


def test_arguments_are_checked_against_base_classes_and_strings_are_accepted(monkeypatch):
    class Lake(FrozenLakeEnv):
        def __init__(self, lights="on", options=None, **arguments):
            super().__init__(**arguments)

    env_id = register_env(monkeypatch, Lake)
    assert gym.build(gym.Params(env_id, {"lights": "off"})).action_count == 4
    for kwargs in ({"is_slippery": "nope"}, {"options": "None"}, {"options": {"wind": "no"}}):
        with pytest.raises(InputError, match=rf"env\.kwargs\.{next(iter(kwargs))}"):
            gym.build(gym.Params(env_id, kwargs))
