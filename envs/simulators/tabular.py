"""Logs simulated from a tabular model, with the target policy's exact value."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.compiling import disable_refcounting, jit_cached
from bellmark.envs.logs import FeatureMap, LogProperties, Logs, LogSource, Objective
from bellmark.envs.mdp.markov_chains import compute_occupancy
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.sampling import (
    Sampler,
    make_sampler,
    sample_initial_state,
    sample_transition,
)
from bellmark.envs.mdp.solvers import (
    Solution,
    evaluate_discounted,
    evaluate_finite_horizon,
)
from bellmark.envs.policies import TablePolicy
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults, get_base_policy
from bellmark.envs.streams import Streams, make_streams, uniform
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.memory import check_memory_limit

#: Without a horizon, episodes are truncated once the discount has fallen to this.
NEGLIGIBLE_DISCOUNT = 1e-4


class _LogBuffers(NamedTuple):
    """The arrays that `_simulate_episodes` fills. They are named as in `Logs`."""

    episode_start: Ints
    terminated: Bools
    state: Ints
    action: Ints
    next_state: Ints
    reward: Floats
    propensity: Floats


class SimulatedLogs(LogSource):
    """Episodes of a model under a behaviour policy. It is valid for one objective only."""

    properties = LogProperties()

    def __init__(
        self,
        mdp: Mdp,
        objective: Objective,
        target: Floats,
        mismatch: float = 1.0,
        *,
        length: int | None = None,
        realizable: bool = False,
    ) -> None:
        """`target` is [1, S, A], or [steps, S, A] over a horizon.

        The behaviour mixes it with the base policy at weight `mismatch`. Without a horizon,
        episodes are truncated after `length` steps. `realizable` selects features that span Q.
        """
        self.mdp, self._objective, self._target = mdp, objective, target
        self.target = TablePolicy(target)
        self._behaviour = (1 - mismatch) * target + mismatch * get_base_policy(mdp)
        self.reward_range = mdp.reward_range
        if mdp.terminal is not None and not mdp.bernoulli:
            rewards = mdp.entry_reward[mdp.successor != mdp.terminal]
            self.nonterminal_reward_range = (rewards.min(), rewards.max()) if rewards.size else None
        if isinstance(mdp, MdpWithLoggingDefaults):
            self.default_episodes = mdp.episodes
        self._length = objective.horizon or length or _compute_effective_horizon(objective.gamma)
        self.features = (
            self._build_realizable_features() if realizable else _get_model_features(mdp)
        )
        self.default_model = "linear" if realizable else None
        self.instance_hash = compute_hash(
            repr((mdp.instance_hash, self._length, realizable)), target, self._behaviour
        )

    def episode_length(self, objective: Objective) -> int:
        return self._length

    def mean_length(self, objective: Objective) -> float:
        return self._mean_length

    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        mdp = self.mdp
        capacity = episodes * self._length
        check_memory_limit(28.0 * capacity, f"A log of {capacity:.3g} rows", "lower episodes")
        buffers = _LogBuffers(
            episode_start=np.zeros(episodes + 1, np.int64),
            terminated=np.zeros(episodes, bool),
            state=np.empty(capacity, np.int32),
            action=np.empty(capacity, np.int32),
            next_state=np.empty(capacity, np.int32),
            reward=np.empty(capacity),
            propensity=np.empty(capacity),
        )
        with np.errstate(over="ignore"):  # As plain Python, the streams' wrap-around would warn.
            _simulate_episodes(
                self._sampler,
                self._behaviour,
                mdp.layer_count,
                self._length,
                mdp.terminal_index,
                make_streams(seed),
                buffers,
            )
        rows = slice(buffers.episode_start[-1])
        return Logs(
            episode_start=buffers.episode_start,
            state=buffers.state[rows],
            action=buffers.action[rows],
            reward=buffers.reward[rows],
            next_state=buffers.next_state[rows],
            terminated=buffers.terminated,
            state_count=mdp.state_count,
            action_count=mdp.action_count,
            propensity=buffers.propensity[rows],
            true_reward=buffers.reward[rows],
            state_labels=mdp.state_labels,
            action_labels=mdp.action_labels,
        )

    def truth(self, objective: Objective) -> float:
        values = self.solution.v
        return float(self.mdp.initial @ (values if objective.horizon is None else values[0]))

    def exact_ratio(self, objective: Objective, logs: Logs, discount: float) -> Floats:
        ratio: Floats
        if objective.horizon is None:
            pairs = logs.state, logs.action
            target_occupancy = compute_occupancy(self.mdp, self._target[0], discount)
            ratio = target_occupancy[pairs] / self._behaviour_occupancy[pairs]
        else:
            index = logs.step, logs.state, logs.action
            ratio = self._step_occupancies[0][index] / self._step_occupancies[1][index]
        return ratio

    def q_error(self, objective: Objective, q: Callable[[Array, Array], Floats]) -> float:
        state, action = np.nonzero(self._occupancy)
        squares = (q(state, action) - self.solution.q[state, action]) ** 2
        return float(np.average(squares, weights=self._occupancy[state, action]))

    def describe(self, objective: Objective) -> dict[str, Any]:
        values = self._evaluate(self._behaviour).v
        initial_values = values if objective.horizon is None else values[0]
        description: dict[str, Any] = {"behaviour_value": float(self.mdp.initial @ initial_values)}
        if objective.horizon is not None:
            target_occupancy, behaviour_occupancy = self._step_occupancies
            with np.errstate(divide="ignore"):
                squares = np.divide(
                    target_occupancy**2,
                    behaviour_occupancy,
                    out=np.zeros_like(target_occupancy),
                    where=target_occupancy > 0,
                )
            description["coverage_by_step"] = np.sqrt(squares.sum(axis=(1, 2))).tolist()
        return description

    @cached_property
    def solution(self) -> Solution:
        """The target's exact values."""
        return self._evaluate(self._target)

    def _evaluate(self, policy: Floats) -> Solution:
        horizon, gamma = self._objective
        if horizon is None:
            return evaluate_discounted(self.mdp, policy[0], gamma)
        return evaluate_finite_horizon(self.mdp, policy, horizon, gamma)

    @cached_property
    def _sampler(self) -> Sampler:
        return make_sampler(self.mdp)

    @cached_property
    def _nonterminal_mask(self) -> Bools:
        mask: Bools = np.arange(self.mdp.state_count) != self.mdp.terminal
        return mask

    @cached_property
    def _occupancy(self) -> Floats:
        occupancy = compute_occupancy(self.mdp, self._target[0], self._objective.gamma)
        return np.asarray(occupancy * self._nonterminal_mask[:, None], float)

    @cached_property
    def _step_occupancies(self) -> tuple[Floats, Floats]:
        """The state-action occupancy of the target and of the behaviour, [steps, S, A]."""
        target = np.array(list(self._iter_occupancies(self._target)))
        behaviour = np.array(list(self._iter_occupancies(self._behaviour)))
        return target, behaviour

    @cached_property
    def _behaviour_occupancy(self) -> Floats:
        occupancy: Floats = (
            np.asarray(sum(self._iter_occupancies(self._behaviour))) / self._mean_length
        )
        return occupancy

    @cached_property
    def _mean_length(self) -> float:
        if self.mdp.terminal is None:
            return self._length
        return float(sum(occupancy.sum() for occupancy in self._iter_occupancies(self._behaviour)))

    def _iter_occupancies(self, policy: Floats) -> Iterator[Floats]:
        distribution = self.mdp.initial
        for step in range(self._length):
            occupancy = (distribution * self._nonterminal_mask)[:, None] * policy[
                min(step, len(policy) - 1)
            ]
            yield occupancy
            if self._objective.horizon is None and occupancy.sum() < 1e-14:
                return
            distribution = occupancy.ravel() @ self.mdp.kernels[self.mdp.get_layer_index(step)]

    def _build_realizable_features(self) -> FeatureMap:
        """Return four features: a constant, the target's Q, and two columns of noise."""
        q = self.solution.q.reshape(-1, *self.mdp.shape[1:])
        centred = q - q.mean(axis=(1, 2), keepdims=True)
        scaled = centred / np.maximum(np.abs(centred).max(axis=(1, 2), keepdims=True), 1e-300)
        noise = np.random.default_rng(int(self.mdp.instance_hash, 16)).normal(
            size=(*q.shape[1:], 2)
        )

        def compute_features(state: Array, action: Array, step: int) -> Floats:
            value = scaled[min(step, len(q) - 1), state, action]
            return np.column_stack([np.ones(len(state)), value, noise[state, action]])

        return compute_features


def _compute_effective_horizon(gamma: float) -> int:
    return math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(gamma)) if gamma else 1


def _get_model_features(mdp: Mdp) -> FeatureMap | None:
    if (table := mdp.features) is None:
        return None
    if table.ndim == 3:
        return lambda state, action, step: table[state, action]
    columns = np.arange(table.max() + 1)
    return lambda state, action, step: (table[state, action][:, None] == columns).astype(float)


@jit_cached
def _simulate_episodes(
    sampler: Sampler,
    behaviour: Floats,
    layer_count: int,
    max_length: int,
    terminal: int,
    streams: Streams,
    buffers: _LogBuffers,
) -> None:
    sampler, streams, buffers = disable_refcounting((sampler, streams, buffers))
    policy_step_count, state_count, action_count = behaviour.shape
    row = 0
    for episode in range(buffers.terminated.size):
        state = sample_initial_state(sampler, streams, 0)
        for step in range(max_length):
            policy_step = min(step, policy_step_count - 1)
            draw = uniform(streams, 0)
            action = 0
            # Inverse CDF. Round-off falls on the last action of positive probability.
            for candidate in range(action_count):
                if behaviour[policy_step, state, candidate] > 0:
                    action = candidate
                    draw -= behaviour[policy_step, state, candidate]
                    if draw < 0:
                        break
            buffers.state[row] = state
            buffers.action[row] = action
            buffers.propensity[row] = behaviour[policy_step, state, action]
            model_row = (min(step, layer_count - 1) * state_count + state) * action_count + action
            buffers.reward[row], state = sample_transition(sampler, model_row, streams, 0)
            buffers.next_state[row] = state
            row += 1
            if state == terminal:
                buffers.terminated[episode] = True
                break
        buffers.episode_start[episode + 1] = row
