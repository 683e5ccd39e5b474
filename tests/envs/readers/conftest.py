from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def visits():
    """A discrete log in which some episodes terminate and the others reach a time limit."""
    return pd.read_csv(EXAMPLES / "visits.csv")


@pytest.fixture
def rooms():
    """A continuous log in which every episode reaches a time limit."""
    return pd.read_csv(EXAMPLES / "rooms.csv")


@pytest.fixture
def target():
    return pd.read_csv(EXAMPLES / "target.csv")


@pytest.fixture
def assert_equal_logs():
    """Return a function that compares two sources, apart from imputed and terminal next states."""

    def compare_sources(source, expected_source):
        logs, expected = source.fixed, expected_source.fixed
        for name in ("episode_start", "terminated", "reward", "propensity"):
            np.testing.assert_array_equal(getattr(logs, name), getattr(expected, name), name)
        known_mask = ~logs.terminal
        if logs.next_state_imputed is not None:
            known_mask[logs.episode_start[1:][logs.next_state_imputed] - 1] = False
        for name, mask in (("state", slice(None)), ("next_state", known_mask)):
            states, expected_states = (
                np.array(item.state_labels)[getattr(item, name)]
                if item.state_labels
                else getattr(item, name)
                for item in (logs, expected)
            )
            np.testing.assert_array_equal(states[mask], expected_states[mask], name)
        probabilities, expected_probabilities = (
            item.target.probability_of(item.fixed.state, item.fixed.action, item.fixed.step, True)
            for item in (source, expected_source)
        )
        np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-9)

    return compare_sources
