import numpy as np
import pytest

from bellmark.envs import linear_gaussian

B, C, K = np.array([[0.9, 0.05], [0, 0.8]]), np.array([0.8, 0.25]), np.array([-0.9, -0.3])


def test_the_truth_and_q_equal_those_of_rollouts():
    env, rng = linear_gaussian.build(linear_gaussian.Params(gamma=0.8)), np.random.default_rng(0)
    objective = env.objective(None, None)
    state, returns = env.logs(objective, 50_000, 0).starts, 0.0
    for step in range(50):
        action = state @ K + rng.normal(0, 0.1, len(state))
        if not step:
            q = env.compute_q_values(np.column_stack([state, action]))
        returns -= 0.8**step * (state**2 @ [1.25, 0.55] + 0.35 * action**2)
        state = state @ B.T + action[:, None] * C + rng.normal(0, 0.12, state.shape)
    assert returns.mean() == pytest.approx(env.truth(objective), rel=0.01)
    assert np.polyfit(q, returns, 1) == pytest.approx([1, 0], abs=0.02)
    assert env.q_error(objective, lambda state, action: 0.0) == pytest.approx(
        np.mean(q**2), rel=0.02
    )


def test_the_logs_are_stationary_and_their_ratio_reweights_them_to_the_truth():
    env = linear_gaussian.build(linear_gaussian.Params(shift=1.5))
    objective = env.objective(None, None)
    logs = env.logs(objective, 200_000, 0)
    np.testing.assert_allclose(np.cov(logs.state.T), np.cov(logs.next_state.T), rtol=0.03)
    ratio = env.exact_ratio(objective, logs, 0.95)
    assert ratio.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(ratio * logs.reward) / 0.05 == pytest.approx(env.truth(objective), rel=0.015)
