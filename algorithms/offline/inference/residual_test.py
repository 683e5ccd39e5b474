"""A test for misspecification, by the correlation of each residual with the previous step.

If the state is Markov and the function class contains Q, the residual e = r + γ q(s', π) - q(s, a)
has mean zero given the history. An error of the fit is as persistent as the state, so it makes e
correlate with the previous residual or reward. The test needs no richer class, but it detects only
large errors: passing it does not show that the fit is correct.
"""

import numpy as np

from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Floats

#: Only the excess of a correlation over this many standard errors plus `_MIN_CORRELATION` counts.
_Z_THRESHOLD = 3.5
_MIN_CORRELATION = 0.01
#: With more state columns, a small class can have an error above the noise and still pass.
_MAX_TESTABLE_COLUMNS = 4
#: Enough rows to detect any correlation above `_MIN_CORRELATION`.
_MAX_ROWS = 250_000

_NON_MARKOV_WARNING = (
    "Residuals are autocorrelated within episodes, so the state omits a variable. If that variable "
    "also affected the logged actions, the interval excludes the bias: add it to the state."
)
_DEBIASED_WARNING = (
    "Residuals are autocorrelated within episodes: the fit only approximates Q, which the interval "
    "allows for, or the state omits a variable, which it does not. Compare with algo=drl."
)
_MISSPECIFICATION_WARNING = (
    "Residuals are autocorrelated within episodes: the function class does not contain Q, or the "
    "state omits a variable. The interval is widened by misfit, a rough estimate of the bias. "
    "Try algo=drl, or algo.model=auto."
)
_HIGH_DIMENSION_WARNING = (
    f"With over {_MAX_TESTABLE_COLUMNS} state columns the function class only approximates Q, and "
    "the interval excludes that error. That of algo=drl or algo.model=auto allows for it."
)


def estimate_misfit(
    data: Data, weights: Floats, weighted_residuals: Floats, *, is_tabular: bool
) -> float:
    """Return the bias of the value that autocorrelated residuals suggest, or 0.

    `weights` [rows] is the target policy's occupancy, and `weighted_residuals` is that × residual.
    """
    step_count = min(float(weights.sum()), data.objective.get_effective_horizon())
    return step_count * _estimate_autocorrelated_error(
        data, weights[:_MAX_ROWS], weighted_residuals[:_MAX_ROWS], is_tabular
    )


def get_misfit_warnings(
    data: Data, misfit: float, half_width: float, function_class: FunctionClass
) -> list[str]:
    """Return a warning if `misfit` exceeds `half_width`, or if the test has too little power."""
    if function_class.is_debiased:
        return [_DEBIASED_WARNING] if misfit > half_width else []
    if misfit > half_width:
        return [_NON_MARKOV_WARNING if function_class.is_tabular else _MISSPECIFICATION_WARNING]
    if data.logs.state_count is None and data.logs.state.shape[1] > _MAX_TESTABLE_COLUMNS:
        return [_HIGH_DIMENSION_WARNING]
    return []


def _estimate_autocorrelated_error(
    data: Data, weights: Floats, weighted_residuals: Floats, is_tabular: bool
) -> float:
    """The RMS of the residuals' persistent component: √correlation × the residuals' RMS."""
    step = data.logs.step[: weights.size]
    pair_weights = np.where(step[1:] > 0, np.sqrt(weights[:-1] * weights[1:]), 0.0)
    if not pair_weights.any():
        return 0.0
    pair_weights /= pair_weights.sum()
    residual = np.divide(weighted_residuals, weights, out=np.zeros_like(weights), where=weights > 0)
    # One-sided: a pooled fit absorbs noise, which makes consecutive residuals anticorrelated.
    predictors = [residual[:-1]]
    if not is_tabular:
        reward = data.logs.reward[: weights.size]
        previous_reward = (reward - (np.bincount(step, reward) / np.bincount(step))[step])[:-1]
        predictors += [previous_reward, -previous_reward]
    correlation = max(
        _compute_correlation_lower_bound(pair_weights, predictor, residual[1:])
        for predictor in predictors
    )
    mean_square = pair_weights @ residual[1:] ** 2
    return float(np.sqrt(max(correlation - _MIN_CORRELATION, 0.0) * mean_square))


def _compute_correlation_lower_bound(weights: Floats, predictor: Floats, residual: Floats) -> float:
    """A lower confidence limit. Under a correct fit, the products are martingale differences."""
    products = weights * predictor * residual
    scale = np.sqrt((weights @ predictor**2) * (weights @ residual**2))
    excess = products.sum() - _Z_THRESHOLD * np.sqrt(products @ products)
    return float(excess / scale) if scale else 0.0
