"""Gated Q(λ) against separately written methods, its forward view and its fixed point."""

import numpy as np
import pytest

from bellmark.algorithms.common.array_trees import select_seed
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.family import Task
from bellmark.algorithms.traces import gated_q
from bellmark.algorithms.traces import table as tables
from bellmark.algorithms.traces.expected import fixed_point
from bellmark.algorithms.traces.family import FAMILY, EnvOptions, RunOptions
from bellmark.algorithms.traces.gated_q import Params
from bellmark.algorithms.traces.loop import Step
from bellmark.envs import garnet, random_walk
from bellmark.envs.support.errors import InputError

WALK = FAMILY.build_problem(random_walk.build(random_walk.Params()), EnvOptions())
GAMMA, OPTIMAL = 0.99, WALK.optimal_q[:19]


def sample_published_run(seed, steps=500):
    """Q_0 and the transitions (s, a, r, s') of a seed. s' is None once the walk has ended."""
    rng = np.random.default_rng(seed * 2**32)
    q, state, transitions = rng.normal(size=(19, 2), scale=1e-9), 9, []
    for action in rng.integers(2, size=steps):
        next_state = state + 2 * action - 1
        is_nonterminal = 0 <= next_state < 19
        reward = 0.0 if is_nonterminal else np.sign(next_state)
        transitions.append((state, action, reward, next_state if is_nonterminal else None))
        state = next_state if is_nonterminal else 9
    return q, transitions


def compute_target(q, reward, next_state):
    return reward if next_state is None else reward + GAMMA * q[next_state].max()


def compute_greedy_probability(q, state, action):
    return float(action == q[state].argmax())


def make_off_policy_reference(coefficient):
    """Watkins, Tree Backup and Retrace: one update, with different trace coefficients."""

    def run_reference(q, transitions, alpha, lam):
        z = np.zeros_like(q)
        for state, action, reward, next_state in transitions:
            error = compute_target(q, reward, next_state) - q[state, action]
            z *= GAMMA * lam * coefficient(q, state, action)
            z[state, action] += 1
            q = q + alpha * error * z
            z *= next_state is not None
            yield q

    return run_reference


def run_peng(q, transitions, alpha, lam):
    """`lam` may be a table."""
    z, lam = np.zeros_like(q), np.broadcast_to(lam, q.shape)
    for state, action, reward, next_state in transitions:
        target = compute_target(q, reward, next_state)
        q_error = target - q[state, action]
        z *= GAMMA * lam[state, action]
        q = q + alpha * (target - q[state].max()) * z
        q[state, action] += alpha * q_error
        z[state, action] += 1
        z *= next_state is not None
        yield q


def run_q_learning(q, transitions, alpha, _lam):
    for state, action, reward, next_state in transitions:
        q = q.copy()
        q[state, action] += alpha * (compute_target(q, reward, next_state) - q[state, action])
        yield q


def read_q(table):
    return np.array([[tables.value(table, s, a) for a in range(2)] for s in range(19)])


def assert_same_run(params, run_reference, lam):
    """Compare the final table and every step's metrics on three shared trajectories."""
    task = Task(WALK, gated_q, params, RunOptions(draws="published"))
    batch = BatchRun(FAMILY, task, range(3), np.arange(1, 501))
    batch.advance(500)
    fixed_point_q = gated_q.fixed_point(params, WALK)[:19]
    for seed, measured in enumerate(batch.values):
        initial_q, transitions = sample_published_run(seed)
        history = np.array([initial_q, *run_reference(initial_q, transitions, params.alpha, lam)])
        final_q = read_q(select_seed(batch.state.tables, seed))
        np.testing.assert_allclose(final_q, history[-1], rtol=0, atol=1e-15)
        errors = np.linalg.norm(history - OPTIMAL, axis=(1, 2))
        score = 1 - errors / errors[0]
        auc = np.cumsum(score[1:] + score[:-1]) / 2 / np.arange(1, 501)
        distance = np.sqrt(((history[1:] - fixed_point_q) ** 2).mean(axis=(1, 2)))
        fixed_point_score = np.full(500, 1 - np.linalg.norm(fixed_point_q - OPTIMAL) / errors[0])
        np.testing.assert_allclose(
            measured.T, [score[1:], auc, distance, fixed_point_score], atol=1e-13
        )


@pytest.mark.parametrize(
    "coefficient",
    [
        pytest.param(lambda q, s, a: q[s, a] == q[s].max(), id="watkins"),
        pytest.param(compute_greedy_probability, id="tree_backup"),
        pytest.param(
            lambda q, s, a: min(1, compute_greedy_probability(q, s, a) / 0.5), id="retrace"
        ),
    ],
)
def test_gate_zero_equals_watkins(coefficient):
    assert_same_run(Params(0.5, 0.9, 0), make_off_policy_reference(coefficient), 0.9)


def test_gate_one_equals_peng():
    assert_same_run(Params(0.5, 0.9, 1), run_peng, 0.9)


def test_no_traces_is_q_learning():
    assert_same_run(Params(0.5, 0, 0.7), run_q_learning, 0)


def write_table(path, lam):
    rows = (f"{s},{('left', 'right')[a]},{lam[s, a]}\n" for s, a in np.ndindex(lam.shape))
    path.write_text("state,action,lam\n" + "".join(rows))
    return path


def test_a_table_replaces_the_gate(tmp_path):
    lam = np.random.default_rng(0).random((19, 2))
    params = Params(0.5, table=write_table(tmp_path / "lam.csv", lam))
    assert set(params.get_unused_fields()) == {"lam", "gate"}
    assert_same_run(params, run_peng, lam)
    expected = fixed_point(WALK.mdp, GAMMA, np.vstack([lam, [0, 0]]))
    np.testing.assert_allclose(gated_q.fixed_point(params, WALK), expected, atol=1e-12)
    min_row_sum = lam.mean(axis=1).min()
    beta = gated_q.describe(params, WALK)["operator"]["modulus"]
    assert beta == pytest.approx(GAMMA * (1 - min_row_sum) / (1 - GAMMA * min_row_sum))


def test_an_edited_table_is_read_again_and_checked(tmp_path):
    path = write_table(tmp_path / "lam.csv", np.full((19, 2), 0.5))
    task = Task(WALK, gated_q, Params(table=path), RunOptions())
    assert FAMILY.check(task) == []
    write_table(path, np.full((19, 2), 1.25))
    with pytest.raises(InputError, match=r"1\.25"):
        FAMILY.check(task)


def test_with_q_frozen_the_trace_updates_sum_to_the_forward_view():
    """Each visit gets a separate state, so no update changes a value that is read later."""
    lam, gate = 0.9, 0.45
    q = np.random.default_rng(3).uniform(-0.5, 0.5, (19, 2))
    transitions = sample_published_run(0)[1]
    episode = transitions[: 1 + [next_state for *_, next_state in transitions].index(None)]
    table = select_seed(tables.allocate_tables(1, len(episode) + 1, 2, 3.0), 0)
    for step, (state, *_) in enumerate(episode):
        for action in range(2):
            tables.init_entry(table, 2 * step + action, q[state, action], 0.0)
    tables.recompute_squared_error(table)
    learner, streams = gated_q.start(Params(1.0, lam, gate), WALK), np.zeros(1, np.uint64)
    for step, (_, action, reward, next_state) in enumerate(episode):
        transition = Step(
            state=step,
            action=int(action),
            reward=float(reward),
            next_state=step + 1,
            done=next_state is None,
            chance=0.5,
            streams=streams,
        )
        gated_q.update(table, learner, transition)
    assert len(episode) > tables.SLOT_COUNT
    next_return = 0.0
    for step, (state, action, reward, _) in reversed(list(enumerate(episode))):
        lam_return = reward + GAMMA * next_return
        assert tables.value(table, step, int(action)) == pytest.approx(lam_return, rel=0, abs=1e-15)
        weight = lam if q[state, action] == q[state].max() else lam * gate
        next_return = (1 - weight) * q[state].max() + weight * lam_return


def compute_final_metrics(params, seeds=range(300), problem=WALK, **options):
    """Return each metric's last value, [metrics, seeds]."""
    return (
        FAMILY.run(Task(problem, gated_q, params, RunOptions(**options)), seeds, 1).values[:, 0].T
    )


BEST_PARAMS = {
    "gated": Params(0.95, 1, 0.45),
    "peng": Params(1, 0.7, 1),
    "watkins": Params(1, 0.95, 0),
}


@pytest.mark.parametrize(
    ("params", "auc", "score", "tolerance"),
    [
        (BEST_PARAMS["gated"], 0.1737, 0.423, 5e-5),
        (BEST_PARAMS["peng"], 0.1204, 0.298, 5e-5),
        # At α = 1 rounding decides one tie of one seed.
        (BEST_PARAMS["watkins"], 0.1006, 0.288, 3e-4),
        (Params(1, 0, 0), 0.061, 0.172, 5e-4),
    ],
)
def test_reference_numbers_on_the_published_draws(params, auc, score, tolerance):
    measured = compute_final_metrics(params, draws="published").mean(axis=1)
    assert measured[1] == pytest.approx(auc, abs=tolerance)
    assert measured[0] == pytest.approx(score, abs=5e-4)


def test_an_interior_gate_beats_both_ends_on_fresh_seeds():
    gated_auc, peng_auc, watkins_auc = (
        compute_final_metrics(params, range(3000))[1] for params in BEST_PARAMS.values()
    )
    assert (gated_auc - peng_auc).mean() == pytest.approx(0.048, abs=0.005)
    assert (gated_auc - watkins_auc).mean() == pytest.approx(0.066, abs=0.008)


def test_a_longer_run_reverses_the_order():
    scores = [
        compute_final_metrics(params, steps=5000)[0].mean() for params in BEST_PARAMS.values()
    ]
    assert scores == pytest.approx([0.790, 0.585, 0.995], abs=0.025)


def test_a_very_small_gate_differs_from_gate_zero():
    zero_gate_auc, small_gate_auc = (
        compute_final_metrics(Params(1, 0.95, gate), draws="published")[1].mean()
        for gate in (0, 1e-6)
    )
    assert small_gate_auc - zero_gate_auc > 0.02


@pytest.mark.parametrize(("alpha", "steps"), [(0.05, 2e5), (0.01, 1e6), (0.002, 5e6)])
def test_learning_converges_to_the_fixed_point_not_to_the_optimum(alpha, steps):
    score, _, error, _ = compute_final_metrics(Params(alpha, 1, 0.45), range(3), steps=int(steps))
    assert error.mean() < 0.1 * np.sqrt(alpha)  # The optimum is 0.133 away.
    assert score.mean() == pytest.approx(0.854, abs=0.02)


def test_learning_converges_to_the_fixed_point_of_a_noisy_continuing_model():
    problem = FAMILY.build_problem(garnet.build(garnet.Params(bernoulli=True)), EnvOptions(0.8))
    params = Params(0.001, 0.9, 0.7)
    error = compute_final_metrics(params, range(2), problem, steps=1_000_000)[2]
    assert error.max() < 0.1 * problem.compute_rmse(
        gated_q.fixed_point(params, problem), problem.optimal_q
    )


def test_describe_gives_the_operator_and_its_fixed_point():
    description = FAMILY.describe(Task(WALK, gated_q, Params(0.5, 0.9, 0.5), RunOptions()))
    assert description["optimal_value"] == pytest.approx(0.99**9)
    assert description["operator"]["modulus"] == pytest.approx(0.970, abs=5e-4)
    assert description["operator"]["lam"]["9"] == {"left": 0.45, "right": 0.9}
    fixed_point_description = description["fixed_point"]
    assert fixed_point_description["q"]["9"] == pytest.approx(
        {"left": 0.819738, "right": 0.849921}, abs=5e-7
    )
    assert fixed_point_description["rms_bias"] == pytest.approx(0.133, abs=5e-4)
    assert (
        fixed_point_description["rms_bias"]
        < fixed_point_description["max_bias"]
        < description["operator"]["bias_bound"]
    )
