"""The probability that an episode is logged for another step, for weighting by its inverse.

It may depend on the step and on the state that was reached, but not on what would have followed.
"""

import numpy as np

from bellmark.algorithms.common.grouping import demean_by_group, factorise_rows
from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.logs import Logs

#: Continuous states are stratified by their risk of censoring, with this many cases per stratum.
_CASES_PER_STRATUM = 20
_MAX_STRATA = 10


def find_censored_episodes(logs: Logs) -> Bools:
    """Return whether each episode is truncated before the last logged step."""
    return ~logs.terminated & (logs.lengths < logs.max_episode_length)


def fit_continuation(logs: Logs, is_censored: Bools) -> Floats:
    """Return, for each row that has a successor, the probability that it has one; else 1."""
    last_rows = logs.episode_start[1:] - 1
    has_successor = np.ones(logs.row_count, bool)
    has_successor[last_rows] = False
    is_at_risk = has_successor.copy()
    is_at_risk[last_rows] = is_censored
    step, continues = logs.step[is_at_risk], has_successor[is_at_risk]
    stratum = logs.next_state[is_at_risk]
    if logs.state_count is None:
        stratum = _stratify_by_risk(stratum, step, continues)
    cell = factorise_rows(step, stratum)
    frequencies = np.bincount(cell, continues) / np.bincount(cell)
    probabilities = np.ones(logs.row_count)
    probabilities[has_successor] = frequencies[cell[continues]]
    return probabilities


def _stratify_by_risk(points: Floats, step: Ints, continues: Bools) -> Ints:
    """Return each row's quantile bin of a linear model of censoring."""
    design = np.column_stack([demean_by_group(step, column) for column in points.T])
    design /= np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    risk = design @ np.linalg.lstsq(design, continues.astype(float), rcond=1e-8)[0]
    stratum_count = min(max(int((~continues).sum()) // _CASES_PER_STRATUM, 1), _MAX_STRATA)
    edges = np.quantile(risk, np.arange(1, stratum_count) / stratum_count)
    return np.asarray(np.searchsorted(edges, risk), np.int64)
