from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.pac import delayed_q
from bellmark.algorithms.pac.family import FAMILY
from bellmark.envs import chain, lock, river_swim
from bellmark.envs.mdp.sampling import sample_initial_state, sample_transition
from bellmark.envs.streams import make_streams

LOCK = lock.build(lock.Params())


def run_reference_delayed_q(problem, m, eps1, epsilon, steps):
    """Run the pseudo-code on seed 0's transitions, with a dense policy evaluation per update."""
    mdp, gamma, (low, high) = problem.mdp, problem.gamma, problem.reward_bounds
    kernel = mdp.kernels[0].toarray().reshape(mdp.state_count, mdp.action_count, mdp.state_count)
    mean_reward, states = (mdp.reward[0] - low) / (high - low), np.arange(mdp.state_count)
    q = np.where(mdp.available[0], 1 / (1 - gamma), -np.inf)
    if mdp.terminal is not None:
        # The solver's last bit is taken, so that the tables can be compared exactly.
        q[mdp.terminal, 0] = problem.optimal.v[mdp.terminal]
        assert q[mdp.terminal, 0] == pytest.approx(-low / (high - low) / (1 - gamma))

    def evaluate_greedy_policy():
        greedy_pairs = states, q.argmax(axis=1)
        return np.linalg.solve(
            np.eye(mdp.state_count) - gamma * kernel[greedy_pairs], mean_reward[greedy_pairs]
        )

    target_sums, sample_counts, start_steps = Counter(), Counter(), Counter()
    inactive_pairs, last_update_step = set(), 0
    counters = Counter(optimism=1)
    value = evaluate_greedy_policy()
    streams = make_streams(0)
    state = sample_initial_state(problem.sampler, streams, 0)
    for step in range(1, steps + 1):
        pair = state, int(q[state].argmax())
        counters["bad_steps"] += value[state] < problem.optimal.v[state] - epsilon - 1e-9
        expected = mean_reward[pair] + gamma * kernel[pair] @ q.max(axis=1)
        counters["escapes"] += q[pair] - expected > 3 * eps1
        reward, state = sample_transition(
            problem.sampler, state * mdp.action_count + pair[1], streams, 0
        )
        counters["reward"] += reward
        if start_steps[pair] <= last_update_step:
            inactive_pairs.discard(pair)
        if pair not in inactive_pairs:
            if not sample_counts[pair]:
                start_steps[pair] = step
            sample_counts[pair] += 1
            target_sums[pair] += (reward - low) / (high - low) + gamma * q[state].max()
            if sample_counts[pair] == m:
                counters["attempts"] += 1
                if q[pair] - target_sums[pair] / m >= 2 * eps1:
                    q[pair], last_update_step = target_sums[pair] / m + eps1, step
                    counters["updates"] += 1
                    counters["optimism"] &= bool(q[pair] >= problem.optimal.q[pair] - 1e-9)
                    value = evaluate_greedy_policy()
                elif start_steps[pair] > last_update_step:
                    inactive_pairs.add(pair)
                target_sums[pair] = sample_counts[pair] = 0
        if state == mdp.terminal:
            state = sample_initial_state(problem.sampler, streams, 0)
    return q, counters


def assert_matches_the_pseudo_code(harness, mdp, gamma, m, epsilon, steps):
    task = harness.make_task(
        mdp, gamma, delayed_q, {"m": m, "eps1": 0.0123}, epsilon=epsilon, steps=steps
    )
    learner, metrics = harness.run_task(task)
    with np.errstate(over="ignore"):
        q, counters = run_reference_delayed_q(task.problem, m, 0.0123, epsilon, steps)
    np.testing.assert_array_equal(learner.table.q, q)
    assert {name: metrics[name].item() for name in counters} == dict(counters)
    return counters


@given(
    seed=st.integers(0, 999),
    gamma=st.sampled_from([0, 0.5, 0.9, 0.99]),
    m=st.integers(1, 8),
    epsilon=st.sampled_from([0, 0.05, 0.3]),
    terminal_probability=st.sampled_from([0, 0.15]),
)
def test_every_metric_matches_the_pseudo_code(
    harness, seed, gamma, m, epsilon, terminal_probability
):
    mdp = harness.build_irregular_mdp(seed, terminal_probability=terminal_probability)
    assert_matches_the_pseudo_code(harness, mdp, gamma, m, epsilon, 600)


@pytest.mark.parametrize("successor_count", [1, 3])
def test_local_refinement_classifies_a_larger_model_exactly(harness, successor_count):
    mdp = harness.build_irregular_mdp(
        1, state_count=90, successor_count=successor_count, terminal_probability=0.05
    )
    counters = assert_matches_the_pseudo_code(harness, mdp, 0.8, 2, 0.3, 4000)
    assert 400 < counters["bad_steps"] < 3600


def test_exact_update_sequence_on_the_lock(harness):
    task = harness.make_task(LOCK, 0.5, delayed_q, epsilon=0.24, steps=10**12)
    batch = harness.start_batch(task)
    q = batch.state[0].learner.table.q
    expected = np.full((3, 2), 2.0)
    for step, state, action, new_q in [
        (279157, 0, 0, 1.01),
        (837470, 0, 1, 1.01),
        (837471, 1, 0, 1.0099982),
        (1116628, 0, 0, 0.515),
        (1954098, 1, 1, 1.01),
        (1954099, 2, 0, 0.515),
    ]:
        batch.advance(step - 1)
        np.testing.assert_allclose(q, expected, atol=5e-8)
        batch.advance(step)
        expected[state, action] = new_q
        np.testing.assert_allclose(q, expected, atol=5e-8)
    batch.advance(10**12)
    np.testing.assert_allclose(q, expected, atol=5e-8)
    assert dict(zip(FAMILY.get_metric_names(task), batch.values[0, 0], strict=True)) == {
        **{"bad_steps": 1954099, "escapes": 1674943, "updates": 6, "attempts": 8, "optimism": 1},
        **{"final_step": 2233258, "reward": 10**12 - 1954101, "bad_steps_bound": 452011830396},
        **{"updates_bound": 506, "escapes_bound": 2 * 279157 * 506},
    }


def test_the_chain_at_the_proofs_batch_size(harness):
    task = harness.make_task(chain.build(chain.Params()), 0.8, delayed_q, epsilon=0.5, steps=10**11)
    learner, metrics = harness.run_task(task)
    assert learner.table.policy.tolist() == [1, 0, 0, 0, 0]
    assert (learner.table.q - task.problem.optimal.q).min() > 0.05
    assert metrics["optimism"] == 1
    assert metrics["bad_steps"] == pytest.approx(8.3e7, rel=0.05)
    assert metrics["escapes"] == pytest.approx(3.4e8, rel=0.1)
    assert metrics["updates"] == pytest.approx(136, rel=0.1)
    assert 4e8 < metrics["final_step"] < 1e9


@given(seed=st.integers(0, 999), m=st.integers(1, 4), eps1=st.floats(0.02, 0.3))
def test_deterministic_invariants_hold(harness, seed, m, eps1):
    task = harness.make_task(
        harness.build_irregular_mdp(seed), 0.7, delayed_q, {"m": m, "eps1": eps1}, steps=20_000
    )
    batch, available = harness.start_batch(task), task.problem.available
    q = batch.state[0].learner.table.q
    for step in range(1, 100):
        previous_q = q[available]
        batch.advance(step)
        decrease = previous_q - q[available]
        assert ((decrease == 0) | (decrease >= eps1 - 1e-12)).all()
    metrics, table_size = harness.run_task(task)[1], 5 * available.sum(axis=1).max()
    kappa = np.ceil(table_size / 0.3 / eps1)
    assert metrics["updates"] <= kappa
    assert metrics["attempts"] <= table_size * (1 + kappa)


@pytest.mark.parametrize("seed", range(4))
def test_high_probability_invariants_hold_at_the_proofs_batch_size(harness, seed):
    mdp = harness.build_irregular_mdp(seed, state_count=3)
    metrics = harness.run_task(harness.make_task(mdp, 0.3, delayed_q, epsilon=0.3, steps=10**13))[1]
    assert metrics["optimism"] == 1
    assert metrics["final_step"] > 0
    for name in ("bad_steps", "updates", "escapes"):
        assert metrics[name] <= metrics[f"{name}_bound"]


def test_a_small_batch_finds_river_swims_policy_but_loses_optimism(harness):
    mdp = river_swim.build(river_swim.Params())
    task = harness.make_task(mdp, 0.95, delayed_q, {"m": 20, "eps1": 0.01}, steps=10**6)
    learner, metrics = harness.run_task(task, seeds=range(20))
    assert learner.table.policy.tolist() == [1] * 6
    assert metrics["optimism"].mean() < 0.2


def test_a_budget_that_ends_before_convergence_gives_a_warning(harness):
    result = FAMILY.run(
        harness.make_task(LOCK, 0.5, delayed_q, epsilon=0.24, steps=2233257), range(1), 1
    )
    assert "ended before Q was final" in result.warnings[0][1]
    assert np.isnan(result.values[0, 0, result.metric_names.index("final_step")])
