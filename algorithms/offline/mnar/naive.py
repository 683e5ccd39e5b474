"""Complete-case analysis: FQE on the rows whose reward is observed."""

from bellmark.algorithms.offline.mnar.shared import baselines
from bellmark.algorithms.offline.mnar.shared.params import (
    NEEDS,
    FqeParams,
    check_function_classes,
    cost,
)
from bellmark.algorithms.offline.mnar.shared.partitions import partition_rows
from bellmark.algorithms.offline.protocol import Data, Estimate

__all__ = ["NEEDS", "Params", "check", "cost", "estimate"]

check = check_function_classes

Params = FqeParams


def estimate(data: Data, params: Params) -> Estimate:
    partitions = partition_rows(data, params.resamples, params.pool)
    result = baselines.NO_REWARD_ESTIMATE
    if baselines.has_observed_rewards(partitions):
        result = baselines.estimate_complete_cases(data, params, partitions)
    return baselines.add_bias_warning(data, result, "drops the rows whose reward is missing")
