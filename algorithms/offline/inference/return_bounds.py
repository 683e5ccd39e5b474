"""Bounds on rewards and returns, from `env.reward_range`, the environment or the log."""

from functools import cached_property

import numpy as np

from bellmark.envs.logs import Logs, LogSource, Objective


class ReturnBounds:
    """The bounds for one log. Each range is (minimum, maximum)."""

    def __init__(
        self,
        logs: Logs,
        source: LogSource,
        objective: Objective,
        configured_reward_range: tuple[float, float] | None,
    ) -> None:
        self._logs, self._source, self._objective = logs, source, objective
        #: The range of a reward that is known without the log. An unknown side is infinite.
        self.possible_reward_range = (
            configured_reward_range or source.reward_range or (-np.inf, np.inf)
        )
        #: The same, or None unless both sides are known.
        self.known_reward_range = (
            self.possible_reward_range if np.isfinite(self.possible_reward_range).all() else None
        )

    @cached_property
    def reward_range(self) -> tuple[float, float]:
        """The range of a reward: on each side the known limit, or else the logged extreme."""
        reward, (low, high) = self._logs.reward, self.possible_reward_range
        return (
            low if np.isfinite(low) else float(np.nanmin(reward)),
            high if np.isfinite(high) else float(np.nanmax(reward)),
        )

    @cached_property
    def is_model_unknown(self) -> bool:
        """Whether the log is a file, so that an outcome may be possible although it is absent."""
        return self._source.get_static_logs() is not None

    def get_possible_return_range(self) -> tuple[float, float]:
        """Return the limits of the value, given `known_reward_range`."""
        (min_return, max_return), (low, high) = self.get_return_range(), self.reward_range
        if self.is_model_unknown:  # An episode may terminate after one step.
            return min(min_return, low), max(max_return, high)
        return min_return, max_return

    @cached_property
    def step_range(self) -> tuple[float, float]:
        """The range of one term of the return: a reward, or zero after termination."""
        low, high = self.reward_range
        return (min(low, 0.0), max(high, 0.0)) if self.can_terminate_early else (low, high)

    @property
    def default_reward(self) -> float:
        """The reward assumed for a pair that is absent from the log: 0, clipped to `step_range`."""
        return min(max(0.0, self.step_range[0]), self.step_range[1])

    @cached_property
    def can_terminate_early(self) -> bool:
        """Whether an episode can terminate before the horizon."""
        return bool(self._source.nonterminal_reward_range or self.early_termination_count)

    @cached_property
    def early_termination_count(self) -> int:
        lengths = self._logs.lengths[self._logs.terminated]
        return int((lengths < (self._objective.horizon or np.inf)).sum())

    def get_return_range(self, step: int = 0) -> tuple[float, float]:
        """Return the range of the return from `step` on, for an episode that reaches `step`."""
        low, high = self.reward_range
        nonterminal_low, nonterminal_high = self._nonterminal_reward_range
        horizon, gamma = self._objective
        last_discount = 0.0 if horizon is None else gamma ** (horizon - step - 1)
        earlier_discounts = self._objective.get_effective_horizon(step) - last_discount
        min_return = nonterminal_low * earlier_discounts + low * last_discount
        max_return = nonterminal_high * earlier_discounts + high * last_discount
        if self.can_terminate_early:
            # A return is monotone in the episode's length, so the other extreme has one step.
            return min(min_return, low), max(max_return, high)
        return min_return, max_return

    @cached_property
    def _nonterminal_reward_range(self) -> tuple[float, float]:
        """A reward that occurs only on termination cannot be earned at every step."""
        if self.known_reward_range:
            return self._source.nonterminal_reward_range or self.reward_range
        mask = ~self._logs.terminal & self._logs.observed
        if not mask.any():
            return self.reward_range
        reward = self._logs.reward
        low = reward.min(where=mask, initial=np.inf)
        high = reward.max(where=mask, initial=-np.inf)
        return float(low), float(high)
