"""`bellmark describe` without an algorithm."""

from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[3] / "examples"
RETRY = """state,action,next_state,probability,reward,terminal
idle,again,idle,0.9,1,false
idle,again,done,0.1,1,true
idle,stop,done,1,3,true
"""


@pytest.fixture
def run_describe(run_cli, working_directory):
    (working_directory / "retry.csv").write_text(RETRY)
    return lambda keys: list(yaml.safe_load_all(run_cli(f"bellmark describe {keys}").out))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("env.gamma=0.9 env.horizon=2", 1 + 0.81 * 3),
        ("env.gamma=0.8 env.horizon=3", 1 + 0.72 * (1 + 0.72 * 3)),
        ("env.gamma=1 env.horizon=2", 1 + 0.9 * 3),
        ("env.horizon=2", 1 + 0.9 * 3),
        ("env.gamma=0.9", 1 / (1 - 0.81)),
        ("env.gamma=0.999999", 1 / (1 - 0.9 * 0.999999)),
    ],
)
def test_optimal_value_equals_the_closed_form(run_describe, keys, expected):
    (document,) = run_describe(f"env=file env.path=retry.csv {keys}")
    assert document["optimal_value"] == pytest.approx(expected)
    assert "truth" not in document
    assert "algo" not in document["config"]


def test_a_sweep_lists_each_policy_and_gap(run_describe):
    low, high = run_describe("env=file env.path=retry.csv env.gamma=0.5,0.9")
    assert (low["optimal_policy"]["idle"], high["optimal_policy"]["idle"]) == ("stop", "again")
    assert low["min_gap"] == pytest.approx(3 - (1 + 0.45 * 3))


@pytest.mark.parametrize(
    ("env", "algo"),
    [
        ("random_mdp", "ucb_hoeffding"),
        ("river_swim env.states=30", "ucb_hoeffding"),
        ("lock env.gamma=0.7", "delayed_q"),
        ("chain", "delayed_q"),
    ],
)
def test_the_default_instance_is_the_one_that_runs_use(run_describe, env, algo):
    (actual,), (expected,) = run_describe(f"env={env}"), run_describe(f"env={env} algo={algo}")
    for key in ("states", "optimal_value", "min_gap"):
        assert actual[key] == pytest.approx(expected[key])


def test_logs_are_described_without_an_estimator(run_describe):
    files = f"env.path={EXAMPLES}/rooms.csv env.policy={EXAMPLES}/thermostat.py"
    (document,) = run_describe(f"env=logs {files}")
    assert (document["rows"], document["actions"]) == (800, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("env=garnet env.explore=0.1", "add algo=NAME"),
        ("env=garnet env.stats=3", "env.states"),
        ("env=garnet env.gamma=1", "the value is unbounded"),
    ],
)
def test_invalid_keys_are_rejected(run_cli, keys, message):
    assert message in run_cli(f"bellmark describe {keys}", code=1).err
