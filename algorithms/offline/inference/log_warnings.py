"""Warnings for estimates from a log file, where the true value is unknown."""

from dataclasses import replace

import numpy as np

from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.importance_weights import compute_action_ratios

#: Below this effective sample size, an asymptotic interval is unreliable.
_MIN_ESS = 10
#: The mean of π/μ may exceed 1 by this many standard errors, plus `_ROUNDING_TOLERANCE`.
_Z_THRESHOLD = 4
_ROUNDING_TOLERANCE = 0.02

_SINGLE_EPISODE_WARNING = (
    "No interval: the log has one episode, and the variance between episodes needs at least two."
)
_SINGLE_CLUSTER_WARNING = (
    "No interval: the log has one cluster, and the variance between clusters needs at least two."
)
_LOW_ESS_WARNING = (
    f"The effective sample size (ess) is below {_MIN_ESS}, so the estimate is unreliable and its "
    "interval may be too narrow."
)
_PROPENSITY_WARNING = (
    "The propensities are inconsistent with the log: the mean of target probability / propensity "
    "exceeds 1. Each propensity must be the probability of the action in its row. Correct them, "
    "or remove the column and use algo=drl."
)
_CONSTANT_REWARD_WARNING = (
    "All logged rewards are equal, so the interval assumes a constant reward. If other rewards "
    "are possible, set env.reward_range=[min,max]."
)


def add_log_warnings(
    data: Data, needs: Needs, estimate: Estimate, *, uses_propensities: bool, pooled: bool
) -> Estimate:
    """Return `estimate` with the warnings for its log, and no interval if one episode is all."""
    if (
        uses_propensities
        and data.logs.propensity is not None
        and _has_inconsistent_propensities(data)
    ):
        estimate = estimate.extend(notes=[_PROPENSITY_WARNING])
    if needs.discrete or not needs.propensities:  # Importance sampling reads no next state.
        pooled = pooled or bool(estimate.metrics.get("pooled"))
        estimate = _widen_for_imputed_next_states(data, estimate, pooled)
    if data.logs.episode_count == 1 and (data.horizon is not None or needs.horizon):
        return replace(estimate, low=np.nan, high=np.nan).extend(notes=[_SINGLE_EPISODE_WARNING])
    if data.logs.cluster is not None and data.logs.unit_count == 1:
        return replace(estimate, low=np.nan, high=np.nan).extend(notes=[_SINGLE_CLUSTER_WARNING])
    if np.isnan(estimate.low):
        return estimate
    if not (data.bounds.known_reward_range or np.ptp(data.bounds.step_range)):
        return estimate.extend(notes=[_CONSTANT_REWARD_WARNING])
    if estimate.ess < _MIN_ESS and not np.isnan(estimate.value):
        return estimate.extend(notes=[_LOW_ESS_WARNING])
    return estimate


def _widen_for_imputed_next_states(data: Data, estimate: Estimate, pooled: bool) -> Estimate:
    """Imputing a fraction f of the next states multiplies their variance by 1 / (1 - f) + f."""
    logs = data.logs
    if logs.next_state_imputed is None:
        return estimate
    is_used = ~logs.terminal
    if not pooled and data.horizon is not None:
        is_used &= logs.step + 1 < data.horizon
    if not (count := int(is_used[logs.episode_start[1:][logs.next_state_imputed] - 1].sum())):
        return estimate
    fraction = count / is_used.sum()
    factor = np.sqrt(1 / (1 - fraction) + fraction) if fraction < 1 else np.nan
    low, high = estimate.value + factor * (np.array([estimate.low, estimate.high]) - estimate.value)
    influence = None if estimate.influence is None or fraction == 1 else factor * estimate.influence
    warning = (
        f"The estimate uses {count:,} imputed next states, so its interval is widened, or omitted "
        "if none is logged. Log the next state of each episode's last row."
    )
    return replace(estimate, low=low, high=high, influence=influence).extend(notes=[warning])


def _has_inconsistent_propensities(data: Data) -> bool:
    """Under true propensities π/μ has mean 1 in every state, or less if μ omits an action."""
    ratios = compute_action_ratios(data)
    lower_limit = ratios.sum() - _Z_THRESHOLD * np.linalg.norm(ratios)
    return bool(lower_limit > (1 + _ROUNDING_TOLERANCE) * ratios.size)
