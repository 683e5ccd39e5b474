"""A grid with walls, starts and goals, in which a move may slip in another direction."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bellmark.envs.arrays import Array
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Count, Probability
from bellmark.envs.support.errors import InputError

FREE, WALL, START, GOAL = SYMBOLS = ".#SG"
_LEGEND = "'.' (free), '#' (wall), 'S' (start) or 'G' (goal)"
_MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


@dataclass(frozen=True)
class Params:
    map: Path | None = None
    """A text file of . (free), # (wall), S (start) and G (goal); null: an open grid."""
    height: Count = 5
    """Rows of the open grid, which starts at the top left and has its goal at the bottom right."""
    width: Count = 5
    """Columns of the open grid."""
    slip: Probability = 0.1
    """Probability of moving in one of the other three directions."""
    terminal: bool = False
    """End the episode after one step in a goal. Otherwise every step in a goal pays 1."""

    def get_unused_fields(self) -> dict[str, str]:
        return dict.fromkeys(("height", "width"), "env.map sets the size") if self.map else {}


def build(params: Params) -> Mdp:
    """Return the model, whose states are the cells without a wall, row by row."""
    grid = _read_map(params.map) if params.map else _make_open_grid(params.height, params.width)
    rows, columns = np.nonzero(grid != WALL)
    symbols, states = grid[rows, columns], np.arange(rows.size)
    # The border and the walls are -1.
    state_by_cell = np.full(np.add(grid.shape, 2), -1)
    state_by_cell[rows + 1, columns + 1] = states
    offsets = np.array(list(_MOVES.values())) + 1
    neighbours = state_by_cell[rows[:, None] + offsets[:, 0], columns[:, None] + offsets[:, 1]]
    next_states = np.where(neighbours < 0, states[:, None], neighbours)
    # The entries are [state, action, direction taken].
    is_goal = (symbols == GOAL)[:, None, None]
    return from_transitions(
        (1, states.size, 4),
        4 * states[:, None, None] + np.arange(4)[:, None],
        next_states[:, None],
        np.where(np.eye(4, dtype=bool), 1 - params.slip, params.slip / 3),
        is_goal,
        initial=(symbols == START) / np.count_nonzero(symbols == START),
        terminal=is_goal if params.terminal else None,
        state_labels=[f"r{row}c{column}" for row, column in zip(rows, columns, strict=True)],
        action_labels=tuple(_MOVES),
    )


def _make_open_grid(height: int, width: int) -> Array:
    if height == width == 1:
        raise InputError(
            "env.height=1 and env.width=1 give one cell; expected at least two, for the start and "
            "the goal. Raise one of them."
        )
    check_model_size(16 * height * width, 4 * height * width, "lower env.height or env.width")
    grid = np.full((height, width), FREE)
    grid[0, 0], grid[-1, -1] = START, GOAL
    return grid


def _read_map(path: Path) -> Array:
    """Return the characters [rows, columns] of the map. Raises `InputError` if it is invalid."""
    if path.is_dir():
        raise InputError(f"env.map={path} is a directory; expected a text file of {_LEGEND}.")
    byte_count = path.stat().st_size
    check_model_size(16 * byte_count, 4 * byte_count, "use a smaller env.map")
    text = path.read_text("utf-8-sig", errors="replace")
    lines = {
        number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip()
    }
    width = len(next(iter(lines.values()), ""))
    for number, line in lines.items():
        if invalid_suffix := line.lstrip(SYMBOLS):
            raise InputError(
                f"{path}, line {number}: found {invalid_suffix[0]!r}; expected {_LEGEND}."
            )
        if len(line) != width:
            raise InputError(
                f"{path}, line {number}: the row has {len(line)} cells; expected {width}, as in "
                "the first row. Fill it with '#'."
            )
    for symbol, name in ((START, "start"), (GOAL, "goal")):
        if symbol not in text:
            raise InputError(f"{path} has no {name}; expected at least one cell {symbol!r}.")
    return np.array([list(line) for line in lines.values()])
