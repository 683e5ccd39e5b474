import numpy as np
import pandas as pd
import pytest
from quantecon.markov import DiscreteDP, backward_induction

import bellmark


def test_run_gives_the_command_lines_rows_and_keeps_nothing(run_cli, working_directory):
    rows = bellmark.run("T=50", {"algo.alpha": 0.1}, algo="fedsarsa", N=np.array([1, 3]), seeds=2)
    assert list(working_directory.iterdir()) == []
    run_cli("run -m algo=fedsarsa T=50 algo.alpha=0.1 N=1,3 seeds=2 out=a figures=false")
    expected = pd.read_csv("a/results.csv", engine="pyarrow")
    for frame in (rows, bellmark.load(working_directory / "a").rows):
        assert list(frame) == list(expected)
        assert frame.to_numpy().tolist() == expected.to_numpy().tolist()


def test_run_raises_with_the_rows_of_the_other_runs(constant_estimator_path):
    with pytest.raises(bellmark.InputError, match="agents"):
        bellmark.run(algo="fedsarsa", agnets=4)
    with pytest.raises(bellmark.RunFailed, match="unlucky") as failure:
        bellmark.run({"algo.level": [12, 13]}, algo=constant_estimator_path, episodes=5)
    assert set(failure.value.rows["algo.level"]) == {12}


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(6), (6, 3)), rng.normal(-50, 20, (6, 3))


def test_solvers_equal_quantecons(arrays):
    transitions, rewards = arrays
    reference = DiscreteDP(rewards, transitions, 0.9)
    optimal = bellmark.solve(*arrays, gamma=0.9)
    np.testing.assert_allclose(optimal.v, reference.solve().v)
    np.testing.assert_array_equal(optimal.policy, reference.solve().sigma)
    finite = bellmark.solve(*arrays, gamma=0.9, horizon=4)
    np.testing.assert_allclose(finite.v[:4], backward_induction(reference, 4)[0][:4])
    actions = np.arange(6) % 3
    for policy in (actions, np.eye(3)[actions]):
        solution = bellmark.evaluate(*arrays, policy, gamma=0.9)
        np.testing.assert_allclose(solution.v, reference.evaluate_policy(actions))


@pytest.mark.parametrize(
    ("policy", "keys", "message"),
    [
        (np.zeros(6, int), {}, "Give gamma, horizon, or both"),
        (np.zeros(6, int), {"gamma": 1}, "the value is unbounded"),
        (np.zeros(5, int), {"gamma": 0.5}, "has shape"),
        (np.full(6, 3), {"gamma": 0.5}, "no distribution"),
        (np.full(6, -1), {"gamma": 0.5}, "no distribution"),
        (np.full((6, 3), 0.5), {"gamma": 0.5}, "no distribution"),
    ],
)
def test_solvers_reject_invalid_input(arrays, policy, keys, message):
    with pytest.raises(bellmark.InputError, match=message):
        bellmark.evaluate(*arrays, policy, **keys)
