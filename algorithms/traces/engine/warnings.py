"""Warnings for seeds that diverged, or ended with a negative score or an endless policy."""

from collections.abc import Iterator

import numpy as np

from bellmark.algorithms.traces.loop import DIVERGENCE_FACTOR, BatchState
from bellmark.algorithms.traces.table import Table

#: Early rewards can move Q away from Q* at any step size, so a smaller growth gets no warning.
_MAX_TRANSIENT_ERROR_RATIO = 2
_BIAS_WARNING = (
    "The score is negative. The cause is bias: the algorithm's fixed point is further from Q* "
    "than the initial Q. Lower λ."
)
_STEP_SIZE_WARNING = (
    "The score is below -1 although the fixed point's is positive. The likely cause is the step "
    "size, which traces multiply on revisited pairs. Lower algo.alpha or λ."
)
_STEP_SIZE_OR_BIAS_WARNING = (
    "The score is below -1. Either the step size is too large for this model, or the algorithm's "
    "fixed point is biased. Lower the step size or λ."
)
_ENDLESS_POLICY_WARNING = (
    "greedy_value is -inf: the final greedy policy can loop forever at a cost. For a finite value, "
    "set env.gamma below 1."
)
_DIVERGENCE_WARNING = (
    f"Diverged: the error grew {DIVERGENCE_FACTOR:,.0f}-fold or is NaN, so score and auc are -inf "
    "from that step on. Lower the step size or λ."
)


def iter_seed_warnings(
    tables: Table, batch: BatchState, bias: float | None
) -> Iterator[tuple[int, str]]:
    """Yield (index in the batch, message).

    `bias` is the Euclidean distance from the algorithm's fixed point to Q*, or None if unknown.
    """
    diverged_mask = np.isinf(batch.error_reduction_sum)
    for seed_index in np.flatnonzero(diverged_mask).tolist():
        yield seed_index, _DIVERGENCE_WARNING
    # The running sum of squares can round to just below zero.
    errors = np.sqrt(tables.update_buffer["squared_error"].ravel().clip(0))
    error_ratios = errors / batch.initial_error
    for seed_index in np.flatnonzero(~diverged_mask & (error_ratios > 1)).tolist():
        if bias is not None and bias >= batch.initial_error[seed_index]:
            yield seed_index, _BIAS_WARNING
        elif error_ratios[seed_index] > _MAX_TRANSIENT_ERROR_RATIO:
            yield seed_index, _STEP_SIZE_OR_BIAS_WARNING if bias is None else _STEP_SIZE_WARNING


def iter_greedy_warnings(
    greedy_values: list[float], batch: BatchState
) -> Iterator[tuple[int, str]]:
    """Yield (index in the batch, message) for each infinite value that is not from divergence."""
    endless_mask = np.isinf(greedy_values) & np.isfinite(batch.error_reduction_sum)
    for seed_index in np.flatnonzero(endless_mask).tolist():
        yield seed_index, _ENDLESS_POLICY_WARNING
