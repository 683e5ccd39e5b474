import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.offline import weighted_fqe
from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.discounted import TransitionDesigns
from bellmark.algorithms.offline.solvers.fixed_point_iteration import compute_spectral_radius
from bellmark.algorithms.offline.solvers.occupancy_ratio import ForeSolver
from bellmark.envs import baird, linear_gaussian
from bellmark.envs.logs import Logs
from bellmark.envs.mdp.markov_chains import compute_occupancy
from bellmark.envs.policies import TablePolicy


@pytest.fixture(scope="module")
def chain(driver):
    return driver.build_problem(baird.build(baird.Params(stratified=True)))


def make_fore_solver(problem, logs, **params):
    data = Data(logs, problem.source.target, *problem.objective, problem.source)
    return ForeSolver(TransitionDesigns(data, ModelParams(**params), ratios=True), data.gamma)


@pytest.mark.parametrize(
    ("name", "params", "multiplier", "digits"),
    [
        ("fqe", {}, 2.103, 3),
        ("weighted_fqe", {"weights": "exact"}, 0.801, 3),
        ("weighted_fqe", {}, 0.801, 3),
        ("fore", {"accelerate": False}, 0.1425, 4),
        ("fqe", {"model": "tabular"}, 0.95, 6),
    ],
)
def test_the_published_multipliers_are_reported_and_observed(
    driver, chain, name, params, multiplier, digits
):
    result = driver.run(chain, name, trace=True, **params)
    assert round(result["spectral_radius"], digits) == multiplier
    trace = result["trace_table"]
    errors = trace["ratio_error"] if name == "fore" else np.sqrt(trace["q_error"])
    assert errors[8] / errors[7] == pytest.approx(multiplier, abs=1e-3)
    assert result["converged"] == (multiplier < 1)
    if multiplier < 1:
        assert result["estimate"] == pytest.approx(0.1, abs=1e-8)


def test_divergence_and_a_short_budget_give_reasons_and_no_estimate(driver, chain):
    diverged, cut = driver.run(chain, "fqe"), driver.run(chain, "weighted_fqe", iterations=30)
    assert np.isnan([diverged["estimate"], diverged["ci_low"], cut["estimate"]]).all()
    assert "spectral radius" in diverged["notes"] and "algo.iterations" in cut["notes"]
    assert cut["last_iterate"] == pytest.approx(0.1 * (1 - cut["spectral_radius"] ** 30))
    short = driver.run(chain, "fore", iterations=2, accelerate=False)
    assert np.isnan(short["estimate"]) and "did not converge" in short["notes"]
    assert driver.run(chain, "qmmr")["estimate"] == pytest.approx(0.1)


def test_fore_finds_the_published_ratio_and_coefficient(chain):
    logs = chain.source.logs(chain.objective, 400, 0)
    ratio = make_fore_solver(chain, logs).solve().values
    upper, lower = ratio[logs.state == 0][0], ratio[logs.state == 1][0]
    assert (upper, lower) == pytest.approx((1920 / 8683, 7220 / 457), rel=1e-9)
    assert np.log(lower / upper) / 0.9 == pytest.approx(4.7432986, abs=1e-7)


def test_fore_gives_no_number_if_the_lower_state_was_never_logged(driver, chain):
    zeros = np.zeros(20, int)
    columns = (zeros, zeros, np.full(20, -0.8), zeros + 1, np.zeros(20, bool))
    logs = Logs(np.arange(21), *columns, 2, 1)
    problem = driver.build_file_problem(
        logs, chain.source.target, chain.source.features, gamma=0.95
    )
    result = driver.run(problem, "fore", model="linear")
    assert np.isnan(result["estimate"]) or result["uncovered"] > 0.9


@pytest.mark.parametrize("terminal_fraction", [0, 0.3])
@pytest.mark.parametrize("one_hot", [False, True])
def test_tabular_fore_is_the_empirical_model_ratio(driver, terminal_fraction, one_hot):
    mdp, gamma = driver.build_garnet(terminal_fraction=terminal_fraction, states=4, actions=2), 0.9
    logs, target = driver.sample_logs(mdp, 300, gamma=gamma, length=6)
    pair, policy = 2 * logs.state + logs.action, target.get_step_table(0)[:4]
    transitions, counts = np.zeros((8, 4)), np.bincount(pair)
    np.add.at(transitions, (pair[~logs.terminal], logs.next_state[~logs.terminal]), 1)
    kernel = ((transitions / counts[:, None])[:, :, None] * policy).reshape(8, 8)
    start = (np.bincount(logs.starts)[:, None] / 300 * policy).ravel()
    visits = np.linalg.solve(np.eye(8) - gamma * kernel.T, start)
    exact = ((1 - gamma) * visits / (counts / logs.row_count))[pair]

    features = (lambda s, a, h: np.eye(10)[2 * s + a][:, :8]) if one_hot else None
    problem = driver.build_file_problem(logs, target, features, gamma=gamma, reward_range=(0, 1))
    model = "linear" if one_hot else "tabular"
    ratio = make_fore_solver(problem, logs, model=model).solve(tolerance=1e-13)
    np.testing.assert_allclose(ratio.values, exact, atol=1e-11)
    assert (ratio.values.mean() < 0.9) == bool(terminal_fraction)
    value = visits @ (np.bincount(pair, logs.reward) / counts)
    for name in ("fore", "fqe", "weighted_fqe", "qmmr"):
        assert driver.run(problem, name, model=model)["estimate"] == pytest.approx(value, abs=1e-8)
    assert driver.run(problem, "model_based")["estimate"] == pytest.approx(value, abs=1e-12)


def test_each_fore_iteration_shrinks_the_kl_divergence_by_gamma(driver):
    logs, target = driver.sample_logs(driver.build_garnet(), 300, gamma=0.8, length=5)
    path = [np.ones(logs.row_count)]
    exact = (
        make_fore_solver(driver.build_file_problem(logs, target, gamma=0.8), logs)
        .solve(callback=path.append)
        .values
    )
    divergences = np.array([np.mean(ratio * np.log(ratio / exact)) for ratio in path[:8]])
    assert (divergences[1:] <= 0.8 * divergences[:-1]).all() and divergences[-1] > 0


def test_a_slow_chain_is_iterated_to_its_end(driver):
    state = np.repeat(np.arange(20), 2)
    columns = (state, 0 * state, (state == 19) * 1.0, np.minimum(state + 1, 19), np.zeros(40, bool))
    logs = Logs(np.arange(41), *columns, 20, 1, start_state=np.zeros(1, int))
    problem = driver.build_file_problem(logs, TablePolicy(np.ones((20, 1))), gamma=0.999)
    for name in ("fqe", "fore", "weighted_fqe"):
        assert driver.run(problem, name)["estimate"] == pytest.approx(0.999**19 / 0.001, rel=1e-8)


@given(st.integers(0, 1000), st.floats(0.3, 1))
def test_the_kernel_norm_under_the_occupancy_is_at_most_the_stated_one(driver, seed, b):
    mdp = driver.build_garnet(seed=seed, states=5, actions=2, successors=5)
    policy = np.random.default_rng(seed).dirichlet([1, 1], 5)
    root = np.sqrt(compute_occupancy(mdp, policy, b).ravel())
    kernel = (mdp.kernels[0].toarray()[:, :, None] * policy).reshape(10, 10)
    assert np.linalg.norm(root[:, None] * kernel / root, 2) <= 1 / np.sqrt(b) + 1e-6


def test_tempering_gives_the_multipliers_of_the_split_chain(driver):
    params = baird.Params(copies=10, lower_mass=0.2, stratified=True)
    problem = driver.build_problem(baird.build(params))
    for power, multiplier, fraction in [(0, 1.098, 1), (0.5, 0.893, 0.50), (1, 0.801, 0.016)]:
        result = driver.run(
            problem, "weighted_fqe", 300_000, weights="exact", temper=power, iterations=1
        )
        assert result["spectral_radius"] == pytest.approx(multiplier, abs=3e-3)
        assert result["weight_ess"] == pytest.approx(fraction, rel=0.04)


def test_stationary_weights_give_the_multiplier_of_the_stationary_distribution(driver, chain):
    distribution, phi = np.array([0.2, 0.95]), np.array([0.1, 1])
    expected = 0.95 * (distribution * phi) @ [0.955, 0.82] / (distribution @ phi**2)
    result = driver.run(chain, "weighted_fqe", weights="exact", occupancy=1.0)
    assert result["spectral_radius"] == pytest.approx(expected, abs=1e-6)


def test_stabilisers_reach_their_targets():
    ratio = np.random.default_rng(0).lognormal(0, 2, 1000)
    mixed = weighted_fqe.stabilise_weights(ratio, weighted_fqe.Params(min_ess=0.4))
    assert (mixed.mean(), 1 / np.mean(mixed**2)) == pytest.approx((1, 0.4))
    clipped = np.minimum(ratio, 3 * ratio.mean())
    result = weighted_fqe.stabilise_weights(ratio, weighted_fqe.Params(clip=3))
    np.testing.assert_allclose(result, clipped / clipped.mean())


def test_cross_fitting_weighs_each_fold_by_the_other_ratio(chain):
    logs = chain.source.logs(chain.objective, 401, 1)
    data = Data(logs, chain.source.target, None, 0.95, chain.source)
    crossed = weighted_fqe.fit_ratio(data, weighted_fqe.Params(folds=2), 0.95).values
    odd = logs.select(np.arange(1, 401, 2))
    lower = make_fore_solver(chain, odd).solve().values[odd.state == 1][0]
    np.testing.assert_allclose(crossed[::2][logs.state[::2] == 1], lower)
    assert not np.allclose(crossed[1::2][logs.state[1::2] == 1], lower)


@pytest.mark.parametrize(("shift", "plain"), [(0, 0.016), (1.5, 0.60), (2.06, 3007)])
def test_the_linear_gaussian_errors(driver, shift, plain):
    problem = driver.build_problem(
        linear_gaussian.build(linear_gaussian.Params(shift=shift, degree=1))
    )
    settings = {"ridge": 1e-3, "iterations": 35}
    unweighted = driver.run_seeds(problem, "fqe", 4000, 15, **settings)["q_error"]
    weighted = driver.run_seeds(problem, "weighted_fqe", 4000, 15, weights="exact", **settings)[
        "q_error"
    ]
    assert np.median(unweighted) == pytest.approx(plain, rel=0.3)
    assert np.median(weighted) == pytest.approx(0.06, rel=0.3)


def test_a_large_matrix_radius_is_estimated_closely():
    matrix = scipy.sparse.random_array((400, 400), density=0.02, rng=np.random.default_rng(0))
    exact = np.abs(np.linalg.eigvals(matrix.toarray())).max()
    assert compute_spectral_radius(matrix.tocsr()) == pytest.approx(exact, rel=1e-6)
    assert compute_spectral_radius(scipy.sparse.eye_array(400, k=1).tocsr()) == 0
