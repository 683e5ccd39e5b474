"""Functions that the missing-reward baselines have in common."""

from collections.abc import Sequence

from bellmark.algorithms.offline.mnar.shared.fqe import run_fqe
from bellmark.algorithms.offline.mnar.shared.fqe_interval import assess_fit
from bellmark.algorithms.offline.mnar.shared.params import FqeParams
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.algorithms.offline.protocol import Data, Estimate

NO_REWARD_ESTIMATE = Estimate(
    notes=["No estimate: some step has no observed reward. For bounds, use algo=prox_fqe."]
)


def has_observed_rewards(partitions: Sequence[RowPartition]) -> bool:
    """Return whether every partition has at least one observed reward."""
    return all(partition.observed.any() for partition in partitions)


def estimate_complete_cases(
    data: Data, params: FqeParams, partitions: Sequence[RowPartition]
) -> Estimate:
    """Run FQE on the rows whose reward is observed."""
    complete_cases = [partition.select_rows(partition.observed) for partition in partitions]
    rewards = [partition.reward[:, None] for partition in complete_cases]
    return assess_fit(data, run_fqe(data, params, complete_cases, rewards))


def add_bias_warning(data: Data, estimate: Estimate, treatment: str) -> Estimate:
    """Return `estimate` with the metric `missing`, and a warning that names the `treatment`."""
    estimate = estimate.extend(metrics={"missing": 1 - data.logs.observed.mean()})
    if data.logs.observed.all():
        return estimate
    warning = f"This baseline {treatment}. Its interval excludes the resulting bias: see prox_fqe."
    return estimate.extend(notes=[warning])
