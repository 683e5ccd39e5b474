"""Snapshots of a batch's state, to resume after an interruption or under a larger budget."""

import re
import sys
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from bellmark.algorithms.common.array_trees import iter_leaves, list_writable_arrays
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.envs.arrays import Array, Ints
from bellmark.envs.support.hashing import compute_stream_hash
from bellmark.runner.planning.run_spec import hash_json
from bellmark.runner.planning.validation import ValidatedRun
from bellmark.runner.storage.atomic_write import write_atomically

_FILE_STEM_PATTERN = re.compile(r"(\w+)-([0-9]+)-([0-9]+)-[0-9]+")
_METADATA_NAMES = ("origin", "constants", "position", "steps", "values")


class SnapshotStore:
    """The files HASH-START-STOP-BUDGET.npz in `directory`.

    Runs with the same HASH differ only in their budget. START and STOP delimit the seeds.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths: dict[str, dict[range, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(directory.glob("*.npz")):
            match = _FILE_STEM_PATTERN.fullmatch(path.stem)
            if match and (seeds := range(int(match[2]), int(match[3]))):
                self._paths[match[1]][seeds].append(path)

    def find_paths(self, run: ValidatedRun) -> dict[range, list[Path]]:
        """Return, by range of seeds, the snapshots from which `run` might resume."""
        return self._paths.get(_hash_config_without_budget(run), {}) if self._paths else {}

    def get_path(self, run: ValidatedRun, batch_run: BatchRun) -> Path:
        """Return the path to which `save` writes."""
        config_hash, seeds = _hash_config_without_budget(run), batch_run.seeds
        return self._directory / f"{config_hash}-{seeds.start}-{seeds.stop}-{batch_run.budget}.npz"

    def save(self, run: ValidatedRun, batch_run: BatchRun) -> Path:
        """Write the state and the recorded values of `batch_run`, and return the path."""
        is_recorded = batch_run.steps <= batch_run.position
        arrays = list_writable_arrays(batch_run.state)
        initial_state = batch_run.family.init_state(batch_run.task, batch_run.seeds)
        with write_atomically(path := self.get_path(run, batch_run)) as file:
            np.savez(
                file,
                *arrays,
                array_count=len(arrays),
                origin=_hash_state(initial_state),
                constants=_hash_constants(batch_run.state),
                position=batch_run.position,
                steps=batch_run.steps[is_recorded],
                values=batch_run.values[:, is_recorded],
            )
        return path

    def restore(self, run: ValidatedRun, batch_run: BatchRun, required_steps: Ints) -> None:
        """Load into a new `batch_run` the latest snapshot that recorded its `required_steps`."""
        paths = self.find_paths(run).get(batch_run.seeds, [])
        initial_hash = _hash_state(batch_run.state) if paths else None
        for path in paths:
            if not (snapshot := _read_snapshot(path)):
                continue
            position = int(snapshot["position"])
            # With an equal budget the hashes can differ only by another CPU's round-off.
            is_compatible = (
                path == self.get_path(run, batch_run) and all(map(_is_fully_saved, batch_run.state))
            ) or (
                snapshot["origin"] == initial_hash
                and snapshot["constants"] == _hash_constants(batch_run.state)
            )
            if (
                is_compatible
                and batch_run.position < position < batch_run.budget
                and np.isin(required_steps[required_steps <= position], snapshot["steps"]).all()
            ):
                _apply_snapshot(snapshot, batch_run)


def _apply_snapshot(snapshot: dict[str, Array], batch_run: BatchRun) -> None:
    for index, array in enumerate(list_writable_arrays(batch_run.state)):
        array[...] = snapshot[f"arr_{index}"]
    batch_run.position = int(snapshot["position"])
    # Past steps that the snapshot lacks are dropped, or a later snapshot would list them as NaN.
    step_mask = (batch_run.steps > batch_run.position) | np.isin(batch_run.steps, snapshot["steps"])
    batch_run.steps = batch_run.steps[step_mask]
    batch_run.values = batch_run.values[:, step_mask]
    recorded_values = snapshot["values"][:, np.isin(snapshot["steps"], batch_run.steps)]
    batch_run.values[:, : recorded_values.shape[1]] = recorded_values


def _read_snapshot(path: Path) -> dict[str, Array] | None:
    """Return all arrays of a snapshot, or None unless each is present and matches its CRC-32."""
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(member)
            array_count = len(archive.namelist()) - len(_METADATA_NAMES)
        with np.load(path) as arrays:
            # A damaged zip directory can drop the last members. Release 0.1.0 stored no count.
            array_count = int(arrays["array_count"]) if "array_count" in arrays else array_count
            names = [*_METADATA_NAMES, *(f"arr_{index}" for index in range(array_count))]
            return {name: arrays[name] for name in names}
    except FileNotFoundError:  # The run that wrote it has finished in the meantime.
        return None
    except MemoryError:
        raise
    except Exception:  # zipfile and its decompressors raise about ten types on damaged bytes.
        print(f"{path} is damaged, so its seeds restart.", file=sys.stderr)
        return None


def _hash_config_without_budget(run: ValidatedRun) -> str:
    budget_key = str(run.spec.schema.family.budget_key)
    return hash_json([run.spec.config | {budget_key: None}, run.version])


def _hash_state(state: Any) -> str:
    """Hash all leaves. At step 0 they contain every constant that depends on the budget."""
    leaves = iter_leaves(state)
    return compute_stream_hash(
        (leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf) for leaf in leaves),
        length=64,
    )


def _is_fully_saved(state: Any) -> bool:
    """Return whether all that a run can modify in `state` is in arrays, not in a list or a dict."""
    if isinstance(state, tuple):
        return all(map(_is_fully_saved, state))
    return not isinstance(state, list) and all(
        isinstance(leaf, np.ndarray | np.generic | int | float | str | None)
        for leaf in iter_leaves(state)
    )


def _hash_constants(state: Any) -> str:
    """Hash the leaves that are not saved. If a user's list or dict changed, the run restarts."""
    return hash_json(
        [repr(leaf) for leaf in iter_leaves(state) if not isinstance(leaf, np.ndarray)]
    )
