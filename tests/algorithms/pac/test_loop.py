from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bellmark.algorithms.pac import delayed_q, mbie_eb, rmax, template
from bellmark.algorithms.pac.engine import extrapolation
from bellmark.algorithms.pac.family import FAMILY
from bellmark.envs import chain, lock
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import load_user_module

CHAIN, LOCK = chain.build(chain.Params()), lock.build(lock.Params())
SMALL_BATCH = {"m": 3, "eps1": 0.05}


def disable_early_stop(task):
    return replace(task, settings=replace(task.settings, early_stop=False))


@pytest.mark.parametrize(
    ("algorithm", "params", "steps", "rollouts"),
    [
        (delayed_q, SMALL_BATCH, 350_000, 0),
        (delayed_q, SMALL_BATCH, 350_000, 3),
        (rmax, {}, 350_000, 0),
        (mbie_eb, {}, 5000, 0),
        (template, {}, 5000, 0),
    ],
)
def test_a_seed_ignores_slices_checkpoints_and_other_seeds(
    harness, algorithm, params, steps, rollouts
):
    task = harness.make_task(
        CHAIN, 0.8, algorithm, params, steps=steps, epsilon=0.1, rollouts=rollouts
    )
    unsliced = harness.start_batch(task, seeds=range(3))
    unsliced.advance(steps)
    sliced = harness.start_batch(task, [1, 77, steps // 3, steps], range(2, 3))
    for end in (1, 50, 51, 2 * steps // 7, steps // 2, steps):
        sliced.advance(end)
    np.testing.assert_array_equal(sliced.values[0, -1], unsliced.values[2, -1])


@pytest.mark.parametrize("seed", range(8))
def test_stopping_early_changes_nothing_on_a_deterministic_model(harness, seed):
    mdp = harness.build_irregular_mdp(
        seed, state_count=12, successor_count=1, terminal_probability=0.1
    )
    mdp = replace(mdp, initial=np.eye(mdp.state_count)[0])
    task = harness.make_task(
        mdp, 0.8, delayed_q, {"m": 2, "eps1": 0.3}, epsilon=0.02, steps=400_003
    )
    steps = [5, 100_000, 100_001, 100_002, 234_567, 400_003]
    stopped, sampled = (
        harness.run_task(task, steps)[1],
        harness.run_task(disable_early_stop(task), steps)[1],
    )
    assert "stopped early" in FAMILY.run(task, range(1), 1).warnings[0][1]
    np.testing.assert_allclose(stopped.pop("reward"), sampled.pop("reward"), rtol=1e-9)
    np.testing.assert_equal(stopped, sampled)


def test_extrapolated_metrics_equal_the_mean_of_sampled_metrics(harness):
    params = {"m": 1, "eps1": 0.1}
    task = harness.make_task(
        harness.build_irregular_mdp(3), 0.8, delayed_q, params, epsilon=0.02, steps=10**6
    )
    stopped = harness.run_task(task, seeds=range(20))[1]
    sampled = harness.run_task(disable_early_stop(task), seeds=range(20))[1]
    assert stopped["bad_steps"].mean() > 10**4
    for name in ("updates", "attempts", "optimism", "final_step"):
        np.testing.assert_array_equal(stopped[name], sampled[name])
    for name in ("bad_steps", "escapes", "reward"):
        differences = stopped[name] - sampled[name]
        assert abs(differences.mean()) <= 4 * differences.std() / np.sqrt(20)
        np.testing.assert_allclose(stopped[name], sampled[name], rtol=0.02)


def test_a_chain_that_mixes_too_slowly_is_sampled_instead(harness, monkeypatch):
    monkeypatch.setattr(extrapolation, "_MAX_STEPS", 4)
    task = harness.make_task(CHAIN, 0.8, rmax, steps=300_000)
    np.testing.assert_equal(
        harness.run_task(task)[1], harness.run_task(disable_early_stop(task))[1]
    )


def test_true_bad_steps_on_the_lock(harness):
    task = harness.make_task(LOCK, 0.5, delayed_q, epsilon=0.24, steps=10**9, rollouts=1)
    assert harness.run_task(task)[1]["true_bad_steps"] == 1954099


@pytest.mark.parametrize("m", [1, 3, 200])
def test_true_bad_steps_match_returns_summed_backwards(harness, m):
    mdp = lock.build(lock.Params(states=4))
    task = harness.make_task(
        mdp, 0.7, delayed_q, {"m": m, "eps1": 0.1}, epsilon=0.9, steps=40 * m + 200
    )
    rewards = np.diff(
        harness.run_task(task, np.arange(task.settings.steps) + 1)[1]["reward"][0], prepend=0
    )
    batch, states = harness.start_batch(task), []
    table, state = batch.state[0].learner.table, 0
    for step in range(rewards.size):
        states.append(state)
        state = min(state + 1, 3) if table.policy[state] else 0
        batch.advance(step + 1)
    returns = np.zeros(rewards.size + 1)
    for step in reversed(range(rewards.size)):
        returns[step] = rewards[step] + 0.7 * returns[step + 1]
    expected_count = (returns[:-1] < task.problem.optimal.v[states] - 0.9)[:-60].sum()
    rollout_task = replace(task, settings=replace(task.settings, rollouts=1))
    metrics = harness.run_task(rollout_task, [rewards.size - 60])[1]
    assert metrics["true_bad_steps"] == expected_count > 0


def test_rollouts_average_over_future_observations(harness):
    # The worse arm is never selected again if its first reward is 0, and always if it is 1. So the
    # first step's true suboptimality is (0.5 + 1) / 2, while that of the frozen policy is 1.
    bandit = from_arrays([[[1], [1]]], [[0.5, 1]], bernoulli=True)
    for epsilon, correction in ((0.72, 0), (0.78, 1)):
        params = {"m": 1, "eps1": 0.01}
        task = harness.make_task(
            bandit, 0.5, delayed_q, params, epsilon=epsilon, steps=50, rollouts=2000
        )
        metrics = harness.run_task(task, seeds=range(5))[1]
        assert set(metrics["bad_steps"].flat) == {1, 50}
        np.testing.assert_array_equal(metrics["true_bad_steps"], metrics["bad_steps"] - correction)


def test_the_template_learns_the_chain(harness):
    task = harness.make_task(CHAIN, 0.8, template, epsilon=0.3, steps=100_000)
    assert harness.run_task(task, [50_000, 100_000])[1]["bad_steps"].max() < 5000


@pytest.mark.parametrize(
    ("violation", "message"),
    list(enumerate(["does not exist", "not available", "not available", "NaN", "directly"])),
)
def test_an_interface_violation_raises_an_error(harness, violation, message):
    algorithm = load_user_module(Path(__file__).with_name("invalid_algorithm.py"))
    mdp = from_arrays([[[1], [1], [0]]], [[0, 1, 0]])
    with pytest.raises(InputError, match=message):
        harness.run_task(harness.make_task(mdp, 0.5, algorithm, {"violation": violation}, steps=10))
