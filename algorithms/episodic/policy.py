"""A learner's deterministic policy, with the change log from which regret is evaluated."""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.records import allocate_records
from bellmark.envs.arrays import Array, Bools, Ints
from bellmark.envs.compiling import inline

#: The log's capacity beyond the H S changes that one episode can make.
CHANGE_LOG_CAPACITY = 1024


class Policy(NamedTuple):
    """Learners read `actions` and `available`, and write through `set_action` only."""

    actions: Ints  # [H, S], read-only
    available: Bools  # [H, S, A]
    writable_actions: Ints  # the same memory as `actions`
    counters: Array  # one record, from `init_counters`
    log: Array  # the changes since regret was last evaluated, in one linked list per step
    last_change_index: Ints  # [H]: the log index of each step's latest change, or -1
    last_change_id: Ints  # [H, S]: the id of each state's latest change, or -1


def init_counters() -> Array:
    """Return one seed's metric totals and change-log counters, as one record."""
    return allocate_records(
        1,
        local_switches=0,
        global_switches=0,
        regret=0.0,
        optimistic=False,  # whether V_1 >= V*_1 at the latest checkpoint
        next_change_id=0,
        log_start_id=0,  # the id of the log's first change
        episode_start_id=0,  # the id of the first change after the current episode
        version=0,  # the number of policy changes since the log was cleared
        has_invalid_action=False,
        invalid_step=0,
        invalid_state=0,
        invalid_action=0,
    )


def init_policy(actions: Ints, available: Bools, counters: Array) -> Policy:
    """Return a policy with an empty log, which modifies `actions` and `counters` in place."""
    readonly_actions = actions.view()
    readonly_actions.flags.writeable = False
    counters["next_change_id"] = counters["log_start_id"] = counters["episode_start_id"] = 0
    capacity = actions.size + CHANGE_LOG_CAPACITY
    return Policy(
        actions=readonly_actions,
        available=available,
        writable_actions=actions,
        counters=counters,
        log=allocate_records(capacity, state=0, old_action=0, version=0, previous_index=0),
        last_change_index=np.full(len(actions), -1),
        last_change_id=np.full(actions.shape, -1),
    )


@inline
def set_action(policy: Policy, step: int, state: int, action: int) -> None:
    """From the next episode on, play `action` in `state` at `step`.

    An index that is out of range, or an unavailable action, ends the run with `InputError`.
    """
    counters = policy.counters[0]
    horizon, state_count, action_count = policy.available.shape
    is_in_range = 0 <= step < horizon and 0 <= state < state_count
    if is_in_range and action == policy.writable_actions[step, state]:
        return
    if not (is_in_range and 0 <= action < action_count and policy.available[step, state, action]):
        counters.has_invalid_action = True
        counters.invalid_step, counters.invalid_state, counters.invalid_action = step, state, action
        return
    old_action = policy.writable_actions[step, state]
    policy.writable_actions[step, state] = action
    if policy.last_change_id[step, state] >= counters.episode_start_id:
        # Set twice after one episode: only the net change is a switch.
        first_change = policy.log[policy.last_change_id[step, state] - counters.log_start_id]
        played_action = first_change.old_action
        counters.local_switches += int(action != played_action) - int(old_action != played_action)
        return
    index = counters.next_change_id - counters.log_start_id
    change = policy.log[np.uint64(index)]
    change.state, change.old_action, change.version = state, old_action, counters.version
    change.previous_index = policy.last_change_index[step]
    policy.last_change_index[step] = index
    policy.last_change_id[step, state] = counters.next_change_id
    counters.next_change_id += 1
    counters.local_switches += 1
