"""Linear and logarithmic spacing of the steps at which a run is recorded."""

from typing import Literal

import numpy as np

from bellmark.envs.arrays import Ints

Spacing = Literal["linear", "log"]


def compute_checkpoint_steps(
    phases: tuple[int, ...], checkpoints: int, spacing: Spacing = "linear", *, fine: bool = False
) -> Ints:
    """Return up to `checkpoints` steps for each phase length in `phases`, including its last step.

    The steps are chosen from a grid of round numbers. `fine` returns the whole grid, which includes
    the checkpoints of any larger budget, so that a saved run can be continued.
    """
    choose_steps = choose_log_steps if spacing == "log" else choose_linear_steps
    segments = []
    offset = 0
    for length in phases:
        segments.append(offset + np.append(choose_steps(length, checkpoints, fine), length))
        offset += length
    return np.concatenate(segments)


def choose_linear_steps(length: int, checkpoints: int, fine: bool) -> Ints:
    """Return steps below `length`, rounded to a power of ten at most a tenth of the spacing."""
    count = min(checkpoints, length)
    unit = 10 ** max(0, len(str(length // count)) - 2)
    if fine:
        return np.arange(unit, length, unit)
    steps: Ints = np.rint(np.arange(1, count) * (length / count / unit)).astype(np.int64) * unit
    return steps


def choose_log_steps(length: int, checkpoints: int, fine: bool) -> Ints:
    """Return steps below `length` in about equal ratios, rounded to a few significant digits."""
    # The digits depend on `checkpoints` alone, so every budget has the same grid.
    limit = 10 ** max(2, len(str(checkpoints - 1)))
    decades, unit = [np.arange(1, min(limit, length))], 10
    while unit * limit // 10 < length:
        decades.append(np.arange(unit * limit // 10, min(unit * limit, length), unit))
        unit *= 10
    grid = np.concatenate(decades)
    if fine:
        return grid
    count = min(checkpoints, length)
    indices = np.searchsorted(grid, np.geomspace(1, length, count + 1)[1:-1].round())
    # Where the grid is coarser than the ratio, repeated indices move to the next free ones.
    ranks = np.arange(count - 1)
    offsets = np.minimum(np.maximum.accumulate(indices - ranks), grid.size - ranks.size)
    steps: Ints = grid[offsets + ranks]
    return steps
