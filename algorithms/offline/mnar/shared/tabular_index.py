"""Numbering the rows of a discrete log, so that every sum over them is one `bincount`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bellmark.algorithms.common.grouping import (
    demean_by_group,
    factorise_rows,
    map_to_parent_group,
)
from bellmark.algorithms.offline.mnar.identification.hypothesis_tests import (
    ChiSquareTest,
    run_anova,
)
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.envs.arrays import Bools, Floats, Ints

_MAX_BINS = 10
_ROWS_PER_BIN = 10


def bin_rewards(group: Ints, reward: Floats) -> Ints:
    """Return each row's bin: its group's distinct rewards if they are few, else quantile bins."""
    value = factorise_rows(group, np.unique(reward, return_inverse=True)[1])
    value_group, ties = map_to_parent_group(value, group), np.bincount(value)
    size, distinct = np.bincount(group), np.bincount(value_group)
    bin_count = np.clip(size // _ROWS_PER_BIN, 2, _MAX_BINS)[value_group]
    middle_rank = np.cumsum(ties) - ties / 2 - (np.cumsum(size) - size)[value_group]
    order = np.arange(ties.size) - (np.cumsum(distinct) - distinct)[value_group]
    quantile = (bin_count * middle_rank / size[value_group]).astype(np.int64)
    return factorise_rows(
        value_group, np.where(distinct[value_group] <= bin_count, order, quantile)
    )[value]


class TabularIndex:
    """The rows of all partitions in order, numbered in four ways.

    pair (state, action)         transition (pair, next state)
    cell (partition, pair)       slot (cell, next state)
    """

    def __init__(self, partitions: Sequence[RowPartition]) -> None:
        logs, self.group_count, self.partition_count = (
            partitions[0].logs,
            partitions[0].group_count,
            len(partitions),
        )
        self.rows = np.concatenate([partition.rows for partition in partitions])
        self.group = np.concatenate([partition.group for partition in partitions])
        self.reward, self.observed = logs.reward[self.rows], logs.observed[self.rows]
        outcome = 2 * logs.next_state[self.rows].astype(np.int64) + logs.terminal[self.rows]
        self.pair = factorise_rows(logs.state[self.rows], logs.action[self.rows])
        self.transition = factorise_rows(self.pair, outcome)
        self.cell = factorise_rows(
            np.repeat(np.arange(len(partitions)), list(map(len, partitions))), self.pair
        )
        self.slot = factorise_rows(self.cell, outcome)
        self.cell_count = int(self.cell.max()) + 1
        self.bin = bin_rewards(self.cell[self.observed], self.reward[self.observed])

    @cached_property
    def is_poolable(self) -> Bools:
        """By slot: whether it may use the rewards of its transition at other steps.

        It may unless the rewards of its pair, given the next state, detectably depend on the step.
        """
        observed, transition_pair = self.observed, map_to_parent_group(self.transition, self.pair)
        transition, reward = self.transition[observed], self.reward[observed]
        # Subtracting one of a transition's rewards makes a constant reward exactly zero.
        reference = np.zeros(transition_pair.size)
        reference[transition] = reward
        deviation = demean_by_group(transition, reward - reference[transition])
        by_transition = run_anova(transition, self.slot[observed], deviation, transition_pair.size)
        depends_on_step = ChiSquareTest(
            *(np.bincount(transition_pair, x).astype(float) for x in by_transition)
        ).is_significant
        return ((by_transition.row_count > 0) & ~depends_on_step[transition_pair])[
            map_to_parent_group(self.slot, self.transition)
        ]
