import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.traces.expected import (
    bias_bound,
    expected_operator,
    fixed_point,
    gated_table,
    modulus,
)
from bellmark.envs import garnet, random_walk
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.mdp.solvers import evaluate_discounted, solve_discounted
from bellmark.envs.support.errors import InputError

WALK = random_walk.build(random_walk.Params())
OPTIMAL = solve_discounted(WALK, 0.99).q


def sample_q_table(rng):
    """Values for the walk, with the absorbing state at 0."""
    return np.vstack([rng.normal(size=(19, 2)), [0, -np.inf]])


def compute_sup_distance(left, right):
    return np.abs(left[:19] - right[:19]).max()


@st.composite
def draw_model(draw):
    """P, R, a behaviour policy and a table λ, with some actions not available, and a generator."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    state_count, action_count = draw(st.integers(1, 6)), draw(st.integers(1, 4))
    available = rng.random((state_count, action_count)) < 0.7
    available[np.arange(state_count), rng.integers(action_count, size=state_count)] = True
    kernel = rng.dirichlet(np.ones(state_count), (state_count, action_count)) * available[..., None]
    behaviour = (0.1 + rng.random((state_count, action_count))) * available
    lam = rng.uniform(-0.3, 1.3, (state_count, action_count)).clip(0, 1)
    reward = rng.normal(size=(state_count, action_count))
    return kernel, reward, behaviour / behaviour.sum(axis=1, keepdims=True), lam, rng


@pytest.mark.parametrize(
    ("kappa", "left", "right", "score"),
    [
        (0, 0.895338, 0.913517, 1),
        (0.45, 0.819738, 0.849921, 0.854),
        (0.7, 0.699218, 0.748836, 0.658),
        (0.9, 0.342535, 0.457462, 0.274),
    ],
)
def test_fixed_points_on_the_walk(kappa, left, right, score):
    q = fixed_point(WALK, 0.99, kappa)[:19]
    assert q[9] == pytest.approx([left, right], abs=5e-7)
    error = np.linalg.norm(q - OPTIMAL[:19]) / np.linalg.norm(OPTIMAL[:19])
    assert 1 - error == pytest.approx(score, abs=5e-4)


@pytest.mark.parametrize(
    ("lam", "gate"), [(0.9, 0), (0.9, 0.5), (0.9, 1), (1, 0.45), (1, 1), (0.95, 0.2)]
)
def test_refreshing_the_gate_leads_to_the_fixed_point_of_lam_times_gate(lam, gate):
    q = sample_q_table(np.random.default_rng(0))
    for _ in range(99):
        q = expected_operator(WALK, 0.99, q, gated_table(q, lam, gate))
    assert compute_sup_distance(q, fixed_point(WALK, 0.99, lam * gate)) < 1e-10


@pytest.mark.parametrize(("gate", "beta"), [(0, 0.982), (0.5, 0.970), (1, 0.908)])
def test_modulus_of_a_frozen_gate(gate, beta):
    lam, rng = gated_table(OPTIMAL, 0.9, gate), np.random.default_rng(1)
    bound = modulus(WALK, 0.99, lam)
    assert bound == pytest.approx(beta, abs=5e-4)
    assert bound <= modulus(WALK, 0.99, 0.9 * gate)  # Peng's, with the same fixed point
    q = sample_q_table(rng)
    shifted = q + (np.arange(20) < 19)[:, None]
    images = [expected_operator(WALK, 0.99, table, lam) for table in (q, shifted)]
    assert 0.98 * bound < compute_sup_distance(*images) <= bound


@given(draw_model(), st.sampled_from([0, 0.5, 0.95]))
def test_the_operator_matches_its_matrix_form_and_contracts(model, gamma):
    kernel, reward, behaviour, lam, rng = model
    mdp, (state_count, action_count) = from_arrays(kernel, reward), reward.shape
    available, pair_kernel = mdp.available[0], kernel.reshape(-1, state_count)
    weights = (np.eye(state_count)[:, :, None] * (behaviour * lam)).reshape(state_count, -1)
    q, second_q = rng.normal(size=(2, state_count, action_count))
    bootstrap = (1 - weights.sum(axis=1)) * np.where(available, q, -np.inf).max(axis=1)
    expected = np.linalg.solve(
        np.eye(state_count * action_count) - gamma * pair_kernel @ weights,
        reward.ravel() + gamma * pair_kernel @ bootstrap,
    )
    images = [expected_operator(mdp, gamma, table, lam, behaviour) for table in (q, second_q)]
    np.testing.assert_allclose(images[0][available], expected[available.ravel()], atol=1e-11)
    beta = modulus(mdp, gamma, lam, behaviour)
    assert beta <= gamma + 1e-15
    image_distance = np.abs(images[0][available] - images[1][available]).max()
    assert image_distance <= beta * np.abs(q - second_q)[available].max() + 1e-11


@given(draw_model(), st.sampled_from([0, 0.5, 0.99]))
def test_the_fixed_point_of_any_table_is_fixed_and_its_bias_is_bounded(model, gamma):
    kernel, reward, behaviour, lam, _ = model
    mdp = from_arrays(kernel, reward)
    q, optimal = fixed_point(mdp, gamma, lam, behaviour), solve_discounted(mdp, gamma).q
    np.testing.assert_allclose(expected_operator(mdp, gamma, q, lam, behaviour), q, atol=1e-9)
    bias = optimal[mdp.available[0]] - q[mdp.available[0]]
    assert bias.min() >= -1e-9
    assert bias.max() <= bias_bound(mdp, gamma, optimal, lam, behaviour) + 1e-9


@pytest.mark.parametrize("state_count", [8, 600])
def test_a_gates_fixed_point_is_the_value_of_a_mixture_policy(state_count):
    mdp = garnet.build(garnet.Params(states=state_count))
    q = fixed_point(mdp, 0.95, 0.6)
    mixture = 0.4 * np.eye(3)[q.argmax(axis=1)] + 0.6 / 3
    np.testing.assert_allclose(evaluate_discounted(mdp, mixture, 0.95).q, q, atol=1e-10)


def test_tied_actions_are_all_greedy_and_near_ties_are_not():
    q = np.array([[1.0, 1.0, 0.0], [0.0, 1e-300, 0.0]])
    assert gated_table(q, 0.8, 0.5).tolist() == [[0.8, 0.8, 0.4], [0.4, 0.8, 0.4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.5, 0.5), "discount"),
        ((0.9, 1.5), "between 0 and 1"),
        ((0.9, np.nan), "between 0 and 1"),
        ((0.9, np.zeros(2)), "shape"),
        ((0.9, 0.5, np.ones((20, 2))), r"behaviour\[0\] is \[1\. 1\.\]"),
        ((0.9, 0.5, np.full((20, 2), 0.5)), r"behaviour\[19\] .* available actions \[0\]"),
        ((0.9, 0.5, np.ones((2, 2))), "behaviour has shape"),
    ],
)
def test_bad_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        fixed_point(WALK, *arguments)
