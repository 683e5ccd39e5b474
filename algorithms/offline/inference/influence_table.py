"""tables/influence.csv: the terms of an estimate's sampling error, which pair it with others.

The independent units of a log file, its clusters or episodes, are assigned at random to at most
`MAX_GROUPS` groups. A row has a group's number of `units`, and the sum of their terms.
"""

import numpy as np

from bellmark.algorithms.offline.protocol import Columns, Data, Estimate, Problem
from bellmark.envs.arrays import Floats
from bellmark.envs.support.hashing import compute_hash

TABLE_NAME = "influence"
#: A standard error from this many groups has a relative error of 2%.
MAX_GROUPS = 1000


def add_influence_table(data: Data, estimate: Estimate) -> Estimate:
    """Return `estimate` with the table of its `influence`, unless it has one or has no terms."""
    if estimate.influence is None or TABLE_NAME in estimate.tables:
        return estimate
    unit_count = data.logs.unit_count
    group_count = min(unit_count, MAX_GROUPS)
    # The jackknife's assignment, so that its groups are unions of these.
    group = data.rng().permutation(unit_count)[data.logs.unit] * group_count // unit_count
    terms = np.asarray(np.bincount(group, estimate.influence), float)
    return estimate.extend(tables={TABLE_NAME: _build_table(terms, unit_count)})


def add_jackknife_table(data: Data, estimate: Estimate, replicates: Floats) -> Estimate:
    """Return `estimate` with the table of `replicates` [1 + groups], if the log is a file."""
    if replicates.size < 2 or data.source.get_static_logs() is None:
        return estimate
    deleted = replicates[1:]
    terms = (deleted.mean() - deleted) * (1 - 1 / deleted.size)
    return estimate.extend(tables={TABLE_NAME: _build_table(terms, data.logs.unit_count)})


def hash_paired_log(problem: Problem) -> dict[str, str]:
    """Return {"log": a hash of the episodes and the objective}, or {} for simulated logs.

    It omits the states and actions, whose encoding depends on the target policy.
    """
    if (logs := problem.source.get_static_logs()) is None:
        return {}
    columns = (logs.episode_start, logs.terminated, logs.reward, logs.unit)
    return {"log": compute_hash(repr(problem.objective), *columns)}


def _build_table(terms: Floats, unit_count: int) -> Columns:
    unit_counts = np.bincount(np.arange(unit_count) * terms.size // unit_count)
    return {"group": np.arange(terms.size), "units": unit_counts, "term": terms}
