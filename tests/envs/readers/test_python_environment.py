from pathlib import Path

import numpy as np
import pytest
import yaml
from quantecon.markov import DiscreteDP
from scipy.stats import binom

from bellmark.envs.mdp.builders import from_arrays, from_rows
from bellmark.envs.support.errors import InputError

INVENTORY = Path(__file__).parents[3] / "examples/inventory.py"
ROWS = [((0, 0), "go", (0, 1), 1, -1), ((0, 1), "stop", "anything", 1, 5, True)]


def test_inventory_optimal_value_matches_quantecon(run_cli):
    kernel, reward = np.zeros((3, 3, 3)), np.full((3, 3), -np.inf)
    demand_probabilities = binom.pmf(range(4), 3, 0.6)
    for stock, order in np.ndindex(3, 3):
        next_stocks = np.maximum(min(stock + order, 2) - np.arange(4), 0)
        kernel[stock, order] = np.bincount(next_stocks, demand_probabilities, 3)
        if stock + order <= 2:
            reward[stock, order] = (
                demand_probabilities @ (8 * (stock + order - next_stocks) - next_stocks) - 3 * order
            )
    description = run_cli(
        f"bellmark describe algo=gated_q env={INVENTORY} env.capacity=2 env.gamma=0.9"
    )
    expected = DiscreteDP(reward, kernel, 0.9).solve().v[0]
    assert yaml.safe_load(description.out)["optimal_value"] == pytest.approx(expected)


def test_from_rows_accepts_hashable_states_and_an_initial_distribution():
    mdp = from_rows(iter(ROWS), {(0, 1): 0.75, (0, 0): 0.25})
    assert mdp.state_labels == ("(0, 0)", "(0, 1)", "(terminal)")
    assert mdp.initial.tolist() == [0.25, 0.75, 0]
    assert mdp.reward[0].tolist() == [[-1, 0], [0, 5], [0, 0]]
    assert from_rows(ROWS, (0, 1)).initial.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("rows", "mdp_fields", "message"),
    [
        ([], {}, "Give rows"),
        ([("s", "a", "s", 1)], {}, "Give rows"),
        (ROWS[:1], {}, r"State '\(0, 1\)' has no way out"),
        ([("s", "a", "s", 0.9, 0)], {}, "State 's', action 'a' has probabilities that sum to 0.9"),
        ([(1, "a", "1", 1, 0), ("1", "a", 1, 1, 0)], {}, "state_labels must be 2 distinct"),
        (ROWS, {"start": "nowhere"}, "The start, 'nowhere', is not a state"),
        (ROWS, {"start": {(0, 0): 0.5}}, "probabilities that sum to 1"),
        (ROWS, {"action_labels": ["one"]}, "action_labels must be 2 distinct"),
        (ROWS, {"bernoulli": True}, r"action 'go' has a reward outside \[0, 1\]"),
        (ROWS, {"features": np.ones((3, 2, 4))}, r"features has shape \(3, 2, 4\)"),
        (ROWS, {"features": np.ones((2, 2))}, "features has shape .* float64"),
        (ROWS, {"features": np.full((2, 2, 1), np.nan)}, "give finite numbers"),
    ],
)
def test_invalid_rows_are_rejected(rows, mdp_fields, message):
    with pytest.raises(InputError, match=message):
        from_rows(rows, **mdp_fields)


def test_features_accept_nested_lists():
    features = from_arrays([[[1.0]]], [[0]], features=[[[1, 2]]]).features
    assert (features.dtype, features.tolist()) == (float, [[[1, 2]]])


@pytest.mark.parametrize(
    ("return_expression", "overrides", "message"),
    [
        ("[[[1.0]]], [[0.0]]", "env=mine.py", "returned tuple, not a model"),
        ("from_rows([(0, 0, 1, 1, 0)])", "env=mine.py", "mine.py, line 3: State '1' has no way"),
        ("None", "env=chain env.policy=mine.py", "a policy in Python is for env=logs"),
        ("None", "env=file env.path=mine.py", "write env=mine.py"),
    ],
)
def test_invalid_python_file_is_rejected(run_cli, return_expression, overrides, message):
    source = f"from bellmark import from_rows\ndef build(params):\n    return {return_expression}\n"
    Path("mine.py").write_text(source)
    assert message in run_cli(f"run algo=fqe {overrides}", code=1).err
