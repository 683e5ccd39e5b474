"""ProxFQE (Wei, Qu and Miao 2026): impute each missing reward with a bridge, then run FQE.

    E[b(S', S, A) | R, S, A, O = 1] = R                        the bridge, from the observed rows
    R̃ = O R + (1 - O) b(S', S, A)                              the imputed reward
    Q_t = regression of R̃ + γ V_{t+1}(S', O) on (S, A)         FQE, with V_t = Σ_a π Q_t

If O is independent of S' given (S, A, R), the first equation also holds on the rows with O = 0.
"""

from dataclasses import dataclass

import numpy as np

from bellmark.algorithms.offline.mnar.bridge.calibration import calibrate_bridges
from bellmark.algorithms.offline.mnar.bridge.fitting import fit_and_diagnose
from bellmark.algorithms.offline.mnar.identification import diagnostics
from bellmark.algorithms.offline.mnar.shared.fqe import run_fqe
from bellmark.algorithms.offline.mnar.shared.fqe_interval import (
    assess_fit,
    include_debiased_interval,
)
from bellmark.algorithms.offline.mnar.shared.params import (
    NEEDS,
    BridgeParams,
    check_function_classes,
    cost,
)
from bellmark.algorithms.offline.mnar.shared.partitions import fill_observed_rewards, partition_rows
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.parameters import Probability

__all__ = ["NEEDS", "Params", "check", "cost", "estimate"]

check = check_function_classes


@dataclass(frozen=True)
class Params(BridgeParams):
    tolerance: Probability = 0.01
    """Maximum fraction of the target policy's rewards that may be unidentified."""


def estimate(data: Data, params: Params) -> Estimate:
    partitions = partition_rows(data, params.resamples, params.pool)
    if data.logs.observed.all():
        rewards = [partition.reward[:, None] for partition in partitions]
        fit = run_fqe(data, params, partitions, rewards)
        result = assess_fit(data, fit)
        result = include_debiased_interval(data, params, result, fit, partitions, rewards)
        return result.extend(metrics={"missing": 0.0})
    if not (data.bounds.known_reward_range or diagnostics.has_varying_rewards(data.logs)):
        metrics = {"missing": 1 - np.mean(data.logs.observed, dtype=float)}
        return Estimate(metrics=metrics, notes=[diagnostics.CONSTANT_REWARD_WARNING])

    bridges, report = fit_and_diagnose(partitions, params)
    statuses = diagnostics.classify_rows(partitions, report)
    slope, corrections = calibrate_bridges(partitions, bridges, statuses.bridged_masks, params)
    rewards = fill_observed_rewards(partitions, bridges)
    fit = run_fqe(data, params, partitions, rewards, statuses.unidentified_masks, corrections)

    result = assess_fit(data, fit)
    result = include_debiased_interval(data, params, result, fit, partitions, rewards)
    return diagnostics.add_identification_diagnostics(
        data, result, fit, report, statuses, slope, params.tolerance
    )
