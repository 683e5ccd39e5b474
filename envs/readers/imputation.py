"""Hot-deck imputation of the next state of a nonterminal last row, where a log has none.

Dropping such a row would lose its reward, and overstate the rate of termination. Its next state is
instead drawn from donors: rows with a known next state, the same action and a similar state. This
is unbiased if the end of logging does not depend on the next state. The draws have a fixed seed.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy.sparse import csr_array
lazy from scipy.spatial import KDTree

from bellmark.envs.arrays import Array, Bools, Floats, Ints

#: A k-d tree is no faster than a linear scan in many more dimensions.
_MAX_TREE_DIMENSION = 6
_MIN_DONOR_SAMPLE = 50_000
_FIT_SAMPLE_SIZE = 20_000


class NeighbourIndex:
    """Approximate nearest neighbours among standardised `points` [rows, d]. Ties break randomly."""

    def __init__(self, points: Floats) -> None:
        sample = points[:: len(points) // _FIT_SAMPLE_SIZE + 1]
        self._magnitude = np.maximum(np.abs(sample).max(axis=0), 1e-300)  # Squares may overflow.
        sample = sample / self._magnitude
        self._mean, deviation = sample.mean(axis=0), sample.std(axis=0)
        scale = np.where(deviation > 1e-12, deviation, np.inf)
        standardised = (sample - self._mean) / scale
        axes = np.linalg.eigh(standardised.T @ standardised).eigenvectors
        self._projection = axes[:, -_MAX_TREE_DIMENSION:] / scale[:, None]
        # Without jitter, equal queries would share one of many equally near donors.
        jitter = np.random.default_rng(0).random((len(points), self._projection.shape[1]))
        self._tree = KDTree(self._project(points) + 1e-6 * jitter, balanced_tree=False)

    def find_nearest(self, queries: Floats, rng: np.random.Generator | None = None) -> Ints:
        """Return the index of a point near each query. Only with `rng` may equal queries differ."""
        projected = self._project(queries)
        if rng:
            projected += 1e-6 * rng.random(projected.shape)
        indices: Ints = self._tree.query(projected, eps=1)[1]
        return indices

    def _project(self, points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = np.clip(points / self._magnitude, -1e6, 1e6)
        projected: Floats = (scaled - self._mean) @ self._projection
        return projected


def impute_discrete(
    state: Ints, action: Ints, next_state: Ints, offsets: Ints, donor_mask: Bools, episodes: Ints
) -> Ints:
    """Return a next state for the last row of each of `episodes`.

    A donor has the row's step, state and action, or else its state and action. Without either, the
    state does not change. `offsets` [episodes + 1] delimit the episodes of the other arrays [rows].
    """
    rng = np.random.default_rng(0)
    rows, lengths = offsets[episodes + 1] - 1, np.diff(offsets)
    keys = state.astype(np.int64) * (int(action.max()) + 1) + action
    donors = np.full(rows.size, -1)
    if lengths[episodes].min() < lengths.max():
        steps = np.arange(state.size) - np.repeat(offsets[:-1], lengths)
        step_keys = keys * int(lengths.max()) + steps
        donors = _draw_donors(step_keys, donor_mask, rows, rng)
    if (unmatched_mask := donors < 0).any():
        donors[unmatched_mask] = _draw_donors(keys, donor_mask, rows[unmatched_mask], rng)
    return np.where(donors < 0, state[rows], next_state[donors])


def impute_continuous(
    state: Floats, action: Ints, next_state: Floats, donor_mask: Bools, rows: Ints
) -> Floats:
    """Return a next state [len(rows), d] for each of `rows`, from its nearest donor.

    Without a donor of the same action, the state does not change.
    """
    rng = np.random.default_rng(0)
    imputed = state[rows]
    candidates = np.flatnonzero(donor_mask)
    if candidates.size > (sample_size := max(_MIN_DONOR_SAMPLE, rows.size)):
        candidates = candidates[rng.random(candidates.size) < sample_size / candidates.size]
    donors_by_action = _group_indices(action[candidates])
    for action_index, recipients in _group_indices(action[rows]).items():
        if action_index not in donors_by_action:
            continue
        donors = candidates[donors_by_action[action_index]]
        inputs, outputs = state.take(donors, axis=0), next_state.take(donors, axis=0)
        queries = imputed[recipients]
        nearest = NeighbourIndex(inputs).find_nearest(queries, rng)
        correction = (queries - inputs[nearest]) @ _fit_slopes(inputs, outputs)
        imputed[recipients] = np.clip(
            outputs[nearest] + correction, outputs.min(axis=0), outputs.max(axis=0)
        )
    return imputed


def _fit_slopes(inputs: Floats, outputs: Floats) -> Floats:
    """Return linear slopes [d, d], which correct for the distance between a row and its donor."""
    rows = slice(None, None, len(inputs) // _FIT_SAMPLE_SIZE + 1)
    inputs, outputs = inputs[rows], outputs[rows]
    dimension = inputs.shape[1]
    if len(inputs) < 5 * dimension:
        return np.zeros((dimension, dimension))
    centred = inputs - inputs.mean(axis=0)
    scale = np.maximum(np.abs(centred).max(axis=0), 1e-100)
    slopes: Floats = np.linalg.lstsq(centred / scale, outputs, rcond=1e-8)[0] / scale[:, None]
    slopes[:, (outputs == np.rint(outputs)).all(axis=0)] = 0  # Counts and indicators stay integers.
    return slopes


def _group_indices(keys: Ints) -> dict[int, Ints]:
    order = np.argsort(keys, stable=True)
    unique_keys, starts = np.unique(keys[order], return_index=True)
    return dict(zip(unique_keys.tolist(), np.split(order, starts[1:]), strict=False))


def _draw_donors(keys: Ints, donor_mask: Bools, rows: Ints, rng: np.random.Generator) -> Array:
    """Return, for each of `rows`, a uniformly drawn donor with its key, or -1."""
    encoded = pa.array(keys[rows]).dictionary_encode()
    groups = pc.index_in(keys, encoded.dictionary).fill_null(-1).to_numpy()
    donors = np.flatnonzero(donor_mask & (groups >= 0))
    # The conversion to CSR is a counting sort of the donors by group.
    members = csr_array(
        (np.ones(donors.size, bool), (groups[donors], donors)),
        shape=(len(encoded.dictionary), keys.size),
    )
    row_groups = encoded.indices.to_numpy()
    counts = np.diff(members.indptr)[row_groups]
    positions = members.indptr[row_groups] + rng.integers(np.maximum(counts, 1))
    return np.where(counts > 0, np.append(members.indices, -1)[positions], -1)
