"""Validating a model's arrays, with messages that use the user's state and action labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.support.errors import InputError, format_value

#: Keeps sums of squared values finite in float64. Its inverse keeps squares from underflowing.
MAX_REWARD_MAGNITUDE = 1e100


def check_reward_magnitude(min_reward: float, max_reward: float) -> None:
    """Raise `InputError` if |min_reward| or |max_reward| exceeds `MAX_REWARD_MAGNITUDE`."""
    magnitude = max(abs(min_reward), abs(max_reward))
    if magnitude > MAX_REWARD_MAGNITUDE:
        raise InputError(
            f"The maximum absolute reward is {magnitude:g}; expected at most "
            f"{MAX_REWARD_MAGNITUDE:g}, beyond which values would overflow. Rescale the rewards."
        )


@dataclass
class MdpValidator:
    """The checks of a model of `shape` (L, S, A). Each raises `InputError`."""

    shape: tuple[int, int, int]
    state_labels: Sequence[str] | None
    action_labels: Sequence[str] | None

    def __post_init__(self) -> None:
        _check_labels("state_labels", self.state_labels, self.shape[1])
        _check_labels("action_labels", self.action_labels, self.shape[2])

    def validate_features(self, features: ArrayLike) -> Array:
        """Return `features` as one-hot indices [S, A] or as floats [S, A, d]."""
        table = np.asarray(features)
        is_one_hot = table.ndim == 2 and table.dtype.kind in "iu" and (table >= 0).all()
        is_dense = table.ndim == 3 and table.dtype.kind in "biuf" and np.isfinite(table).all()
        if not (table.size and table.shape[:2] == self.shape[1:] and (is_one_hot or is_dense)):
            raise InputError(
                f"features has shape {table.shape} and type {table.dtype}: give finite numbers "
                f"[S,A,d] or indices from 0 [S,A], with (S, A) = {self.shape[1:]}."
            )
        return table.astype(float, copy=False) if is_dense else table

    def validate_bernoulli_rewards(self, rows: Ints, rewards: Floats) -> None:
        """Check that each entry's reward is in [0, 1]."""
        if (invalid := (rewards < 0) | (rewards > 1)).any():
            entry = invalid.argmax()
            raise InputError(
                f"{self._format_state_action(rows[entry])} has a reward outside [0, 1] "
                f"({rewards[entry]:g}), which cannot be the mean of a Bernoulli reward: rescale "
                "the rewards, or set bernoulli to false."
            )

    def normalise_probabilities(
        self,
        rows: Ints,
        successors: Ints,
        probabilities: Floats,
        rewards: Floats,
        tolerance: ArrayLike,
    ) -> Floats:
        """Check the entries, and return `probabilities` divided by the sums of their rows."""
        row_count = int(np.prod(self.shape))
        if not rows.size:
            raise InputError("The model has no transitions; expected at least one.")
        if rows.min() < 0 or rows.max() >= row_count:
            raise InputError(
                f"The row indices range from {rows.min()} to {rows.max()}; "
                f"expected 0 to {row_count - 1}."
            )
        out_of_range = (successors < 0) | (successors >= self.shape[1])
        for invalid, values, error in (
            (out_of_range, successors, "a next state that does not exist"),
            (
                ~np.isfinite(probabilities),
                probabilities,
                "a probability that is not a finite number",
            ),
            (probabilities < 0, probabilities, "a negative probability"),
            (~np.isfinite(rewards), rewards, "a reward that is not a finite number"),
        ):
            if invalid.any():
                entry = invalid.argmax()
                raise InputError(
                    f"{self._format_state_action(rows[entry])} has {error} ({values[entry]})."
                )
        totals = np.bincount(rows, probabilities, row_count)
        if (invalid := (np.abs(totals - 1) > np.asarray(tolerance))[rows]).any():
            row = rows[invalid.argmax()]
            raise InputError(
                f"{self._format_state_action(row)} has probabilities that sum to "
                f"{totals[row]:.6g}, not 1."
            )
        normalised: Floats = probabilities / totals[rows]
        return normalised

    def find_actionless_states(
        self, rows: Ints, successors: Ints, available_rows: Ints, initial: Floats
    ) -> Ints:
        """Return the indices l S + s of the states with no action, checking that none is entered.

        `rows` and `successors` are the nonterminal entries; `available_rows` are all entries' rows.
        """
        layer_count, state_count, action_count = self.shape
        actionless = np.ones(layer_count * state_count, bool)
        actionless[available_rows // action_count] = False
        if actionless.any():
            entered = np.zeros((layer_count + 1) * state_count, bool)
            entered[:state_count] = initial > 0
            next_layer = rows // (state_count * action_count) + 1 if layer_count > 1 else 0
            entered[next_layer * state_count + successors] = True
            if (invalid := actionless & entered[: actionless.size]).any():
                raise InputError(
                    f"{self._format_state(int(invalid.argmax()))} has no way out: add a transition "
                    "from it, or mark the transitions into it as terminal."
                )
        return np.flatnonzero(actionless)

    def _format_state(self, index: int) -> str:
        layer, state = divmod(index, self.shape[1])
        name = state if self.state_labels is None else format_value(self.state_labels[state])
        if self.shape[0] > 1:
            return f"State {name} at step {layer + 1} of {self.shape[0]}"
        return f"State {name}"

    def _format_state_action(self, row: int) -> str:
        index, action = divmod(int(row), self.shape[2])
        name = action if self.action_labels is None else format_value(self.action_labels[action])
        return f"{self._format_state(index)}, action {name}"


def _check_labels(name: str, labels: Sequence[str] | None, expected_count: int) -> None:
    if labels is not None and not len(labels) == len(set(labels)) == expected_count:
        raise InputError(
            f"{name} must be {expected_count} distinct labels, but has {len(labels)}, of which "
            f"{len(set(labels))} are distinct."
        )
