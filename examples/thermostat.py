"""A target policy for rooms.csv: the probability of heating falls with the temperature."""

import numpy as np

FEATURES = ["inside", "outside"]
ACTIONS = ["off", "heat"]


def policy(state):
    """Map states [rows, features] to probabilities [rows, actions]."""
    heat_probability = 1 / (1 + np.exp(state[:, 0] - 20))
    return np.column_stack([1 - heat_probability, heat_probability])
