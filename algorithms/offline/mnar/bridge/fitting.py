"""Fitting the bridge to each partition, with or without the identification tests."""

from collections.abc import Sequence

import numpy as np

from bellmark.algorithms.offline.mnar.bridge import minimax, tabular
from bellmark.algorithms.offline.mnar.identification import continuous_states, tabular_states
from bellmark.algorithms.offline.mnar.identification.hypothesis_tests import IdentificationReport
from bellmark.algorithms.offline.mnar.shared.params import BridgeParams, is_tabular
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition, split_by_partition
from bellmark.algorithms.offline.mnar.shared.tabular_index import TabularIndex
from bellmark.envs.arrays import Array, Bools, Floats

#: Terminal rows are fitted separately if their reward variance is over this many times the rest's.
_TERMINAL_VARIANCE_RATIO = 4


def fit_bridges(partitions: Sequence[RowPartition], params: BridgeParams) -> list[Floats]:
    """Return the bridge at each partition's rows, [rows, replicates]."""
    if is_tabular(params.bridge, partitions[0]):
        index, by_slot = _fit_table(partitions, params)
        return split_by_partition(by_slot[index.slot], partitions)
    terminal_split = _TerminalSplit(partitions)
    return terminal_split.merge_columns(
        [_fit_partition(subset, params).values for subset in terminal_split.partitions]
    )


def fit_and_diagnose(
    partitions: Sequence[RowPartition], params: BridgeParams
) -> tuple[list[Floats], IdentificationReport]:
    """Return the bridges of `fit_bridges`, and the identification status of each row."""
    if is_tabular(params.bridge, partitions[0]):
        index, by_slot = _fit_table(partitions, params)
        tabular_report = tabular_states.diagnose_identification(
            index, by_slot[:, 0], partitions[0].logs, params.pool
        )
        return split_by_partition(by_slot[index.slot], partitions), tabular_report
    terminal_split = _TerminalSplit(partitions)
    fits = [_fit_partition(subset, params) for subset in terminal_split.partitions]
    report = continuous_states.diagnose_identification(
        terminal_split.partitions, [bridge.values[:, 0] for bridge in fits]
    )
    table = {
        "log_step": np.where(
            params.pool, np.nan, np.add(terminal_split.index, partitions[0].logs.first_step)
        ),
        "rows": terminal_split.names,
        **report.table,
        "bandwidth_quantile": np.array([bridge.quantile for bridge in fits]),
        "ridge": np.array([bridge.ridge for bridge in fits]),
    }
    status = np.concatenate(
        terminal_split.merge_columns(split_by_partition(report.status, terminal_split.partitions))
    )
    return terminal_split.merge_columns([bridge.values for bridge in fits]), IdentificationReport(
        status, report.strength, table
    )


class _TerminalSplit:
    """The partitions, with terminal rows split off if their reward is an outcome like survival.

    A single bridge would explain such a reward by termination, which does not distinguish the
    outcomes. Termination is a function of S', so the shadow assumption holds within each subset.
    """

    def __init__(self, partitions: Sequence[RowPartition]) -> None:
        logs = partitions[0].logs
        terminal_rewards, nonterminal_rewards = (
            logs.reward[logs.observed & mask] for mask in (logs.terminal, ~logs.terminal)
        )
        self._is_split = (
            terminal_rewards.size
            and nonterminal_rewards.size
            and terminal_rewards.var() > _TERMINAL_VARIANCE_RATIO * nonterminal_rewards.var()
        )
        self._original_partitions, self.partitions = partitions, list[RowPartition]()
        self.index, self.names, self._masks = list[int](), list[str](), list[Bools]()
        for index, partition in enumerate(partitions):
            masks = {"running": ~partition.terminal, "ending": partition.terminal}
            for name, mask in (masks if self._is_split else {"all": partition.rows >= 0}).items():
                if mask.any():
                    self.partitions.append(
                        partition.select_rows(mask) if self._is_split else partition
                    )
                    self.index.append(index)
                    self.names.append(name)
                    self._masks.append(mask)

    def merge_columns(self, columns: list[Array]) -> list[Array]:
        """Return a column for each original partition, from a column for each subset."""
        if not self._is_split:
            return columns
        shape = np.broadcast_shapes(*(column.shape[1:] for column in columns))
        merged = [
            np.empty((len(partition), *shape), columns[0].dtype)
            for partition in self._original_partitions
        ]
        for index, mask, column in zip(self.index, self._masks, columns, strict=True):
            merged[index][mask] = column
        return merged


def _fit_table(
    partitions: Sequence[RowPartition], params: BridgeParams
) -> tuple[TabularIndex, Floats]:
    index = TabularIndex(partitions)
    return index, tabular.fit_tabular_bridge(index, params.ridge or tabular.DEFAULT_RIDGE)


def _fit_partition(partition: RowPartition, params: BridgeParams) -> minimax.Bridge:
    observed_rewards = partition.reward[partition.observed]
    if 0 < observed_rewards.size < len(partition) and np.ptp(observed_rewards):
        return minimax.fit_minimax_bridge(partition, params)
    # No reward is missing, or the observed ones are constant: the identification tests decide.
    observed_rewards = (
        observed_rewards
        if observed_rewards.size
        else partition.logs.reward[partition.logs.observed]
    )
    return minimax.Bridge(
        np.full(
            (len(partition), partition.group_count + 1),
            observed_rewards.mean() if observed_rewards.size else 0.0,
        )
    )
