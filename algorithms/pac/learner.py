"""The interface of a PAC algorithm: its setup, and the Q table through which it acts.

An algorithm's module defines

    start(params, setup)                     returns the learner: a NamedTuple with a field `table`
    observe(learner, step, state, action, reward, next_state)
                                             compiled; returns True if it attempted an update

and may define

    visits_to_change(learner, state, action) compiled; see the default below
    analyse(params, problem, epsilon, steps) returns an `Analysis`
    METRICS and measure(learner, out)        further metrics; compiled, called at each checkpoint

The loop follows `table.policy`, which `set_q` keeps greedy, with ties to the lowest action index.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.features import build_dense_features
from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.streams import Streams
from bellmark.envs.support.errors import InputError

#: A visit count that no run reaches.
NEVER = 2**62


class Table(NamedTuple):
    """Q with its greedy values and actions. Modify it only with `set_q` and `set_action`."""

    q: Floats  # [S, A], -inf where the action is unavailable
    value: Floats  # [S]: max_a Q(s, a)
    policy: Ints  # [S]
    dirty_states: Ints  # [S]: the first `dirty_count[0]` were modified since the loop read them
    dirty_count: Ints  # [1]
    is_dirty: Bools  # [S]


@dataclass(frozen=True)
class Setup:
    """The argument of `start`, for one seed. A learner receives rewards mapped onto [0, 1]."""

    #: The true model and its solution, for oracles such as `algo.tightness`, for checking U and
    #: for sizing arrays. A learner that acts on it is not learning from samples.
    problem: Problem
    epsilon: float
    streams: Streams  # one random stream, reserved for the learner
    rng: np.random.Generator  # for `start` and, kept in the learner's tuple, for compiled hooks

    @property
    def states(self) -> int:
        """S, including the terminal state if the model has one."""
        return self.problem.mdp.state_count

    @property
    def actions(self) -> int:
        """A."""
        return self.problem.mdp.action_count

    @property
    def shape(self) -> tuple[int, int]:
        """(S, A)."""
        return self.states, self.actions

    @property
    def available(self) -> Bools:
        """A new mask [S, A] of the actions available in each state."""
        return self.problem.available.copy()

    @property
    def features(self) -> Floats:
        """A new read-only array φ [S, A, d]; one-hot if the model has no features."""
        return build_dense_features(self.problem.mdp.features, *self.shape)

    @property
    def gamma(self) -> float:
        """The discount γ."""
        return float(self.problem.gamma)

    def table(self, initial: Floats | float) -> Table:
        """Return a table with Q = `initial`, a number or [S, A] in mapped units.

        Unavailable actions get -inf, and the terminal state gets its true value.
        """
        q = np.where(self.problem.learnable_mask, initial, self.problem.optimal.q)
        return Table(
            q=q,
            value=q.max(axis=1),
            policy=q.argmax(axis=1),
            dirty_states=np.zeros(self.states, np.int64),
            dirty_count=np.zeros(1, np.int64),
            is_dirty=np.zeros(self.states, bool),
        )


@dataclass(frozen=True)
class Analysis:
    """The theoretical results for one algorithm on one problem."""

    #: Messages that are printed before a run.
    remarks: tuple[str, ...] = ()
    #: If set, a run raises `InputError` with this message. `bellmark describe` still works.
    error_message: str | None = None
    #: Returns the entries that `bellmark describe` prints.
    facts: Callable[[], dict[str, Any]] = dict
    #: Constants that are recorded as metrics, by metric name.
    bounds: Mapping[str, float] = field(default_factory=dict)
    #: A visit is an escape if the pair's Q exceeds its expected target by more than this.
    escape_margin: float | None = None
    #: Estimates for the dry run: the step count until Q is final, and the CPU time per step.
    learning_steps: float = math.inf
    step_seconds: float = 1e-8


@inline
def set_q(table: Table, state: int, action: int, value: float) -> None:
    """Set Q(`state`, `action`) to `value`, and update the state's value and greedy action.

    Raises `InputError` if `state` or `action` is out of range.
    """
    _mark_dirty(table, state, action)
    old_max = table.value[state]
    stays_below_max = table.q[state, action] < old_max and value < old_max
    table.q[state, action] = value
    if not stays_below_max:
        greedy_action, max_q = 0, table.q[state, 0]
        for candidate in range(1, table.q.shape[1]):
            if table.q[state, candidate] > max_q:
                greedy_action, max_q = candidate, table.q[state, candidate]
        table.policy[state], table.value[state] = greedy_action, max_q


@inline
def set_action(table: Table, state: int, action: int) -> None:
    """Select `action` in `state`, until `set_q` next changes that state's maximum Q.

    Raises `InputError` if `state` or `action` is out of range.
    """
    _mark_dirty(table, state, action)
    table.policy[state] = action


@inline
def visits_to_change(learner: Any, state: int, action: int) -> int:
    """Return the minimum number of visits to this pair that could modify an unchanged table.

    The run stops early once the result is `NEVER` for every pair that the policy can reach. This
    default, for algorithms that do not define the hook, disables the early stop.
    """
    return 1


@inline
def _mark_dirty(table: Table, state: int, action: int) -> None:
    if not (0 <= state < table.q.shape[0] and 0 <= action < table.q.shape[1]):
        raise InputError(
            "set_q or set_action received a state or an action that does not exist; expected "
            "0 <= state < setup.states and 0 <= action < setup.actions."
        )
    if not table.is_dirty[state]:
        table.is_dirty[state] = True
        table.dirty_states[table.dirty_count[0]] = state
        table.dirty_count[0] += 1
