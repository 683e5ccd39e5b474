"""Learning is invariant to the reward scale, and is reported in the environment's units."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.pac import delayed_q, mbie_eb, rmax, template
from bellmark.algorithms.pac.family import FAMILY
from bellmark.envs import lock
from bellmark.envs.mdp.builders import from_arrays, from_rows
from bellmark.envs.support.errors import InputError

LOCK = lock.build(lock.Params(states=4))


def transform_rewards(mdp, scale, shift=0.0):
    return replace(mdp, entry_reward=mdp.entry_reward * scale + shift)


@given(
    seed=st.integers(0, 999),
    configuration=st.sampled_from(
        [(delayed_q, {"m": 3, "eps1": 0.05}), (rmax, {}), (mbie_eb, {}), (template, {})]
    ),
    scale=st.sampled_from([2.0**-60, 2.0**60]),
)
def test_a_change_of_units_changes_only_the_reward(harness, seed, configuration, scale):
    algorithm, params = configuration
    mdp = harness.build_irregular_mdp(seed)
    mdp.entry_reward[0] = -3  # Rewards that all lay in [0, 1] would not be mapped.
    unscaled, scaled = (
        harness.run_task(harness.make_task(model, 0.8, algorithm, params, epsilon=0.05, steps=500))[
            1
        ]
        for model in (mdp, transform_rewards(mdp, scale))
    )
    np.testing.assert_equal(scaled | {"reward": scaled["reward"] / scale}, unscaled)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1, 1e9), (1, -1e9), (50, -100)])
def test_a_narrow_reward_range_does_not_affect_planning_or_classification(harness, scale, shift):
    def run_rmax(mdp, unit):
        task = harness.make_task(mdp, 0.5, rmax, {"m": 1}, steps=1000)
        settings = replace(task.settings, epsilon=0.1 * unit / task.problem.reward_span)
        return harness.run_task(replace(task, settings=settings), [500, 1000])

    learner, metrics = run_rmax(transform_rewards(LOCK, scale, shift), scale)
    assert learner.table.policy[-1] == 1
    assert 0 < metrics["bad_steps"][0, 0] == metrics["bad_steps"][0, 1] < 50
    assert np.diff(metrics["reward"]) == pytest.approx(500 * (scale + shift), rel=1e-12)


def test_mbie_eb_tries_every_action_when_rewards_are_near_the_maximum(harness):
    costs = from_arrays([[[1], [1], [1]]], [[-2, -1, -100]])
    learner = harness.run_task(harness.make_task(costs, 0.9, mbie_eb, steps=3))[0]
    assert learner.model.visit_counts.tolist() == [[1, 1, 1]]


def test_an_epsilon_that_every_policy_meets_gives_a_warning(harness):
    mdp = from_arrays([[[1], [1]]], [[999, 1000]])
    loose_task, tight_task = (
        harness.make_task(mdp, 0.5, rmax, epsilon=epsilon) for epsilon in (0.5, 0.001)
    )
    assert "more than 0.002 from optimal here (2 in the" in FAMILY.check(loose_task)[-1]
    assert not any("No policy" in warning for warning in FAMILY.check(tight_task))
    assert [harness.run_task(task)[1]["bad_steps"].item() for task in (loose_task, tight_task)] == [
        0,
        16,
    ]


def test_the_maximum_suboptimality_is_exact(harness):
    """The largest gap over 1 - γ is 2, but the suboptimal action can be taken only once."""
    mdp = from_rows([("s", "good", None, 1, 0.4, True), ("s", "poor", None, 1, 0, True)])
    assert "No policy is more than 0.4 from" in FAMILY.check(harness.make_task(mdp, 0.8, rmax))[0]


def test_rewards_at_the_limits_of_floating_point(harness):
    task = harness.make_task(transform_rewards(LOCK, 1e-14), 0.5, rmax)
    assert "optimal here to within round-off" in FAMILY.check(task)[0]
    with pytest.raises(InputError, match="would overflow"):
        harness.make_task(from_arrays([[[1], [1]]], [[-1e308, 1e308]]), 0.5, rmax)
