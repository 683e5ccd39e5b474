import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from bellmark.algorithms.offline.approximation import design_matrices, function_classes
from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy
from bellmark.envs.support.errors import InputError

TARGET = FunctionPolicy(lambda s, *_: np.where(s[:, :1] > 0, [0.8, 0.2], [0.2, 0.8]), 2)
TREE = "sklearn.tree.DecisionTreeRegressor"


def simulate_logs(episodes, seed=0, policy=None, steps=3):
    """A noisy walk whose reward is not linear in the state."""
    rng, rows = np.random.default_rng(seed), []
    state = rng.normal(size=(episodes, 2))
    for step in range(steps):
        probability = 0.5 if policy is None else policy.probabilities(state, step, True)[:, 1]
        action = (rng.random(episodes) < probability) * 1
        after = 0.7 * state + (action[:, None] - 0.5) + rng.normal(0, 0.4, state.shape)
        rows.append((state, action, np.cos(2 * after[:, 0]) + 0.3 * after[:, 1], after))
        state = after
    columns = [
        np.stack(part, axis=1).reshape(-1, *part[0].shape[1:]) for part in zip(*rows, strict=True)
    ]
    starts, ended = steps * np.arange(episodes + 1), np.zeros(episodes, bool)
    return Logs(starts, *columns, ended, None, 2, np.full(steps * episodes, 0.5))


@pytest.fixture(scope="module")
def truth():
    return simulate_logs(400_000, 99, TARGET).reward.sum() / 400_000


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {}) for name in ("qmmr", "fqe", "weighted_fqe", "fore", "dr", "wpdis")),
        ("weighted_fqe", {"folds": 2, "landmarks": 30}),
        ("fqe", {"pool": True}),
        ("fqe", {"regressor": TREE, "regressor_args": {"min_samples_leaf": 20}}),
        ("dr", {"regressor": TREE, "regressor_args": {"min_samples_leaf": 20}}),
    ],
)
def test_the_default_class_finds_a_value_that_is_not_linear(driver, truth, name, params):
    result = driver.run(driver.build_file_problem(simulate_logs(2000), TARGET), name, **params)
    assert abs(result["estimate"] - truth) < 0.12
    assert result["ci_low"] < truth < result["ci_high"] < result["ci_low"] + 0.5


def test_the_linear_class_equals_least_squares_for_each_action(driver):
    logs = simulate_logs(300)

    def compute_basis(state):
        return np.column_stack([np.ones(len(state)), state])

    def value(state):
        return (compute_basis(state) @ theta * TARGET.probabilities(state, 0, True)).sum(axis=1)

    theta = np.zeros((3, 2))
    for rows in reversed(logs.rows_by_step):
        y = logs.reward[rows] + value(logs.next_state[rows])
        subset = [logs.action[rows] == action for action in (0, 1)]
        theta = np.array(
            [np.linalg.lstsq(compute_basis(logs.state[rows][mask]), y[mask])[0] for mask in subset]
        ).T
    for name in ("qmmr", "fqe"):
        result = driver.run(driver.build_file_problem(logs, TARGET), name, model="linear")
        assert result["estimate"] == pytest.approx(value(logs.starts).mean(), abs=1e-10)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.7}])
def test_units_and_chunks_do_not_change_the_result(driver, monkeypatch, options):
    logs, params = simulate_logs(200), {"model": "linear", "degree": 3}
    expected = driver.run(driver.build_file_problem(logs, TARGET, **options), "fqe", **params)
    scale, offset = np.array([1e-6, 1e6]), np.array([0, 1e9])
    moved = replace(
        logs, state=logs.state * scale + offset, next_state=logs.next_state * scale + offset
    )
    monkeypatch.setattr(function_classes, "_MAX_CACHED_FEATURES", 0)
    monkeypatch.setattr(design_matrices, "_CHUNK_ROWS", 37)
    result = driver.run(driver.build_file_problem(moved, TARGET, **options), "fqe", **params)
    for metric in ("estimate", "ci_low", "ci_high", "ess"):
        assert result[metric] == pytest.approx(expected[metric], abs=1e-7)


@pytest.mark.parametrize("model", ["linear", "kernel"])
def test_an_action_that_was_never_logged_is_uncovered(driver, model):
    logs = simulate_logs(300, steps=1)
    result = driver.run(
        driver.build_file_problem(replace(logs, action=0 * logs.action), TARGET),
        "qmmr",
        model=model,
    )
    assert result["uncovered"] == pytest.approx(
        TARGET.probabilities(logs.state, 0, True)[:, 1].mean()
    )


@pytest.mark.parametrize("model", ["auto", "kernel"])
def test_a_kernel_marks_as_uncovered_a_region_where_an_action_was_never_logged(driver, model):
    logs = simulate_logs(400, steps=1)
    state = logs.state + np.where(logs.action[:, None], 10.0, -10.0)
    problem = driver.build_file_problem(replace(logs, state=state, propensity=None), TARGET)
    result = driver.run(problem, "qmmr", model=model)
    assert result["uncovered"] == pytest.approx(0.8, abs=0.01)


def test_the_default_kernel_forms_no_n_by_n_matrix(driver):
    problem = driver.build_file_problem(simulate_logs(20_000, steps=1), TARGET)
    tracemalloc.start()
    driver.run(problem, "qmmr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000**2 / 20


@pytest.mark.parametrize("options", [{}, {"gamma": 0.7}])
@pytest.mark.parametrize("name", ["fqe", "weighted_fqe"])
def test_a_tree_on_discrete_states_equals_the_table(driver, name, options):
    logs, target = driver.sample_logs(
        driver.build_garnet(100, states=3, actions=2), 150, target="random", horizon=3
    )
    problem = driver.build_file_problem(logs, target, **options)
    expected = driver.run(problem, name)["estimate"]
    assert driver.run(problem, name, regressor=TREE)["estimate"] == pytest.approx(
        expected, abs=1e-5
    )


def test_a_regressor_receives_the_weights_and_its_divergence_is_reported(driver):
    from bellmark.envs import linear_gaussian

    params = linear_gaussian.Params(shift=2.06, degree=1)
    problem, linear = (
        driver.build_problem(linear_gaussian.build(params)),
        "sklearn.linear_model.LinearRegression",
    )
    expected = driver.run(problem, "weighted_fqe", 500, weights="exact")
    result = driver.run(problem, "weighted_fqe", 500, weights="exact", regressor=linear)
    assert result["estimate"] == pytest.approx(expected["estimate"], rel=1e-3)
    cut = driver.run(problem, "fqe", 500, regressor=linear, iterations=5)
    assert np.isnan(cut["estimate"]) and "did not converge" in cut["notes"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"regressor": "sklearn.tree.Nothing"}, "not a scikit-learn regressor"),
        ({"regressor": "sklearn.tree.DecisionTreeClassifier"}, "not a scikit-learn regressor"),
        ({"regressor": "sklearn.neighbors.KNeighborsRegressor"}, "no sample weights"),
        ({"regressor": TREE, "regressor_args": {"depth": 3}}, "depth"),
        ({"regressor": TREE, "regressor_args": {"max_depth": -3}}, "max_depth"),
        ({"model": "tabular"}, "discrete states"),
    ],
)
def test_invalid_function_class_is_rejected(driver, params, message):
    with pytest.raises(InputError, match=message):
        driver.run(driver.build_file_problem(simulate_logs(10), TARGET), "fqe", **params)
