from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.qmmr import compute_qmmr_weights
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.stages import make_stages
from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy
from bellmark.envs.support.errors import InputError

seeds = st.integers(0, 1000)


def run_reference_fqe(logs, target, table, horizon, gamma, ridge):
    values = np.zeros(logs.state_count)
    for step in reversed(range(horizon)):
        mask = logs.step == step
        phi = table[logs.state[mask], logs.action[mask]]
        y = logs.reward[mask] + gamma * values[logs.next_state[mask]] * ~logs.terminal[mask]
        gram = phi.T @ phi / logs.episode_count + ridge * np.eye(phi.shape[1])
        theta = np.linalg.pinv(gram, rtol=1e-10) @ phi.T @ y / logs.episode_count
        values = (target.get_step_table(step) * (table @ theta)).sum(axis=1)
    return values[logs.starts].mean()


@given(seeds, st.sampled_from([0, 1e-3, 1]), st.booleans(), st.sampled_from([0, 0.3]))
def test_linear_qmmr_equals_linear_fqe(driver, seed, ridge, singular, terminal_fraction):
    mdp = driver.build_garnet(terminal_fraction=terminal_fraction, seed=seed)
    logs, target = driver.sample_logs(mdp, 200, seed, horizon=4, gamma=0.9)
    table = np.random.default_rng(seed).normal(size=(mdp.state_count, 3, 4))
    if singular:
        table[..., 3] = table[..., 0] - table[..., 1]
    problem = driver.build_file_problem(
        logs, target, lambda s, a, h: table[s, a], horizon=4, gamma=0.9
    )
    expected = run_reference_fqe(logs, target, table, 4, 0.9, ridge)
    for name in ("qmmr", "fqe"):
        result = driver.run(problem, name, model="linear", ridge=ridge)
        assert result["estimate"] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("model", ["auto", "tabular"])
def test_the_written_weights_give_the_estimate_and_the_coverage(driver, model):
    problem = driver.build_problem(driver.build_garnet(terminal_fraction=0.2), gamma=0.9, horizon=5)
    logs, result = (
        problem.source.logs(problem.objective, 300, 0),
        driver.run(problem, "qmmr", 300, model=model),
    )
    table = result["weights_table"]
    assert np.array_equal(table["episode"], logs.episode)
    total = (0.9 ** table["step"] * table["weight"]) @ logs.reward / 300
    assert result["estimate"] == pytest.approx(total, abs=1e-12)
    norms = np.sqrt(np.bincount(table["step"], table["weight"] ** 2) / 300)
    if model == "auto":
        assert result["pooled"] == 1 and abs(result["error"]) < result["bound"]
    else:
        np.testing.assert_allclose(result["coverage_table"]["coverage"], norms)
    assert "weights_table" not in driver.run(problem, "qmmr", 300, save_weights=False)


def test_pooled_and_stationary_weights_give_their_estimates(driver):
    logs, target = driver.sample_logs(driver.build_garnet(bernoulli=True), 200, target="random")
    pooled = driver.run(driver.build_file_problem(logs, target), "qmmr", pool=True)
    assert pooled["weights_table"]["weight"] @ logs.reward / 200 == pytest.approx(
        pooled["estimate"]
    )
    result = driver.run(driver.build_file_problem(logs, target, gamma=0.8), "qmmr")
    mean = np.mean(result["weights_table"]["weight"] * logs.reward)
    assert mean / 0.2 == pytest.approx(result["estimate"])
    assert "bound" not in pooled and "bound" not in result


def test_tabular_coverage_tends_to_the_ratio_of_the_two_distributions(driver):
    problem = driver.build_problem(driver.build_garnet())
    result = driver.run(problem, "qmmr", 100_000)
    exact = problem.source.describe(problem.objective)["coverage_by_step"]
    np.testing.assert_allclose(result["coverage_table"]["coverage"], exact, rtol=0.02)
    assert "weights_table" not in result and "save_weights" in result["notes"]


def test_kernel_weights_are_those_of_the_full_kernel_matrix(driver):
    rng, n, ridge = np.random.default_rng(0), 30, 1e-2
    state, action = rng.normal(size=(n, 4)), rng.integers(2, size=n)
    logs = Logs(
        np.arange(n + 1), state, action, rng.normal(size=n), state, np.ones(n, bool), None, 2
    )
    target = FunctionPolicy(lambda s, *_: np.where(s[:, :1] > 0, [0.9, 0.1], [0.3, 0.7]), 2)
    z = (state - state.mean(axis=0)) / state.std(axis=0) / 2
    k = 1 + z @ z.T + np.exp(-((z[:, None] - z) ** 2).sum(axis=-1) / 2)
    for column in 2 * z.T:
        knots = np.quantile(column, np.linspace(0.02, 0.98, 5), method="nearest")
        across, among = (np.exp(-((x[:, None] - knots) ** 2) / 2) for x in (column, knots))
        k += across @ np.linalg.solve(among, across.T) / 4
    probabilities = target.probabilities(state, 0, True)
    gram, crossed = k * (action[:, None] == action), k * probabilities[:, action].T
    weights = np.linalg.solve(gram + n * ridge * np.eye(n), crossed.sum(axis=1))
    problem = driver.build_file_problem(logs, target)
    result = driver.run(problem, "qmmr", model="kernel", ridge=ridge, radius=3.0)
    np.testing.assert_allclose(result["weights_table"]["weight"], weights, atol=1e-9)
    square = weights @ gram @ weights - 2 * weights @ crossed.sum(axis=1)
    square += (k * (probabilities @ probabilities.T)).sum()
    assert result["mismatch_table"]["mismatch"][0] == pytest.approx(3 * np.sqrt(square) / n)
    unbounded = driver.run(problem, "qmmr", model="kernel")
    assert "bound" not in unbounded and "algo.radius" in unbounded["notes"]


@given(seeds, st.sampled_from(["tabular", "linear", "kernel"]))
def test_the_error_decomposes_into_start_noise_and_mismatch(driver, seed, model):
    problem = driver.build_problem(
        driver.build_garnet(bernoulli=True, seed=seed), basis="realizable"
    )
    source, n = problem.source, 40
    logs, (q, v) = source.logs(problem.objective, n, seed), source.solution
    result = driver.run(
        driver.build_file_problem(logs, source.target, source.features), "qmmr", model=model
    )
    weights = result["weights_table"]["weight"]
    before = np.where(logs.step, np.roll(weights, 1), 1.0)
    logged_q = q[logs.step, logs.state, logs.action]
    noise = weights @ (logs.reward + v[logs.step + 1, logs.next_state] - logged_q) / n
    mismatch = np.bincount(logs.step, weights * logged_q - before * v[logs.step, logs.state]) / n
    start = v[0, logs.starts].mean() - problem.truth
    assert result["estimate"] - problem.truth == pytest.approx(
        start + noise + mismatch.sum(), abs=1e-12
    )
    if model != "kernel":
        assert (np.abs(mismatch) <= result["mismatch_table"]["mismatch"] + 1e-9).all()


def test_a_step_weights_ignore_rewards_and_later_steps(driver):
    problem = driver.build_problem(driver.build_garnet())
    logs, source = problem.source.logs(problem.objective, 100, 0), problem.source
    late = logs.step >= 3
    altered = replace(logs, reward=logs.reward[::-1], action=np.where(late, 0, logs.action))
    step_weights = [
        [*compute_qmmr_weights(StageRegressions(data, make_stages(data, ModelParams())))]
        for data in (Data(item, source.target, 5, 1.0, source) for item in (logs, altered))
    ]
    assert np.array_equal(step_weights[0][:3], step_weights[1][:3])
    assert not np.array_equal(step_weights[0][3], step_weights[1][3])


@pytest.mark.parametrize("pool", [False, True])
def test_qmmr_and_fqe_have_the_same_interval(driver, pool):
    problem = driver.build_problem(driver.build_garnet(2, 0.2), horizon=4, gamma=0.9)
    qmmr, fqe = (driver.run(problem, name, 100, pool=pool) for name in ("qmmr", "fqe"))
    for metric in ("estimate", "ci_low", "ci_high", "uncovered", "misfit"):
        assert qmmr[metric] == pytest.approx(fqe[metric], abs=1e-12)


def test_the_bounds_have_their_closed_forms(driver):
    problem, n = driver.build_problem(driver.build_garnet(bernoulli=True), basis="realizable"), 1000
    hoeffding = driver.run(problem, "qmmr", n, inequality="hoeffding")
    widths = np.array([5, 5, 4, 3, 2, 1])
    scaled = widths * np.append(1, hoeffding["coverage_table"]["coverage"])
    assert hoeffding["bound"] == pytest.approx(np.sqrt(np.log(12 / 0.05) / (2 * n)) * scaled.sum())
    prior = (widths**2).sum() / (16 * n)
    total = (scaled**2).sum() / (4 * n) + prior
    expected = np.sqrt(total * np.log(total / (prior * 0.05**2)))
    assert driver.run(problem, "qmmr", n)["bound"] == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 100, -100])
def test_the_bound_holds_with_unseen_pairs_at_any_reward_level(driver, shift):
    problem = driver.build_problem(driver.build_garnet(shift))
    result = driver.run_seeds(problem, "qmmr", 40, 40, pool=False)
    assert result["uncovered"].mean() > 0.3
    assert (np.abs(result["error"]) <= result["bound"]).all()
    assert result["bound"].max() < 10


@pytest.mark.parametrize("model", ["linear", "tabular"])
def test_the_no_regret_solver_meets_its_guarantee(driver, model):
    problem = driver.build_problem(
        driver.build_garnet(bernoulli=True), horizon=2, basis="realizable"
    )
    exact, errors = driver.run(problem, "qmmr", 500, model=model)["estimate"], []
    for rounds in (50, 3200):
        result = driver.run(problem, "qmmr", 500, model=model, solver="no_regret", rounds=rounds)
        assert (result["mismatch_table"]["mismatch"] <= result["mismatch_table"]["guarantee"]).all()
        assert result["ci_low"] <= min(exact, result["estimate"])
        errors.append(abs(result["estimate"] - exact))
    assert errors[1] < min(errors[0] / 2, 0.03)


BOX = """
import numpy as np
BOUND = 1.0
def best_response(state, action, coefficient, step):
    pair = 3 * state + action
    return {scale} * np.sign(np.bincount(pair, coefficient))[pair]
"""


def test_a_user_class_of_bounded_tables_equals_the_built_in_one(driver, tmp_path):
    (path := tmp_path / "box.py").write_text(BOX.format(scale=1))
    problem = driver.build_problem(driver.build_garnet(bernoulli=True), horizon=1)
    built_in = driver.run(problem, "qmmr", 101, solver="no_regret", rounds=200)
    user_result = driver.run(problem, "qmmr", 101, solver="no_regret", rounds=200, critic=path)
    for metric in ("estimate", "bound"):
        assert user_result[metric] == pytest.approx(built_in[metric], abs=1e-9)
    path.write_text(BOX.format(scale=2))
    with pytest.raises(InputError, match="BOUND = 1"):
        driver.run(problem, "qmmr", 101, solver="no_regret", critic=path)
    path.write_text("BOUND = 1")
    with pytest.raises(InputError, match="must define"):
        driver.build_task(problem, "qmmr", solver="no_regret", critic=path)
