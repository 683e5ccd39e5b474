"""A block-diagonal Gram matrix, kept as [groups, width, width], and its pseudo-inverse."""

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Floats, Sparse

#: Eigenvalues below this fraction of a block's largest count as zero.
RCOND = 1e-10


class Gram:
    """A Gram matrix with a ridge, which is one number or one for each column of a block.

    With `extrapolates`, only a block without rows counts as undetermined.
    """

    def __init__(
        self, blocks: Floats, ridge: Floats | float = 0.0, extrapolates: bool = False
    ) -> None:
        self.blocks, self.extrapolates = blocks, extrapolates
        self.ridge = np.broadcast_to(ridge, blocks.shape[1])
        self.inverse, self.singular = _compute_pseudo_inverse(blocks + np.diag(self.ridge))

    def solve(self, moments: Floats) -> Floats:
        return _multiply_blocks(self.inverse, moments)

    def compute_norm(self, theta: Floats) -> float:
        """The root mean square of the function Φθ over the data."""
        return float(np.sqrt(abs(theta @ _multiply_blocks(self.blocks, theta))))

    def compute_dual_norm(self, moments: Floats) -> float:
        """The minimum norm of weights that have these moments."""
        return float(np.sqrt(abs(moments @ self.solve(moments))))

    def solve_matrix(self, matrix: Sparse) -> Sparse:
        """`solve` for each column of a matrix: a sparse one for a table, else a dense one."""
        group_count, width, _ = self.blocks.shape
        if scipy.sparse.issparse(matrix):
            return scipy.sparse.diags_array(self.inverse.ravel()) @ matrix
        return (self.inverse @ matrix.reshape(group_count, width, -1)).reshape(matrix.shape)

    def get_null_space_projector(self, smooth: bool) -> Floats | None:
        """Return the blocks of the projector onto the null space, or None if it is trivial.

        With `smooth`, return the posterior covariance under the ridge instead.
        """
        if self.extrapolates:
            is_empty = self.blocks[:, :1, :1] == 0
            return np.where(is_empty, np.eye(self.ridge.size), 0.0) if is_empty.any() else None
        if not (smooth or self.singular or self.ridge.any()):
            return None
        inverse = self.inverse if smooth else _compute_pseudo_inverse(self.blocks)[0]
        projector: Floats = np.eye(self.ridge.size) - inverse @ self.blocks
        return projector


def _multiply_blocks(blocks: Floats, vector: Floats) -> Floats:
    if blocks.shape[1] == 1:
        return blocks.ravel() * vector
    product: Floats = (blocks @ vector.reshape(len(blocks), -1, 1)).ravel()
    return product


def _compute_pseudo_inverse(blocks: Floats) -> tuple[Floats, bool]:
    if blocks.shape[1] == 1:
        return np.divide(
            1, blocks, out=np.zeros_like(blocks), where=blocks > 1e-300
        ), not blocks.all()
    values, vectors = np.linalg.eigh(blocks)
    mask = values > np.maximum(RCOND * values[:, -1:], 1e-300)
    scale = np.divide(1, values, out=np.zeros_like(values), where=mask)
    return (vectors * scale[:, None, :]) @ vectors.transpose(0, 2, 1), not mask.all()
