"""The loop: randomness, slicing, behaviour, divergence, irregular models and users' algorithms."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.family import Task
from bellmark.algorithms.traces import gated_q, template
from bellmark.algorithms.traces.family import FAMILY, EnvOptions, RunOptions
from bellmark.algorithms.traces.gated_q import Params
from bellmark.envs import garnet, random_walk
from bellmark.envs.mdp.builders import from_arrays, from_transitions
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import load_user_module

WALK = FAMILY.build_problem(random_walk.build(random_walk.Params()), EnvOptions())
GARNET = FAMILY.build_problem(garnet.build(garnet.Params(bernoulli=True)), EnvOptions(0.9))
# Costs only. State 0 lacks action 1, state 1 lacks action 0, and nothing leads to state 2.
IRREGULAR_MDP = from_transitions(
    (1, 3, 3),
    row=[0, 2, 4, 5, 6],
    successor=[1, 0, 0, 0, 0],
    probability=1.0,
    reward=[-1.0, -3.0, -2.0, -7.0, -5.0],
    terminal=[False, False, False, True, False],
)

COUNTING_SOURCE = """
from typing import NamedTuple
import numpy as np
from bellmark.algorithms.traces.table import add
from bellmark.envs.compiling import inline

class Learner(NamedTuple):
    visit_counts: np.ndarray
    probabilities: np.ndarray
    initial_q: np.ndarray
    action_offset: int

def start(params, problem):
    shape = (problem.states, problem.actions)
    return Learner(np.zeros(shape, np.int64), np.zeros(shape), np.array([1.0, 1.0, 0.0]), params)

@inline
def update(table, learner, transition):
    if learner.visit_counts.sum() == 0:
        for action in range(3):
            add(table, 0, action + learner.action_offset, learner.initial_q[action], 0.0)
    learner.visit_counts[transition.state, transition.action] += 1
    learner.probabilities[transition.state, transition.action] = transition.chance
"""


@pytest.fixture(scope="module")
def counting_algorithm(tmp_path_factory):
    """A user's algorithm that ties actions 0 and 1 of state 0 as greedy, and then only counts."""
    path = tmp_path_factory.mktemp("traces") / "counting.py"
    path.write_text(COUNTING_SOURCE)
    return load_user_module(path)


def run_gated_q(problem, params, seeds=range(4), checkpoints=5, **options):
    return FAMILY.run(Task(problem, gated_q, params, RunOptions(**options)), seeds, checkpoints)


@given(
    st.sampled_from([WALK, GARNET]),
    st.sampled_from([Params(), Params(1, 1, 1)]),
    st.sampled_from([{}, {"exploration": 0.4}, {"draws": "published"}]),
    st.sets(st.integers(1, 499), max_size=6),
)
def test_a_seed_ignores_slices_checkpoints_and_other_seeds(problem, params, options, slice_ends):
    task = Task(problem, gated_q, params, RunOptions(**options))
    sliced = BatchRun(FAMILY, task, range(2, 3), np.arange(1, 501))
    for end in [*sorted(slice_ends), 500]:
        sliced.advance(end)
    unsliced = FAMILY.run(task, range(4), 5)
    assert not np.isnan(unsliced.values[..., :2]).any()
    np.testing.assert_array_equal(sliced.values[0, unsliced.steps - 1], unsliced.values[2])
    assert not np.array_equal(unsliced.values[1], unsliced.values[2])


def test_a_diverged_seed_is_marked_from_then_on():
    result = run_gated_q(WALK, Params(1, 1, 1), range(40), checkpoints=50)
    diverged_mask = np.isinf(result.values[:, :, 0])
    assert 0 < diverged_mask[:, -1].sum() < 40
    assert (np.diff(diverged_mask.astype(int)) >= 0).all()
    assert (result.values[diverged_mask][:, :3] == [-np.inf, -np.inf, np.inf]).all()
    assert np.isfinite(result.values[~diverged_mask]).all()
    diverged_seeds = [seed for seed, warning in result.warnings if warning.startswith("Diverged")]
    assert diverged_seeds == np.flatnonzero(diverged_mask[:, -1]).tolist()


def test_no_learning_scores_exactly_zero():
    assert not run_gated_q(WALK, Params(alpha=0)).values[:, :, :2].any()


def test_the_initial_noise_is_normal_with_the_configured_std():
    task = Task(WALK, gated_q, Params(), RunOptions(initial_noise=0.5))
    q = FAMILY.init_state(task, range(1000)).tables.entries[:, : 3 * 38 : 3] / 0.5
    assert [q.mean(), q.std(), (q**4).mean() / 3] == pytest.approx([0, 1, 1], abs=0.05)
    assert np.abs(np.corrcoef(q.T) - np.eye(38)).max() < 0.15


def test_per_state_actions_costs_and_unreachable_states():
    problem = FAMILY.build_problem(IRREGULAR_MDP, EnvOptions(0.5))
    assert problem.scored_pair_count == 4
    for exploration in (1.0, 0.5):
        result = run_gated_q(problem, Params(0.5, 0.8, 0), steps=5000, exploration=exploration)
        # The running sum of squares keeps round-off of about 1e-21, and the score its root.
        assert result.values[:, -1, 0] == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_scores_ignore_the_reward_scale_and_errors_keep_it(scale):
    scaled = replace(WALK.mdp, entry_reward=WALK.mdp.entry_reward * scale)
    values = run_gated_q(FAMILY.build_problem(scaled, EnvOptions()), Params()).values
    np.testing.assert_allclose(
        values / [1, 1, scale, 1], run_gated_q(WALK, Params()).values, atol=1e-12
    )


def test_the_defaults_do_not_diverge_on_a_self_loop():
    problem = FAMILY.build_problem(from_arrays([[[1.0]]], [[1.0]]), EnvOptions(0.999))
    assert run_gated_q(problem, Params(gate=1), steps=100_000).values[:, -1, 0] == pytest.approx(1)


@pytest.mark.parametrize("exploration", [1.0, 0.3, 0.0])
def test_behaviour_is_epsilon_greedy_with_uniform_tie_breaking(counting_algorithm, exploration):
    problem = FAMILY.build_problem(from_arrays(np.ones((1, 3, 1)), [[1, 2, 3]]), EnvOptions())
    task = Task(problem, counting_algorithm, 0, RunOptions(20_000, exploration, initial_noise=0.0))
    batch = BatchRun(FAMILY, task, range(2), np.array([20_000]))
    batch.advance(20_000)
    expected = exploration / 3 + (1 - exploration) * np.array([0.5, 0.5, 0])
    (learners,) = batch.state.learners
    assert batch.metric_names == ("score", "auc")
    assert learners.visit_counts.sum(axis=(1, 2)).tolist() == [20_000, 20_000]
    assert learners.visit_counts[1, 0] / 20_000 == pytest.approx(expected, abs=0.015)
    assert learners.probabilities[1, 0, :2] == pytest.approx(expected[:2])


def test_a_users_invalid_or_unavailable_action_is_rejected(counting_algorithm):
    task = Task(
        FAMILY.build_problem(IRREGULAR_MDP, EnvOptions()), counting_algorithm, 0, RunOptions()
    )
    with pytest.raises(InputError, match="not available"):
        FAMILY.run(task, range(1), 1)
    with pytest.raises(InputError, match="does not exist"):
        FAMILY.run(replace(task, params=3), range(1), 1)


def test_there_is_no_fixed_point_under_a_changing_behaviour():
    task = Task(WALK, gated_q, Params(), RunOptions(exploration=0.5))
    assert FAMILY.get_metric_names(task) == ("score", "auc", "episode_return")
    assert "exploration=1" in FAMILY.describe(task)["fixed_point"]


def test_the_template_equals_peng_at_large_softness():
    task = Task(WALK, template, template.Params(0.3, 0.8, softness=1e15), RunOptions())
    template_result, peng_result = (
        FAMILY.run(task, range(4), 5),
        run_gated_q(WALK, Params(0.3, 0.8, 1)),
    )
    np.testing.assert_allclose(template_result.values, peng_result.values[:, :, :2], atol=1e-12)


def test_interpreted_and_compiled_results_agree():
    script = (
        "from bellmark.algorithms.common.family import Task\n"
        "from bellmark.algorithms.traces import family as f, gated_q as g\n"
        "from bellmark.envs import garnet, random_walk as walk\n"
        "for env, exploration in ((walk, 1.0), (garnet, 0.5)):\n"
        "    problem = f.FAMILY.build_problem(env.build(env.Params()), f.EnvOptions())\n"
        "    task = Task(problem, g, g.Params(), f.RunOptions(300, exploration))\n"
        "    print(*f.FAMILY.run(task, range(2), 2).values.ravel())\n"
    )
    interpreted, compiled = (
        subprocess.check_output(
            [sys.executable, "-W", "error::RuntimeWarning", "-c", script],
            env=os.environ | {"NUMBA_DISABLE_JIT": disable_jit},
        ).split()
        for disable_jit in "10"
    )
    np.testing.assert_allclose(np.array(interpreted, float), np.array(compiled, float), atol=1e-14)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (object(), "not a model"),
        (from_arrays(np.ones((2, 1, 1, 1)), np.ones((2, 1, 1))), "stationary"),
        (from_arrays([[[1.0]]], [[0.0]]), "score is undefined"),
        (from_arrays([[[1.0]]], [[1e200]]), "would overflow"),
        (from_arrays([[[1.0]]], [[1e-200]]), "would underflow"),
    ],
)
def test_unsuitable_models_are_rejected(model, message):
    with pytest.raises(InputError, match=message):
        FAMILY.build_problem(model, EnvOptions())


def test_published_draws_are_rejected_where_they_cannot_apply():
    with pytest.raises(InputError, match="uniform actions"):
        RunOptions(exploration=0.5, draws="published")
    task = Task(
        FAMILY.build_problem(IRREGULAR_MDP, EnvOptions()),
        gated_q,
        Params(),
        RunOptions(draws="published"),
    )
    with pytest.raises(InputError, match="every action"):
        FAMILY.check(task)


def test_a_nonterminal_absorbing_state_gives_a_warning():
    absorbing_problem = FAMILY.build_problem(
        from_arrays([[[0, 1]], [[0, 1]]], [[1], [0]]), EnvOptions()
    )
    warnings, walk_warnings = (
        FAMILY.check(Task(problem, gated_q, Params(), RunOptions()))
        for problem in (absorbing_problem, WALK)
    )
    assert "No action leaves state 1" in warnings[0]
    assert not walk_warnings
