"""The seeded study of the default 95% intervals. The tabular estimators share one interval."""

from dataclasses import replace

import numpy as np
import pytest

from bellmark.envs import baird, linear_gaussian

SEEDS = 200
CASES = {
    "well covered": ({"bernoulli": True}, {}, 1000),
    "unseen pairs": ({"bernoulli": True}, {}, 100),
    "unseen pairs, rewards shifted by 100": ({"shift": 100}, {}, 100),
    "termination, rewards shifted by 100": ({"shift": 100, "terminal_fraction": 0.25}, {}, 200),
    "one outcome, deterministic target": (
        {"terminal_fraction": 0.25, "outcome": True},
        {"explore": 0.0},
        200,
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["fqe", "is", "pdis", "wis", "wpdis", "dr", "mis"])
def test_intervals_have_nominal_coverage_over_a_horizon(driver, case, name):
    model, options, episodes = CASES[case]
    problem = driver.build_problem(driver.build_garnet(**model), **options)
    params = {"pool": False} if name == "fqe" else {}
    result = driver.run_seeds(problem, name, episodes, SEEDS, **params)
    assert np.mean(result["covered"]) >= 0.92
    if name == "fqe":
        assert (result["uncovered"].mean() > 0.01) == (case != "well covered")


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in ("fqe", "wis", "dr")), ("fqe", {"gamma": 0.5})]
)
def test_intervals_have_nominal_coverage_when_a_reward_is_rare(driver, name, options):
    mdp = driver.build_garnet(bernoulli=True, states=3)
    problem = driver.build_problem(replace(mdp, entry_reward=mdp.entry_reward / 250), **options)
    assert driver.run_seeds(problem, name, 300, 100)["covered"].mean() >= 0.92


@pytest.mark.parametrize(
    ("options", "episodes"), [({"basis": "realizable"}, 500), ({"gamma": 0.9, "length": 5}, 500)]
)
def test_intervals_are_no_wider_than_they_need_be(driver, options, episodes):
    problem = driver.build_problem(driver.build_garnet(bernoulli=True), **options)
    result = driver.run_seeds(problem, "qmmr", episodes, SEEDS)
    assert result["covered"].mean() >= 0.92
    width = np.mean(result["ci_high"] - result["ci_low"])
    assert width == pytest.approx(2 * 1.96 * result["error"].std(), rel=0.2)


@pytest.mark.parametrize(("episodes", "length"), [(30, 5), (2, 500)])
def test_discounted_intervals_have_nominal_coverage_on_few_episodes(driver, episodes, length):
    problem = driver.build_problem(driver.build_garnet(100), gamma=0.9, length=length)
    assert driver.run_seeds(problem, "model_based", episodes, SEEDS)["covered"].mean() >= 0.92


@pytest.mark.parametrize("name", ["weighted_fqe", "fore"])
def test_intervals_have_nominal_coverage_with_a_fitted_ratio(driver, name):
    noisy_chain = baird.build(baird.Params(noise=0.5))
    for model in (noisy_chain, linear_gaussian.build(linear_gaussian.Params())):
        assert (
            driver.run_seeds(driver.build_problem(model), name, 1000, 100)["covered"].mean() >= 0.92
        )


@pytest.mark.parametrize("terminal_fraction", [0.0, 0.15])
def test_a_discount_near_one_does_not_inflate_the_interval(driver, terminal_fraction):
    problem = driver.build_problem(
        driver.build_garnet(terminal_fraction=terminal_fraction), gamma=0.9999, length=20
    )
    result = driver.run_seeds(problem, "model_based", 200, 100)
    assert result["covered"].mean() >= 0.92
    assert np.median(result["ci_high"] - result["ci_low"]) < 1.5 * 2 * 1.96 * result["error"].std()
