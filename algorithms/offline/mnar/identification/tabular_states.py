"""Identification tests for each cell of a discrete log."""

from collections.abc import Sequence

import numpy as np

from bellmark.algorithms.common.grouping import demean_by_group, map_to_parent_group, safe_divide
from bellmark.algorithms.offline.mnar.identification.hypothesis_tests import (
    IdentificationReport,
    IdentificationStatus,
    run_anova,
    run_sargan_test,
)
from bellmark.algorithms.offline.mnar.shared.tabular_index import TabularIndex
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.logs import Logs

#: The fraction of a cell's reward variance that a bridge may fail to reproduce.
_MAX_MISFIT = 0.01
#: The number of equal rewards from which a reward counts as constant.
_MIN_REPEATS = 10


def diagnose_identification(
    index: TabularIndex, bridge: Floats, logs: Logs, pooled: bool
) -> IdentificationReport:
    """Return the status of each row. `bridge` is [slots]."""
    observed = index.observed
    cell, slot, reward = index.cell[observed], index.slot[observed], index.reward[observed]
    cell_pair = map_to_parent_group(index.cell, index.pair)
    observed_count = np.bincount(cell, minlength=index.cell_count)
    varies = np.bincount(map_to_parent_group(index.bin, cell), minlength=index.cell_count) > 1
    deviation = np.where(varies[cell], demean_by_group(cell, reward), 0.0)
    variance = np.bincount(cell, deviation**2, index.cell_count)

    cell_test = run_anova(cell, slot, deviation, index.cell_count)
    pair = index.pair[observed]
    by_pair = run_anova(pair, index.transition[observed], deviation, cell_pair.max() + 1)
    pair_test = by_pair.take(cell_pair)
    uses_pooled_test = (
        pair_test.is_significant
        & (cell_test.degrees_of_freedom > 0)
        & cell_test.is_consistent_with(pair_test)
    )

    # A constant reward is its own bridge, and has no relation to the next state to test.
    repeats = np.maximum(observed_count - 1, 0)
    pair_varies = np.bincount(cell_pair, varies) > 0
    is_constant = ~pair_varies & (np.bincount(cell_pair, repeats) >= _MIN_REPEATS)
    all_constant = not varies.any() and repeats.sum() >= _MIN_REPEATS
    has_enough_samples = (
        (repeats >= _MIN_REPEATS) | is_constant[cell_pair] | all_constant | pair_test.is_significant
    )
    selection = run_anova(
        index.cell,
        index.slot,
        demean_by_group(index.cell, observed.astype(float)),
        index.cell_count,
    )

    # Later assignments override earlier ones.
    status = np.full(index.cell_count, IdentificationStatus.BRIDGED)
    status[run_sargan_test(cell, index.bin, bridge[slot] - reward, _MAX_MISFIT * variance)] = (
        IdentificationStatus.NO_SOLUTION
    )
    status[~(cell_test.is_significant | uses_pooled_test)] = IdentificationStatus.UNRELATED
    status[~varies] = IdentificationStatus.DETERMINED
    status[~varies & (selection.is_significant | ~has_enough_samples)] = (
        IdentificationStatus.CENSORED
    )
    status[observed_count == 0] = IdentificationStatus.NO_REWARD
    slot_cell = map_to_parent_group(index.slot, index.cell)
    has_reward = index.is_poolable | (np.bincount(index.slot, observed) > 0)
    is_new_outcome = (
        ~has_reward
        & (pair_varies[cell_pair] & (status <= IdentificationStatus.DETERMINED))[slot_cell]
    )
    by_slot = np.where(is_new_outcome, IdentificationStatus.NEW_OUTCOME, status[slot_cell])
    status[slot_cell[is_new_outcome]] = IdentificationStatus.NEW_OUTCOME

    explained = safe_divide(
        cell_test.statistic - cell_test.degrees_of_freedom,
        cell_test.row_count - 1 - cell_test.degrees_of_freedom,
    )
    strength = max(float(variance @ explained / variance.sum()), 0.0) if variance.any() else np.nan

    missing_count = np.bincount(index.cell) - observed_count
    incomplete_cells = np.flatnonzero(missing_count)
    row = map_to_parent_group(index.cell, index.rows)[incomplete_cells]
    table = {
        "log_step": np.where(pooled, np.nan, logs.step[row] + logs.first_step),
        "state": _get_labels(logs.state[row], logs.state_labels),
        "action": _get_labels(logs.action[row], logs.action_labels),
        "observed": observed_count[incomplete_cells],
        "missing": missing_count[incomplete_cells],
        "strength": np.where(varies, np.maximum(explained, 0), np.nan)[incomplete_cells],
        "p_value": cell_test.p_value[incomplete_cells],
        "verdict": np.array([member.name.lower() for member in IdentificationStatus])[
            status[incomplete_cells]
        ],
    }
    return IdentificationReport(by_slot[index.slot], strength, table)


def _get_labels(index: Ints, labels: Sequence[str] | None) -> Array:
    return index.astype(str) if labels is None else np.asarray(labels, str)[index]
