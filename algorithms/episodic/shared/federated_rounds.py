"""The rounds of FedQ (Zheng, Gao, Xue and Yang 2024, arXiv 2312.15023).

M agents play the server's policy. A round has one policy, so giving episode k to agent k mod M
equals playing them in parallel. With N a pair's visits before the round, the round ends after the
M episodes in which one agent's visits to some pair reach max(1, ⌊N / (M H (H + 1))⌋).

Q is read only when a round ends, so the server's update is accumulated visit by visit. With α the
product of 1 - η over the round's visits, and y = r + V_{h+1}(s′):

    N < 2 M H (H + 1):   Q ← (1 - η) Q + η y, for each visit in the order of the agents
    otherwise:           Q ← α Q + (1 - α) mean y
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.records import Index, Record, allocate_records, copy_to_stack
from bellmark.algorithms.common.simd import fast_min
from bellmark.algorithms.episodic.learner import Setup, cap, transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.tables import (
    allocate_state_action_table,
    allocate_state_table,
    compute_learning_rate,
    get_value_bounds,
    interpolate,
    split_reward,
    update_greedy_action,
)
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import inline
from bellmark.envs.parameters import Count

METRICS = ("rounds",)


@dataclass(frozen=True)
class AgentParams:
    agents: Count = 10
    """Number of agents M. They share the `episodes`."""

    def estimate_extra_cost(self, shape: tuple[int, int, int]) -> tuple[float, float]:
        """Return the seconds per episode and the bytes that the agents add on `shape` (H, S, A)."""
        horizon, state_count, _ = shape
        return 0.0, 16.0 * self.agents * horizon * state_count


class Federation(NamedTuple):
    constants: Array  # one record
    state_actions: Array  # [H, S, A]
    states: Array  # [H + 1, S]: V, and the round's sums for the action that the policy plays
    agent_visits: Array  # [M, H, S]: `count` visits in the round `round_index`
    visited_states: Ints  # [H S, 2]: the (step, state) visited in this round
    progress: Array  # one record


def init_federation(constants: Array, setup: Setup, **pair_fields: Any) -> Federation:
    """Return the tables with Q = V = C, before the first round."""
    bounds = get_value_bounds(constants)
    agent_shape = (int(constants[0].agents), setup.horizon, setup.states)
    return Federation(
        constants=constants,
        state_actions=allocate_state_action_table(setup, bounds, **pair_fields),
        states=allocate_state_table(
            setup,
            bounds,
            visit_limit=1,
            # Not first: Numba would warn that this record is a subtype of UCB-Hoeffding's.
            second_best_q=math.inf,
            round_visits=0.0,
            target_sum=0.0,
            decay=1.0,
        ),
        agent_visits=allocate_records(agent_shape, round_index=0, count=0),
        visited_states=np.zeros((setup.horizon * setup.states, 2), np.uint32),
        progress=allocate_records(
            1,
            agent=np.uint64(0),
            round_index=0,
            visited_count=np.uint64(0),
            has_reached_limit=False,
        ),
    )


def make_federated_update(
    record_visit: Callable[..., float], compute_round_bonus: Callable[..., float]
) -> Callable[..., None]:
    """Return the `update` hook. Both arguments are `@inline` functions that return a bonus.

    That of `record_visit(constants, step, pair, next_value)` has the visit's weight η in Q.
    That of `compute_round_bonus(constants, step, pair, decay)` is added to Q when a round ends.
    """

    @inline
    def end_round(learner: Federation, policy: Policy) -> None:
        constants, progress = learner.constants[0], learner.progress[0]
        state_actions = learner.state_actions
        visits_per_limit = constants.agents * constants.horizon * (constants.horizon + 1)
        for index in range(progress.visited_count):
            step: Index = np.int64(learner.visited_states[index, 0])
            state: Index = np.int64(learner.visited_states[index, 1])
            entry: Record = learner.states[step, state]
            pair: Record = state_actions[step, state, policy.actions[step, state]]
            if entry.visit_limit > 1:
                pair.q += (1 - entry.decay) * entry.target_sum / entry.round_visits
            pair.q += compute_round_bonus(constants, step, pair, entry.decay)
            max_q = update_greedy_action(state_actions, entry, policy, step, state, pair.q)
            entry.value = fast_min(max_q, cap(constants, step))

            greedy_pair: Record = state_actions[step, state, policy.actions[step, state]]
            entry.visit_limit = max(1, int(greedy_pair.visits / visits_per_limit))
            entry.round_visits, entry.target_sum, entry.decay = 0.0, 0.0, 1.0
        progress.round_index += 1
        progress.visited_count, progress.has_reached_limit = 0, False

    @inline
    def update(learner: Federation, policy: Policy, episode: Array) -> None:
        constants, progress = copy_to_stack(learner.constants[0]), learner.progress[0]
        agent, round_index = progress.agent, progress.round_index
        has_reached_limit = progress.has_reached_limit
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            pair, entry = learner.state_actions[step, state, action], learner.states[step, state]
            if not entry.round_visits:
                learner.visited_states[progress.visited_count, 0] = step
                learner.visited_states[progress.visited_count, 1] = state
                progress.visited_count += np.uint64(1)
            agent_entry = learner.agent_visits[agent, step, state]
            agent_entry.count = (
                agent_entry.count if agent_entry.round_index == round_index else 0
            ) + 1
            agent_entry.round_index = round_index
            has_reached_limit |= agent_entry.count >= entry.visit_limit

            known_reward, sampled_reward = split_reward(constants, reward)
            next_value = sampled_reward + learner.states[step + 1, next_state].value
            target = known_reward + next_value
            pair.visits += 1
            rate = compute_learning_rate(constants, pair.visits)
            visit_bonus = record_visit(constants, step, pair, next_value)
            # The limit is 1 exactly when N < 2 M H (H + 1).
            visit_target = target if entry.visit_limit == 1 else 0.0
            pair.q = interpolate(pair.q, visit_target + visit_bonus, rate)
            entry.round_visits += 1
            entry.target_sum += target
            entry.decay *= 1 - rate
        progress.has_reached_limit = has_reached_limit
        progress.agent += np.uint64(1)
        if progress.agent == np.uint64(len(learner.agent_visits)):
            progress.agent = 0
            if has_reached_limit:
                end_round(learner, policy)

    return update


@inline
def measure(learner: Federation, out: Floats) -> None:
    """The hook that writes the number of completed rounds."""
    out[0] = learner.progress[0].round_index
