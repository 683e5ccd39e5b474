import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.pac import mbie_eb, rmax
from bellmark.envs import lock
from bellmark.envs.mdp.sampling import sample_initial_state, sample_transition
from bellmark.envs.streams import make_streams


def assert_solves_empirical_model(harness, task, min_samples, max_samples, scale):
    """Compare Q with value iteration on an independent count of the learner's samples."""
    problem, batch = task.problem, harness.start_batch(task)
    mdp, table, (low, high) = problem.mdp, batch.state[0].learner.table, problem.reward_bounds
    initial_q, streams = table.q.copy(), make_streams(0)
    counts, reward_sums = np.zeros((*initial_q.shape, mdp.state_count)), np.zeros(initial_q.shape)
    with np.errstate(over="ignore"):
        state = sample_initial_state(problem.sampler, streams, 0)
        for step in range(1, task.settings.steps + 1):
            pair = state, int(table.q[state].argmax())
            reward, state = sample_transition(
                problem.sampler, state * mdp.action_count + pair[1], streams, 0
            )
            if counts[pair].sum() < max_samples:
                counts[pair][state] += 1
                reward_sums[pair] += (reward - low) / (high - low)
            if state == mdp.terminal:
                state = sample_initial_state(problem.sampler, streams, 0)
            batch.advance(step)
    q, visit_counts = initial_q, np.maximum(counts.sum(axis=2), 1e-9)
    for _ in range(200):
        backup = (reward_sums + problem.gamma * counts @ q.max(axis=1)) / visit_counts
        q = np.where(visit_counts >= min_samples, backup + scale / np.sqrt(visit_counts), initial_q)
    np.testing.assert_allclose(table.q, q, atol=1e-5, rtol=0)


@given(seed=st.integers(0, 999), m=st.integers(1, 6))
def test_rmax_solves_the_model_of_its_first_m_samples(harness, seed, m):
    task = harness.make_task(
        harness.build_irregular_mdp(seed, successor_count=3), 0.9, rmax, {"m": m}, steps=100
    )
    assert_solves_empirical_model(harness, task, m, m, 0)


@given(seed=st.integers(0, 999), max_samples=st.sampled_from([None, 4]))
def test_mbie_eb_solves_its_model_with_the_bonus(harness, seed, max_samples):
    params = {"scale": 0.3, "max_samples": max_samples}
    task = harness.make_task(
        harness.build_irregular_mdp(seed, successor_count=3), 0.9, mbie_eb, params, steps=100
    )
    assert_solves_empirical_model(harness, task, 1, max_samples or np.inf, 0.3)


@pytest.mark.parametrize(("algorithm", "params"), [(rmax, {"m": 1}), (mbie_eb, {"scale": 0.0})])
def test_one_sample_per_pair_solves_the_lock(harness, algorithm, params):
    mdp = lock.build(lock.Params(states=8, actions=3, seed=0))
    task = harness.make_task(mdp, 0.9, algorithm, params, steps=10**12)
    metrics = harness.run_task(task, [1000, 10**12])[1]
    assert metrics["optimism"].all()
    assert np.diff(metrics["bad_steps"]) == 0
    assert np.diff(metrics["reward"]) == 10**12 - 1000
