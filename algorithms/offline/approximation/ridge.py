"""Ridge regression with an unpenalised intercept in column 0, for every replicate at once."""

import numpy as np

from bellmark.envs.arrays import Floats

PENALTIES = np.geomspace(1e-7, 10, 30)
#: Tuning reads at most this many rows of a partition. A penalty on a sum of squares is a ratio of
#: variances, so it carries over to the remaining rows.
MAX_TUNING_ROWS = 2048


def solve_ridge(grams: Floats, moments: Floats, penalty: float | Floats) -> Floats:
    """Coefficients shaped like `moments` [d, replicates], from `grams` [replicates, d, d]."""
    feature_count = grams.shape[-1]
    # The floor is round-off in the Gram matrix, below which collinear features have no solution.
    floor = 1e-14 * np.einsum("rii->ri", grams).max(axis=0) + 1e-30
    diagonal = np.maximum(np.multiply.outer(penalty, np.arange(feature_count) > 0), floor)
    system = grams.copy()
    np.einsum("rii->ri", system)[:] += diagonal
    return np.asarray(np.linalg.solve(system, moments.T[..., None])[..., 0].T, float)


class RidgePath:
    """The regressions on `design` [rows, d] at all `penalties`. Targets are [rows, outputs]."""

    def __init__(self, design: Floats, penalties: Floats, weight: Floats | None = None) -> None:
        weight = np.ones(len(design)) if weight is None else weight
        self._row_fraction, self._sqrt_weight = weight / weight.sum(), np.sqrt(weight)[:, None]
        self._centre = self._row_fraction @ design[:, 1:]
        centred = self._sqrt_weight * (design[:, 1:] - self._centre)
        eigenvalues, self._eigenvectors = np.linalg.eigh(centred.T @ centred)
        self._rotated = centred @ self._eigenvectors
        self._gain = 1 / (np.maximum(eigenvalues, 1e-14 * eigenvalues[-1])[:, None] + penalties)
        leverage = self._row_fraction + self._gain.T @ (self._rotated**2).T
        self._one_minus_leverage = np.maximum(1 - leverage, 1e-12)

    def compute_errors(self, targets: Floats) -> Floats:
        """Return the weighted leave-one-out errors, [outputs, penalties, rows]."""
        response = self._centre_targets(targets).T
        paths = (response @ self._rotated)[:, None] * self._gain.T
        errors: Floats = paths.reshape(-1, paths.shape[2]) @ self._rotated.T
        errors = errors.reshape(len(response), -1, response.shape[1])
        np.subtract(response[:, None], errors, out=errors)
        errors /= self._one_minus_leverage
        return errors

    def compute_losses(self, targets: Floats) -> Floats:
        """Return the sum of the squared leave-one-out errors, [penalties]."""
        errors = self.compute_errors(targets)
        losses: Floats = np.einsum("oji,oji->j", errors, errors)
        return losses

    def fit(self, targets: Floats, penalty_index: int) -> Floats:
        """Return the coefficients, [d, outputs]."""
        moments = self._rotated.T @ self._centre_targets(targets)
        slopes = self._eigenvectors @ (moments * self._gain[:, penalty_index, None])
        return np.vstack([self._row_fraction @ targets - self._centre @ slopes, slopes])

    def _centre_targets(self, targets: Floats) -> Floats:
        centred: Floats = self._sqrt_weight * (targets - self._row_fraction @ targets)
        return centred


def tune_ridge(
    design: Floats, target: Floats, weight: Floats | None = None
) -> tuple[float, Floats]:
    """Return the penalty with the minimum leave-one-out error, and its coefficients [d].

    `design` is [rows, d]. `target` and `weight` are [rows].
    """
    path = RidgePath(design, PENALTIES, weight)
    best_index = int(path.compute_losses(target[:, None]).argmin())
    return float(PENALTIES[best_index]), path.fit(target[:, None], best_index)[:, 0]
