"""DeepSea (Osband, Van Roy, Russo and Wen 2019): one of 2^N action sequences is rewarded.

An episode descends an N × N grid from its top left cell. The step is the row, and the state is the
column. Each move to the right costs 0.01 / N, and the one from the last column also pays 1.
"""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Count, NonNegativeInt

_TOTAL_MOVE_COST = 0.01


@dataclass(frozen=True)
class Params:
    size: Count = 10
    """Side N of the grid: the number of states and the horizon."""
    seed: NonNegativeInt = 0
    """Seed that chooses, in each cell, which action moves right."""


def build(params: Params) -> Mdp:
    size = params.size
    check_model_size(2 * size**2, 2 * size**2, "lower env.size")
    row, column, action = np.ogrid[:size, :size, :2]
    moves_right = action == np.random.default_rng(params.seed).integers(2, size=(size, size, 1))
    right_reward = np.where(column == size - 1, 1.0, 0.0) - _TOTAL_MOVE_COST / size
    return from_transitions(
        (size, size, 2),
        (row * size + column) * 2 + action,
        np.clip(np.where(moves_right, column + 1, column - 1), 0, size - 1),
        1.0,
        np.where(moves_right, right_reward, 0.0),
    )
