"""Design matrices that are never formed whole.

A design Φ has a row of features for each transition. Its columns fall into groups of equal width,
and a logged pair touches one group only: a table has a group for each pair, and a basis of the
state has one for each action. So ΦᵀWΦ is block diagonal, and is kept as [groups, width, width].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse

from bellmark.algorithms.common.grouping import factorise
from bellmark.algorithms.offline.approximation.gram import Gram
from bellmark.envs.arrays import Array, Floats, Ints, Sparse

#: A row is outside the data's span if more than this fraction of its squared norm is.
SPAN_TOLERANCE = 1e-8
#: A row is uncovered by a kernel if its posterior variance exceeds this.
MAX_POSTERIOR_VARIANCE = 0.25
_CHUNK_ROWS = 1 << 14


class DesignMatrix(ABC):
    """Rows of features. The Gram matrix, cross moment and leverage are for logged pairs only."""

    @abstractmethod
    def matvec(self, theta: Floats) -> Floats:
        """Φθ."""

    @abstractmethod
    def rmatvec(self, weights: Floats) -> Floats:
        """Φᵀw."""

    @abstractmethod
    def compute_gram(self, weights: Floats) -> Floats:
        """The blocks of ΦᵀWΦ."""

    @abstractmethod
    def compute_cross_moment(self, weights: Floats, next_design: DesignMatrix) -> Sparse:
        """ΦᵀWΦ', for a design Φ' of the same kind and rows."""

    @abstractmethod
    def compute_leverage(self, blocks: Floats) -> Floats:
        """φᵀBφ for each row."""

    @abstractmethod
    def compute_uncovered_fraction(self, gram: Gram) -> Floats:
        """Return each row's probability of the pairs whose value `gram` does not determine."""


class IndexedDesign(DesignMatrix):
    """Discrete pairs: row i is `mixture[index[i]] @ features`, and None is an identity matrix."""

    def __init__(
        self, index: Ints, mixture: Sparse | None, features: Floats | None, cell_count: int
    ):
        self.index, self.mixture, self.features, self.cell_count = (
            index,
            mixture,
            features,
            cell_count,
        )

    def matvec(self, theta: Floats) -> Floats:
        return self._expand_to_rows(theta if self.features is None else self.features @ theta)

    def rmatvec(self, weights: Floats) -> Floats:
        cell_weights = self._sum_by_cell(weights)
        return cell_weights if self.features is None else cell_weights @ self.features

    def compute_gram(self, weights: Floats) -> Floats:
        cell_weights = self._sum_by_cell(weights)
        if self.features is None:
            return cell_weights[:, None, None]
        return (self.features.T @ (cell_weights[:, None] * self.features))[None]

    def compute_cross_moment(self, weights: Floats, next_design: DesignMatrix) -> Sparse:
        assert isinstance(next_design, IndexedDesign) and next_design.mixture is not None
        shape = (self.cell_count, next_design.mixture.shape[0])
        transitions, index = factorise(self.index.astype(np.int64) * shape[1] + next_design.index)
        coo_arrays = (np.bincount(index, weights), np.divmod(transitions, shape[1]))
        counts = scipy.sparse.csr_array(coo_arrays, shape=shape)
        if self.features is None:
            return counts @ next_design.mixture
        return self.features.T @ (counts @ (next_design.mixture @ next_design.features))

    def compute_leverage(self, blocks: Floats) -> Floats:
        if self.features is None:
            return blocks.ravel()[self.index]
        return _evaluate_quadratic_form(self.features, blocks[0])[self.index]

    def compute_uncovered_fraction(self, gram: Gram) -> Floats:
        if self.features is None:
            covered = (gram.inverse * gram.blocks).ravel()
        elif (projector := gram.get_null_space_projector(smooth=False)) is None:
            covered = np.ones(self.cell_count)
        else:
            covered = 1.0 - _is_outside_span(self.features, projector[0], smooth=False)
        uncovered = 1 - (covered if self.mixture is None else self.mixture @ covered)
        return np.where(uncovered > 1e-12, uncovered, 0.0)[self.index]

    def _expand_to_rows(self, by_cell: Floats) -> Floats:
        values: Floats = by_cell if self.mixture is None else self.mixture @ by_cell
        return values[self.index]

    def _sum_by_cell(self, weights: Floats) -> Floats:
        if self.mixture is None:
            return np.asarray(np.bincount(self.index, weights, self.cell_count), float)
        cell_weights: Floats = self._transposed @ np.bincount(
            self.index, weights, self.mixture.shape[0]
        )
        return cell_weights

    @cached_property
    def _transposed(self) -> Sparse:
        assert self.mixture is not None
        return self.mixture.T


class ChunkedDesign(DesignMatrix):
    """Continuous states, processed in chunks of rows.

    `compute_chunk(rows)` returns a basis [rows, width] and each group's probability [rows, groups].
    """

    def __init__(
        self,
        rows: int,
        compute_chunk: Callable[[slice], tuple[Floats, Floats]],
        *,
        cache: bool,
        smooth: bool,
    ) -> None:
        self.rows, self.compute_chunk, self.smooth = rows, compute_chunk, smooth
        self._cached_chunks = None
        if cache:
            self._cached_chunks = list(self._iter_chunks())

    def matmat(self, thetas: Floats, limits: tuple[float, float] = (-np.inf, np.inf)) -> Floats:
        """`matvec` for each column of `thetas`, with each pair's value clipped to `limits`."""
        values = np.zeros((self.rows, thetas.shape[1]))
        for rows, basis, probabilities in self._iter_chunks():
            by_group = thetas.reshape(probabilities.shape[1], basis.shape[1], -1)
            for group, (indices, group_basis) in enumerate(_iter_groups(basis, probabilities)):
                group_values = np.clip(group_basis @ by_group[group], *limits)
                values[rows][indices] += probabilities[indices, group, None] * group_values
        return values

    def rmatmat(self, weights: Floats) -> Floats:
        """`rmatvec` for each column of `weights`, in one pass."""
        total: Floats | float = 0.0
        for rows, basis, probabilities in self._iter_chunks():
            group_sums = [
                group_basis.T @ (probabilities[indices, group, None] * weights[rows][indices])
                for group, (indices, group_basis) in enumerate(_iter_groups(basis, probabilities))
            ]
            total += np.vstack(group_sums)
        return np.asarray(total)

    def split_by_fold(self, fold: Ints, fold_count: int) -> ChunkedDesign:
        """Return the design with a copy of all groups for each fold. `fold` is [rows]."""

        def compute_chunk(rows: slice) -> tuple[Floats, Floats]:
            if self._cached_chunks is None:
                basis, probabilities = self.compute_chunk(rows)
            else:
                _, basis, probabilities = self._cached_chunks[rows.start // _CHUNK_ROWS]
            by_fold = np.zeros((fold_count, probabilities.shape[1], len(basis)))
            by_fold[fold[rows], :, np.arange(len(basis))] = probabilities
            return basis, by_fold.reshape(-1, len(basis)).T

        return ChunkedDesign(self.rows, compute_chunk, cache=False, smooth=self.smooth)

    def matvec(self, theta: Floats) -> Floats:
        values = np.empty(self.rows)
        for rows, basis, probabilities in self._iter_chunks():
            by_group = theta.reshape(-1, basis.shape[1]) @ basis.T
            values[rows] = np.einsum("ji,ij->i", by_group, probabilities)
        return values

    def rmatvec(self, weights: Floats) -> Floats:
        chunk_sums = (
            (probabilities.T * weights[rows]) @ basis
            for rows, basis, probabilities in self._iter_chunks()
        )
        return np.asarray(sum(chunk_sums)).ravel()

    def compute_gram(self, weights: Floats) -> Floats:
        chunk_sums = (
            np.array(
                [
                    (group_basis.T * weights[rows][indices]) @ group_basis
                    for indices, group_basis in _iter_groups(basis, probabilities)
                ]
            )
            for rows, basis, probabilities in self._iter_chunks()
        )
        return np.asarray(sum(chunk_sums))

    def compute_cross_moment(self, weights: Floats, next_design: DesignMatrix) -> Sparse:
        assert isinstance(next_design, ChunkedDesign)
        total: Floats | float = 0.0
        pairs = zip(self._iter_chunks(), next_design._iter_chunks(), strict=True)
        for (rows, basis, probabilities), (_, next_basis, next_probabilities) in pairs:
            width = next_basis.shape[1] * next_probabilities.shape[1]
            total += np.vstack(
                [
                    (group_basis.T * weights[rows][indices])
                    @ (next_probabilities[indices, :, None] * next_basis[indices, None, :]).reshape(
                        indices.size, width
                    )
                    for indices, group_basis in _iter_groups(basis, probabilities)
                ]
            )
        return total

    def compute_leverage(self, blocks: Floats) -> Floats:
        values = np.empty(self.rows)
        for rows, basis, probabilities in self._iter_chunks():
            for block, (indices, group_basis) in zip(
                blocks, _iter_groups(basis, probabilities), strict=True
            ):
                values[rows][indices] = _evaluate_quadratic_form(group_basis, block)
        return values

    def compute_uncovered_fraction(self, gram: Gram) -> Floats:
        uncovered = np.zeros(self.rows)
        if (projector := gram.get_null_space_projector(self.smooth)) is not None:
            for rows, basis, probabilities in self._iter_chunks():
                for group, (indices, group_basis) in enumerate(_iter_groups(basis, probabilities)):
                    uncovered[rows][indices] += probabilities[indices, group] * _is_outside_span(
                        group_basis, projector[group], self.smooth
                    )
        return uncovered

    def _iter_chunks(self) -> Iterator[tuple[slice, Floats, Floats]]:
        if self._cached_chunks is not None:
            yield from self._cached_chunks
        else:
            for first in range(0, self.rows, _CHUNK_ROWS):
                rows = slice(first, first + _CHUNK_ROWS)
                yield rows, *self.compute_chunk(rows)


def _iter_groups(basis: Floats, probabilities: Floats) -> Iterator[tuple[Ints, Floats]]:
    for column in probabilities.T:
        indices = np.flatnonzero(column > 0)
        if indices.size == len(basis):
            yield indices, basis
        elif basis.flags.f_contiguous:
            yield indices, basis.T.take(indices, axis=1).T
        else:
            yield indices, basis[indices]


def _evaluate_quadratic_form(rows: Floats, matrix: Floats) -> Floats:
    values: Floats = np.einsum("ji,ij->i", matrix.T @ rows.T, rows)
    return values


def _is_outside_span(rows: Floats, projector: Floats, smooth: bool) -> Array:
    if smooth:
        return _evaluate_quadratic_form(rows, projector) > MAX_POSTERIOR_VARIANCE
    # The projector carries rounding error, which squaring it removes.
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return _evaluate_quadratic_form(rows, projector.T @ projector) > SPAN_TOLERANCE * norms
