"""The default table's value, with each unlogged pair valued from its neighbours.

A pair that is absent at one step keeps its advantage over the mean from the next step that has it,
or else from its rewards. A pair that is absent from the log takes its state's mean, and a state
that is absent takes the overall mean.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from bellmark.algorithms.common.grouping import factorise, safe_divide
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point


def fill_unlogged_pairs(data: Data, estimate: Estimate, *, pool: bool) -> Estimate:
    """Return a table's `estimate` with the filled value. Its interval has the worst case."""
    if not estimate.uncovered > 0 or np.isnan(estimate.value):
        return estimate
    value = _solve_discounted(data) if data.horizon is None else _solve_finite_horizon(data, pool)
    value = float(np.clip(value, *data.bounds.get_return_range()))
    shift = abs(value - estimate.value)
    estimate = replace(
        estimate, value=value, low=min(estimate.low, value), high=max(estimate.high, value)
    )
    if "bound" not in estimate.metrics:
        return estimate
    return estimate.extend(metrics={"bound": estimate.metrics["bound"] + shift})


class _EmpiricalModel:
    """The mean reward and the next-state frequencies of each pair that `rows` contain."""

    def __init__(self, logs: Logs, rows: Ints | slice) -> None:
        action_count = logs.action_count or 1
        codes = logs.state[rows].astype(np.int64) * action_count + logs.action[rows]
        pairs, index = factorise(codes)
        self.state, self.action = np.divmod(pairs, action_count)
        self.counts = np.bincount(index)
        self.reward = np.bincount(index, logs.reward[rows]) / self.counts
        nonterminal = ~logs.terminal[rows]
        self.next_states, column = factorise(logs.next_state[rows][nonterminal])
        row = index[nonterminal]
        self.transitions = scipy.sparse.csr_array(
            (1 / self.counts[row], (row, column)), shape=(pairs.size, self.next_states.size)
        )


def _solve_finite_horizon(data: Data, pool: bool) -> float:
    logs = data.logs
    pooled = _EmpiricalModel(logs, slice(None))
    step_count = (data.horizon or 0) if pool else logs.max_episode_length
    counts, advantages = np.zeros((2, logs.state_count or 1, logs.action_count or 1))
    counts[pooled.state, pooled.action] = pooled.counts
    advantages[pooled.state, pooled.action] = pooled.reward - logs.reward.mean()
    mean_value = 0.0

    def compute_values(states: Ints, step: int) -> Floats:
        state_counts, logged = counts[states], advantages[states]
        state_means = safe_divide((state_counts * logged).sum(axis=1), state_counts.sum(axis=1))
        q = mean_value + np.where(state_counts > 0, logged, state_means[:, None])
        probabilities = data.target.probabilities(states, step, step > 0 or logs.first_observed)
        values: Floats = (probabilities * q).sum(axis=1)
        return values

    for step in reversed(range(step_count)):
        model = pooled if pool else _EmpiricalModel(logs, logs.rows_by_step[step])
        q = model.reward
        if step + 1 < step_count:
            q = q + data.gamma * (model.transitions @ compute_values(model.next_states, step + 1))
        mean_value = float(np.average(q, weights=model.counts))
        advantages[model.state, model.action] = q - mean_value
    starts, index = factorise(logs.starts)
    return float(compute_values(starts, 0)[index].mean())


def _solve_discounted(data: Data) -> float:
    model = _EmpiricalModel(data.logs, slice(None))
    state_fraction = model.counts / np.bincount(model.state, model.counts)[model.state]

    def build_policy(states: Ints, observed: bool) -> tuple[scipy.sparse.csr_array, Floats]:
        """Return each state's mixture of logged pairs, and 1 for a state that has none."""
        pairs = np.flatnonzero(np.isin(model.state, states))
        row = np.searchsorted(states, model.state[pairs])
        probabilities = data.target.probabilities(states, 0, observed)[row, model.action[pairs]]
        unlogged = 1 - np.bincount(row, probabilities, states.size)
        mixture = probabilities + unlogged[row] * state_fraction[pairs]
        matrix = scipy.sparse.csr_array((mixture, (row, pairs)), (states.size, model.state.size))
        return matrix, np.where(np.isin(states, model.state), 0.0, 1.0)

    mixture, is_absent = build_policy(model.next_states, True)
    matrix = data.gamma * (model.transitions @ mixture)
    # q is affine in the overall mean m, which is itself the mean of q.
    q = solve_affine_fixed_point(matrix, model.reward)
    slope = solve_affine_fixed_point(matrix, data.gamma * (model.transitions @ is_absent))
    fraction = model.counts / model.counts.sum()
    mean_value = fraction @ q / (1 - fraction @ slope)
    starts, index = factorise(data.logs.starts)
    mixture, is_absent = build_policy(starts, data.logs.first_observed)
    return float((mixture @ (q + mean_value * slope) + mean_value * is_absent)[index].mean())
