"""`save_tables=true`, against exact values of small models with labels and negative rewards."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bellmark
from bellmark.runner.config import catalog
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.overrides import parse_overrides
from bellmark.runner.config.request import Request
from bellmark.runner.planning import validation
from bellmark.runner.planning.expansion import expand_request
from bellmark.runner.planning.problem_cache import ProblemCache

#: Deterministic, so that a learner's values converge to Q* and not only near it.
ROWS = [
    ("=low", "wait", "=low", 1.0, -2.0),
    ("=low", "treat", "007", 1.0, -4.0),
    ("007", "wait", "007", 1.0, 6.0),
    ("007", "treat", "=low", 1.0, 1.0),
    ("007", "a,b", "=low", 1.0, 0.0),
]
MODEL = bellmark.from_rows(ROWS, start="=low")
EPISODIC_ALGORITHMS = [
    name
    for name in catalog.list_options("algo")
    if catalog.load_entry("algo", name).get("family") == "episodic"
]

pytestmark = pytest.mark.usefixtures("working_directory")


def read_table(directory="a"):
    table = pd.read_csv(f"{directory}/tables/q_values.csv", dtype={"state": str, "action": str})
    return table.assign(state=table["state"].str.removeprefix("'"))


def learn_table(*settings, model=MODEL, **keys):
    keys = {"seeds": 2, "figures": False, "out": "a"} | keys
    bellmark.run(*settings, env=model, save_tables=True, **keys)
    return read_table()


def add_exact_values(table, solution):
    states = [solution.state_labels.index(label) for label in table["state"]]
    actions = [solution.action_labels.index(label) for label in table["action"]]
    steps = (table["step"].astype(int),) if solution.q.ndim == 3 else ()
    table = table.assign(exact=solution.q[*steps, states, actions])
    maxima = table.groupby(["step", "state"], dropna=False)["exact"].transform("max")
    return table.assign(is_optimal=table["exact"] == maxima)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ("algo=rmax algo.m=1 steps=1000", 1e-3),
        ("algo=q_learning steps=20000", 1e-6),
    ],
)
def test_discounted_learners_save_the_optimal_values(settings, tolerance):
    table = learn_table(*settings.split(), "env.gamma=0.5")
    table = add_exact_values(table, bellmark.solve(MODEL, gamma=0.5))
    assert len(table) == 2 * len(ROWS)
    assert table["step"].isna().all()
    if "rmax" in settings:  # Optimism does not require trying an action that cannot be better.
        table = table[table["visits"] > 0]
        assert len(table) >= 2 * 3
    np.testing.assert_allclose(table["q"], table["exact"], atol=tolerance)
    assert (table["greedy"] == table["is_optimal"]).all()


def test_federation_saves_the_values_of_its_softmax_policy():
    # At this temperature the policy is uniform.
    table = learn_table("algo.tau=1e9", "env.gamma=0.5", algo="fedsarsa", agents=10, steps=20000)
    solution = bellmark.evaluate(MODEL, MODEL.build_uniform_policy()[0], gamma=0.5)
    table = add_exact_values(table, solution)
    assert len(table) == 2 * len(ROWS)
    np.testing.assert_allclose(table["q"], table["exact"], atol=0.2)
    assert (table["greedy"] == table["is_optimal"]).all()


@pytest.mark.parametrize("pool", [True, False])
def test_episodic_values_are_in_the_users_units(pool):
    table = learn_table(
        {"algo.pool": pool, "algo.bonus_scale": 0, "env.horizon": 3}, algo="ucbvi", K=200
    )
    assert list(table)[3:] == ["seed", "step", "state", "action", "q", "greedy", "visits"]
    table = add_exact_values(table, bellmark.solve(MODEL, horizon=3))
    assert len(table) == 2 * 3 * len(ROWS)
    assert (table.groupby(["seed", "step"])["visits"].sum() == (600 if pool else 200)).all()
    frequent = table[table["visits"] > 100]
    assert len(frequent) >= 2 * 3
    np.testing.assert_allclose(frequent["q"], frequent["exact"], atol=1e-9)
    assert (table["q"] >= table["exact"] - 1e-9).all()


def test_steps_after_termination_add_no_reward_offset():
    rows = [(0, 0, 1, 1.0, 100.0), (0, 1, 1, 1.0, 102.0), (1, 0, 1, 1.0, 101.0, True)]
    model = bellmark.from_rows([(*row, False)[:6] for row in rows], start=0)
    table = learn_table("algo.bonus_scale=0", "env.horizon=4", model=model, algo="ucbvi", K=50)
    first = table.query("step == 0 and state == '0' and greedy")
    np.testing.assert_allclose(first["q"], [203, 203])
    assert set(table["state"]) == {"0", "1"}


@pytest.mark.parametrize("algorithm", EPISODIC_ALGORITHMS)
def test_every_episodic_learner_exposes_its_values_and_visits(algorithm):
    (spec,) = expand_request(Request(parse_overrides([f"algo={algorithm}"]), HydraAdapter()))
    task, family = ProblemCache().build_task(spec), spec.schema.family
    (table,) = family.iter_q_tables(task, family.init_state(task, range(1)))
    assert not np.isnan(table.q).any()
    assert not table.visits.any()
    assert (table.greedy.sum(axis=2) == 1).all()


@pytest.mark.parametrize("keep", ["seeds", "summary"])
def test_stored_seeds_gain_tables_and_keep_their_rows(keep, run_cli):
    command = f"run algo=q_learning steps=50 keep={keep} figures=false"
    run_cli(f"{command} seeds=3 out=a")
    rows = Path("a/results.csv").read_bytes()
    run_cli(f"{command} seeds=3 out=a save_tables=true")
    assert Path("a/results.csv").read_bytes() == rows
    assert set(read_table()["seed"]) == {0, 1, 2}
    run_cli(f"{command} seeds=5 out=a")
    run_cli(f"{command} seeds=7 out=a save_tables=true")
    run_cli(f"{command} seeds=7 out=b save_tables=true")
    for name in ("results.csv", "tables/q_values.csv"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()


def test_launcher_adds_tables_to_stored_seeds(run_cli):
    command = "run algo=q_learning steps=50 seeds=3 figures=false"
    run_cli(f"{command} out=a")
    run_cli(
        f"{command} out=a save_tables=true hydra/launcher=joblib hydra.launcher.n_jobs=1 jobs=1"
    )
    run_cli(f"{command} out=b save_tables=true")
    for name in ("results.csv", "tables/q_values.csv"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()


def test_run_draws_the_table_and_records_the_key(run_cli):
    run_cli("run algo=q_learning steps=50 seeds=2 save_tables=true out=a")
    assert Path("a/figures/q_values.png").exists()
    assert "save_tables: true" in Path("a/configs/001.yaml").read_text()


def test_tables_past_the_limits_are_refused_before_any_work(run_cli, monkeypatch):
    command = "run algo=ucb_hoeffding env=garnet env.states=1000 save_tables=true out=a"
    assert "With save_tables=true, a table of" in run_cli(f"{command} seeds=1e6", code=1).err
    monkeypatch.setattr(validation, "MAX_TABLE_PAIRS", 100)
    assert "rows for each seed; expected at most 100" in run_cli(command, code=1).err
    assert not Path("a").exists()


def test_estimators_refuse_the_key(run_cli):
    assert "save_tables would have no effect" in run_cli("run algo=fqe save_tables=true", 1).err
