import numpy as np

BOUND = 4.0  # M


def best_response(state, action, coefficient, step):
    """The values, at these pairs, of the f in the class with the largest |coefficient @ f|."""
    return BOUND * np.sign(np.bincount(action, coefficient))[action]  # f ignores the state
