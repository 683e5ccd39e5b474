"""The episodic loop: sample an episode from the policy, and pass it to the learner's `update`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.loop_cache import cache_per_algorithm
from bellmark.algorithms.common.records import Index, Record, allocate_records
from bellmark.algorithms.episodic.engine.hooks import HOOKS
from bellmark.algorithms.episodic.engine.presampling import (
    RandomBuffer,
    SamplerState,
    allocate_random_buffer,
    refill_buffer,
    reserve_draws,
)
from bellmark.algorithms.episodic.engine.regret import RegretEvaluator, accumulate_block_regret
from bellmark.algorithms.episodic.engine.regret_bounds import ZERO_GAP
from bellmark.algorithms.episodic.engine.simd_backup import LANE_COUNT
from bellmark.algorithms.episodic.engine.task import EpisodicTask
from bellmark.algorithms.episodic.policy import CHANGE_LOG_CAPACITY, Policy
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.mdp.sampling import (
    Sampler,
    lookup_alias_entry,
    sample_initial_state,
    sample_transition,
)

# The columns that the loop writes. The algorithm's `METRICS` follow them.
REGRET, LOCAL_SWITCHES, GLOBAL_SWITCHES, OPTIMISTIC, FIRST_CUSTOM_METRIC = range(5)


class LoopContext(NamedTuple):
    """The constants and scratch buffers that the seeds of a batch share."""

    sampler: Sampler
    has_sampled_rewards: bool
    has_exact_regret: bool  # if not, the loop sums the gaps of the actions played
    initial_states: Ints  # the support of the initial distribution
    optimism_thresholds: Floats  # V*_1 at `initial_states`, minus a round-off tolerance
    episode: Array  # [H]: the current episode's transitions
    random_buffer: RandomBuffer


def build_loop_context(task: EpisodicTask) -> LoopContext:
    """Return a context for `task`. Its buffers must not be shared between threads."""
    problem = task.problem
    initial_states = np.flatnonzero(problem.mdp.initial)
    zero = np.uint32(0)  # Unsigned, so that compiled code does not check for negative indices.
    return LoopContext(
        sampler=problem.sampler,
        has_sampled_rewards=problem.has_sampled_rewards,
        has_exact_regret=task.settings.regret == "exact",
        initial_states=initial_states,
        optimism_thresholds=problem.optimum.v[0, initial_states] - ZERO_GAP,
        episode=allocate_records(
            problem.horizon, state=zero, action=zero, next_state=zero, reward=0.0
        ),
        random_buffer=allocate_random_buffer(problem.horizon),
    )


@cache_per_algorithm
def compile_loop(algorithm: ModuleType) -> Callable[..., None]:
    """Return `run_episodes` with the hooks of `algorithm` compiled into it."""
    first_value_module = HOOKS.get_defining_module(algorithm, "first_value")
    measure_module = HOOKS.get_defining_module(algorithm, "measure")

    def run_episodes(
        context: LoopContext,
        evaluator: RegretEvaluator,
        learner: Any,
        policy: Policy,
        sampler_state: SamplerState,
        start: int,
        end: int,
        checkpoints: Ints,
        values: Floats,
    ) -> None:
        """Run one seed's episodes `start` + 1 to `end`, and fill `values[checkpoint, metric]`."""
        context, evaluator, learner, policy, sampler_state = disable_refcounting(
            (context, evaluator, learner, policy, sampler_state)
        )
        counters = policy.counters[0]
        episode_count = start
        checkpoint_index = 0
        refill_buffer(context.random_buffer, sampler_state.streams)
        while episode_count < end and not counters.has_invalid_action:
            # One block: the episodes whose policies are evaluated together.
            block_start, first_checkpoint_index = episode_count, checkpoint_index
            block_end = min(end, block_start + len(evaluator.initial_states))
            while episode_count < block_end and _has_block_capacity(policy):
                has_checkpoint = checkpoint_index < len(checkpoints)
                stop = (
                    min(block_end, checkpoints[checkpoint_index]) if has_checkpoint else block_end
                )
                # A switch counts only after an episode has been played under the new policy.
                local_switches, global_switches = counters.local_switches, counters.global_switches
                while episode_count < stop and counters.next_change_id == counters.episode_start_id:
                    block_index = np.uint64(episode_count - block_start)
                    _sample_episode(context, evaluator, policy, sampler_state, block_index)
                    algorithm.update(learner, policy, context.episode)
                    episode_count += 1
                _count_policy_switches(policy, local_switches)
                if has_checkpoint and episode_count == checkpoints[checkpoint_index]:
                    row = values[checkpoint_index]
                    row[LOCAL_SWITCHES], row[GLOBAL_SWITCHES] = local_switches, global_switches
                    counters.optimistic = True
                    for index, state in enumerate(context.initial_states):
                        value = first_value_module.first_value(learner, np.int64(state))
                        counters.optimistic &= value >= context.optimism_thresholds[index]
                    row[REGRET], row[OPTIMISTIC] = counters.regret, counters.optimistic
                    measure_module.measure(learner, row[FIRST_CUSTOM_METRIC:])
                    checkpoint_index += 1
            if context.has_exact_regret:
                accumulate_block_regret(
                    evaluator,
                    policy,
                    block_start,
                    episode_count,
                    checkpoints[first_checkpoint_index:checkpoint_index],
                    values[first_checkpoint_index:checkpoint_index, REGRET],
                )
            _clear_log(policy)
        refill_buffer(context.random_buffer, sampler_state.streams)

    return jit_cached(run_episodes, algorithm)


@inline
def _sample_episode(
    context: LoopContext,
    evaluator: RegretEvaluator,
    policy: Policy,
    sampler_state: SamplerState,
    block_index: Index,
) -> None:
    """Fill `context.episode`, and record its initial state and policy version in `evaluator`."""
    sampler, buffer, episode = context.sampler, context.random_buffer, context.episode
    streams, presampled = sampler_state.streams, sampler_state.presampled_transitions
    action_count = policy.available.shape[2]
    if context.has_sampled_rewards:
        first_draw = np.uint64(0)
        state = sample_initial_state(sampler, streams, 0)
    else:
        first_draw = reserve_draws(buffer, streams, len(episode) + 1)
        # The sampler's last row is the initial distribution.
        state = lookup_alias_entry(sampler, len(presampled), buffer.bits[first_draw])[1]
    evaluator.initial_states[block_index] = state
    evaluator.policy_versions[block_index] = policy.counters[0].version
    for step in range(len(episode)):
        action = policy.actions[step, state]
        row: Index = np.int64(
            np.uint32(step * evaluator.rows_per_step + state * action_count + action)
        )
        outcome: Record = presampled[row]
        reward = outcome.reward
        next_state: Index = np.int64(outcome.next_state)
        if context.has_sampled_rewards:
            outcome.reward, outcome.next_state = sample_transition(sampler, row, streams, 0)
        else:
            bits = buffer.bits[first_draw + np.uint64(step + 1)]
            outcome.next_state = lookup_alias_entry(sampler, row, bits)[1]
        record = episode[step]
        record.state, record.action = state, action
        record.reward, record.next_state = reward, next_state
        state = next_state
    if not context.has_exact_regret:
        gap_sum = policy.counters[0].regret
        for step in range(len(episode)):
            gap_sum += evaluator.gaps[step, episode[step].state, episode[step].action]
        policy.counters[0].regret = gap_sum


@inline
def _count_policy_switches(policy: Policy, previous_local_switches: int) -> None:
    counters = policy.counters[0]
    counters.global_switches += int(counters.local_switches != previous_local_switches)
    counters.version += int(counters.next_change_id != counters.episode_start_id)
    counters.episode_start_id = counters.next_change_id


@inline
def _has_block_capacity(policy: Policy) -> bool:
    counters = policy.counters[0]
    change_count = counters.next_change_id - counters.log_start_id
    return bool(counters.version < LANE_COUNT and change_count <= CHANGE_LOG_CAPACITY)


@inline
def _clear_log(policy: Policy) -> None:
    counters = policy.counters[0]
    counters.version = 0
    counters.log_start_id = counters.next_change_id
    policy.last_change_index[:] = -1
