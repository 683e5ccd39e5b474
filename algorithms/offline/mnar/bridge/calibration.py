"""Correcting for a bridge that is shrunk on held-out rows.

A ridge penalty, or many next states for few rows, gives E[b | R, S, A] = m + κ (R - m) with κ < 1,
where m is the regression of the observed rewards on (S, A). The estimate then retains part of the
bias of imputation, which resampling does not detect. Each row is held out of one replicate, which
measures κ. The interval is extended to contain the one for the bridge m + (b - m) / κ.
"""

from collections.abc import Sequence

import numpy as np

from bellmark.algorithms.offline.mnar.impute import predict_rewards
from bellmark.algorithms.offline.mnar.shared.params import FqeParams
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.envs.arrays import Bools, Floats

_MIN_SLOPE = 0.1


def calibrate_bridges(
    partitions: Sequence[RowPartition],
    bridges: Sequence[Floats],
    masks: Sequence[Bools],
    params: FqeParams,
) -> tuple[float, list[Floats] | None]:
    """Return κ on the rows in `masks`, and the correction (b - m)(1/κ - 1) to each missing reward.

    `bridges` are [rows, replicates]. Without replicates or such rows, return (NaN, None).
    """
    if not partitions[0].group_count:
        return np.nan, None
    corrections, error_covariance, variance = [], 0.0, 0.0
    for partition, bridge, mask in zip(partitions, bridges, masks, strict=True):
        observed_rows = np.flatnonzero(mask & partition.observed)
        is_imputed = mask & ~partition.observed
        if not (observed_rows.size and is_imputed.any()):
            corrections.append(np.zeros((len(partition), 1)))
            continue
        mean = predict_rewards(partition.drop_replicates(), params, use_next_state=False)
        reward = partition.reward[observed_rows]
        held_out_bridge = bridge[observed_rows, partition.group[observed_rows] + 1]
        reward_residual = reward - mean[observed_rows, 0]
        error_covariance += (held_out_bridge - reward) @ reward_residual
        variance += reward_residual @ reward_residual
        corrections.append(np.where(is_imputed[:, None], bridge - mean, 0.0))
    if not variance:
        return np.nan, None
    slope = float(np.clip(1 + error_covariance / variance, _MIN_SLOPE, 1))
    for correction in corrections:
        correction *= 1 / slope - 1
    return slope, corrections
