"""Detecting regret that still grows linearly at the end of a run.

A seed's state keeps its regret after 1, 2, 4, ... episodes. Those counts depend on neither the
budget nor the checkpoints, so the result does not either.
"""

import numpy as np

from bellmark.envs.arrays import Floats, Ints

MILESTONES = 2 ** np.arange(50)
#: Regret ∝ K^p counts as linear from this p. The theory's worst case is p = 1/2.
_MIN_LINEAR_EXPONENT = 0.9
_MIN_EPISODES = 1000


def get_milestone_indices(begin: int, end: int) -> Ints:
    """Return the indices of the `MILESTONES` in (`begin`, `end`]."""
    return np.arange(int(begin).bit_length(), int(end).bit_length())


def is_regret_linear(milestone_regrets: Floats, regret: float, episode_count: int) -> bool:
    """Return whether `regret` grew linearly since the last milestone up to `episode_count` / 2."""
    if episode_count < _MIN_EPISODES:
        return False
    index = episode_count.bit_length() - 2
    growth = (episode_count / MILESTONES[index]) ** _MIN_LINEAR_EXPONENT
    return bool(regret > growth * milestone_regrets[index])
