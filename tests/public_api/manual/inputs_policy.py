import numpy as np

FEATURES = ["inside", "outside"]  # the order of the state_* columns
ACTIONS = ["off", "heat"]  # the order of the result's columns


def policy(state):  # may also take step, counted from 0, and previous_observed
    heat = 1 / (1 + np.exp(state[:, 0] - 20))
    return np.column_stack([1 - heat, heat])
