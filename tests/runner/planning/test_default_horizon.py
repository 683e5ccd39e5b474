from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import bellmark
from bellmark.envs.mdp.builders import from_arrays, from_rows
from bellmark.envs.mdp.horizons import compute_covering_horizon

RUN = "run algo=ucb_hoeffding K=10 seeds=1 checkpoints=1 figures=false out=a"

LADDER = """
from bellmark import from_rows

def build(params):
    rows = [(state, "down", 0, 1, 0) for state in range(12)]
    rows += [(state, "up", min(state + 1, 11), 1, 7 * (state == 11)) for state in range(12)]
    return from_rows(rows)
"""


def describe_run(run_cli, keys):
    return yaml.safe_load(run_cli(f"bellmark describe algo=ucb_hoeffding {keys}").out)


def test_a_corridor_with_step_costs_has_regret(run_cli):
    lines = ["state,action,next_state,probability,reward,terminal"]
    for state in range(8):
        lines += [f"{state},stay,{state},1,-1,false", f"{state},go,{state + 1},1,-1,{state == 7}"]
    Path("corridor.csv").write_text("\n".join(lines))
    output = run_cli(f"{RUN} env=file env.path=corridor.csv").out
    assert "The horizon is 9 steps" in output
    assert "Rewards in [-1, 0] are mapped onto [0, 1]" in output
    # The exit costs 8 and any other episode 9. Ten episodes do not find it.
    assert bellmark.load("a").final("regret")["value"].tolist() == [10]


def test_a_lock_can_be_opened(run_cli):
    output = run_cli(f"{RUN} env=lock env.states=10").out
    assert "The horizon is 10 steps" in output
    assert "mapped" not in output
    assert bellmark.load("a").final("regret")["value"].tolist() == [10]


def test_a_python_environment_reaches_its_reward(run_cli):
    Path("ladder.py").write_text(LADDER)
    description = describe_run(run_cli, "env=ladder.py")
    assert (description["horizon"], description["optimal_value"]) == (12, 7)


def test_a_configured_default_grows_with_the_model(run_cli):
    description = describe_run(run_cli, "env=random_walk env.states=61")
    assert (description["config"]["env.horizon"], description["horizon"]) == (32, 32)
    assert description["optimal_value"] == 1
    assert "The horizon is 32 steps" in run_cli(f"{RUN} env=random_walk env.states=61").out


def test_an_explicit_horizon_is_kept_and_noted_if_short(run_cli):
    output = run_cli(f"{RUN} env=random_walk env.states=61 env.horizon=20").out
    assert "The horizon is 20 steps" in output
    assert "env.horizon=32 covers every reachable transition" in output


@pytest.mark.parametrize(
    ("env", "horizon"),
    [("random_mdp", 5), ("random_walk", 20), ("river_swim", 20), ("lock", None), ("garnet", None)],
)
def test_sufficient_defaults_keep_their_config(run_cli, env, horizon):
    description = describe_run(run_cli, f"env={env}")
    assert (description["config"]["env.horizon"], description["horizon"]) == (horizon, horizon or 5)


def test_a_near_exit_does_not_hide_a_distant_one():
    rows = [(0, "quit", 0, 1, -9, True), (0, "go", 1, 1, -1), (1, "go", 2, 1, -1)]
    assert compute_covering_horizon(from_rows([*rows, (2, "go", 2, 1, -1, True)])) == 4


@given(st.integers(0, 10_000), st.integers(1, 12))
def test_the_covering_horizon_equals_breadth_first_search(seed, state_count):
    rng = np.random.default_rng(seed)
    successors = rng.integers(state_count, size=(state_count, 2))
    starts = set(rng.integers(state_count, size=2).tolist())
    initial = np.isin(np.arange(state_count), list(starts)) / len(starts)
    mdp = from_arrays(np.eye(state_count)[successors], np.zeros((state_count, 2)), initial)
    visited, frontier, expected = set(), starts, 0
    while frontier:
        visited |= frontier
        frontier = set(successors[list(frontier)].ravel().tolist()) - visited
        expected += 1
    assert compute_covering_horizon(mdp) == expected
