"""Ridge regressions that each leave out one fold of the rows, for cross-fitting and the jackknife.

One pass over the rows gives the Gram matrices of all replicates.
"""

import numpy as np

from bellmark.algorithms.offline.approximation.design_matrices import ChunkedDesign, DesignMatrix
from bellmark.algorithms.offline.approximation.ridge import solve_ridge
from bellmark.envs.arrays import Floats, Ints


class ReplicatedRidge:
    """Replicate k leaves out the rows with `fold` = k. Each group's first column is unpenalised.

    A row with `fold` = -1 is in every replicate.
    """

    def __init__(
        self, design: DesignMatrix, fold: Ints, fold_count: int, weight: Floats | None = None
    ) -> None:
        self.design = as_chunked(design)
        weight = np.ones(fold.size) if weight is None else weight
        #: Each row's regression weight in each replicate, [rows, replicates].
        self.row_weights = np.where(fold[:, None] == np.arange(fold_count), 0.0, weight[:, None])
        blocks = self.design.split_by_fold(fold, fold_count + 1).compute_gram(weight)
        blocks = blocks.reshape(fold_count + 1, -1, *blocks.shape[1:])
        #: Both are [replicates, groups, width, width].
        self.held_out_blocks, self.blocks = blocks[:-1], blocks.sum(axis=0) - blocks[:-1]
        self.feature_count = blocks.shape[1] * blocks.shape[2]

    def solve(self, moments: Floats, penalty: float) -> Floats:
        """Return (G + `penalty` I)⁻¹ `moments`, both [features, replicates]."""
        by_group = moments.reshape(self.blocks.shape[1], -1, moments.shape[1])
        return np.vstack(
            [solve_ridge(self.blocks[:, group], x, penalty) for group, x in enumerate(by_group)]
        )

    def fit(self, targets: Floats, penalty: float) -> Floats:
        """Return the coefficients for `targets` [rows, replicates].

        A group without rows predicts the mean target, if its first column is the constant.
        """
        offset = targets.mean()
        thetas = self.solve(self.design.rmatmat(self.row_weights * (targets - offset)), penalty)
        thetas[:: self.blocks.shape[-1]] += offset
        return thetas

    def compute_weights(self, moments: Floats, penalty: float) -> Floats:
        """Return the weights [rows, replicates] on the targets that give `moments`·θ."""
        return self.row_weights * self.design.matmat(self.solve(moments, penalty))


def as_chunked(design: DesignMatrix) -> ChunkedDesign:
    """Return the design of a class of continuous states, which has the methods for replicates."""
    assert isinstance(design, ChunkedDesign)
    return design
