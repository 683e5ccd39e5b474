"""Partitioning a log into the rows of each regression, and resampling its episodes.

Episodes, or their clusters, are assigned at random to G groups. Replicate 0 is the whole log, and
replicate j leaves out group j: the delete-a-group jackknife. Rows are kept sorted by group, so the
Gram matrices of all replicates cost one pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from bellmark.algorithms.offline.approximation.design_matrices import DesignMatrix
from bellmark.algorithms.offline.approximation.replicates import ReplicatedRidge
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit


@dataclass(frozen=True, eq=False)
class RowPartition:
    """The rows of one step, or of all steps if they are pooled, in random order of episode."""

    logs: Logs
    rows: Ints
    group: Ints  # [rows], the jackknife group, ascending
    group_count: int
    #: [S, k]: numbers that describe discrete states, if the environment has them.
    covariates: Floats | None = None
    weight: Floats | None = None  # [rows], in regressions

    def __len__(self) -> int:
        return self.rows.size

    @cached_property
    def state(self) -> Array:
        return self.logs.state.take(self.rows, axis=0)

    @cached_property
    def next_state(self) -> Array:
        return self.logs.next_state.take(self.rows, axis=0)

    @cached_property
    def action(self) -> Ints:
        return self.logs.action[self.rows].astype(np.int64)

    @cached_property
    def reward(self) -> Floats:
        return self.logs.reward[self.rows]

    @cached_property
    def observed(self) -> Bools:
        return self.logs.observed[self.rows]

    @cached_property
    def terminal(self) -> Bools:
        return self.logs.terminal[self.rows]

    @property
    def action_count(self) -> int:
        assert self.logs.action_count is not None
        return self.logs.action_count

    def select_rows(self, mask: Bools | slice) -> RowPartition:
        weight = None if self.weight is None else self.weight[mask]
        return replace(self, rows=self.rows[mask], group=self.group[mask], weight=weight)

    def drop_replicates(self) -> RowPartition:
        """Return the same rows without the jackknife replicates."""
        return replace(self, group=np.zeros_like(self.group), group_count=0)

    def get_covariates(self, state: Array) -> Floats:
        """Return the coordinates of `state`, [rows, d]."""
        return state if self.covariates is None else self.covariates[state]

    def get_replicate_weights(self) -> Floats:
        """Each row's weight in each replicate, [rows, replicates]."""
        mask = (self.group[:, None] != np.arange(-1, self.group_count)).astype(float)
        return np.asarray(mask if self.weight is None else mask * self.weight[:, None])

    def make_regression(self, design: DesignMatrix, extra_count: int = 0) -> ReplicatedRidge:
        """Return the replicates' regressions, followed by `extra_count` copies of replicate 0."""
        fold = self.group + 1 if self.group_count else np.full(len(self), -1)
        return ReplicatedRidge(design, fold, self.group_count + 1 + extra_count, self.weight)

    def compute_grams(self, design: Floats) -> Floats:
        """Each replicate's weighted designᵀ design, [replicates, d, d]."""
        if self.weight is not None:
            design = design * np.sqrt(self.weight)[:, None]
        return self.compute_cross_products(design, design)

    def compute_cross_products(self, left: Floats, right: Floats) -> Floats:
        """Each replicate's leftᵀ right, [replicates, d, e]."""
        if not self.group_count:
            return (left.T @ right)[None]
        edges = np.searchsorted(self.group, np.arange(self.group_count + 1))
        sums = np.zeros((self.group_count + 1, left.shape[1], right.shape[1]))
        for group_sum, start, end in zip(sums[1:], edges, edges[1:], strict=False):
            np.matmul(left[start:end].T, right[start:end], out=group_sum)
        np.subtract(sums.sum(axis=0), sums, out=sums)
        return sums


def partition_rows(data: Data, resamples: int, pooled: bool) -> list[RowPartition]:
    """Return one partition per logged step, or one for all steps if `pooled`.

    Each has `resamples` jackknife groups. Raise `InputError` for continuous actions, or if the
    replicates would exceed the memory limit.
    """
    logs = data.logs
    if logs.action_count is None:
        raise InputError("The missing-reward estimators need a finite set of actions.")
    byte_count = logs.row_count * (250.0 + 40 * resamples if pooled else 250.0 + 16 * resamples)
    check_memory_limit(
        byte_count, f"Resampling {logs.row_count:,} rows", "lower algo.resamples or the episodes"
    )
    return _assign_jackknife_groups(
        data, resamples, [np.arange(logs.row_count)] if pooled else logs.rows_by_step
    )


def get_initial_rows(data: Data, resamples: int) -> RowPartition:
    """Return the first row of each episode, in the groups of `partition_rows`."""
    return _assign_jackknife_groups(data, resamples, [data.logs.episode_start[:-1]])[0]


def split_by_partition(column: Array, partitions: Sequence[RowPartition]) -> list[Array]:
    """Split `column`, which has the rows of all `partitions` in order, by partition."""
    return np.split(column, np.cumsum([len(partition) for partition in partitions])[:-1])


def fill_observed_rewards(
    partitions: Sequence[RowPartition], predictions: list[Floats]
) -> list[Floats]:
    """Overwrite `predictions` [rows, replicates] with the observed rewards, and return them."""
    for partition, prediction in zip(partitions, predictions, strict=True):
        np.copyto(prediction, partition.reward[:, None], where=partition.observed[:, None])
    return predictions


@dataclass(frozen=True, eq=False)
class _ImputedLogs(Logs):
    """Logs in which `observed` marks the rewards that were not imputed."""

    observed_mask: Bools | None = None

    @cached_property
    def observed(self) -> Bools:
        assert self.observed_mask is not None
        return self.observed_mask


def impute_logs(data: Data, partitions: Sequence[RowPartition], rewards: Sequence[Floats]) -> Data:
    """Return `data` with replicate 0 of `rewards`. A row of no partition has their mean."""
    if data.logs.observed.all():
        return data
    logs, values = data.logs, np.concatenate([columns[:, 0] for columns in rewards])
    reward = np.full(logs.row_count, values.mean())
    reward[np.concatenate([partition.rows for partition in partitions])] = values
    columns = {field.name: getattr(logs, field.name) for field in fields(Logs)}
    columns["reward"] = reward
    imputed = _ImputedLogs(**columns, observed_mask=logs.observed)
    # A bridge may leave the range of the rewards.
    return replace(data, logs=imputed, configured_reward_range=(reward.min(), reward.max()))


def _assign_jackknife_groups(
    data: Data, resamples: int, row_sets: list[Ints]
) -> list[RowPartition]:
    logs = data.logs
    group_count = min(resamples, logs.unit_count) if logs.unit_count > 1 else 0
    rank = data.rng().permutation(logs.unit_count)[logs.unit]
    covariates = getattr(data.source, "covariates", None)
    partitions = []
    for rows in row_sets:
        ranks = rank[logs.episode[rows]]
        order = np.argsort(ranks, kind="stable")
        group = ranks[order] * group_count // logs.unit_count
        partitions.append(RowPartition(logs, rows[order], group, group_count, covariates))
    return partitions
