"""The expected metrics of the steps after Q is final.

The trajectory is then a fixed Markov chain. Its state distribution is propagated until it repeats,
which gives the expected bad steps, escapes and reward up to any later step. On a deterministic
model these equal the sampled values.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.engine.loop import classify_state
from bellmark.algorithms.pac.engine.loop_state import STATE, STEP, LoopState, write_metrics
from bellmark.algorithms.pac.engine.problem import Problem, TrueModel
from bellmark.algorithms.pac.learner import Table
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import inline, jit_cached

# C, the leading `METRIC_NAMES` that keep growing: bad_steps, true_bad_steps, escapes and reward.
_CUMULATIVE_METRIC_COUNT = 4
_MAX_STEPS = 2**18
_MAX_OPERATIONS = 200_000_000
_TOLERANCE = 1e-14  # in L1 distance between distributions


class Extrapolation(NamedTuple):
    cumulative_increments: Floats  # [transient_length + period + 1, C]: row k sums k steps
    period_increments: Floats  # [C]
    transient_length: int  # steps before the distribution becomes periodic
    period: int

    def get_increments(self, step_counts: Ints) -> Floats:
        """Return the expected growth [N, C] of the metrics over each of `step_counts` [N]."""
        cycle_counts = np.maximum(step_counts - self.transient_length, 0) // self.period
        remainders = self.cumulative_increments[step_counts - cycle_counts * self.period]
        increments: Floats = remainders + np.outer(cycle_counts, self.period_increments)
        return increments


def extrapolate_metrics(
    problem: Problem, table: Table, loop: LoopState, checkpoint_steps: Ints, metrics: Floats
) -> None:
    """Fill the rows of `metrics` whose checkpoint is after the step at which `loop` stopped."""
    step_counts = checkpoint_steps - loop.counters[STEP]
    mask = step_counts > 0
    if mask.any() and (extrapolation := compute_extrapolation(problem, table, loop)):
        metrics_at_stop = np.empty(metrics.shape[1])
        write_metrics(loop, metrics_at_stop)
        metrics[mask] = metrics_at_stop
        metrics[mask, :_CUMULATIVE_METRIC_COUNT] += extrapolation.get_increments(step_counts[mask])


def compute_extrapolation(problem: Problem, table: Table, loop: LoopState) -> Extrapolation | None:
    """Return the extrapolation from the current state, or None if the chain mixes too slowly."""
    mdp = problem.mdp
    operations_per_step = mdp.state_count + mdp.successor.size // mdp.action_count
    max_steps = min(_MAX_STEPS, _MAX_OPERATIONS // operations_per_step)
    increments = np.empty((max_steps, _CUMULATIVE_METRIC_COUNT))
    transient_length, period = _find_distribution_cycle(
        problem.model, mdp.reward[0], table, loop, increments
    )
    if not period:
        return None
    increments = increments[: transient_length + period]
    return Extrapolation(
        cumulative_increments=np.cumulative_sum(increments, axis=0, include_initial=True),
        period_increments=increments[transient_length:].sum(axis=0),
        transient_length=transient_length,
        period=period,
    )


@jit_cached
def _find_distribution_cycle(
    model: TrueModel, reward: Floats, table: Table, loop: LoopState, increments: Floats
) -> tuple[int, int]:
    """Return (transient length, period) by Brent's method, or (0, 0) if `increments` is too short.

    Row t of `increments` receives the expected metrics of step t.
    """
    state_count, policy = model.initial.size, loop.evaluator.policy
    distribution, next_distribution = np.zeros(state_count), np.zeros(state_count)
    reference, reference_step = np.zeros(state_count), 0
    distribution[loop.counters[STATE]] = reference[loop.counters[STATE]] = 1.0
    is_classified = np.zeros(state_count, np.bool_)
    for step in range(increments.shape[0]):
        bad_probability = escape_probability = mean_reward = 0.0
        for state in range(state_count):
            if distribution[state] > 0:
                if not is_classified[state]:
                    is_classified[state] = True
                    classify_state(model, table, loop, state)
                classification = loop.classification_cache[state]
                if classification["is_bad"]:
                    bad_probability += distribution[state]
                if classification["is_escape"]:
                    escape_probability += distribution[state]
                mean_reward += distribution[state] * reward[state, policy[state]]
        increments[step, 0] = increments[step, 1] = bad_probability
        increments[step, 2], increments[step, 3] = escape_probability, mean_reward
        _propagate_distribution(model, policy, distribution, next_distribution)
        distribution, next_distribution = next_distribution, distribution
        distance = 0.0
        for state in range(state_count):
            distance += abs(distribution[state] - reference[state])
        if distance <= _TOLERANCE:
            return reference_step, step + 1 - reference_step
        if step >= 2 * reference_step:
            reference_step = step + 1
            for state in range(state_count):
                reference[state] = distribution[state]
    return 0, 0


@inline
def _propagate_distribution(
    model: TrueModel, policy: Ints, distribution: Floats, next_distribution: Floats
) -> None:
    next_distribution[:] = 0.0
    for state in range(distribution.size):
        if distribution[state] > 0:
            row = state * model.gap.shape[1] + int(policy[state])
            for entry in range(model.row_start[row], model.row_start[row + 1]):
                probability = distribution[state] * model.probability[entry]
                next_distribution[model.successor[entry]] += probability
    if model.terminal >= 0:
        for state in model.initial_states:
            next_distribution[state] += next_distribution[model.terminal] * model.initial[state]
        next_distribution[model.terminal] = 0.0
    total = next_distribution.sum()
    for state in range(distribution.size):
        next_distribution[state] /= total
