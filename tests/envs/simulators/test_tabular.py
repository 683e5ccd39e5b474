import numpy as np
import pytest

from bellmark.envs.logs import Objective
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.simulators.behaviour_policies import build_epsilon_greedy_policy
from bellmark.envs.simulators.tabular import SimulatedLogs


def build_source(objective, mismatch, step_axis=()):
    """Three states, one of which lacks an action, with rewards of both signs and termination."""
    rng = np.random.default_rng(0)
    kernel = rng.dirichlet(np.ones(3), (*step_axis, 3, 2))
    kernel[..., 1, 0, :] = 0
    is_terminal = rng.random(np.count_nonzero(kernel)) < 0.2
    mdp = from_arrays(kernel, rng.normal(size=kernel.shape), terminal=is_terminal)
    return SimulatedLogs(
        mdp, objective, build_epsilon_greedy_policy(mdp, objective, 0.3, optimal=True), mismatch
    )


CASES = [(Objective(4, 1.0), ()), (Objective(4, 0.8), (4,)), (Objective(None, 0.7), ())]


@pytest.mark.parametrize(("objective", "step_axis"), CASES)
def test_on_policy_logs_average_to_the_truth(objective, step_axis):
    source = build_source(objective, 0.0, step_axis)
    logs = source.logs(objective, 40_000, 0)
    returns = np.bincount(logs.episode, objective.gamma**logs.step * logs.reward)
    assert returns.mean() == pytest.approx(source.truth(objective), abs=4 * returns.std() / 200)
    assert logs.lengths.mean() == pytest.approx(source.mean_length(objective), rel=0.02)
    assert np.array_equal(logs.terminal, logs.next_state == source.mdp.terminal)
    later_rows = np.flatnonzero(logs.step)
    assert np.array_equal(logs.state[later_rows], logs.next_state[later_rows - 1])


@pytest.mark.parametrize(("objective", "step_axis"), CASES)
def test_the_exact_ratio_reweights_off_policy_logs_to_the_truth(objective, step_axis):
    source = build_source(objective, 1.0, step_axis)
    logs = source.logs(objective, 100_000, 0)
    assert np.array_equal(logs.propensity, np.where(logs.state == 1, 1.0, 0.5))
    assert not ((logs.state == 1) & (logs.action == 0)).any()
    weighted = source.exact_ratio(objective, logs, objective.gamma) * logs.reward
    if objective.horizon is None:
        value = weighted.mean() / (1 - objective.gamma)
    else:
        value = weighted @ objective.gamma**logs.step / logs.episode_count
    assert value == pytest.approx(source.truth(objective), abs=0.04)


def test_a_longer_log_begins_with_the_shorter_one():
    objective = Objective(4, 1.0)
    short, long, reseeded = (
        build_source(objective, 1.0).logs(objective, *draw) for draw in ((50, 3), (80, 3), (50, 4))
    )
    assert np.array_equal(short.reward, long.reward[: short.row_count])
    assert not np.array_equal(short.reward[:20], reseeded.reward[:20])
