"""Federated runs and fixed points, against closed forms and a plain-Python reference."""

import math
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.checkpoints import compute_checkpoint_steps
from bellmark.algorithms.common.family import Task
from bellmark.algorithms.federated import fedsarsa, fedtd, policies
from bellmark.algorithms.federated.engine.problem import EnvOptions, FederatedProblem
from bellmark.algorithms.federated.engine.task import RunOptions
from bellmark.algorithms.federated.engine.td_fixed_point import (
    average_features,
    build_feature_matrix,
    iter_linear_systems,
    solve_fixed_point,
)
from bellmark.algorithms.federated.family import FAMILY
from bellmark.algorithms.federated.linear import make_features
from bellmark.envs import garnet, shifted_mdp
from bellmark.envs.mdp.builders import from_arrays, from_rows, from_transitions
from bellmark.envs.mdp.heterogeneity import AgentModel, make_agent, measure_heterogeneity
from bellmark.envs.mdp.markov_chains import compute_stationary_distribution
from bellmark.envs.mdp.sampling import make_sampler, sample_initial_state, sample_transition
from bellmark.envs.mdp.solvers import evaluate_discounted
from bellmark.envs.streams import draw_uint64, make_streams
from bellmark.envs.support.errors import InputError

FEATURE_TABLE, ALL_AVAILABLE = np.arange(4).reshape(2, 2), np.ones((2, 2), bool)
SOFTMAX = partial(policies.softmax, tau=1.0)
#: For two agents: P(next state is 1) and the reward, of each state-action pair.
PROBABILITIES = np.array([[0.1, 0.7, 0.2, 0.9], [0.5, 0.2, 0.6, 0.4]])
REWARDS = np.array([[0.2, 0, 0, 1], [0, 0.5, 1, 0]])
FEDERATION_THETA = [0.40090967, 0.60370105, 0.75996029, 0.93279098]


def build_two_state_agent(probabilities, rewards):
    kernel = np.stack([1 - probabilities, probabilities], axis=-1).reshape(2, 2, 2)
    return AgentModel(from_arrays(kernel, rewards.reshape(2, 2)), shifted=False)


AGENTS = [build_two_state_agent(*rows) for rows in zip(PROBABILITIES, REWARDS, strict=True)]


def simulate(problem, params, algorithm=fedsarsa, seeds=range(1), checkpoints=10, **settings):
    task = Task(problem, algorithm, params, RunOptions(**settings))
    FAMILY.check(task)
    simulation = BatchRun(
        FAMILY, task, seeds, compute_checkpoint_steps(FAMILY.get_phase_lengths(task), checkpoints)
    )
    simulation.advance(simulation.budget)
    return simulation


def build_garnet_problem(states=4, **options):
    return FederatedProblem(garnet.build(garnet.Params(states=states)), EnvOptions(**options))


@pytest.mark.parametrize(
    ("agents", "expected"),
    [
        (AGENTS[:1], [0.50757323, 0.55595890, 0.34897084, 1.63875412]),
        (AGENTS[1:], [0.50505277, 0.93078970, 1.52980713, 0.48029841]),
        (AGENTS, FEDERATION_THETA),
        (
            [build_two_state_agent(PROBABILITIES.mean(0), REWARDS.mean(0))],
            [0.39864197, 0.57440609, 0.81581805, 0.85875824],
        ),
    ],
)
def test_fixed_points_of_the_test_vector(agents, expected):
    fixed_point = solve_fixed_point(agents, FEATURE_TABLE, ALL_AVAILABLE, 0.5, SOFTMAX)
    assert fixed_point.theta == pytest.approx(expected, abs=1e-8)
    assert fixed_point.iteration_count <= 17
    as_dense = solve_fixed_point(agents, np.eye(4).reshape(2, 2, 4), ALL_AVAILABLE, 0.5, SOFTMAX)
    assert as_dense.theta == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("local_steps", "drift"), [(1, 0), (10, 0.003583), (100, 0.06507)])
def test_noise_free_local_steps_drift_by_the_known_amount(local_steps, drift):
    server, phi = np.array(FEDERATION_THETA), build_feature_matrix(FEATURE_TABLE)
    for _ in range(1 + 600 // local_steps + 6):
        local_thetas = []
        for agent in AGENTS:
            theta = server.copy()
            for _ in range(local_steps):
                policy = SOFTMAX(theta.reshape(2, 2))
                covariance, next_state_weights, b = next(
                    iter_linear_systems([agent], phi, policy, 0.5)
                )
                cross_covariance = next_state_weights @ average_features(phi, policy, None)
                theta += 0.1 * (b - (covariance - cross_covariance) @ theta)
            local_thetas.append(theta)
        server = np.mean(local_thetas, axis=0)
    assert ((server - FEDERATION_THETA) ** 2).sum() == pytest.approx(drift, rel=0.01, abs=1e-12)


def test_sampled_runs_reach_the_federations_fixed_point_and_variates_remove_drift():
    problem = FAMILY.build_problem([agent.model for agent in AGENTS], EnvOptions(gamma=0.5))
    params = partial(fedsarsa.Params, schedule="decaying", alpha=0.002, tau=1)
    decaying_run = simulate(problem, params(), agents=2, local_steps=10, steps=4_000_000)
    assert decaying_run.values[0, -1, 1] < 1e-5
    assert decaying_run.values[0, -1, 0] == pytest.approx(0.6808, abs=0.01)
    error_floors = []
    for corrected in (False, True):
        params = fedsarsa.Params(alpha=0.002, tau=1, control_variates=corrected)
        run = simulate(
            problem, params, agents=2, local_steps=5000, steps=2_000_000, checkpoints=100
        )
        error_floors.append(run.values[0, 50:, 1].mean())
    assert error_floors[0] == pytest.approx(0.065, rel=0.1)  # α K = 10, as in the noise-free case
    assert error_floors[1] < 0.003
    variates = run.state[0].federated.federation.control_variates
    assert np.abs(variates).max() > 0.01
    assert variates.sum(axis=0) == pytest.approx(0, abs=1e-12)


def run_reference_fedsarsa(problem, phi, params, agent_count, local_steps, step_count, seed):
    """Run the paper's algorithm on the loop's random draws. Return (iterates, final estimate)."""
    streams, gamma = make_streams(seed, 2 * agent_count)[::2].copy(), problem.options.gamma
    samplers = [make_sampler(problem.get_agent(i).model) for i in range(agent_count)]
    (_, action_count, dimension), shifted = phi.shape, problem.get_agent(0).shifted
    theta, variates = np.zeros((agent_count, dimension)), np.zeros((agent_count, dimension))

    def sample_action(i, state):
        q = phi[state] @ theta[i]
        while True:
            high, low = divmod(int(draw_uint64(streams, i)), 2**32)
            action = high * action_count >> 32
            if low / 2**32 < math.exp((q[action] - q.max()) / params.tau):
                return action

    states = [sample_initial_state(samplers[0], streams, i) for i in range(agent_count)]
    pairs = [(state, sample_action(i, state)) for i, state in enumerate(states)]
    offset = 4 / (params.alpha * params.w) if params.w else math.inf
    means, weights, alpha_sum = [], [], 0.0
    for step in range(step_count):
        alpha = params.alpha / (1 + step / offset)
        alpha_sum += alpha
        for i, (s, a) in enumerate(pairs):
            reward, next_s = sample_transition(
                samplers[i], s if shifted else s * action_count + a, streams, i
            )
            next_s = (next_s + a) % action_count if shifted else next_s
            pairs[i] = next_s, next_a = next_s, sample_action(i, next_s)
            error = reward + (gamma * phi[next_s, next_a] - phi[s, a]) @ theta[i]
            theta[i] += alpha * (error * phi[s, a] + variates[i])
        if (step + 1) % local_steps == 0:
            mean = theta.mean(axis=0)
            if params.control_variates:
                variates += (mean - theta) / alpha_sum
            theta[:] = mean * min(1, (params.radius or math.inf) / np.linalg.norm(mean))
            alpha_sum = 0.0
            weights.append(offset + step + 1)
        means.append(theta.mean(axis=0))
    server_iterates = means[local_steps - 1 :: local_steps]
    return np.array(means), np.average(server_iterates, 0, weights) if params.w else means[-1]


HETEROGENEOUS = {"eps_p": 0.8, "eps_r": 0.6}


@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (build_garnet_problem(**HETEROGENEOUS), {}),
        (
            build_garnet_problem(60, **HETEROGENEOUS),
            {},
        ),  # The server aggregates only the changed coordinates.
        (build_garnet_problem(**HETEROGENEOUS, features="random", dimension=5), {}),
        (build_garnet_problem(**HETEROGENEOUS), {"control_variates": True, "radius": 1.5}),
        (
            build_garnet_problem(**HETEROGENEOUS),
            {"schedule": "decaying", "w": 0.2, "control_variates": True},
        ),
        (
            FederatedProblem(
                shifted_mdp.build(shifted_mdp.Params(6, 3)), EnvOptions(**HETEROGENEOUS)
            ),
            {},
        ),
    ],
)
def test_compiled_loop_agrees_step_for_step_with_plain_python(problem, params):
    params = fedsarsa.Params(alpha=0.2, tau=0.5, **params)
    table = problem.get_features(fedsarsa).table
    phi = table if table.ndim == 3 else np.eye(table.max() + 1)[table]
    means, estimate = run_reference_fedsarsa(problem, phi, params, 3, 4, 150, seed=7)
    run = simulate(
        problem, params, seeds=range(7, 8), checkpoints=150, agents=3, local_steps=4, steps=150
    )
    target = problem.get_fixed_point(fedsarsa, params, range(1))

    def compute_error(theta):
        return ((theta - target.theta)[..., target.identified] ** 2).sum(axis=-1)

    assert run.values[0, -1, 0] == pytest.approx(compute_error(estimate), rel=1e-10)
    if not params.w:
        assert run.values[0, :, 0] == pytest.approx(compute_error(means), rel=1e-10)
    assert list(run.values[0, :, 2]) == [step // 4 for step in range(1, 151)]


@given(st.integers(1, 50), st.integers(0, 100))
def test_one_agent_is_sarsa_for_any_local_steps(local_steps, seed):
    runs = [
        simulate(
            build_garnet_problem(),
            fedsarsa.Params(),
            seeds=range(seed, seed + 1),
            agents=1,
            local_steps=k,
            steps=300,
        )
        for k in (local_steps, 1000)
    ]
    assert runs[0].values[..., 0] == pytest.approx(runs[1].values[..., 0], rel=1e-12)


@given(st.integers(0, 1000), st.floats(0, 0.9), st.floats(1, 5))
def test_a_tabular_fixed_point_is_the_value_of_its_own_policy(seed, gamma, tau):
    mdp = garnet.build(garnet.Params(states=5, successors=4, seed=seed))
    problem, params = FederatedProblem(mdp, EnvOptions(gamma=gamma)), fedsarsa.Params(tau=tau)
    q = problem.get_fixed_point(fedsarsa, params, range(1)).theta.reshape(5, 3)
    assert q == pytest.approx(evaluate_discounted(mdp, policies.softmax(q, tau), gamma).q, abs=1e-8)
    joint = solve_fixed_point(
        [problem.get_agent(0)] * 3,
        np.arange(15).reshape(5, 3),
        mdp.available[0],
        gamma,
        partial(policies.softmax, tau=tau),
    )
    assert joint.theta == pytest.approx(q.ravel(), abs=1e-8)


def test_large_sparse_models_give_the_same_fixed_point_as_direct_evaluation():
    mdp = garnet.build(garnet.Params(states=500))
    fixed_point = FederatedProblem(mdp, EnvOptions()).get_fixed_point(
        fedtd, fedtd.Params(), range(1)
    )
    exact = evaluate_discounted(mdp, np.full((500, 3), 1 / 3), 0.9).v
    assert fixed_point.theta[fixed_point.identified] == pytest.approx(
        exact[fixed_point.identified], abs=1e-8
    )


def test_shifted_agents_equal_their_expanded_models():
    nominal = shifted_mdp.build(shifted_mdp.Params(states=12, classes=3))
    compact, full = make_agent(nominal, 0, 0, 0, 0), AgentModel(nominal, shifted=False)
    solve = partial(
        solve_fixed_point,
        feature_table=nominal.features,
        available=nominal.available[0],
        gamma=0.5,
        policy=SOFTMAX,
    )
    assert solve([compact]).theta == pytest.approx(solve([full]).theta, abs=1e-10)


def test_published_floor_falls_as_one_over_n_at_the_predicted_height():
    nominal = shifted_mdp.build(shifted_mdp.Params())
    problem, agent_counts = FederatedProblem(nominal, EnvOptions(gamma=0.2)), [1, 2, 5, 10, 20, 40]
    params = fedsarsa.Params(tau=100)
    error_floors = [
        simulate(problem, params, seeds=range(10), checkpoints=100, agents=n, steps=20_000)
        .values[:, -10:, 0]
        .mean()
        for n in agent_counts
    ]
    assert np.polyfit(np.log(agent_counts), np.log(error_floors), 1)[0] == pytest.approx(
        -1, abs=0.15
    )
    predicted = 5 * 0.01 / 2 * sum(nominal.state_reward[c::5].var() for c in range(5))
    assert np.mean(np.multiply(error_floors, agent_counts)) == pytest.approx(predicted, rel=0.25)


def test_one_sided_reward_noise_gives_the_predicted_bias():
    nominal = shifted_mdp.build(shifted_mdp.Params(reward_noise="one_sided"))
    problem = FederatedProblem(nominal, EnvOptions(0.2, 1, 1))
    description = FAMILY.describe(Task(problem, fedsarsa, fedsarsa.Params(tau=100), RunOptions(40)))
    predicted = (39 / 80) ** 2 * description["fixed_point_of_agent_1"]["squared_norm"]
    assert description["squared_bias"] == pytest.approx(predicted, rel=0.25)
    assert description["fixed_point_of_agent_1"]["w"] == pytest.approx(0.032, rel=0.01)


@given(st.floats(0, 2), st.floats(0, 2))
def test_general_perturbations_stay_within_the_definitions(eps_p, eps_r):
    problem = build_garnet_problem(eps_p=eps_p, eps_r=eps_r)
    agents = problem.get_distinct_agents(4)
    assert (
        eps_p / 4 - 1e-12
        <= measure_heterogeneity([agent.model for agent in agents])[0]
        <= eps_p + 1e-12
    )
    reward_spread = (
        np.ptp([agent.reward for agent in agents], axis=0).max() / problem.nominal.reward.max()
    )
    assert eps_r / 4 - 1e-12 <= reward_spread <= eps_r + 1e-12


def test_trajectory_does_not_depend_on_the_agent_count():
    small_run, large_run = (
        simulate(
            build_garnet_problem(**HETEROGENEOUS),
            fedsarsa.Params(),
            agents=n,
            local_steps=999,
            steps=200,
        )
        for n in (2, 5)
    )
    assert (
        small_run.state[0].federated.federation.theta
        == large_run.state[0].federated.federation.theta[:2]
    ).all()


@pytest.mark.parametrize("parameter", [0.0, 0.3, None])
def test_draws_follow_the_operators_probabilities(parameter):
    available = np.array([[True, False, True, True, True]])
    features = make_features(np.array([[0, 1, 2, 2, 3]]), available)
    theta, streams = np.array([[0.0, 9.0, 1.0, -0.5]]), make_streams(0)
    q = np.where(available, theta[0][features.table], -np.inf)
    draw, compute_probabilities = policies.draw_epsilon_greedy, policies.compute_epsilon_greedy
    if parameter is None:
        draw, compute_probabilities, parameter = policies.draw_softmax, policies.softmax, 0.7
    actions = [draw(features, theta, 0, 0, parameter, streams) for _ in range(10_000)]
    assert np.bincount(actions, minlength=5) / 10_000 == pytest.approx(
        compute_probabilities(q, parameter)[0], abs=0.02
    )


def test_episodes_restart_and_unavailable_actions_are_masked():
    # State 0 can continue or terminate; state 1 can only terminate.
    mdp = from_transitions(
        (1, 2, 2), [0, 1, 2], [1, 0, 0], 1.0, [-1.0, 2.0, 5.0], terminal=[False, True, True]
    )
    problem = FederatedProblem(mdp, EnvOptions(gamma=0.5))
    run = simulate(problem, fedsarsa.Params(alpha=0.1), agents=2, steps=5000)
    assert run.state[0].federated.federation.server_theta[:3] == pytest.approx([1.5, 2, 5])
    assert run.values[0, -1, 0] < 1e-20
    td = simulate(
        problem,
        fedtd.Params(evaluates="first", alpha=0.1, global_step=0.5),
        fedtd,
        agents=2,
        steps=5000,
    )
    assert td.state[0].federated.federation.server_theta[:2] == pytest.approx([1.5, 5])
    assert td.values[0, -1, 0] < 1e-20


def test_unavailable_action_error_names_the_action_and_the_state(run_cli, working_directory):
    run_cli("bellmark new federated invalid.py")
    path = working_directory / "invalid.py"
    path.write_text(path.read_text().replace("return draw_softmax(", "return 99  # ("))
    error = run_cli("run algo=invalid.py env=chain T=10 seeds=1 figures=false", code=1).err
    assert re.search(
        r"action 99 in state \w+; expected an available action, one of \[0, 1\]", error
    )


def test_fine_tuning_starts_from_the_federation_and_can_be_sliced():
    problem, params = (
        build_garnet_problem(**HETEROGENEOUS),
        fedsarsa.Params(alpha=0.05, finetune_steps=100),
    )
    full_run = simulate(problem, params, checkpoints=100, agents=3, steps=20_000)
    agent_thetas = [
        problem.get_fixed_point(fedsarsa, params, range(i, i + 1)).theta for i in range(3)
    ]
    server = full_run.state[0].federated.federation.server_theta
    assert full_run.values[0, 100, 4] == pytest.approx(
        ((agent_thetas - server) ** 2).sum(1).mean(), rel=0.05
    )
    assert full_run.values[0, 100, 5] == pytest.approx(
        np.square(agent_thetas).sum(1).mean(), rel=0.01
    )
    sliced_run = BatchRun(FAMILY, full_run.task, full_run.seeds, full_run.steps)
    for end in (3, 20_000, 20_001, 20_100):
        sliced_run.advance(end)
    assert np.array_equal(sliced_run.values, full_run.values, equal_nan=True)


def test_several_recurrent_classes_are_rejected_unless_unreachable():
    kernel = np.array([[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]])
    with pytest.raises(InputError, match="several recurrent classes"):
        FederatedProblem(from_arrays(kernel, np.zeros((3, 1))), EnvOptions())
    assert compute_stationary_distribution(
        kernel[:, 0], np.array([0, 1.0, 0]), None
    ) == pytest.approx([0, 1, 0])


def test_absorbing_state_that_every_agent_reaches_is_rejected():
    kernel = np.array([[[0.5, 0.5]], [[0, 1]]])
    with pytest.raises(InputError, match="State 1 is absorbing and every agent reaches it"):
        FederatedProblem(from_arrays(kernel, np.ones((2, 1))), EnvOptions())


def test_missing_fixed_point_gives_a_warning_and_no_mse():
    # The greedy policy never takes the other action, whose value is then undefined.
    problem = FederatedProblem(from_arrays(np.ones((1, 2, 1)), [[-1.0, -2.0]]), EnvOptions())
    result = simulate(problem, fedsarsa.Params(policy="greedy"), steps=100).get_result()
    assert np.isnan(result.values[..., 0]).all()
    assert "did not converge" in result.warnings[0][1]


def test_divergence_gives_infinite_mse_and_a_warning():
    result = simulate(build_garnet_problem(), fedsarsa.Params(alpha=50), steps=20_000).get_result()
    assert result.values[0, -1, 0] == np.inf
    assert "diverged" in result.warnings[0][1]


def test_rewards_whose_squares_overflow_are_rejected():
    with pytest.raises(InputError, match="would overflow"):
        FederatedProblem(from_arrays([[[1]]], [[1e200]]), EnvOptions())


@pytest.mark.parametrize(("tau", "has_warning"), [(1.0, True), (1e4, False)])
def test_agents_that_do_not_explore_get_a_warning(tau, has_warning):
    problem = FederatedProblem(from_arrays([[[1], [1]]], [[1e4, 1.1e4]]), EnvOptions(gamma=0.5))
    run = simulate(problem, fedsarsa.Params(tau=tau), agents=1, steps=2000, seeds=range(40))
    assert (
        any("raise algo.tau" in warning for _, warning in run.get_result().warnings) == has_warning
    )


def test_describe_lists_fixed_points_under_the_users_labels():
    rows = [("new", "run", "worn", 1, 1), ("worn", "sell", None, 1, 4, True)]
    problem = FederatedProblem(from_rows(rows), EnvOptions(gamma=0.5))
    sarsa, td = (
        FAMILY.describe(Task(problem, module, module.Params(), RunOptions()))
        for module in (fedsarsa, fedtd)
    )
    assert sarsa["fixed_point_of_agent_1"]["q"] == {"new": {"run": 3}, "worn": {"sell": 4}}
    assert td["fixed_point_of_federation"]["v"] == {"new": 3, "worn": 4}


@given(st.floats(-3, 3), st.floats(0.1, 10), st.sampled_from([None, 0.5]))
def test_bound_on_q_changes_no_draw(reward_offset, tau, radius):
    rewards = reward_offset + np.array([[0, 1, 0.5], [-1, 0, 0.2]])
    model = from_arrays(np.full((2, 3, 2), 0.5), rewards)
    problem = FederatedProblem(model, EnvOptions(gamma=0.5, eps_r=1))
    params = fedsarsa.Params(alpha=0.3, tau=tau, radius=radius, finetune_steps=200)
    bounded = simulate(problem, params, agents=2, steps=200)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fedsarsa, "SPARSE", False)
        unbounded = simulate(problem, params, agents=2, steps=200)
    assert np.array_equal(bounded.values, unbounded.values, equal_nan=True)
