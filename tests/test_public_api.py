"""Runs the programs in `public_api/`: the templates, examples and manual of release 0.1.0.

They stand for users' programs, so they are never edited.
"""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bellmark

PROGRAMS = Path(__file__).with_name("public_api")


def get_means(rows, metric):
    """Return the mean over seeds of `metric` at each step."""
    return rows[rows["metric"] == metric].groupby("step")["value"].mean()


@pytest.fixture
def example_logs(working_directory):
    runpy.run_path(str(PROGRAMS / "examples/make_logs.py"), run_name="__main__")
    return working_directory


@pytest.mark.parametrize(
    "program", ["templates/episodic.py", "examples/my_bonus.py", "manual/episodic_bonus.py"]
)
def test_episodic_programs_have_sublinear_regret(program):
    regret = get_means(bellmark.run(algo=PROGRAMS / program, K=40_000, seeds=3), "regret")
    assert 0 < regret.loc[40_000] - regret.loc[20_000] < 0.7 * regret.loc[20_000]


def test_pac_template_stops_taking_bad_steps():
    rows = bellmark.run(algo=PROGRAMS / "templates/pac.py", env="chain", steps=200_000, seeds=2)
    assert 0 < get_means(rows, "bad_steps").iloc[-1] < 100_000


def test_traces_template_reduces_the_error():
    rows = bellmark.run(algo=PROGRAMS / "templates/traces.py", steps=20_000, seeds=5)
    assert get_means(rows, "score").iloc[-1] > 0.5


def test_federated_template_approaches_its_fixed_point():
    rows = bellmark.run(algo=PROGRAMS / "templates/federated.py", agents=10, seeds=2)
    error = get_means(rows, "mse")
    assert error.iloc[-1] < 0.1 * error.iloc[0]


def test_offline_template_equals_weighted_importance_sampling_without_clipping():
    settings = ("env.horizon=3", "episodes=200", "seeds=3")
    template = bellmark.run(*settings, "algo.clip=1e9", algo=PROGRAMS / "templates/offline.py")
    built_in = bellmark.run(*settings, algo="wis")
    assert get_means(template, "estimate").item() == pytest.approx(
        get_means(built_in, "estimate").item()
    )


@pytest.mark.parametrize(
    ("program", "settings", "expected_value"),
    [
        # Two steps from 2 coins: leaving pays 2, and betting once pays 0.9 * 3 + 0.1 * 1.
        ("manual/inputs_environment.py", "env.win=0.9 env.horizon=2", 2.8),
        # One day with one certain customer: an item sells for 8 and costs 3.
        ("examples/inventory.py", "env.customers=1 env.buying=1 env.horizon=1", 5.0),
    ],
)
def test_environment_programs_have_the_expected_optimal_value(
    run_cli, program, settings, expected_value
):
    output = run_cli(
        f"bellmark describe algo=ucb_hoeffding env={PROGRAMS / program} {settings}"
    ).out
    line = next(line for line in output.splitlines() if "optimal_value:" in line)
    assert float(line.split(":")[1]) == pytest.approx(expected_value)


def test_policy_programs_agree_with_importance_sampling_in_numpy(example_logs):
    logs = pd.read_csv("rooms.csv")
    heat = 1 / (1 + np.exp(logs["state_inside"] - 20))
    ratios = np.where(logs["action"] == "heat", heat, 1 - heat) / logs["propensity"]
    weights = ratios.groupby(logs["episode"]).cumprod()
    expected = (weights * logs["reward"]).sum() / logs["episode"].nunique()
    for program in ("examples/thermostat.py", "manual/inputs_policy.py"):
        rows = bellmark.run(
            "algo=pdis", "env=logs", "env.path=rooms.csv", {"env.policy": PROGRAMS / program}
        )
        assert get_means(rows, "estimate").item() == pytest.approx(expected)


def test_critic_program_is_exact_when_the_state_is_irrelevant():
    rows = bellmark.run(
        *("algo=qmmr", "algo.solver=no_regret", "seeds=2"),
        *("env.states=1", "env.successors=1", "env.horizon=2"),
        {"algo.critic": PROGRAMS / "manual/offline_critic.py"},
    )
    assert abs(get_means(rows, "error").item()) < 0.1


def test_python_api_block(run_cli):
    run_cli(
        "run -m algo=ucb_hoeffding,ucb_advantage β=0.05,0.5 K=1e3 out=outputs/beta figures=false"
    )
    namespace = runpy.run_path(str(PROGRAMS / "manual/reference_python_api.py"))
    assert namespace["best"].v == pytest.approx([9, 10])
    assert set(namespace["rows"]["agents"]) == {1, 10}


def test_tutorial_block(run_cli):
    shutil.copy(PROGRAMS / "templates/episodic.py", "mine.py")
    run_cli(
        "run -m algo=ucb_hoeffding,mine.py algo.optimism=0.25,1 K=1e3 "
        "out=outputs/idea figures=false"
    )
    regret = runpy.run_path(str(PROGRAMS / "manual/tutorial_load_rows.py"))["regret"]
    assert regret.groupby("algo").size().to_dict() == {"mine.py": 20, "ucb_hoeffding": 10}


def test_traces_operators_block():
    namespace = runpy.run_path(str(PROGRAMS / "manual/traces_operators.py"))
    assert namespace["q"][9] == pytest.approx([0.819738, 0.849921], abs=1e-6)
    assert namespace["beta"] == pytest.approx(0.970, abs=1e-3)
    assert namespace["same_q"] == pytest.approx(namespace["q"])
