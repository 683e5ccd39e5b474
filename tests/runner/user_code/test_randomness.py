"""Random numbers that do not come from the run's seed are reproducible, or raise an error."""

import numpy as np
import pytest

import bellmark

HEADER = "import random\nimport numpy as np\nRNG = np.random.default_rng()\nFAMILY ="


@pytest.mark.parametrize("draw", ["np.random.rand()", "random.random()", "get_noise()"])
def test_a_global_generator_in_a_compiled_hook_is_rejected(
    run_cli, working_directory, replace_text, draw
):
    run_cli("bellmark new episodic mine.py")
    (working_directory / "noise.py").write_text(
        "from numba import njit\nfrom numpy.random import normal\n"
        "get_noise = njit(lambda: normal())"
    )
    replace_text("mine.py", "FAMILY =", f"from noise import get_noise\n{HEADER}")
    replace_text("mine.py", "bonus = optimism", f"bonus = {draw} * optimism")
    line = (working_directory / "mine.py").read_text().partition("bonus = ")[0].count("\n") + 1
    location = "noise.py, line 3" if draw == "get_noise()" else f"mine.py, line {line}"
    error = run_cli("run algo=mine.py K=10 seeds=1 figures=false", code=1).err
    assert f"{location}: np.random and random ignore the run's seed" in error


@pytest.mark.parametrize(
    "draw",
    [
        "np.random.rand()",
        "random.random()",
        "np.random.default_rng().random()",
        "random.Random().random()",
        "RNG.random()",
    ],
)
def test_an_estimators_draws_depend_on_the_seed_alone(constant_estimator_path, replace_text, draw):
    replace_text(constant_estimator_path, "FAMILY =", HEADER)
    replace_text(constant_estimator_path, "value = params.level", f"value = {draw}")

    def get_estimates(**keys):
        rows = bellmark.run(algo="constant.py", episodes=5, **keys)
        return rows.query("metric == 'estimate'")["value"].tolist()

    estimates = get_estimates(seeds=3)
    assert len(set(estimates)) == 3
    assert get_estimates(seed=1, seeds=2) == estimates[1:]


def test_a_global_generator_in_a_pac_hook_is_rejected(run_cli, replace_text):
    run_cli("bellmark new pac mine.py")
    replace_text("mine.py", "+= reward +", "+= np.random.rand() + reward +")
    assert "ignore the run's seed" in run_cli("run algo=mine.py T=10 seeds=1", code=1).err


def test_draws_in_start_depend_on_the_seed_alone(run_cli, replace_text):
    run_cli("bellmark new episodic mine.py")
    replace_text("mine.py", "Learner(params.optimism,", "Learner(np.random.rand(),")

    def get_regrets(**keys):
        rows = bellmark.run("env=random_mdp", algo="mine.py", K=500, **keys)
        return rows.query("metric == 'regret' and step == 500")["value"].tolist()

    assert get_regrets(seeds=3)[1:] == get_regrets(seed=1, seeds=2)


def test_draws_in_a_start_that_gets_no_seed_are_rejected(run_cli, replace_text):
    run_cli("bellmark new federated mine.py")
    replace_text("mine.py", "np.zeros(dimension))", "np.random.rand(dimension))")
    assert "start draws random numbers" in run_cli("run algo=mine.py T=10 seeds=1", code=1).err


@pytest.mark.parametrize(
    ("header", "generator", "expected"),
    [
        ("np.random.seed(3)", "np.random", np.random.RandomState(3).random()),
        ("rng = np.random.default_rng(3)", "rng", np.random.default_rng(3).random()),
    ],
)
def test_a_seed_in_an_environment_file_applies_to_every_build(
    working_directory, header, generator, expected
):
    (working_directory / "bandit.py").write_text(
        f"import numpy as np\nimport bellmark\n{header}\n\ndef build(params):\n"
        f"    return bellmark.from_arrays(np.ones((1, 2, 1)), [[0, {generator}.random()]])\n"
    )
    rows = bellmark.run("env.horizon=1,2,3", algo="ucb_hoeffding", env="bandit.py", K=1, seeds=1)
    # The first episode plays action 0 at every step.
    regrets = rows.query("metric == 'regret'")["value"]
    assert sorted(regrets) == pytest.approx([expected, 2 * expected, 3 * expected])


def test_a_run_restores_the_callers_generator_state(constant_estimator_path, replace_text):
    replace_text(constant_estimator_path, "FAMILY =", HEADER)
    replace_text(constant_estimator_path, "value = params.level", "value = np.random.rand()")
    np.random.seed(5)  # noqa: NPY002
    bellmark.run(algo="constant.py", episodes=5, seeds=1)
    assert np.random.rand() == np.random.RandomState(5).rand()  # noqa: NPY002
