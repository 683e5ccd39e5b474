"""What `algo.model=auto` adds to a fitted estimator. Any other class is used exactly as it is."""

from bellmark.algorithms.offline.approximation.params import (
    ModelParams,
    is_default_table,
    is_validated_kernel,
)
from bellmark.algorithms.offline.inference.debiasing import include_debiased_interval
from bellmark.algorithms.offline.inference.step_homogeneity import select_pooling
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.algorithms.offline.solvers.unlogged_pairs import fill_unlogged_pairs


def resolve_pooling(data: Data, params: ModelParams, pool: bool | None) -> bool:
    """Return `pool`, or if it is None, whether the default table pools the steps."""
    if pool is not None:
        return pool
    return is_default_table(data.source, params) and select_pooling(data)


def complete_estimate(data: Data, params: ModelParams, result: Estimate, *, pool: bool) -> Estimate:
    """Fill the default table's unlogged pairs, or allow for the default kernel's bias."""
    if is_validated_kernel(data, params):
        return include_debiased_interval(data, params, result, pool=pool)
    if not is_default_table(data.source, params):
        return result
    result = fill_unlogged_pairs(data, result, pool=pool)
    return result if data.horizon is None else result.extend(metrics={"pooled": float(pool)})
