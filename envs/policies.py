"""Target policies: the probability of each action, from a table or a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.mdp.model import SUM_TOLERANCE
from bellmark.envs.support.errors import InputError


class Policy(ABC):
    """A target policy. `step` and `previous_observed` are one value, or one for each state."""

    #: Whether it ignores the step, as a value without a horizon requires.
    stationary: bool = True

    @abstractmethod
    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        """Return the probabilities [rows, actions] for `state`, which is [rows] or [rows, d].

        The columns are the actions of `get_action_support`.
        """

    def get_action_support(self, state: Array, count: int) -> Array:
        """Return the action of each of the `count` columns of `probabilities`, [rows, count]."""
        return np.broadcast_to(np.arange(count), (len(state), count))

    def probability_of(
        self, state: Array, action: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        """Return the probability of `action[i]` in `state[i]`, [rows]."""
        return self.probabilities(state, step, previous_observed)[np.arange(len(state)), action]


class TablePolicy(Policy):
    """Probabilities [S, A], [steps, S, A] or [steps, 2, S, A]; the 2 is `previous_observed`.

    A step axis of length 1 applies to every step. A row of zeros marks an undefined state.
    """

    def __init__(self, table: Floats) -> None:
        steps = table.shape[0] if table.ndim > 2 else 1
        self.table = table.reshape(steps, -1, *table.shape[-2:])
        self.stationary = steps == 1

    def get_step_table(self, step: int, previous_observed: bool = True) -> Floats:
        """Return the probabilities at `step`, [S, A]."""
        table: Floats = self.table[self._get_layer_index(step, previous_observed)]
        return table

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        probabilities: Floats = self.table[(*self._get_layer_index(step, previous_observed), state)]
        return probabilities

    def probability_of(
        self, state: Array, action: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        probabilities: Floats = self.table[
            (*self._get_layer_index(step, previous_observed), state, action)
        ]
        return probabilities

    def _get_layer_index(
        self, step: Ints | int, previous_observed: Bools | bool
    ) -> tuple[Any, Any]:
        depends_on_observed = self.table.shape[1] > 1
        observed_index = np.asarray(previous_observed, np.intp) if depends_on_observed else 0
        return 0 if self.stationary else step, observed_index


class FunctionPolicy(Policy):
    """`function(state [rows, d], step [rows], previous_observed [rows]) -> [rows, actions]`."""

    def __init__(
        self,
        function: Callable[[Array, Ints, Bools], Any],
        actions: int,
        *,
        stationary: bool = True,
        name: str = "The target policy",
    ) -> None:
        self.function, self.action_count, self.name = function, actions, name
        self.stationary = stationary

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        row_count = len(state)
        if not row_count:
            return np.empty((0, self.action_count))
        context = np.broadcast_to(step, row_count), np.broadcast_to(previous_observed, row_count)
        probabilities = np.asarray(self.function(state, *context), float)
        if probabilities.shape != (row_count, self.action_count):
            raise InputError(
                f"{self.name} returned shape {probabilities.shape} for {row_count} states: "
                f"return one probability for each action, shape {(row_count, self.action_count)}."
            )
        valid = np.abs(probabilities @ np.ones(self.action_count) - 1) <= SUM_TOLERANCE
        if not valid.all() or probabilities.min() < 0:
            row = int((~valid | (probabilities < 0).any(axis=1)).argmax())
            raise InputError(
                f"{self.name} gives {probabilities[row]} in state {state[row]}: "
                "probabilities must be at least 0 and sum to 1."
            )
        return probabilities
