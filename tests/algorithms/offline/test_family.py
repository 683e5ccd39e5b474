from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from bellmark.algorithms.offline.engine.requirements import check_requirements
from bellmark.algorithms.offline.family import FAMILY
from bellmark.algorithms.offline.protocol import Estimate, Needs
from bellmark.envs import baird, mnar_continuous
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.support.errors import InputError

ESTIMATORS = [
    *("qmmr", "fqe", "weighted_fqe", "fore", "model_based"),
    *("is", "pdis", "wis", "wpdis", "dr", "mis"),
]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_gives_an_interval_and_an_ess_without_modifying_the_log(driver, name):
    problem = driver.build_problem(driver.build_garnet(-3, 0.2))
    logs = problem.source.logs(problem.objective, 5000, 0)
    for column in (logs.state, logs.action, logs.reward, logs.next_state, logs.propensity):
        column.flags.writeable = False
    result = driver.run(driver.build_file_problem(logs, problem.source.target), name)
    assert result["ci_low"] < min(result["estimate"], problem.truth)
    assert max(result["estimate"], problem.truth) < result["ci_high"] < result["ci_low"] + 4
    assert 1 < result["ess"] < 5000 and "truth" not in result


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("options", [{"horizon": 1}, {"gamma": 0.0}, {"horizon": 3, "gamma": 0.0}])
def test_a_single_state_with_one_reward(driver, name, options):
    result = driver.run(driver.build_problem(from_arrays([[[1.0]]], [[-2.0]]), **options), name, 2)
    assert [result[key] for key in ("estimate", "ci_low", "ci_high")] == pytest.approx([-2] * 3)


def test_a_sweep_over_estimators_simulates_each_log_once(driver, monkeypatch):
    problem, calls = driver.build_problem(driver.build_garnet()), []
    simulate = problem.source.logs
    monkeypatch.setattr(problem.source, "logs", lambda *args: calls.append(args) or simulate(*args))
    for seed in range(6):
        for name in ESTIMATORS:
            FAMILY.run(driver.build_task(problem, name, 20), range(seed, seed + 1), 1)
    assert [seed for *_, seed in calls] == list(range(6))


def test_checkpoints_are_the_estimates_of_log_prefixes(driver):
    problem = driver.build_problem(driver.build_garnet(terminal_fraction=0.2))
    outcome = FAMILY.run(driver.build_task(problem, "qmmr", 400), range(1), 4)
    assert outcome.steps.tolist() == [100, 200, 300, 400]
    expected = [driver.run(problem, "qmmr", size)["estimate"] for size in outcome.steps]
    assert outcome.values[0, :, outcome.metric_names.index("estimate")].tolist() == expected


def test_a_shorter_horizon_cuts_a_file_episodes(driver):
    logs, target = driver.sample_logs(driver.build_garnet(), 50, target="random", mismatch=0.0)
    problem = driver.build_file_problem(logs, target, horizon=2)
    assert not FAMILY.is_stochastic(problem)
    assert driver.run(problem, "is")["estimate"] == pytest.approx(
        logs.reward[logs.step < 2].sum() / 50
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_missing_rewards_are_rejected(driver, name):
    logs, target = driver.sample_logs(driver.build_garnet(), 5)
    logs.reward[3] = np.nan
    with pytest.raises(InputError, match="prox_fqe"):
        driver.build_task(driver.build_file_problem(logs, target), name)


@pytest.mark.parametrize(
    ("changes", "options", "name", "params", "message"),
    [
        ({"propensity": None}, {}, "wpdis", {}, "propensity column"),
        ({}, {"gamma": 0.9}, "pdis", {}, "set env.horizon=5"),
        ({}, {"horizon": 6}, "wis", {}, "No episode is longer than 5"),
        ({}, {"horizon": 6}, "qmmr", {}, "No episode is longer than 5"),
        ({}, {"gamma": 0.9}, "qmmr", {"solver": "no_regret"}, "needs a horizon"),
        ({}, {}, "weighted_fqe", {"weights": "exact"}, "known model"),
        ({}, {"gamma": 0.9}, "weighted_fqe", {"occupancy": 1.0}, "below 1"),
        ({}, {"reward_range": (0.0, 0.1)}, "fqe", {}, "outside env.reward_range"),
        ({}, {"reward_range": (1.0,)}, "fqe", {}, r"expected \[min,max\]"),
    ],
)
def test_invalid_configuration_is_rejected_when_planning(
    driver, changes, options, name, params, message
):
    logs, target = driver.sample_logs(driver.build_garnet(), 5, target="random")
    with pytest.raises(InputError, match=message):
        driver.build_task(
            driver.build_file_problem(replace(logs, **changes), target, **options), name, **params
        )


@pytest.mark.parametrize(
    ("options", "name", "key", "reason"),
    [
        ({}, "fqe", "episodes", "this log is a file"),
        ({}, "fqe", "algo.iterations", "is for a discounted value"),
        ({}, "fore", "algo.accelerate", "is for a discounted value"),
        ({}, "weighted_fqe", "algo.occupancy", "is for a discounted value"),
        ({}, "fqe", "algo.landmarks", "algo.model=kernel"),
        ({}, "qmmr", "algo.radius", "linear or kernel"),
        ({"gamma": 0.9}, "qmmr", "algo.inequality", "needs env.horizon"),
        ({}, "wis", "env.mismatch", "tabular model"),
    ],
)
def test_unused_keys_are_reported_at_their_defaults(driver, options, name, key, reason):
    logs, target = driver.sample_logs(driver.build_garnet(), 5, target="random")
    task = driver.build_task(driver.build_file_problem(logs, target, **options), name)
    assert reason in FAMILY.get_unused_keys(task)[key]


def test_used_keys_are_not_reported(driver):
    problem = driver.build_problem(driver.build_garnet(), gamma=0.9)
    unused_keys = FAMILY.get_unused_keys(driver.build_task(problem, "fqe", model="kernel"))
    assert unused_keys.keys() == {"algo.degree"}
    problem = driver.build_problem(mnar_continuous.build(mnar_continuous.Params(missing=0)))
    unused_keys = FAMILY.get_unused_keys(driver.build_task(problem, "fqe"))
    assert "algo.degree" in unused_keys and "algo.landmarks" not in unused_keys


def test_unused_values_do_not_change_the_estimate(driver):
    logs, target = driver.sample_logs(driver.build_garnet(), 50, target="random")
    expected = driver.run(driver.build_file_problem(logs, target), "weighted_fqe")
    problem = driver.build_file_problem(logs, target, mismatch=0.5)
    result = driver.run(problem, "weighted_fqe", 3, occupancy=1.0, iterations=1, landmarks=2)
    assert (result["estimate"], result["ci_low"]) == (expected["estimate"], expected["ci_low"])


def test_needs_discount_rejects_a_horizon(driver):
    needs = Needs(discount=True)
    check_requirements(needs, driver.build_problem(driver.build_garnet(), gamma=0.9), pooled=False)
    with pytest.raises(InputError, match=r"the horizon is 3 with env\.gamma=0\.9"):
        check_requirements(
            needs, driver.build_problem(driver.build_garnet(), gamma=0.9, horizon=3), pooled=False
        )


def test_needs_simulator_rejects_a_log_file(driver):
    needs = Needs(simulator=True)
    check_requirements(needs, driver.build_problem(driver.build_garnet()), pooled=False)
    with pytest.raises(InputError, match="needs a simulated environment"):
        check_requirements(
            needs,
            driver.build_file_problem(*driver.sample_logs(driver.build_garnet(), 5)),
            pooled=False,
        )


def test_estimate_is_immutable():
    notes = ["first"]
    estimate = Estimate(1.0, 0.0, 2.0, ess=5.0, metrics={"a": 1.0}, notes=notes)
    notes.append("second")
    extended = estimate.extend(metrics={"b": 2.0}, notes=["third"])
    assert (estimate.notes, estimate.metrics) == (("first",), {"a": 1.0})
    assert (extended.notes, extended.metrics) == (("first", "third"), {"a": 1.0, "b": 2.0})
    with pytest.raises(FrozenInstanceError):
        estimate.value = 3.0
    with pytest.raises(TypeError):
        estimate.metrics["a"] = 3.0


def test_unsupported_source_is_rejected(driver):
    chain = baird.build(baird.Params())
    with pytest.raises(InputError, match="single transitions"):
        driver.build_task(driver.build_problem(chain), "is")
    with pytest.raises(
        InputError, match=r"env\.horizon is 3, but env=baird is a discounted problem"
    ):
        driver.build_problem(chain, horizon=3)
    with pytest.raises(InputError, match="depends on the step"):
        driver.build_file_problem(*driver.sample_logs(driver.build_garnet(), 5), gamma=0.9)


def test_a_target_from_a_file_on_a_known_model(driver, tmp_path):
    mdp = from_arrays(np.eye(2)[np.array([[0, 1], [0, 1]])], [[1.0, 3.0], [2.0, -1.0]])
    (path := tmp_path / "target.csv").write_text("state,action,probability\n0,1,1\n1,0,1\n")
    assert driver.build_problem(mdp, policy=path, horizon=3).truth == 8
    path.write_text("state,action,probability\n0,1,1\n")
    with pytest.raises(InputError, match="no probabilities for state '1'"):
        driver.build_problem(mdp, policy=path)


def test_the_template_is_wis_when_nothing_is_clipped(driver):
    problem = driver.build_problem(driver.build_garnet(terminal_fraction=0.2), horizon=4, gamma=0.9)
    expected = driver.run(problem, "wis")["estimate"]
    assert driver.run(problem, "template", clip=1e9)["estimate"] == pytest.approx(expected)
