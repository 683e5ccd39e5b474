"""`bellmark.run` and `describe` on objects, against the same inputs as files."""

import itertools
import linecache
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from sklearn.ensemble import RandomForestClassifier

import bellmark
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.envs import file
from bellmark.runner.execution import launchers, sweep_runner

EXAMPLES = Path(__file__).parents[2] / "examples"
LAUNCHER = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=1", "jobs=1")
ESTIMATOR_CELL = """
from dataclasses import dataclass
import numba
import numpy as np
from bellmark.algorithms.offline.protocol import Estimate, Needs

LEVEL = 1.0

@numba.njit
def get_level():
    return LEVEL

@numba.njit
def double_level():
    return 2 * get_level()

class Constant:
    FAMILY = "offline"
    NEEDS = Needs()

    @dataclass(frozen=True)
    class Params:
        noise: float = 0.0

    def estimate(data, params):
        return Estimate(double_level() + params.noise * np.random.random())
"""
LEARNER_CELL = """
from typing import NamedTuple
import numpy as np
from bellmark.algorithms.traces.table import add
from bellmark.envs.compiling import inline

INDEX = 0

class Learner(NamedTuple):
    amounts: np.ndarray
    visits: np.ndarray

@inline
def get_amount(learner):
    return learner.amounts[INDEX]

class Counter:
    FAMILY = "traces"

    @staticmethod
    def start(params, problem):
        return Learner(np.array([1.0, 3.0]), np.zeros((problem.states, problem.actions)))

    @inline
    def update(table, learner, transition):
        learner.visits[transition.state, transition.action] += 1
        add(table, transition.state, transition.action, get_amount(learner), 0.0)
"""
_cell_numbers = itertools.count()

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def run_cell(monkeypatch):
    """Return a function that executes source without a file in one module, and returns it."""
    module = ModuleType("cells")
    monkeypatch.setitem(sys.modules, "cells", module)

    def execute_source(source):
        name = f"/cells/{next(_cell_numbers)}.py"
        monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
        exec(compile(source, name, "exec"), vars(module))
        return module

    return execute_source


def build_model(reward=1.0):
    rows = [("a", "stay", "a", 1, 0), ("a", "go", "b", 1, 0), ("b", "stay", "b", 0.5, reward)]
    return bellmark.from_rows([*rows, ("b", "stay", "a", 0.5, 0)], start="a")


def get_values(rows, metric="estimate"):
    return rows.loc[rows["metric"] == metric, "value"].tolist()


def test_model_and_its_table_give_the_rows_of_its_file():
    path = EXAMPLES / "my_mdp.csv"
    keys = {"algo": "q_learning", "steps": 50, "seeds": 2}
    expected = bellmark.run({"env.path": path}, env="file", **keys)["value"]
    model = file.build(file.Params(path))
    assert bellmark.run(env=model, **keys)["value"].equals(expected)
    rows = bellmark.run({"env.path": pd.read_csv(path)}, env="file", **keys)
    assert rows["value"].equals(expected)


def test_models_are_keyed_by_content_and_share_a_directory(capsys):
    keys = {"algo": "q_learning", "steps": 50, "seeds": 2, "out": "a", "figures": False}
    first = bellmark.run(env=build_model(), **keys)
    second = bellmark.run(env=build_model(2), **keys)
    capsys.readouterr()
    assert bellmark.run(env=build_model(), **keys)["value"].equals(first["value"])
    assert "2 of 2 seeds are already" in capsys.readouterr().err
    names = set(bellmark.load("a").runs["env"])
    assert names == {first["env"][0], second["env"][0]}
    assert len(names) == 2
    assert f"env=['{first['env'][0]}']" in Path("a/configs/001.yaml").read_text()


def test_list_of_models_is_a_sweep_or_the_agents():
    models = {"north": build_model(), "south": build_model(2)}
    rows = bellmark.run(algo="q_learning", env=models, steps=10, seeds=1)
    assert set(rows["env"]) == {"north", "south"}
    for env in (models, list(models.values())):
        assert bellmark.describe(algo="fedsarsa", env=env)["config"]["agents"] == 2
    assert bellmark.describe(algo="fedsarsa", env=build_model())["config"]["agents"] == 10
    assert len(bellmark.describe(algo="fedsarsa", env=["garnet", "river_swim"])) == 2
    bellmark.run(algo="fedsarsa", env=models, steps=10, seeds=1, out="a", figures=False)
    assert list(bellmark.load("a").table("agents")["agent"]) == ["north", "south"]


def test_describe_returns_what_the_command_prints(run_cli):

    printed = yaml.safe_load(run_cli("bellmark describe env=river_swim env.gamma=0.9").out)
    assert bellmark.describe("env.gamma=0.9", env="river_swim") == printed
    description = bellmark.describe({"env.gamma": 0.5}, env=build_model())
    assert description["optimal_value"] == pytest.approx(0.4)  # V_b = 0.5 + 0.375 V_b = 2 V_a


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table], ids=["pandas", "arrow"])
def test_logs_and_policy_table_give_the_estimate_of_their_files(convert):
    paths = {"env.path": EXAMPLES / "visits.csv", "env.policy": EXAMPLES / "target.csv"}
    expected = get_values(bellmark.run(paths, algo="fqe", env="logs"))
    logs, policy = (convert(pd.read_csv(path)) for path in paths.values())
    assert get_values(bellmark.run({"env.policy": policy}, algo="fqe", env=logs)) == expected


def test_policy_table_on_a_model():
    policy = pd.DataFrame({"state": ["a", "b"], "action": ["go", "stay"], "probability": 1.0})
    rows = bellmark.run(
        {"env.policy": policy, "env.horizon": 2}, algo="fqe", env=build_model(), seeds=1
    )
    assert get_values(rows, "truth") == pytest.approx([0.5])


@pytest.fixture
def decisions():
    """One-step logs in which action 1 has the reward 1 if x > 0, and action 0 otherwise."""
    rng = np.random.default_rng(0)
    x, action = rng.choice([-1.5, 1.5], 400), rng.integers(2, size=400)
    reward = (action == (x > 0)).astype(float)
    columns = {"state_x": x, "action": action, "reward": reward, "propensity": 0.5}
    return pd.DataFrame(columns | {"notes": [[index] for index in range(400)]})


def test_functions_and_classifiers_are_named_policies(decisions):
    def choose_worst(state):
        return (state[:, 0] < 0).astype(int)

    def make_policy(probability):
        return lambda state: np.tile([1 - probability, probability], (len(state), 1))

    forest = RandomForestClassifier(3, random_state=0)
    forest.fit(decisions[["state_x"]], (decisions["state_x"] > 0).astype(int))
    policies = [choose_worst, forest, make_policy(0.0), make_policy(1.0)]
    rows = bellmark.run({"env.policy": policies}, algo="wis", env=decisions)
    estimates = rows[rows["metric"] == "estimate"].set_index("env.policy")["value"]
    assert estimates["choose_worst"] == 0
    assert estimates.filter(like="RandomForestClassifier_").tolist() == [1]
    expected = decisions.groupby("action")["reward"].mean()
    assert sorted(estimates.filter(like="lambda_")) == pytest.approx(sorted(expected))
    assert get_values(bellmark.run({"env.policy": forest}, algo="wis", env=decisions)) == [1]


def test_edited_logs_supersede_those_of_their_name(decisions):
    policy = {"env.policy": lambda state: (state[:, 0] > 0).astype(int)}
    for scale in (1, 3):
        decisions["reward"] *= scale
        bellmark.run(policy, algo="wis", env={"shop": decisions}, out="a", figures=False)
        assert get_values(bellmark.load("a").rows) == pytest.approx([scale])
    assert bellmark.load("a").runs["env.path"].tolist() == ["shop"]


def test_replaced_global_reaches_compiled_helpers_and_supersedes_the_run(run_cell, capsys):
    cells = run_cell(ESTIMATOR_CELL)
    keys = {"algo": cells.Constant, "episodes": 2, "seeds": 1, "out": "a", "figures": False}
    assert get_values(bellmark.run(**keys)) == [2]
    run_cell("LEVEL = 5.0")
    assert get_values(bellmark.run(**keys)) == [10]
    assert bellmark.load("a").runs["algo"].tolist() == ["Constant"]
    assert any("def estimate" in path.read_text() for path in Path("a/store/code").glob("*/*"))
    capsys.readouterr()
    keys["algo"] = run_cell(ESTIMATOR_CELL).Constant
    assert get_values(bellmark.run(**keys)) == [2]
    assert "1 of 1 seeds are already" in capsys.readouterr().err


def test_object_is_seeded_like_its_file_on_any_workers(run_cell, monkeypatch):
    monkeypatch.setattr(sweep_runner, "_MIN_SUBPROCESS_SECONDS", 0)
    cells = run_cell(ESTIMATOR_CELL)
    hook = cells.Constant.estimate
    Path("constant.py").write_text(
        f"{ESTIMATOR_CELL}\nFAMILY, NEEDS = Constant.FAMILY, Constant.NEEDS\n"
        "Params, estimate = Constant.Params, Constant.estimate\n"
    )
    keys = {"algo.noise": 1, "episodes": 2, "seeds": 4}
    expected = get_values(bellmark.run(keys, algo="constant.py", workers=1))
    assert len(set(expected)) == 4
    assert get_values(bellmark.run(keys, algo=cells.Constant, workers=2)) == expected
    assert cells.Constant.estimate is hook


def test_compiled_hooks_follow_edits_and_are_bounds_checked(run_cell):
    cells = run_cell(LEARNER_CELL)
    keys = {"algo": cells.Counter, "env": build_model(), "steps": 20, "seeds": 2, "workers": 2}
    for index, amount in enumerate([1, 3]):
        run_cell(f"INDEX = {index}")
        bellmark.run(**keys, initial_noise=0, save_tables=True, out="a", figures=False)
        table = bellmark.load("a").table("q_values")
        assert table["visits"].sum() == 2 * 20
        assert table["q"].tolist() == (amount * table["visits"]).tolist()
    run_cell("INDEX = 2")
    with pytest.raises(bellmark.RunFailed, match=r"/cells/\d+\.py, line 15: IndexError"):
        bellmark.run(**keys)


def test_compile_error_quotes_the_line_of_the_cell(run_cell):
    cells = run_cell(LEARNER_CELL.replace("learner.amounts[", "learner.amount["))
    with pytest.raises(bellmark.RunFailed, match=r"line 15 cannot be compiled: .* no field amount"):
        bellmark.run(algo=cells.Counter, steps=1, seeds=1)


def test_modules_are_algorithms(run_cell):
    cells = run_cell(ESTIMATOR_CELL + "FAMILY, estimate = 'offline', Constant.estimate")
    cells.Params, cells.NEEDS = cells.Constant.Params, cells.Constant.NEEDS
    rows = bellmark.run(algo=cells, episodes=2, seeds=1)
    assert (rows["algo"][0], get_values(rows)) == ("cells", [2])
    assert bellmark.describe(algo=ucb_hoeffding)["config"]["algo"] == "ucb_hoeffding"


def test_class_is_an_environment_with_parameters(run_cell):
    cells = run_cell(
        "import dataclasses, bellmark\n"
        "class Loop:\n"
        "    Params = dataclasses.make_dataclass('Params', [('reward', float, 1.0)], frozen=True)\n"
        "    def build(params):\n"
        "        return bellmark.from_rows([(0, 0, 0, 1, params.reward)], start=0)\n"
    )
    documents = bellmark.describe({"env.reward": [1, 3], "env.gamma": 0.5}, env=cells.Loop)
    assert [item["optimal_value"] for item in documents] == pytest.approx([2, 6])


def test_model_travels_to_jobs_and_processes(monkeypatch):
    keys = {"algo": "fqe", "env": [build_model(), build_model(2)], "seeds": 2, "episodes": 20}
    expected = bellmark.run(**keys, workers=1)
    assert bellmark.run(*LAUNCHER, **keys).equals(expected)
    calls, run_in_processes = [], launchers.run_in_processes
    monkeypatch.setattr(sweep_runner, "_MIN_SUBPROCESS_SECONDS", 0)
    monkeypatch.setattr(sweep_runner, "choose_worker_count", lambda *_: 2)
    monkeypatch.setattr(
        launchers, "run_in_processes", lambda *args: calls.append(run_in_processes(*args))
    )
    assert bellmark.run(**keys).equals(expected)
    assert calls


def test_launcher_refuses_code_and_logs_before_any_work(run_cell, decisions):
    with pytest.raises(bellmark.InputError, match="algo=Constant is an object of this program"):
        bellmark.run(*LAUNCHER, algo=run_cell(ESTIMATOR_CELL).Constant, out="a")
    with pytest.raises(bellmark.InputError, match=r"env\.path=table_\w+ is an object"):
        bellmark.run(*LAUNCHER, algo="wis", env=decisions, out="a")
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algo": object()}, "algo is a object; expected a name, a path, or a class"),
        ({"algo": type("Empty", (), {})}, "Empty needs a line FAMILY"),
        ({"env": (np.ones((1, 1, 1)), np.ones((1, 1)))}, "env is a ndarray; .* from_arrays"),
        ({"env": {"garnet": build_model()}}, "env has the name 'garnet'"),
        ({"env": {"../up": build_model()}}, "env has the name '../up'"),
        ({"env": {"horizon": 3}}, "env is a int"),
        ({"env": [[build_model(), "garnet"]]}, r"env\[1\] is a str"),
        ({"env": ["garnet", pd.DataFrame()]}, "is a table of logs, but"),
        ({"env": build_model(), "env.policy": len}, "a policy in Python is for env=logs"),
    ],
)
def test_invalid_object_names_the_cause(keys, message):
    with pytest.raises(bellmark.InputError, match=message):
        bellmark.run({"algo": "fqe"} | keys)


def test_misspelled_hook_of_a_class_is_refused(run_cell):
    cells = run_cell(LEARNER_CELL + "\n    def fixed_points(params, problem): ...")
    with pytest.raises(bellmark.InputError, match="`fixed_points` would be ignored"):
        bellmark.run(algo=cells.Counter)


def test_bonus_that_an_imported_update_ignores_is_refused():
    class IgnoredBonus:
        FAMILY = "episodic"
        Params, start, update = ucb_hoeffding.Params, ucb_hoeffding.start, ucb_hoeffding.update

        def bonus(constants, step, visits):
            return 0.0

    with pytest.raises(bellmark.InputError, match="`bonus` is never called"):
        bellmark.run(algo=IgnoredBonus)
