"""The weighted least-squares problem of each step, for a class that is linear in θ.

    G_h = Φ_hᵀ W Φ_h + λ I

Φ_h has the features φ(s, a) of the step's rows, and W their regression weights over the number of
episodes. `fqe.py` solves these systems backwards, and `qmmr.py` solves their transposes forwards.
"""

from collections.abc import Sequence

import numpy as np

from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.stages import Stage
from bellmark.algorithms.offline.solvers.transition_groups import AggregatedRows
from bellmark.envs.arrays import Floats


class StageRegressions:
    """The regressions of `stages`. `row_weights` is [rows], or None for equal weights."""

    def __init__(self, data: Data, stages: list[Stage], row_weights: Floats | None = None) -> None:
        self.data, self.stages = data, stages
        function_class, groups = stages[0].function_class, stages[0].groups
        #: Subtracted from every reward, so that an uncovered pair earns this instead of zero.
        self.baseline = data.bounds.default_reward if function_class.has_constants else 0.0
        self.is_pooled = len(stages) > 1 and function_class is stages[1].function_class
        start_count = len(stages[0].input_states)
        #: The distribution over the initial states.
        self.start_weights = np.full(start_count, 1 / start_count)
        self.aggregated = None
        if groups is not None:
            weights = np.ones(data.logs.row_count) if row_weights is None else row_weights
            self.aggregated = AggregatedRows(groups, data.logs.reward, weights)
        #: The diagonal of W, and G_h, for each stage.
        self.regression_weights: list[Floats] = []
        self.grams: list[Gram] = []
        for stage in stages[:1] if self.is_pooled else stages:
            if self.aggregated:
                weights = self.aggregated.weights
            elif row_weights is None:
                weights = np.ones(stage.nonterminal.size)
            else:
                weights = row_weights[stage.rows]
            self.regression_weights.append(weights / data.logs.episode_count)
            self.grams.append(stage.function_class.compute_gram(self.regression_weights[-1]))
        if self.is_pooled:
            self.regression_weights *= len(stages)
            self.grams *= len(stages)

    def get_centred_rewards(self, stage: Stage) -> Floats:
        """Return the stage's rewards minus the baseline."""
        rewards = self.aggregated.reward if self.aggregated else self.data.logs.reward[stage.rows]
        return rewards - self.baseline

    def add_baseline(self, centred_value: float) -> float:
        """Convert a value of the centred rewards to a value of the original rewards."""
        return centred_value + self.baseline * self.data.objective.get_effective_horizon()

    def compute_targets(self, stage: Stage, thetas: Sequence[Floats]) -> Floats:
        """Return r + γ q_{h+1}(s', π) for the stage's rows. It reads only `thetas[h + 1]`."""
        rewards, next_step = self.get_centred_rewards(stage), stage.step + 1
        if next_step == len(self.stages):
            return rewards
        next_values = self.stages[next_step].target_design.matvec(thetas[next_step])
        terminal_value = -self.baseline * self.data.objective.get_effective_horizon(next_step)
        return rewards + self.data.gamma * np.where(stage.nonterminal, next_values, terminal_value)

    def regress(self, stage: Stage, targets: Floats) -> Floats:
        """Return the least-squares coefficients G_h⁺ Φ_hᵀ W `targets`."""
        weighted_targets = self.regression_weights[stage.step] * targets
        return self.grams[stage.step].solve(stage.function_class.design.rmatvec(weighted_targets))

    def compute_row_residuals(self, thetas: Sequence[Floats]) -> Floats:
        """Return each row's Bellman residual at the row's own step, [rows of the log]."""
        row_residuals = np.empty(self.data.logs.row_count)
        for stage, rows in zip(self.stages, self.data.logs.rows_by_step, strict=False):
            fitted_values = stage.function_class.design.matvec(thetas[stage.step])
            residual = self.compute_targets(stage, thetas) - fitted_values
            if self.aggregated:
                row_residuals[rows] = self.aggregated.expand_residuals(residual, rows)
            else:
                row_residuals[rows] = residual[rows] if self.is_pooled else residual
        return row_residuals
