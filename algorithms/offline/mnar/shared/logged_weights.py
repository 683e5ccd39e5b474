"""The weights on the rewards that give the mean logged return, for `env.policy=behaviour`."""

from collections.abc import Iterator, Sequence

import numpy as np

from bellmark.algorithms.common.grouping import safe_divide
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.importance_weights import ImportanceWeights
from bellmark.envs.arrays import Floats


def iter_logged_weights(
    data: Data, partitions: Sequence[RowPartition]
) -> Iterator[tuple[int, Floats, float]]:
    """Yield each step's partition index, weights [rows, columns] and uncovered occupancy.

    A row's weight is the inverse probability that its episode is not yet censored. In each
    replicate, the weights of a step and of the terminated episodes sum to 1. The last column is not
    normalised, so it lacks the occupancy of the states in which every episode is censored.
    """
    logs, censoring = data.logs, ImportanceWeights(data)
    row_weights = censoring.normalised * censoring.mean[logs.step]
    terminated_sums, previous_mean = np.zeros(partitions[0].group_count + 1), 1.0
    for step, mean in enumerate(censoring.mean):
        index = min(step, len(partitions) - 1)  # Pooled steps have one partition.
        partition = partitions[index]
        step_weights = np.where(logs.step[partition.rows] == step, row_weights[partition.rows], 0.0)
        weights = step_weights[:, None] * partition.get_replicate_weights()
        normalised = safe_divide(weights, weights.sum(axis=0) + terminated_sums)
        yield index, np.column_stack([normalised, step_weights]), previous_mean - mean
        terminated_sums += weights[partition.terminal].sum(axis=0)
        previous_mean = mean
