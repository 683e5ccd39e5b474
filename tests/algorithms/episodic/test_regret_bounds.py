import math

import numpy as np
import pytest
import yaml

from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import min_gap, random_mdp
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog


def test_quantities_of_the_small_instance(make_task):
    description = FAMILY.describe(make_task("ucb_hoeffding"))
    assert description["min_gap"] == pytest.approx(0.016375, abs=1e-6)
    assert description["max_variance"] == pytest.approx(0.089103, abs=1e-6)
    assert description["optimal_value"] == pytest.approx(
        np.mean([3.26633, 2.91673, 3.65459]), abs=1e-5
    )
    assert (description["z_opt"], description["z_mul"]) == (15, 0)
    assert yaml.safe_load(yaml.safe_dump(description)) == description


def test_bounds_on_a_bandit_with_a_tie(make_task):
    bandit = from_arrays(np.ones((1, 3, 1)), [[5, 5, 1]])  # one gap: 1 in the learner's units
    task = make_task("q_early_settled", bandit, 100, options={"horizon": 2}, beta=0.5)
    description = FAMILY.describe(task)
    assert [description[key] for key in ("min_gap", "max_variance", "z_opt", "z_mul")] == [
        4,
        0,
        4,
        4,
    ]
    bounds, log = description["bounds_up_to_constants"], math.log(600)
    leading = 0.25 * 2 * 8 * 3 * log
    expected = {
        "q_early_settled": leading + 128 * 3 * log**2 / 0.5,
        "ucb_advantage": leading + 256 * 3 * log * math.log(200) / 0.25,
        "ucb_hoeffding": 32 * log * (2 + 4) + 24,
        "ulcb_hoeffding": 32 * log * (2 + 4) + 24,
        "amb": 32 * math.log(100) * (2 + 4 + 3),
        "strong_euler": 16 * 3 * 2 * math.log(6) * math.log(200),
        "ucbvi": 2 * log * math.sqrt(300) + 12 * log**2 + 2 * math.sqrt(200 * log),
    }
    assert bounds["regret"] == pytest.approx({name: 4 * bound for name, bound in expected.items()})
    assert list(bounds["regret_lower"].values()) == pytest.approx(
        np.array([24, 16]) * math.log(100)
    )
    switches = 8 * math.log(26) + 4 * math.log(1 + 16 * math.sqrt(1.5) * math.log(12_000) / 0.5)
    assert bounds["ucb_advantage_local_switches"] == pytest.approx(
        {"worst_case": 12 * math.log(200), "gap_dependent": switches}
    )


@pytest.mark.parametrize("keys", ["", "env=min_gap env.gap=0.1", "env=min_gap env.gap=1e-6"])
def test_no_upper_bound_is_below_a_lower_bound_on_a_deterministic_model(run_cli, keys):
    output = run_cli(f"bellmark describe algo=strong_euler {keys} env.deterministic=true").out
    bounds = yaml.safe_load(output)["bounds_up_to_constants"]
    assert min(bounds["regret"].values()) > max(bounds["regret_lower"].values())


def test_a_worst_case_lower_bound_is_omitted_where_it_does_not_apply(make_task):
    # One of 50 arms is nearly optimal. The worst case has all of them that close.
    bandit = from_arrays(np.ones((1, 50, 1)), [[1, 0.999] + [0] * 48])
    task = make_task("amb", bandit, 100, options={"horizon": 1})
    bounds = FAMILY.describe(task)["bounds_up_to_constants"]
    assert bounds["regret"]["amb"] == pytest.approx((1000 + 48 + 50) * math.log(100))
    assert list(bounds["regret_lower_omitted"]) == ["hsa_log_k_over_min_gap"]
    assert bounds["regret_lower"] == {"z_mul_log_k_over_min_gap": 0}


def test_no_gap_when_every_action_is_optimal(make_task):
    description = FAMILY.describe(make_task("amb", random_mdp.build(random_mdp.Params(actions=1))))
    assert description["min_gap"] is None
    assert description["bounds_up_to_constants"]["regret"] == {}


def test_deterministic_models_have_no_variance(make_task):
    mdp = min_gap.build(min_gap.Params(gap=0.03, horizon=4, deterministic=True))
    description = FAMILY.describe(make_task("amb", mdp))
    assert (description["max_variance"], description["min_gap"]) == (0, pytest.approx(0.03))


def test_model_free_memory_is_linear_in_states_and_model_based_is_not(make_task):
    models = [random_mdp.build(random_mdp.Params(states, horizon=2)) for states in (30, 300)]
    small, large = (FAMILY.describe(make_task("amb", mdp))["memory_bytes"] for mdp in models)
    assert large["ucb_advantage"] / small["ucb_advantage"] == pytest.approx(10, rel=0.05)
    assert large["ucbvi"] / small["ucbvi"] > 80
    families = {
        name: catalog.load_entry("algo", name)["family"] for name in catalog.list_options("algo")
    }
    assert set(small) == {name for name, family in families.items() if family == "episodic"}


def test_invalid_horizons_are_rejected(make_task):
    with pytest.raises(InputError, match=r"set env\.horizon=5"):
        make_task("amb", options={"horizon": 4})
    with pytest.raises(InputError, match=r"lower env\.horizon"):
        make_task("amb", random_mdp.build(random_mdp.Params()), options={"horizon": 10**12})
