"""The discriminators of Q-MMR: the function with the largest moment mismatch.

    L_h(u) = sup over f in the class of |Σ u_i f(x_i) - Σ u'_j f(s_j, π)|

where u' are the weights of the previous step. Each class is closed under negation.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType

import numpy as np

from bellmark.algorithms.offline.inference.intervals import compute_uncovered_return_bounds
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.finite_horizon import StageRegressions
from bellmark.algorithms.offline.solvers.stages import Stage
from bellmark.envs.arrays import Floats
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import get_snapshot, load_user_module
from bellmark.envs.user_code.seeding import seed_generators


class Discriminator(ABC):
    """One step's function class, with the target moments from the previous step's weights."""

    @property
    @abstractmethod
    def sup_norm(self) -> float:
        """M, a bound on |f|."""

    @abstractmethod
    def compute_best_response(self, row_weights: Floats) -> tuple[float, Floats]:
        """Return L_h, and the values [rows] of the f that attains it with a positive sign."""


class SupNormDiscriminator(Discriminator):
    """Tables whose entries have a magnitude of at most `max_magnitude`."""

    def __init__(self, stage: Stage, previous_weights: Floats, max_magnitude: float) -> None:
        self.design, self._max_magnitude = stage.function_class.design, max_magnitude
        self.target_moments = stage.target_design.rmatvec(previous_weights)
        covered = stage.target_design.matvec(np.ones(self.target_moments.size))
        self.uncovered_mass = float(np.abs(previous_weights) @ np.maximum(1 - covered, 0.0))

    @property
    def sup_norm(self) -> float:
        return self._max_magnitude

    def compute_best_response(self, row_weights: Floats) -> tuple[float, Floats]:
        mismatch = self.design.rmatvec(row_weights) - self.target_moments
        loss = self.sup_norm * (float(np.abs(mismatch).sum()) + self.uncovered_mass)
        return loss, self.design.matvec(self.sup_norm * np.sign(mismatch))


class L2BallDiscriminator(Discriminator):
    """φ·θ with |θ| at most `radius`."""

    def __init__(
        self, stage: Stage, previous_weights: Floats, radius: float, shape: tuple[int, ...]
    ):
        self.design, self.radius = stage.function_class.design, radius
        self.target_moments = stage.target_design.rmatvec(previous_weights)
        self._identity = np.broadcast_to(np.eye(shape[-1]), shape)

    @property
    def sup_norm(self) -> float:
        return self.radius * float(np.sqrt(self.design.compute_leverage(self._identity).max()))

    def compute_best_response(self, row_weights: Floats) -> tuple[float, Floats]:
        mismatch = self.design.rmatvec(row_weights) - self.target_moments
        norm = float(np.linalg.norm(mismatch))
        return self.radius * norm, self.design.matvec(mismatch * (self.radius / (norm or 1.0)))


class UserDiscriminator(Discriminator):
    """A user's class, evaluated on the logged pairs followed by the target policy's pairs."""

    def __init__(
        self, data: Data, stage: Stage, previous_weights: Floats, module: ModuleType
    ) -> None:
        logs, target, step = data.logs, data.target, stage.step
        self.module, self.step = module, step
        probabilities = target.probabilities(
            stage.input_states, step, step > 0 or logs.first_observed
        )
        row, choice = np.nonzero(probabilities)
        actions = target.get_action_support(stage.input_states, probabilities.shape[1])[row, choice]
        self.state = np.concatenate([logs.state[stage.rows], stage.input_states[row]])
        self.action = np.concatenate([logs.action[stage.rows], actions])
        self.target_moments = previous_weights[row] * probabilities[row, choice]

    @property
    def sup_norm(self) -> float:
        return float(self.module.BOUND)

    def compute_best_response(self, row_weights: Floats) -> tuple[float, Floats]:
        coefficients = np.concatenate([row_weights, -self.target_moments])
        values = np.asarray(
            self.module.best_response(self.state, self.action, coefficients, self.step)
        )
        if values.shape != coefficients.shape or not np.abs(values).max() <= self.sup_norm * (
            1 + 1e-9
        ):
            raise InputError(
                f"{self.module.__file__}: best_response returned shape {values.shape} with "
                f"maximum magnitude {np.abs(values).max(initial=0):g}; expected shape "
                f"{coefficients.shape} and at most BOUND = {self.sup_norm:g}."
            )
        mismatch = float(coefficients @ values)
        return abs(mismatch), np.sign(mismatch) * values[: row_weights.size]


def make_discriminator(
    regressions: StageRegressions,
    stage: Stage,
    previous_weights: Floats,
    critic: Path | None,
    radius: float | None,
) -> Discriminator:
    """Return the class in the file `critic`, or else the stage's table or ball of `radius`."""
    data = regressions.data
    if critic:
        return UserDiscriminator(data, stage, previous_weights, load_critic(critic))
    if stage.function_class.is_tabular:
        low, high = compute_uncovered_return_bounds(data, stage.step, regressions.baseline)
        return SupNormDiscriminator(stage, previous_weights, max(abs(low), abs(high)))
    gram_shape = regressions.grams[stage.step].blocks.shape
    return L2BallDiscriminator(stage, previous_weights, radius or 1.0, gram_shape)


def load_critic(path: Path) -> ModuleType:
    """Load the module of `algo.critic`, or raise `InputError` if it is incomplete."""
    module = load_user_module(path)
    bound = getattr(module, "BOUND", None)
    if not (hasattr(module, "best_response") and isinstance(bound, int | float) and bound > 0):
        raise InputError(
            f"{path} must define a positive number BOUND and "
            "best_response(state, action, coefficient, step)."
        )
    return module


def seed_critic(path: Path | None, seed: int) -> AbstractContextManager[object]:
    """Return a context in which the critic at `path`, if any, is seeded by `seed`."""
    if path is None:
        return nullcontext()
    return seed_generators(seed, get_snapshot(load_critic(path)).random_states)


def run_projected_gradient_descent(
    discriminator: Discriminator,
    row_count: int,
    episode_count: int,
    max_norm: float,
    round_count: int,
) -> Floats:
    """Return the weights u = w / n, [rows], by projected gradient descent on ‖w‖ ≤ `max_norm`.

    The loss of the average iterate is within `max_norm` × M / √`round_count` of the minimum.
    """
    step_size = max_norm / ((discriminator.sup_norm or 1.0) * np.sqrt(round_count))
    weights, total = np.zeros((2, row_count))
    for _ in range(round_count):
        total += weights
        weights -= step_size * discriminator.compute_best_response(weights / episode_count)[1]
        weights *= max_norm / max(max_norm, float(np.sqrt(weights @ weights / episode_count)))
    row_weights: Floats = total / (round_count * episode_count)
    return row_weights
