"""The tabular model that every family shares.

A model has L layers: one if it is stationary, or one per step of a finite horizon. The outcomes
of taking action a in state s on layer l are the entries of row (l S + s) A + a, stored as in a
CSR matrix, so memory follows the non-zeros. An empty row is an action that is not available.
The horizon or discount is not part of the model: the family supplies it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeIs

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Array, Bools, Floats, Ints, Sparse
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.memory import check_memory_limit

#: The default tolerance on |Σ p - 1| for a row. A reader that knows the rounding passes its own.
SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Mdp:
    """A tabular model. `from_rows`, `from_arrays` and `from_transitions` build and validate one."""

    layer_count: int
    state_count: int
    action_count: int
    row_start: Ints  # [L S A + 1]
    successor: Ints  # [entries]
    probability: Floats  # [entries]
    entry_reward: Floats  # [entries]: a reward may depend on the next state
    initial: Floats  # [S]
    #: The added absorbing state that terminal transitions enter, always the last; or None.
    terminal: int | None = None
    #: Whether a sampled reward is 0 or 1, with the entry's reward as its mean.
    bernoulli: bool = False
    #: One-hot features as indices [S, A], dense ones as [S, A, d], or None for a table.
    features: Array | None = None
    state_labels: Sequence[str] | None = None
    action_labels: Sequence[str] | None = None
    #: The name of the federated agent that has this model, or None.
    name: str | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.layer_count, self.state_count, self.action_count

    @property
    def terminal_index(self) -> int:
        """`terminal` for compiled code: -1, which equals no state, in place of None."""
        return -1 if self.terminal is None else self.terminal

    @property
    def nonterminal_state_count(self) -> int:
        """The number of states without the added terminal state, which is the last."""
        return self.state_count if self.terminal is None else self.state_count - 1

    @cached_property
    def available(self) -> Bools:
        """The mask of available actions, [L, S, A]."""
        return (np.diff(self.row_start) > 0).reshape(self.shape)

    @cached_property
    def entry_row(self) -> Ints:
        """The row index of each entry, [entries]."""
        return np.repeat(np.arange(self.available.size), np.diff(self.row_start))

    @cached_property
    def reward(self) -> Floats:
        """Expected rewards, [L, S, A]; zero where the action is not available."""
        # Averaging deviations keeps a reward that ignores the next state exact.
        available = self.available.ravel()
        first_reward = np.zeros(available.size)
        first_reward[available] = self.entry_reward[self.row_start[:-1][available]]
        deviation = self.probability * (self.entry_reward - first_reward[self.entry_row])
        mean: Floats = first_reward + np.bincount(self.entry_row, deviation, available.size)
        return mean.reshape(self.shape)

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        """The minimum and maximum reward that can be sampled, the absorbing state's included."""
        if self.bernoulli:
            return 0.0, 1.0
        return float(self.entry_reward.min()), float(self.entry_reward.max())

    @cached_property
    def kernels(self) -> tuple[Sparse, ...]:
        """Each layer's transition matrix, [S A, S], sharing this model's memory."""
        row_count = self.state_count * self.action_count
        kernels = []
        for layer in range(self.layer_count):
            starts = self.row_start[layer * row_count : (layer + 1) * row_count + 1]
            entries = slice(starts[0], starts[-1])
            offsets = (starts - starts[0]).astype(np.int32)
            csr_arrays = (self.probability[entries], self.successor[entries], offsets)
            kernels.append(scipy.sparse.csr_array(csr_arrays, shape=(row_count, self.state_count)))
        return tuple(kernels)

    @cached_property
    def instance_hash(self) -> str:
        """A hash of the numbers that define this instance."""
        arrays = [self.row_start, self.successor, self.probability, self.entry_reward, self.initial]
        if self.features is not None:
            arrays.append(self.features)
        return compute_hash(repr((self.shape, self.terminal, self.bernoulli)), *arrays)

    def build_uniform_policy(self) -> Floats:
        """Return the policy [L, S, A] that is uniform over each state's available actions."""
        policy: Floats = self.available / self.available.sum(axis=-1, keepdims=True)
        return policy

    def get_layer_index(self, step: int) -> int:
        """Return the index of the layer that applies at `step`, which counts from 0."""
        return step if self.layer_count > 1 else 0

    def get_state_label(self, state: int) -> str:
        return str(state) if self.state_labels is None else self.state_labels[state]

    def get_action_label(self, action: int) -> str:
        return str(action) if self.action_labels is None else self.action_labels[action]

    def rescale_rewards(self, low: float, high: float) -> Mdp:
        """Return the model with rewards in [low, high] mapped onto [0, 1].

        The absorbing state's reward is mapped too, so the optimal policy does not change.
        """
        if (low, high) == (0, 1):
            return self
        return replace(self, entry_reward=(self.entry_reward - low) / ((high - low) or 1.0))

    def check_stationary(self, needed_by: str) -> None:
        """Raise `InputError`, naming the caller `needed_by`, if the model has several layers."""
        if self.layer_count > 1:
            raise InputError(
                f"{needed_by} needs a stationary model, but this one depends on the step "
                f"({self.layer_count} steps): remove env.horizon, or use a model without steps."
            )

    def check_horizon(self, horizon: int) -> None:
        """Raise `InputError` unless the model is stationary or has `horizon` layers."""
        if self.layer_count not in (1, horizon):
            raise InputError(
                f"The horizon is {horizon}, but the model defines {self.layer_count} steps: "
                f"set env.horizon={self.layer_count}."
            )


def is_agent_models(model: object) -> TypeIs[list[Any] | tuple[Any, ...] | Mapping[Any, Any]]:
    """Return whether `model`, the result of `build`, is a collection of agents' models."""
    if isinstance(model, Mapping):
        return any(isinstance(item, Mdp) for item in model.values())
    return isinstance(model, list | tuple) and any(isinstance(item, Mdp) for item in model)


def as_mdp(model: object, needed_by: str) -> Mdp:
    """Return `model`, the result of `build`, or raise `InputError` if it is not an `Mdp`."""
    if isinstance(model, Mdp):
        return model
    if is_agent_models(model):
        if len(model) == 1:
            (only_model,) = model.values() if isinstance(model, Mapping) else model
            return as_mdp(only_model, needed_by)
        raise InputError(
            f"{needed_by} needs one model, but this environment has a model for each of "
            f"{len(model)} agents: choose a federated algorithm, such as algo=fedsarsa, or give "
            "one agent's model."
        )
    if type(model).__module__.startswith("bellmark."):
        raise InputError(
            f"{needed_by} needs a tabular model, but this environment provides only logs: "
            "choose another env, such as garnet or file."
        )
    raise InputError(
        f"The environment's `build` returned {type(model).__name__}, not a model: return "
        "bellmark.from_rows(rows) or bellmark.from_arrays(P, R)."
    )


def check_model_size(entry_count: float, row_count: float, fix: str) -> None:
    """Raise `InputError`, ending with `fix`, if a model of this size is too large to build.

    `entry_count` counts transitions and `row_count` is L S A. The memory estimate covers building,
    sampling and solving.
    """
    subject = f"A model with {entry_count:.3g} transitions"
    check_memory_limit(100.0 * entry_count + 60.0 * row_count, subject, fix)
    if max(entry_count, row_count) >= 2**31:
        raise InputError(
            f"{subject} and {row_count:.3g} state-action pairs is too large; expected fewer than "
            f"2^31 of each: {fix}."
        )
