"""A stationary MDP with the exact solutions that the traces family scores against."""

import copy
from functools import cached_property
from pathlib import Path

import numpy as np

from bellmark.algorithms.common.features import build_dense_features
from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.common.labels import MAX_LISTED_PAIRS, label_action_values
from bellmark.algorithms.traces.engine.dynamics import build_dynamics
from bellmark.algorithms.traces.expected import fixed_point
from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.markov_chains import find_visited_states, get_absorbing_state_warnings
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.undiscounted import solve_infinite_horizon
from bellmark.envs.mdp.validation import MAX_REWARD_MAGNITUDE, check_reward_magnitude
from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.errors import InputError
lazy from bellmark.envs.readers.state_action_table import read_state_action_values

_CACHE_BYTES = 50_000_000
_MIN_REWARD_SCALE = 1 / MAX_REWARD_MAGNITUDE


class Problem:
    """The argument of `start`, `fixed_point` and `describe`. Threads share it: do not modify it.

    `mdp`, `optimal_q` and `fixed_point` expose the true model, for the last two hooks. A learner
    that `start` builds from them is not learning from samples.
    """

    def __init__(self, mdp: Mdp, gamma: float) -> None:
        """Solve `mdp`. Raises `InputError` if Q* is 0 or unbounded, or rewards are extreme."""
        self.mdp = mdp
        self.gamma = gamma
        self.instance_hash = mdp.instance_hash
        self.states = mdp.state_count
        self.actions = mdp.action_count
        #: The mask [S, A] of available actions.
        self.available: Bools = mdp.available[0]
        #: The mask [S, A] of pairs that a learner can visit. Errors are measured over these.
        self.scored: Bools = self.available & find_visited_states(mdp)[:, None]
        self.scored_pair_count = int(self.scored.sum())
        #: The maximum absolute reward.
        self.reward_scale = max(map(abs, mdp.reward_range))
        self._check_rewards()
        #: Printed before a run. Computed once, because a dense grid checks thousands of points.
        self.warnings = get_absorbing_state_warnings(mdp)
        #: Q*, [S, A].
        self.optimal_q = solve_infinite_horizon(mdp, gamma).q
        #: The maximum absolute TD error of a run that does not diverge.
        self.value_scale = self.reward_scale + 2 * float(np.abs(self.optimal_q[self.scored]).max())
        self.dynamics = build_dynamics(mdp, self.scored, self.optimal_q, self.reward_scale)
        self._table_cache = ThreadSafeLruCache(min(1024, 2 + _CACHE_BYTES // self.optimal_q.nbytes))
        #: The values of greedy policies, by their masks of one bit per pair.
        self.policy_value_cache = ThreadSafeLruCache(
            2 + _CACHE_BYTES // (500 + self.optimal_q.size // 8)
        )
        self._seed = 0

    @property
    def features(self) -> Floats:
        """The model's features φ [S, A, d], read-only; one-hot if it has none."""
        return self._table_cache.get_or_compute(
            "features", lambda: build_dense_features(self.mdp.features, self.states, self.actions)
        )

    @cached_property
    def rng(self) -> np.random.Generator:
        """The seed's generator, for `start` and, kept in the learner's tuple, for `update`."""
        return make_rng(self._seed)

    @property
    def has_used_rng(self) -> bool:
        return "rng" in vars(self)

    def copy_for_seed(self, seed: int) -> Problem:
        """Return a shallow copy with its own `rng`."""
        problem = copy.copy(self)
        problem._seed = seed
        vars(problem).pop("rng", None)
        return problem

    def fixed_point(self, lam: float | Floats) -> Floats:
        """Return Q(λ)'s fixed point [S, A] under uniform behaviour, for `lam` a number or [S, A].

        Raises `InputError` if `lam` has another shape, or a value outside [0, 1].
        """
        if not np.any(lam):
            return self.optimal_q
        key = np.asarray(lam, float).tobytes()
        return self._table_cache.get_or_compute(
            key, lambda: fixed_point(self.mdp, self.gamma, lam, guess=self.optimal_q)
        )

    def read_lambda_table(self, path: Path) -> Floats:
        """Return λ(s,a) [S, A] from a table with the columns state, action and lam."""
        status = path.stat()
        key = (path, status.st_mtime_ns, status.st_size)
        return self._table_cache.get_or_compute(
            key, lambda: read_state_action_values(path, self.mdp, "lam", within=(0, 1))
        )

    def compute_rmse(self, q: Floats, reference: Floats) -> float:
        """Return the root mean square of `q` − `reference`, both [S, A], over the scored pairs."""
        difference = q[self.scored] - reference[self.scored]
        return float(np.sqrt((difference**2).sum() / difference.size))

    def format_by_label(self, table: Floats) -> dict[str, dict[str, float]] | str:
        """Return the scored entries of `table` [S, A] by label, or a note if there are too many."""
        if self.scored_pair_count > MAX_LISTED_PAIRS:
            return f"not listed for more than {MAX_LISTED_PAIRS} pairs"
        return label_action_values(self.mdp, table, self.scored)

    def _check_rewards(self) -> None:
        if not self.mdp.reward[0][self.scored].any():
            raise InputError(
                "Every reachable expected reward is 0, so Q* is 0 and the score is undefined. "
                "Add a nonzero reward, or change the initial state."
            )
        check_reward_magnitude(*self.mdp.reward_range)
        if self.reward_scale <= _MIN_REWARD_SCALE:
            raise InputError(
                f"The maximum absolute reward is {self.reward_scale:g}; expected more than "
                f"{_MIN_REWARD_SCALE:g}, below which squared errors would underflow. Rescale the "
                "rewards."
            )
