import numpy as np
import pytest

from bellmark.envs import baird
from bellmark.envs.mdp.solvers import solve_discounted


def test_the_published_rewards_and_ratio():
    mdp = baird.build(baird.Params())
    np.testing.assert_allclose(mdp.reward.ravel(), [-0.80725, 0.221])
    ratio = mdp.source.describe(mdp.source.objective(None, None))["occupancy_ratio"]
    np.testing.assert_allclose(ratio, [1920 / 8683, 7220 / 457])


@pytest.mark.parametrize("params", [baird.Params(), baird.Params(gamma=0.5, copies=4)])
def test_q_is_the_feature(params):
    mdp = baird.build(params)
    np.testing.assert_allclose(solve_discounted(mdp, params.gamma).q, mdp.features[..., 0])


@pytest.mark.parametrize(("stratified", "tolerance"), [(True, 0), (False, 0.004)])
def test_transitions_are_logged_in_proportion(stratified, tolerance):
    source = baird.build(baird.Params(stratified=stratified)).source
    logs = source.logs(source.objective(None, None), 40_000, 0)
    frequencies = np.bincount(2 * logs.state + logs.next_state) / logs.row_count
    np.testing.assert_allclose(frequencies, [0.0475, 0.9025, 0.01, 0.04], atol=tolerance)
