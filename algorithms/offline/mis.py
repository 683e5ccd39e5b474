"""Marginalised importance sampling: one action's ratio times a ratio of state distributions.

    u_h = m_h(s_h) π(a_h|s_h) / (p_h(s_h) μ(a_h|s_h)),    m_{h+1}(s) = E_n[u_h 1(s_{h+1} = s)]

p_h is the logged state distribution, and the estimate is Σ γ^h E_n[u_h r_h]. With the logged
action frequencies as μ it equals `model_based`, whose interval its own interval contains.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.grouping import factorise
from bellmark.algorithms.offline import model_based
from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.importance_weights import compute_action_ratios
from bellmark.envs.arrays import Floats, Ints

NEEDS = Needs(horizon=True, propensities=True, discrete=True)


@dataclass(frozen=True)
class Params:
    pass


class _Step(NamedTuple):
    """One step of the forward pass. The indices refer to the step's distinct states."""

    rows: Ints
    state_index: Ints  # of each row's state
    input_index: Ints  # of each next state of the previous step, or each initial state
    visit_counts: Ints
    state_weights: Floats  # m_h / p_h at each row, over the number of episodes


def estimate(data: Data, params: Params) -> Estimate:
    logs, ratio = data.logs, compute_action_ratios(data)
    input_states = logs.starts
    input_weights = np.full(logs.episode_count, 1 / logs.episode_count)
    value, steps, step_sums = 0.0, [], []
    for step, rows in enumerate(logs.rows_by_step):
        states, index = factorise(np.concatenate([logs.state[rows], input_states]))
        state_index, input_index = index[: rows.size], index[rows.size :]
        visit_counts = np.maximum(np.bincount(state_index, minlength=states.size), 1)
        occupancy = np.bincount(input_index, input_weights, states.size)
        state_weights = (occupancy / visit_counts)[state_index]
        weights = state_weights * ratio[rows]
        value += data.gamma**step * float(weights @ logs.reward[rows])
        steps.append(_Step(rows, state_index, input_index, visit_counts, state_weights))
        step_sums.append((weights.sum(), weights @ weights, weights @ logs.terminal[rows]))
        input_states = logs.next_state[rows]
        input_weights = np.where(logs.terminal[rows], 0.0, weights)

    reference = model_based.estimate(data, model_based.Params(model="tabular"))
    terms, start_values = _compute_error_terms(data, ratio, steps)
    half_width = intervals.compute_half_width(data, terms, np.zeros(0), start_values)
    interval = intervals.Interval.from_half_width(value, half_width)
    interval = interval.include(reference.low, reference.high)
    weight_sums, squared_sums, terminal_sums = np.array(step_sums).T
    ess = intervals.compute_min_ess(weight_sums, squared_sums, terminal_sums, logs.episode_count)
    episode_terms = intervals.compute_episode_terms(data, terms, start_values)
    return intervals.build_estimate(
        data, interval, ess=ess, uncovered=reference.uncovered, episode_terms=episode_terms
    )


def _compute_error_terms(data: Data, ratio: Floats, steps: list[_Step]) -> tuple[Floats, Floats]:
    """Return each row's weighted residual of the state values, and each initial state's value."""
    logs = data.logs
    terms, next_values = np.empty(logs.row_count), np.zeros(steps[-1].rows.size)
    for step in reversed(range(len(steps))):
        rows, state_index, input_index, visit_counts, state_weights = steps[step]
        next_values = np.where(logs.terminal[rows], 0.0, next_values)
        returns = ratio[rows] * (logs.reward[rows] + data.gamma * next_values)
        values = np.bincount(state_index, returns, visit_counts.size) / visit_counts
        terms[rows] = data.gamma**step * state_weights * (returns - values[state_index])
        next_values = values[input_index]
    return terms, next_values
