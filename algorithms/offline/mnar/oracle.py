"""FQE on the true rewards, including the missing ones: the reference for every imputation."""

from bellmark.algorithms.offline.mnar.shared.fqe import run_fqe
from bellmark.algorithms.offline.mnar.shared.fqe_interval import assess_fit
from bellmark.algorithms.offline.mnar.shared.params import FqeParams, check_function_classes, cost
from bellmark.algorithms.offline.mnar.shared.partitions import partition_rows
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.envs.support.errors import InputError

__all__ = ["NEEDS", "Params", "check", "cost", "estimate"]

check = check_function_classes

NEEDS = Needs(horizon=True, rewards=False, simulator=True)
Params = FqeParams


def estimate(data: Data, params: Params) -> Estimate:
    logs = data.logs
    if logs.true_reward is None and not logs.observed.all():
        raise InputError(
            "algo=mnar_oracle needs Logs.true_reward, but this environment leaves it None: "
            "use algo=prox_fqe."
        )
    reward = logs.reward if logs.true_reward is None else logs.true_reward
    partitions = partition_rows(data, params.resamples, params.pool)
    rewards = [reward[partition.rows, None] for partition in partitions]
    return assess_fit(data, run_fqe(data, params, partitions, rewards))
