import math
from fractions import Fraction

import pytest

from bellmark.algorithms.pac import delayed_q, rmax
from bellmark.algorithms.pac.family import FAMILY, EnvOptions
from bellmark.algorithms.pac.shared.delayed_q_bound import Instance, compute_guarantee
from bellmark.envs import chain, lock, random_walk, river_swim
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.support.errors import InputError

LOCK, CHAIN = lock.build(lock.Params()), chain.build(chain.Params())


def test_constants_on_the_lock(harness):
    description = FAMILY.describe(harness.make_task(LOCK, 0.5, delayed_q, epsilon=0.24))
    assert description["optimal_value"] == pytest.approx(0.5)
    assert description["proof"] == {
        **{"S": 3, "A": 2, "Vmax": 2, "sum_D": 5, "eta": 0.06, "eps1": 0.01, "kappa": 1200},
        **{"N": 7206, "m": 279157, "G": 506, "zeta": 282507390, "q": 0.0075, "H": 6},
        **{"M": 75335305066, "escapes_bound": 2 * 279157 * 506, "bad_steps_bound": 452011830396},
    }
    worst_case = description["model_independent"]
    assert (worst_case["sum_D"], worst_case["G"], worst_case["zeta"]) == (
        12,
        1206,
        (2 * 279157 + 1) * 1206,
    )
    window_count = math.ceil((2 * (worst_case["zeta"] + 1) + 2 * math.log(20)) / 0.0075)
    assert worst_case["bad_steps_bound"] == 6 * window_count


def test_constants_on_the_chain(harness):
    description = FAMILY.describe(harness.make_task(CHAIN, 0.8, delayed_q, epsilon=0.5))
    assert description["epsilon_in_reward_units"] == 5
    proof = description["proof"]
    assert proof.pop("sum_D") == pytest.approx(33.6254523, abs=1e-7)
    assert proof.pop("G") == pytest.approx(4045.054277, abs=1e-6)
    assert proof.pop("escapes_bound") == pytest.approx(2 * 2893940 * 4045.054277)
    assert proof == {
        **{"S": 5, "A": 2, "Vmax": 5, "eta": 0.125, "eps1": 1 / 120, "kappa": 6000, "N": 60010},
        **{"m": 2893940, "zeta": 23412292794, "q": 0.00625, "H": 17, "M": 7491933695359},
        "bad_steps_bound": 127362872821103,
    }
    assert FAMILY.describe(harness.make_task(CHAIN, 0.9, delayed_q, epsilon=0.9))["m"] == 15000806


@pytest.mark.parametrize("epsilon", [1e-4, 1e-300])
def test_bounds_beyond_64_bits_are_exact_integers(harness, epsilon):
    task = harness.make_task(CHAIN, 0.99, delayed_q, epsilon=epsilon, steps=10)
    proof = FAMILY.describe(task)["proof"]
    assert proof["bad_steps_bound"] == proof["H"] * proof["M"] > 2**64
    assert harness.run_task(task)[1]["attempts"] == 0


def test_an_integer_horizon_is_not_rounded_up():
    half = Fraction(1, 2)
    instance = Instance(
        state_count=3,
        action_count=2,
        pair_count=6,
        gamma=half,
        vmax=Fraction(2),
        total_excess=Fraction(5),
    )
    for power in range(1, 40):
        assert compute_guarantee(instance, half**power, half).horizon == power + 3


def test_a_discount_of_zero_is_a_bandit(harness):
    task = harness.make_task(from_arrays([[[1], [1]]], [[0.2, 0.9]]), 0, delayed_q, steps=10**6)
    description = FAMILY.describe(task)
    assert description["proof"]["H"] == 1
    assert harness.run_task(task)[1]["bad_steps"] == description["m"]


def test_an_epsilon_of_vmax_leaves_nothing_to_learn(harness):
    task = harness.make_task(LOCK, 0.5, delayed_q, epsilon=2, steps=10**12)
    assert "no step can be bad" in FAMILY.check(task)[0]
    assert FAMILY.describe(task)["proof"]["bad_steps_bound"] == 0
    metrics = harness.run_task(task)[1]
    assert metrics["bad_steps"] == metrics["attempts"] == metrics["final_step"] == 0


def test_epsilon_zero_has_no_bound_and_requires_eps1(harness):
    task = harness.make_task(LOCK, 0.5, delayed_q, epsilon=0)
    assert FAMILY.describe(task)["proof"]["bad_steps_bound"] is None
    with pytest.raises(InputError, match=r"algo\.eps1"):
        FAMILY.check(task)


def test_at_epsilon_zero_a_gap_of_eps1_is_never_detected(harness):
    mdp = from_arrays([[[1], [1]]], [[0.99, 1]])
    task = harness.make_task(mdp, 0, delayed_q, {"eps1": 0.01}, epsilon=0, steps=10**12)
    assert harness.run_task(task)[1]["bad_steps"] == 10**12


def test_at_epsilon_zero_a_zero_reward_model_has_no_bad_step(harness):
    task = harness.make_task(from_arrays([[[1], [1]]], [[0, 0]]), 0.5, delayed_q, epsilon=0)
    assert "V* is 0 everywhere" in " ".join(FAMILY.check(task))
    metrics = harness.run_task(task)[1]
    assert metrics["bad_steps"] == metrics["bad_steps_bound"] == 0


def test_a_budget_below_m_gives_a_warning_with_the_required_steps(harness):
    mdp = river_swim.build(river_swim.Params())
    warnings = " ".join(
        FAMILY.check(harness.make_task(mdp, 0.95, delayed_q, epsilon=0.1, steps=10**9))
    )
    assert "never be updated" in warnings
    assert "at least 2.40e10 steps" in warnings
    result = FAMILY.run(harness.make_task(mdp, 0.95, delayed_q, epsilon=0.1, steps=10), range(1), 1)
    assert "ε = 0.1 is 1000 in the environment's units" in result.warnings[-1][1]
    short_run_warnings, long_run_warnings = (
        " ".join(FAMILY.check(harness.make_task(CHAIN, 0.8, delayed_q, steps=steps)))
        for steps in (10**8, 10**9)
    )
    assert "can take about 6e8 steps" in short_run_warnings
    assert "steps=" not in long_run_warnings


def test_describe_labels_the_states_and_omits_the_terminal_state(harness):
    description = FAMILY.describe(
        harness.make_task(random_walk.build(random_walk.Params(2)), 0.5, delayed_q)
    )
    assert description["states"] == description["proof"]["S"] == 2
    assert description["optimal_values"] == pytest.approx({"0": 0.5, "1": 1})
    assert description["optimal_policy"] == {"0": "right", "1": "right"}


@pytest.mark.parametrize("params", [{"m": 20}, {"eps1": 0.05}])
def test_manual_batch_parameters_void_the_guarantee(harness, params):
    task = harness.make_task(LOCK, 0.5, delayed_q, params, steps=10**9)
    assert "guarantee does not apply" in FAMILY.check(task)[-1]
    assert "bad_steps_bound" not in FAMILY.get_metric_names(task)


def test_sizes_count_only_available_actions(harness):
    transitions = [[[1, 0], [0, 1], [0, 0]], [[0, 0], [0, 0], [0, 1]]]
    mdp = from_arrays(transitions, [[0, 0, 0], [0, 0, 1]])
    proof = FAMILY.describe(harness.make_task(mdp, 0.5, delayed_q, epsilon=0.24))["proof"]
    assert (proof["A"], proof["sum_D"], proof["G"]) == (2, 2, 203)


def test_a_heuristic_is_in_the_users_units(harness):
    proof = FAMILY.describe(harness.make_task(CHAIN, 0.8, delayed_q, {"heuristic": 30.0}))["proof"]
    assert (proof["Vmax"], proof["kappa"]) == (3, 3600)
    assert proof["sum_D"] == pytest.approx(33.6254523 - 10 * 2)


def test_a_heuristic_table_of_the_optimal_values_has_no_bad_step(harness, tmp_path):
    table = tmp_path / "u.csv"
    table.write_text("state,action,value\n0,0,.25\n0,1,.5\n1,0,.25\n1,1,1\n2,0,.25\n2,1,2\n")
    task = harness.make_task(LOCK, 0.5, delayed_q, {"heuristic": table}, epsilon=0.24, steps=10**9)
    assert FAMILY.describe(task)["proof"]["G"] == 6
    assert harness.run_task(task)[1]["bad_steps"] == 0
    oracle = harness.make_task(LOCK, 0.5, delayed_q, {"tightness": 1}, epsilon=0.24)
    assert FAMILY.describe(oracle)["proof"] == FAMILY.describe(task)["proof"]


@pytest.mark.parametrize("algorithm", [delayed_q, rmax])
@pytest.mark.parametrize("heuristic", [27.0, 51.0])
def test_an_inadmissible_heuristic_is_rejected(harness, algorithm, heuristic):
    with pytest.raises(InputError, match=r"not admissible: it gives state \d, action forward"):
        FAMILY.check(harness.make_task(CHAIN, 0.8, algorithm, {"heuristic": heuristic}))


def test_a_discount_of_one_is_rejected():
    with pytest.raises(InputError, match=r"env\.gamma"):
        FAMILY.build_problem(LOCK, EnvOptions(1.0))
