"""A target policy for rooms.csv: the colder the room, the likelier it is to heat."""

import numpy as np

FEATURES = ["inside", "outside"]
ACTIONS = ["off", "heat"]


def policy(state):
    """From states [rows, features] to probabilities [rows, actions]."""
    heat = 1 / (1 + np.exp(state[:, 0] - 20))
    return np.column_stack([1 - heat, heat])
