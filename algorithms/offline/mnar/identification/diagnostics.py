"""ProxFQE's metrics, table and warnings on whether the missing rewards are identified."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.mnar.identification.hypothesis_tests import (
    IdentificationReport,
    IdentificationStatus,
)
from bellmark.algorithms.offline.mnar.shared.fqe import FqeResult
from bellmark.algorithms.offline.mnar.shared.fqe_interval import (
    compute_bounds,
    compute_unidentified_fraction,
)
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition, split_by_partition
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Bools, Ints
from bellmark.envs.logs import Logs

CONSTANT_REWARD_WARNING = (
    "The value is not identified, because the log has fewer than two distinct observed rewards. "
    "For bounds, set env.reward_range=[min,max]."
)
_DETERMINED_WARNING = (
    "Where the observed rewards are a function of the state and action, the missing rewards are "
    "assumed to be the same function. This fails if some reward can never be observed."
)
_UNKNOWN_RANGE_WARNING = (
    "The missing rewards have no known limit on one side or both, so that bound is infinite. "
    "Set env.reward_range=[min,max]."
)
_REASONS = {
    IdentificationStatus.NO_REWARD: "no reward was observed for some states and actions",
    IdentificationStatus.UNRELATED: "the next state is not detectably related to the reward",
    IdentificationStatus.NO_SOLUTION: (
        "no bridge fits, as when the next state has too little information on the reward"
    ),
    IdentificationStatus.CENSORED: "the observed rewards never vary, but the missing ones may",
    IdentificationStatus.NEW_OUTCOME: "some next states occur only with a missing reward",
}


class RowStatuses(NamedTuple):
    """The identification status of the rows."""

    counts: Ints  # [statuses]: the number of missing rewards
    bridged_masks: list[Bools]  # per partition; the observed rows of such cells are included
    unidentified_masks: list[Bools]  # per partition; only missing rewards


def has_varying_rewards(logs: Logs) -> bool:
    """Return whether `logs` has at least two distinct observed rewards."""
    rewards = logs.reward[logs.observed]
    return bool(rewards.size and np.ptp(rewards))


def classify_rows(partitions: Sequence[RowPartition], report: IdentificationReport) -> RowStatuses:
    """Return the statuses of `report` as counts and masks."""
    status = report.status
    if not has_varying_rewards(partitions[0].logs):
        is_determined = status == IdentificationStatus.DETERMINED
        status = np.where(is_determined, IdentificationStatus.CENSORED, status)
    is_missing = ~np.concatenate([partition.observed for partition in partitions])
    is_unidentified = is_missing & (status > IdentificationStatus.DETERMINED)
    return RowStatuses(
        counts=np.bincount(status[is_missing], minlength=len(IdentificationStatus)),
        bridged_masks=split_by_partition(status == IdentificationStatus.BRIDGED, partitions),
        unidentified_masks=split_by_partition(is_unidentified, partitions),
    )


def add_identification_diagnostics(
    data: Data,
    estimate: Estimate,
    fit: FqeResult,
    report: IdentificationReport,
    statuses: RowStatuses,
    bridge_slope: float,
    tolerance: float,
) -> Estimate:
    """Return `estimate` with the diagnostics, and no value if `unidentified` > `tolerance`."""
    unidentified = compute_unidentified_fraction(data, fit)
    metrics = {
        "missing": 1 - data.logs.observed.mean(),
        "shadow_strength": report.strength,
        "bridge_slope": bridge_slope,
        "unidentified": unidentified,
    }
    warnings = []
    if unidentified > 0:
        is_unknown = np.isinf(data.bounds.possible_reward_range)
        bounds = np.where(is_unknown, [-np.inf, np.inf], compute_bounds(data, fit))
        metrics["lower_bound"], metrics["upper_bound"] = bounds
        warnings.append(_format_unidentified_warning(statuses, unidentified > tolerance))
        if is_unknown.any():
            warnings.append(_UNKNOWN_RANGE_WARNING)
    if unidentified > tolerance:
        low, high = np.minimum(estimate.low, bounds[0]), np.maximum(estimate.high, bounds[1])
        estimate = replace(estimate, value=np.nan, low=low, high=high)
    elif 4 * abs(fit.correction[0]) > estimate.high - estimate.low:
        warnings.append(
            "bridge_slope is below 1 on held-out rows, so the estimate is likely too "
            f"{'low' if fit.correction[0] > 0 else 'high'}. The interval allows for this bias."
        )
    if statuses.counts[IdentificationStatus.DETERMINED]:
        warnings.append(_DETERMINED_WARNING)
    table_name = "bridge_cells" if "state" in report.table else "bridge"
    return estimate.extend(metrics=metrics, notes=warnings, tables={table_name: report.table})


def _format_unidentified_warning(statuses: RowStatuses, exceeds_tolerance: bool) -> str:
    counts = statuses.counts
    by_frequency = sorted(_REASONS, key=lambda status: -counts[status])
    reasons = "; ".join(_REASONS[status] for status in by_frequency if counts[status])
    if not exceeds_tolerance:
        return (
            "A fraction of the target policy's rewards within algo.tolerance is not identified: "
            f"{reasons}. The interval allows for the worst case within env.reward_range, or else "
            "within the observed range."
        )
    warning = (
        f"The value is not identified, so there is no estimate: {reasons}. lower_bound and "
        "upper_bound are the worst cases over those missing rewards, which the bridge table lists."
    )
    if len(statuses.unidentified_masks) > 1:
        warning += " If the dynamics do not depend on the step, algo.pool=true uses more rows."
    return warning
