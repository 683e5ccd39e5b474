"""The bridge b(S', S, A) with E[b | R, S, A] = R, by min-max over two bases.

On the m observed rows, with features Φ of (S', S, A) and Ψ of (R, S, A), δ = 5 / m^0.4, μ = c δ⁴:

    min_w max_f  Σ (R - Φw) f - (|f|² + mean(f²) / δ²) / 8 + μ |w|²
    M = Ψ (ΨᵀΨ / (2mδ²) + I / 2)⁻¹ Ψᵀ,     w = (ΦᵀMΦ + μ I)⁻¹ ΦᵀMR

Everything is computed from the products of Ψ with [Ψ, Φ, R], so M is never formed.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.mnar.shared.params import BridgeParams
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.envs.arrays import Floats

RIDGES = np.geomspace(0.02, 2, 16)
FOLD_COUNT = 5


class Bridge(NamedTuple):
    values: Floats  # [rows, replicates]
    quantile: float = np.nan  # of the squared distances, which sets the bandwidth
    ridge: float = np.nan


def fit_minimax_bridge(partition: RowPartition, params: BridgeParams) -> Bridge:
    """Return the bridge at every row of `partition`, which must have an observed reward."""
    observed = partition.select_rows(partition.observed)
    shadows = get_shadow_covariates(partition)
    observed_shadows = shadows[partition.observed]
    conditions = np.column_stack([observed.reward, observed.get_covariates(observed.state)])
    basis = params.make_features(params.bridge, observed_shadows, observed)
    critic = params.make_features(params.bridge, conditions, observed).transform(
        conditions, observed.action
    )
    mean_reward = observed.reward.mean()
    reward = observed.reward - mean_reward

    tunes_bandwidth = params.bandwidths > 1 and params.bridge != "linear"
    quantiles = np.linspace(0.1, 0.9, params.bandwidths) if tunes_bandwidth else np.array([0.5])
    ridges = RIDGES if params.ridge is None else np.array([params.ridge])
    losses = np.zeros((quantiles.size, ridges.size))
    if losses.size > 1 and len(observed) >= FOLD_COUNT:
        tuning_rows = slice(ridge.MAX_TUNING_ROWS)
        validator = CrossValidator(critic[tuning_rows], reward[tuning_rows])
        for loss, quantile in zip(losses, quantiles, strict=True):
            design = basis.transform(
                observed_shadows[tuning_rows], observed.action[tuning_rows], quantile
            )
            loss[:] = validator.compute_losses(design, ridges)
    quantile_index, ridge_index = np.unravel_index(losses.argmin(), losses.shape)

    design = basis.transform(shadows, partition.action, quantiles[quantile_index])
    weights = solve_minimax(
        observed, critic, design[partition.observed], reward, ridges[ridge_index]
    )
    quantile = np.nan if params.bridge == "linear" else quantiles[quantile_index]
    return Bridge(mean_reward + design @ weights, quantile, ridges[ridge_index])


def get_shadow_covariates(partition: RowPartition) -> Floats:
    """Return the coordinates of (S', S). Termination is part of S', and has separate slopes."""
    state, next_state = (
        partition.get_covariates(partition.state),
        partition.get_covariates(partition.next_state),
    )
    covariates = np.column_stack([next_state, state])
    if partition.terminal.all() or not partition.terminal.any():
        return covariates
    return np.column_stack(
        [covariates, partition.terminal, partition.terminal[:, None] * covariates]
    )


def solve_minimax(
    observed: RowPartition, critic: Floats, design: Floats, reward: Floats, c: float
) -> Floats:
    """Return w, [d, replicates]. The replicates share M, whose error is of second order in w."""
    inverse_weight, radius = _compute_inverse_weight((critic.T @ critic)[None])
    whitening = np.linalg.inv(np.linalg.cholesky(inverse_weight[0])).T
    cross = whitening.T @ observed.compute_cross_products(critic, np.column_stack([design, reward]))
    normal = cross.mT @ cross
    return ridge.solve_ridge(normal[:, :-1, :-1], normal[:, :-1, -1].T, c * radius[0] ** 2)


def _compute_inverse_weight(grams: Floats) -> tuple[Floats, Floats]:
    """ΨᵀΨ / (2mδ²) + I / 2, and δ². The constant's square counts the rows."""
    row_count = np.maximum(grams[:, 0, 0], 1)
    radius = 25 / row_count**0.8
    return grams / (2 * row_count * radius)[:, None, None] + np.eye(grams.shape[1]) / 2, radius


class CrossValidator:
    """Cross-validation by eᵀMe / size² for held-out residuals e, with M built on their fold."""

    def __init__(self, critic: Floats, reward: Floats) -> None:
        self._critic, self._reward = critic, reward
        held_out = self._compute_fold_products(critic, critic)
        self._sizes = held_out[:, 0, 0]
        inverse_weight, radius = _compute_inverse_weight(
            np.concatenate([held_out, held_out.sum(axis=0) - held_out])
        )
        self._held_out_weight, self._weight = np.split(np.linalg.inv(inverse_weight), 2)
        self._radius = radius[FOLD_COUNT:, None, None]

    def compute_losses(self, design: Floats, ridges: Floats) -> Floats:
        held_out = self._compute_fold_products(
            self._critic, np.column_stack([design, self._reward])
        )
        cross = held_out.sum(axis=0) - held_out
        normal = cross.mT @ self._weight @ cross
        # Eliminating the free constant leaves a ridge path that one eigendecomposition gives.
        constant = normal[:, :1, 1:] / normal[:, :1, :1]
        reduced = normal[:, 1:, 1:] - normal[:, 1:, :1] * constant
        eigenvalues, eigenvectors = np.linalg.eigh(reduced[:, :-1, :-1])
        gain = 1 / (np.maximum(eigenvalues, 0)[..., None] + ridges * self._radius**2)
        slopes = eigenvectors @ (eigenvectors.mT @ reduced[:, :-1, -1:] * gain)
        centred = held_out[..., 1:] - held_out[..., :1] * constant
        moments = centred[..., -1:] - centred[..., :-1] @ slopes
        losses: Floats = self._sizes**-2 @ (moments * (self._held_out_weight @ moments)).sum(axis=1)
        return losses

    @staticmethod
    def _compute_fold_products(left: Floats, right: Floats) -> Floats:
        return np.stack(
            [left[fold::FOLD_COUNT].T @ right[fold::FOLD_COUNT] for fold in range(FOLD_COUNT)]
        )
