import os
import subprocess
import sys
import tracemalloc
from dataclasses import make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.checkpoints import compute_checkpoint_steps
from bellmark.algorithms.episodic.engine.description import load_builtin_algorithms
from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import garnet, random_mdp
from bellmark.envs.mdp.builders import from_arrays, from_transitions
from bellmark.envs.mdp.sampling import sample_entry, sample_initial_state
from bellmark.envs.mdp.solvers import evaluate_finite_horizon, solve_finite_horizon
from bellmark.envs.support.errors import InputError

EXAMPLES = Path(__file__).parents[3] / "examples"


def check_script(make_task, mdp, horizon, script):
    """Compare every episode's regret and switches with a full evaluation of its policy."""
    episodes = len(script)
    task = make_task("scripted.py", mdp, episodes, options={"horizon": horizon}, script=script)
    batch = BatchRun(FAMILY, task, range(1), np.arange(1, episodes + 1))
    batch.advance(episodes)
    initial_states = batch.state[0].learner.initial_states

    optimal_values = solve_finite_horizon(mdp, horizon).v[0]
    policy = np.zeros((horizon, mdp.state_count), int)
    regrets, switches = [], []
    previous_policy = policy.copy()
    for start, choices in zip(initial_states, script, strict=True):
        regrets.append((optimal_values - evaluate_finite_horizon(mdp, policy, horizon).v[0])[start])
        switches.append((policy != previous_policy).sum())
        previous_policy = policy.copy()
        for step, state, action in choices:
            policy[step, state] = action
    expected = np.cumsum([regrets, switches, np.sign(switches)], axis=1).T
    np.testing.assert_allclose(batch.values[0, :, :3], expected, rtol=1e-10, atol=1e-10)


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 3)),
    st.sampled_from(["dense", "deterministic", "sparse"]),
    st.integers(1, 6),
    st.integers(0, 999),
)
def test_block_evaluation_equals_full_evaluation(make_task, shape, kind, choices, seed):
    horizon, states, actions = shape
    if kind == "sparse":
        mdp = garnet.build(garnet.Params(states, actions, min(2, states), seed=seed))
        mdp = replace(mdp, initial=np.eye(states)[0], entry_reward=7 * mdp.entry_reward - 3)
    else:
        params = random_mdp.Params(states, actions, horizon, kind == "deterministic", seed=seed)
        mdp = random_mdp.build(params)
    script = np.random.default_rng(seed).integers(shape, size=(100, choices, 3))
    check_script(make_task, mdp, horizon, script)


def test_full_change_log_ends_the_block(make_task):
    mdp = garnet.build(garnet.Params(300, 3, 2))
    check_script(
        make_task, mdp, 4, np.random.default_rng(0).integers((4, 300, 3), size=(9, 900, 3))
    )


def test_reverted_changes_are_not_switches(make_task):
    script = np.tile([[0, 1, 1], [0, 1, 0]], (100, 1, 1))
    check_script(make_task, random_mdp.build(random_mdp.Params()), 2, script)


@pytest.mark.parametrize("choice", [(0, 0, 2), (0, 0, -1), (0, 1, 1), (2, 0, 0), (0, -1, 0)])
def test_invalid_actions_are_rejected(choice, make_task, run_metrics):
    mdp = from_arrays([[[1, 0], [0, 1]], [[1, 0], [0, 0]]], np.zeros((2, 2)))
    task = make_task("scripted.py", mdp, 5, options={"horizon": 2}, script=[[choice]] * 5)
    with pytest.raises(InputError, match=f"action {choice[2]} in state {choice[1]} at step"):
        run_metrics(task)


def test_first_policy(make_task, run_metrics):
    bandit = from_arrays([[[1], [1], [0]]], [[0.2, 0.7, 0]])
    settings = {"options": {"horizon": 1}, "script": np.zeros((1, 0, 3), int)}
    for action, regret in ((0, 0.5), (1, 0)):
        task = make_task("scripted.py", bandit, 1, initial_actions=np.array([[action]]), **settings)
        assert run_metrics(task)["regret"] == pytest.approx(regret)
    with pytest.raises(InputError, match=r"available actions are \[0, 1\]"):
        run_metrics(
            make_task("scripted.py", bandit, 1, initial_actions=np.array([[2]]), **settings)
        )


def test_transitions_follow_the_model(make_task):
    """With one action, visits estimate the chain's distribution at each step."""
    mdp = garnet.build(garnet.Params(4, 1, 3))
    batch = BatchRun(FAMILY, make_task("ucb_hoeffding", mdp, 400_000), range(1), np.array([1]))
    batch.advance(400_000)
    kernel = mdp.kernels[0].toarray()
    expected = [mdp.initial @ np.linalg.matrix_power(kernel, step) for step in range(5)]
    visits = batch.state[0].learner.state_actions["visits"][..., 0]
    np.testing.assert_allclose(visits / 400_000, expected, atol=4e-3)


@pytest.mark.parametrize(("horizon", "episodes"), [(3, 400), (600, 20)])
def test_buffered_draws_equal_sequential_draws(horizon, episodes, make_task):
    mdp = garnet.build(garnet.Params(5, 1, 3))
    task = make_task("ucb_hoeffding", mdp, episodes, options={"horizon": horizon})
    batch = BatchRun(FAMILY, task, range(1), np.array([episodes]))
    (seed_state,), sampler = batch.state, task.problem.sampler
    streams = seed_state.sampler_state.streams.copy()
    next_states = seed_state.sampler_state.presampled_transitions["next_state"].tolist()
    visits = np.zeros((horizon, 5))
    for _ in range(episodes):
        state = sample_initial_state(sampler, streams, 0)
        for step in range(horizon):
            visits[step, state] += 1
            next_states[state], state = (
                sample_entry(sampler, state, streams, 0)[1],
                next_states[state],
            )
    batch.advance(episodes)
    np.testing.assert_array_equal(seed_state.learner.state_actions["visits"][..., 0], visits)
    assert seed_state.sampler_state.streams == streams


@pytest.mark.parametrize("states", [3, 7])  # Seven are backed up as a tile and three single rows.
@pytest.mark.parametrize("name", ["ucb_hoeffding", "q_early_settled", "strong_euler"])
def test_rows_do_not_depend_on_slices_checkpoints_or_other_seeds(name, states, make_task):
    task = make_task(name, random_mdp.build(random_mdp.Params(states, horizon=5)), 20_000)
    unsliced = FAMILY.run(task, range(4), 4)
    sliced = BatchRun(FAMILY, task, range(2, 3), compute_checkpoint_steps((20_000,), 200))
    for end in (1, 2, 77, 5000, 5001, 13_333, 20_000):
        sliced.advance(end)
    np.testing.assert_array_equal(sliced.values[0, 49::50], unsliced.values[2])
    assert (np.diff(sliced.values[0, :, 0]) >= 0).all()
    assert len(set(unsliced.values[:, -1, 0])) == 4


def test_summed_gaps_estimate_the_regret(make_task, run_metrics):
    exact = run_metrics(make_task("ucb_hoeffding", None, 300_000), seed_count=3)["regret"]
    summed = run_metrics(make_task("ucb_hoeffding", None, 300_000, "gaps"), seed_count=3)[
        "summed_gaps"
    ]
    assert summed.mean(axis=0) == pytest.approx(exact.mean(axis=0), rel=0.01)
    assert (summed != exact).all()


def test_memory_does_not_grow_with_episodes(make_task, run_metrics):
    peaks = []
    for episodes in (1000, 1000, 1_000_000):
        tracemalloc.start()
        run_metrics(make_task("ucb_hoeffding", None, episodes))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_peak_memory_with_ten_thousand_states(make_task, run_metrics):
    run_metrics(make_task("ucbvi", None, 1))
    tracemalloc.start()
    mdp = garnet.build(garnet.Params(10_000, 4, 5))
    regret = run_metrics(make_task("ucbvi", mdp, 100, options={"horizon": 10}))["regret"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert regret[0, -1] > 0 and peak < 250e6


def build_terminating_mdp(low, high, terminates_early):
    """Rewards in [low, high]. Step 3 is terminal, and two earlier pairs if `terminates_early`."""
    mdp = random_mdp.build(random_mdp.Params(horizon=3))
    terminal = mdp.entry_row >= 12
    if terminates_early:
        terminal |= np.isin(mdp.entry_row, [1, 8])
    reward = low + (high - low) * mdp.entry_reward
    return from_transitions(
        mdp.shape,
        mdp.entry_row,
        mdp.successor,
        mdp.probability,
        reward,
        terminal=terminal,
        initial=mdp.initial,
    )


@pytest.mark.parametrize("name", [*load_builtin_algorithms(), "template"])
@pytest.mark.parametrize(
    ("low", "high", "terminates_early"),
    [(-50, -1, True), (1000, 1001, False), (-1e6 - 1e-3, -1e6, False)],
)
def test_regret_plateaus_for_any_reward_range(
    name, low, high, terminates_early, make_task, run_metrics
):
    # These two play every active action in turn until they resolve Δ_min, at any reward scale.
    episodes = 4_000_000 if name in ("ulcb_hoeffding", "amb") else 300_000
    assert has_plateaued(
        run_metrics(
            make_task(name, build_terminating_mdp(low, high, terminates_early), episodes), 1, 10
        )
    )


def has_plateaued(metrics):
    first, *_, penultimate, last = metrics["regret"][0]
    return 0 <= last - penultimate < 0.2 * first


def build_stationary_terminating_mdp(kind):
    """Rewards in [1000, 1001], and termination previous_policy the horizon under every policy."""
    reward = 1000 + np.random.default_rng(0).random((6, 1))
    row = np.arange(6)[:, None]
    if kind == "after three steps":
        next_state, probability = np.minimum(row // 2 + 1, 2), 1.0
        terminal = row >= 4
    else:
        next_state, probability = (row + np.arange(3)) % 3, [[0.6, 0.3, 0.1]]
        terminal = np.array([[False, False, True]])
    return from_transitions((1, 3, 2), row, next_state, probability, reward, terminal=terminal)


@pytest.mark.parametrize("name", ["ucb_hoeffding", "q_early_settled", "template"])
@pytest.mark.parametrize("kind", ["after three steps", "at random"])
def test_policy_independent_termination_does_not_compress_rewards(
    kind, name, make_task, run_metrics
):
    mdp = build_stationary_terminating_mdp(kind)
    task, solution = make_task(name, mdp, 300_000), solve_finite_horizon(mdp, 5)
    gaps = solution.v[:-1, :, None] - solution.q
    np.testing.assert_allclose(task.problem.reward_scale * task.problem.gaps, gaps, atol=1e-9)
    assert FAMILY.describe(task)["optimal_value"] == pytest.approx(solution.v[0, 0], abs=1e-9)
    assert has_plateaued(run_metrics(task, 1, 10))


def test_stretch_makes_regret_plateau_for_a_narrow_reward_range(make_task, run_metrics):
    mdp = build_terminating_mdp(0.999, 1, False)
    assert "env.stretch" in FAMILY.check(make_task("ucb_hoeffding", mdp))[0]
    task = make_task("ucb_hoeffding", mdp, 300_000, options={"stretch": True})
    assert FAMILY.check(task) == [] and has_plateaued(run_metrics(task, 1, 10))


@given(st.floats(-1e3, 1e3), st.floats(1e-2, 1e3), st.booleans(), st.booleans())
def test_rescaling_keeps_the_optimal_policy_and_the_gaps(
    make_task, low, width, terminates_early, stretch
):
    mdp = build_terminating_mdp(low, low + width, terminates_early)
    task = make_task("ucb_hoeffding", mdp, options={"stretch": stretch})
    solution, problem = solve_finite_horizon(mdp, 3), task.problem
    np.testing.assert_array_equal(problem.optimum.policy, solution.policy)
    gaps = solution.v[:-1, :, None] - solution.q
    np.testing.assert_allclose(problem.reward_scale * problem.gaps, gaps, atol=1e-8)
    assert FAMILY.describe(task)["optimal_value"] == pytest.approx(mdp.initial @ solution.v[0])


def test_results_are_in_the_users_units(make_task, run_metrics):
    mdp = random_mdp.build(random_mdp.Params(horizon=5))
    small = run_metrics(make_task("ucb_advantage", mdp, 5000, options={"stretch": True}))
    large = run_metrics(
        make_task("ucb_advantage", replace(mdp, entry_reward=64 * mdp.entry_reward), 5000)
    )
    for metric, factor in {"regret": 64, "settling_error": 64, "local_switches": 1}.items():
        assert small[metric].all()
        np.testing.assert_allclose(large[metric], factor * small[metric])


@pytest.mark.parametrize("name", ["ucb_hoeffding", "amb", "strong_euler", "template"])
def test_unavailable_actions_are_never_played(name, make_task, run_metrics):
    kernel = np.array([[[0, 0], [0.5, 0.5], [0, 1]], [[1, 0], [0, 0], [0, 0]]])
    mdp = from_arrays(kernel, [[9, -1, -5], [-2, 9, 9]])
    regret = run_metrics(make_task(name, mdp, 100_000, options={"horizon": 3}))["regret"][0]
    assert 0 < regret[1] < 1.3 * regret[0]


def test_optimism_is_recorded_for_each_seed(make_task):
    for iota, expected in ((1.0, 1), (1e-9, 0)):
        result = FAMILY.run(make_task("ucb_advantage", None, 20_000, iota=iota), range(2), 1)
        column = result.metric_names.index("optimistic")
        assert (result.values[:, -1, column] == expected).all()
        assert [seed for seed, message in result.warnings if "below" in message] == (
            [] if expected else [0, 1]
        )


@pytest.mark.parametrize("shape", [(5, 3, 2), (3, 4, 11)])
def test_the_template_is_ucb_hoeffding(shape, make_task, run_metrics):
    horizon, states, actions = shape
    mdp = random_mdp.build(random_mdp.Params(states, actions, horizon))
    template_metrics = run_metrics(make_task("template", mdp, 20_000, optimism=2**0.5))
    builtin = run_metrics(make_task("ucb_hoeffding", mdp, 20_000))
    for metric in ("regret", "local_switches", "optimistic"):
        assert builtin[metric].all()
        np.testing.assert_allclose(template_metrics[metric], builtin[metric], rtol=1e-9)


def test_user_bonus_replaces_the_builtin_bonus(make_task, run_metrics):
    builtin = run_metrics(make_task("ucb_hoeffding", None, 5000))["regret"]
    equivalent, faster_decay = (
        run_metrics(make_task(EXAMPLES / "my_bonus.py", None, 5000, decay=decay))["regret"]
        for decay in (0.5, 0.7)
    )
    np.testing.assert_allclose(equivalent, builtin, rtol=0.02)
    assert (faster_decay < 0.8 * builtin).all()


def test_unused_bonus_is_rejected(make_task, tmp_path):
    path = tmp_path / "unused_bonus.py"
    path.write_text("from bellmark.algorithms.episodic.amb import *\ndef bonus(*_): return 0.0\n")
    with pytest.raises(InputError, match=r"update = update_with\(bonus\)"):
        FAMILY.check(make_task(path))


def test_parameter_that_shadows_a_constant_is_rejected(make_task, run_metrics):
    task = make_task("ucb_hoeffding")
    params = make_dataclass(
        "Params", [("horizon", int, 3)], bases=(type(task.params),), frozen=True
    )
    with pytest.raises(InputError, match=r"constants\.horizon"):
        run_metrics(replace(task, params=params()))


def test_nan_in_a_learners_tables_is_reported(make_task):
    result = FAMILY.run(make_task("template", optimism=np.nan), range(1), 1)
    assert "NaN" in result.warnings[0][1]


def test_results_are_equal_without_the_jit(make_task, run_metrics):
    names = ("ucb_advantage", "q_early_settled", "amb", "ucbvi", "strong_euler", "template")
    code = (
        "from conftest import *\n"
        f"for name in {names}: print(run_metrics(make_task(name, None, 200))['regret'][0, -1])"
    )
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
    expected = [run_metrics(make_task(name, None, 200))["regret"][0, -1] for name in names]
    assert list(map(float, output.split())) == pytest.approx(expected)


def test_the_manuals_bonus_learns(make_task, run_metrics, tmp_path):
    manual = (EXAMPLES.parent / "docs" / "episodic.md").read_text()
    (path := tmp_path / "short.py").write_text(manual.split("```python\n")[1].split("```")[0])
    task = make_task(path, None, 20_000)
    assert FAMILY.check(task) == []
    regret = run_metrics(task)["regret"][0]
    assert regret[1] < 1.5 * regret[0]
