"""A stored estimate is reused only while its target policy, regressor and critic are unchanged."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bellmark

#: It reads its model when it is imported, or at each call.
POLICIES = {
    "import": "MODEL = np.load('model.npy')\ndef policy(state):\n    model = MODEL\n",
    "call": "def policy(state):\n    model = np.load('model.npy')\n",
}
#: The model has the probability of action 1 below state 10, and from there on.
POLICY_BODY = """    p = model[(state[:, 0] >= 10).astype(int)]
    return np.column_stack([1 - p, p])
"""
REGRESSOR = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

RNG = np.random.default_rng()


class Model(RegressorMixin, BaseEstimator):
    def __init__(self, centre=False):
        self.centre = centre

    def fit(self, X, y, sample_weight=None):
        self.value_ = {value}
        return self

    def predict(self, X):
        return np.full(len(X), self.value_)
"""
CRITIC = """
import numpy as np

BOUND = 4.0
SCALE = float(open("scale.txt").read())


def best_response(state, action, coefficient, step):
    return {factor} * BOUND * np.sign(np.bincount(action, coefficient))[action]
"""
SIMULATED = {"env": "garnet", "env.horizon": 2, "episodes": 20, "seeds": 2}


def run_estimates(keys, **more_keys):
    rows = bellmark.run(keys, figures=False, **more_keys)
    return rows.loc[rows["metric"] == "estimate", "value"].tolist()


@pytest.fixture
def logs(working_directory):
    """Episodes of one step whose reward is the action, and which continue beyond state 10."""
    action = np.arange(40) % 2
    state = np.repeat(np.linspace(0, 1, 20), 2)
    columns = {"episode": range(40), "step": 0, "state_x": state, "action": action}
    columns |= {"reward": action, "next_state_x": state + 10, "propensity": 0.5}
    pd.DataFrame(columns).to_csv("log.csv", index=False)
    return {"env": "logs", "env.path": "log.csv", "env.policy": "target.py"}


def write_policy(kind):
    Path("target.py").write_text("import numpy as np\n" + POLICIES[kind] + POLICY_BODY)


@pytest.fixture
def write_regressor(working_directory, monkeypatch):
    monkeypatch.syspath_prepend(working_directory)
    return lambda value: Path("own_regressor.py").write_text(REGRESSOR.format(value=value))


@pytest.mark.parametrize("out", ["a", None])
@pytest.mark.parametrize("kind", POLICIES)
def test_a_replaced_policy_model_gives_the_new_value(logs, kind, out):
    write_policy(kind)
    for probability in (0.2, 0.9):
        np.save("model.npy", [probability, 0.5])
        assert run_estimates(logs, algo="wis", out=out) == [pytest.approx(probability)]


def test_a_policy_that_changes_only_at_next_states_gives_the_new_value(logs):
    write_policy("call")
    keys = logs | {"algo": "fqe", "algo.regressor": "sklearn.linear_model.LinearRegression"}
    for probability in (0.2, 0.9):
        np.save("model.npy", [0.5, probability])
        estimates = run_estimates(keys | {"env.horizon": 2, "algo.pool": True}, out="a")
        assert estimates == [pytest.approx(0.5 + probability)]


def test_a_pooled_fit_follows_a_policy_at_steps_that_were_not_logged(logs):
    Path("target.py").write_text(
        "import numpy as np\ndef policy(state, step):\n    p = np.load('model.npy')[step]\n"
        "    return np.column_stack([1 - p, p])\n"
    )
    keys = logs | {"algo": "fqe", "algo.regressor": "sklearn.linear_model.LinearRegression"}
    for probability in (0.2, 0.9):
        np.save("model.npy", [0.5, 0.5, probability])
        estimates = run_estimates(keys | {"env.horizon": 3, "algo.pool": True}, out="a")
        assert estimates == [pytest.approx(1 + probability)]


def test_an_unchanged_policy_and_regressor_are_reused(logs, write_regressor, capsys):
    write_policy("import")
    write_regressor("RNG.random()")
    np.save("model.npy", [0.5, 0.5])
    for _ in range(2):
        run_estimates(logs | {"algo.regressor": "own_regressor.Model"}, algo="fqe", out="a")
    assert "1 of 1 seeds are already" in capsys.readouterr().err


def test_an_edited_regressor_is_recomputed(write_regressor):
    keys = SIMULATED | {"algo": "fqe", "algo.regressor": "own_regressor.Model"}
    estimates = []
    for value in (0.25, 0.75):
        write_regressor(value)
        estimates.append(run_estimates(keys, out="a"))
    assert np.subtract(*estimates) == pytest.approx([-0.5, -0.5])


def test_a_regressor_follows_a_constant_that_it_imports(write_regressor):
    write_regressor("LEVEL")
    path = Path("own_regressor.py")
    path.write_text("from own_constants import LEVEL\n" + path.read_text())
    keys = SIMULATED | {"algo": "dr", "algo.regressor": "own_regressor.Model"}
    Path("own_constants.py").write_text("LEVEL = 0.25")
    old = run_estimates(keys, out="a")
    Path("own_constants.py").write_text("LEVEL = 0.75")
    assert old != run_estimates(keys, out="a") == run_estimates(keys)


@pytest.mark.parametrize(
    "value", ["np.random.rand()", "np.random.default_rng().random()", "RNG.random()"]
)
def test_a_regressor_that_ignores_the_seed_repeats(write_regressor, value):
    write_regressor(value)
    keys = SIMULATED | {"algo": "fqe", "algo.regressor": "own_regressor.Model"}
    first, second = run_estimates(keys)
    assert first != second
    assert run_estimates(keys | {"seed": 1, "seeds": 1}) == [second]


@pytest.mark.parametrize("arguments", [{}, {"random_state": None}])
def test_a_random_forest_repeats(working_directory, arguments):
    keys = SIMULATED | {"algo": "fqe", "algo.regressor": "sklearn.ensemble.RandomForestRegressor"}
    keys["algo.regressor_args"] = arguments | {"n_estimators": 2}
    assert run_estimates(keys) == run_estimates(keys)


@pytest.mark.parametrize(
    ("name", "argument"),
    [("own_regressor.Model", "centre"), ("sklearn.linear_model.Ridge", "fit_intercept")],
)
def test_a_string_for_a_boolean_regressor_argument_is_rejected(
    run_cli, write_regressor, name, argument
):
    write_regressor(0.5)
    keys = f"algo.regressor={name} 'algo.regressor_args={{{argument}:no}}'"
    outcome = run_cli(f"run algo=fqe {keys} K=20 seeds=1 out=a figures=false", code=1)
    assert argument in outcome.out + outcome.err


CRITIC_KEYS = SIMULATED | {"algo": "qmmr", "algo.solver": "no_regret", "algo.rounds": 5}


def test_a_critic_follows_the_file_that_it_loads(working_directory):
    Path("critic.py").write_text(CRITIC.format(factor="SCALE"))
    keys = CRITIC_KEYS | {"algo.critic": "critic.py"}
    Path("scale.txt").write_text("1")
    old = run_estimates(keys, out="a")
    Path("scale.txt").write_text("0.1")
    assert old != run_estimates(keys, out="a") == run_estimates(keys)


def test_a_critic_that_ignores_the_seed_repeats(working_directory):
    Path("critic.py").write_text(CRITIC.format(factor="np.random.rand()"))
    Path("scale.txt").write_text("1")
    keys = CRITIC_KEYS | {"algo.critic": "critic.py"}
    assert run_estimates(keys) == run_estimates(keys)
