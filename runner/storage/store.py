"""The database of finished work, from which the CSVs are exported and a command resumes.

A run's `key` consists of its run id and its version. Superseded versions stay, marked not current.
"""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from bellmark.runner.storage import database
from bellmark.runner.storage.records import ResultBlock, RunRecord, TablePart, concatenate_blocks
from bellmark.runner.storage.seed_ranges import (
    SeedRanges,
    format_ranges,
    merge_ranges,
    parse_ranges,
    subtract_ranges,
)
from bellmark.runner.storage.sweep_tags import SweepTag, format_tags


class ResultDatabase:
    """The runs, result blocks, side tables and errors of one SQLite file."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def commit(self) -> None:
        self._db.commit()

    def has_checksum(self) -> bool:
        return database.has_checksum(self._db)

    def get_revision(self) -> int:
        """Return the number of row changes since the checksum was created."""
        query = "SELECT revision FROM integrity"
        return int(self._db.execute(query).fetchone()[0]) if self.has_checksum() else 0

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM runs LIMIT 1").fetchall()

    def copy_to(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def register_runs(self, planned_runs: list[RunRecord]) -> int:
        """Make `planned_runs` the current versions of their run ids, and clear their errors.

        Returns the number of runs that are superseded because their code or inputs changed.
        """
        planned_keys = {run.run_id: run.key for run in planned_runs}
        input_hashes = {
            name: value for run in planned_runs for name, value in run.input_hashes.items()
        }
        previous_runs = {run.run_id: run for run in self.iter_runs()}
        superseded_runs = {
            run_id: run
            for run_id, run in previous_runs.items()
            if not _matches_inputs(run, input_hashes)
            or planned_keys.get(run_id, run.key) != run.key
        }
        current_runs = self._find_restorable_runs(input_hashes) | {
            run_id: run for run_id, run in previous_runs.items() if run_id not in superseded_runs
        }
        # An experiment's figures show its latest definition, algorithm by algorithm.
        redefined_sweeps = {
            (tag.format(), run.config["algo"])
            for run in planned_runs
            for tag in run.sweep_tags
            if tag.experiment
        }

        def get_stored_tags(run: RunRecord) -> frozenset[SweepTag]:
            algo = run.config["algo"]
            return frozenset(
                tag for tag in run.sweep_tags if (tag.format(), algo) not in redefined_sweeps
            )

        previous_tags = {run_id: get_stored_tags(run) for run_id, run in previous_runs.items()}

        def encode_tags(run_id: str, tags: frozenset[SweepTag] = frozenset()) -> str:
            return json.dumps(format_tags(tags.union(previous_tags.get(run_id, ()))))

        updates = [(False, encode_tags(run.run_id), run.key) for run in superseded_runs.values()]
        updates += [
            (True, encode_tags(run.run_id, get_stored_tags(run)), run.key)
            for run in current_runs.values()
            if run.run_id not in planned_keys
        ]
        self._db.executemany("UPDATE runs SET current = ?, sweeps = ? WHERE key = ?", updates)
        # The order of rowid is the order in which runs were last requested.
        self._db.executemany(
            "INSERT INTO runs VALUES (?, ?, 1, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE "
            "SET current = 1, seeds = excluded.seeds, sweeps = excluded.sweeps, "
            "inputs = excluded.inputs, rowid = (SELECT max(rowid) + 1 FROM runs)",
            (
                (
                    run.key,
                    run.run_id,
                    json.dumps(run.config, default=str),
                    json.dumps(run.details, default=str),
                    json.dumps(run.input_hashes),
                    format_ranges(run.seeds),
                    encode_tags(run.run_id, run.sweep_tags),
                )
                for run in planned_runs
            ),
        )
        self._db.executemany(
            "DELETE FROM errors WHERE key = ?", ((run.key,) for run in planned_runs)
        )
        self.commit()
        return len(superseded_runs)

    def retire_runs(self, run_ids: Iterable[str]) -> None:
        """Remove `run_ids` from the CSVs until they are registered again. Their rows stay."""
        # Without input hashes, reverting a user's file does not restore the run.
        self._db.executemany(
            "UPDATE runs SET current = 0, inputs = '{}' WHERE run = ?",
            ((run_id,) for run_id in run_ids),
        )
        self.commit()

    def iter_runs(self, current: bool = True) -> Iterator[RunRecord]:
        """Yield the current runs, or the superseded ones, with the latest request last."""
        query = (
            "SELECT key, run, config, details, inputs, seeds, sweeps FROM runs "
            "WHERE current = ? ORDER BY rowid"
        )
        for key, run_id, config, details, inputs, seeds, tags in self._db.execute(
            query, (current,)
        ):
            yield RunRecord(
                key=key,
                run_id=run_id,
                config=json.loads(config),
                details=json.loads(details),
                input_hashes=json.loads(inputs),
                seeds=parse_ranges(seeds),
                sweep_tags=frozenset(map(SweepTag.parse, json.loads(tags))),
            )

    def get_finished_seeds(self) -> dict[str, SeedRanges]:
        """Return, by key, the seeds that have rows or are part of a summary."""
        ranges_by_key: dict[str, list[range]] = defaultdict(list)
        for key, text in self._db.execute("SELECT key, seeds FROM blocks"):
            ranges_by_key[key] += parse_ranges(text)
        return {key: merge_ranges(ranges) for key, ranges in ranges_by_key.items()}

    def find_missing_seeds(self, requested_seeds: dict[str, SeedRanges]) -> dict[str, SeedRanges]:
        """Return, by key, the `requested_seeds` still to run. Complete runs are omitted.

        A summary cannot be extended, so it counts only if it has exactly the requested seeds.
        """
        finished_seeds: dict[str, list[range]] = defaultdict(list)
        for key, text, is_summary in self._db.execute("SELECT key, seeds, summarised FROM blocks"):
            seeds = parse_ranges(text)
            if not is_summary or seeds == requested_seeds.get(key):
                finished_seeds[key] += seeds
        return {
            key: missing_seeds
            for key, seeds in requested_seeds.items()
            if (missing_seeds := subtract_ranges(seeds, finished_seeds[key]))
        }

    def add_block(
        self, key: str, block: ResultBlock, table_parts: Iterable[TablePart] = ()
    ) -> None:
        """Store `block` and `table_parts` without committing. A summary replaces other blocks."""
        self.add_table_parts(key, table_parts)
        if block.is_summary:
            self._db.execute("DELETE FROM blocks WHERE key = ?", (key,))
        self._db.execute(
            "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                key,
                format_ranges(block.seeds),
                block.is_summary,
                block.seconds,
                json.dumps(block.notes),
                json.dumps(block.metrics),
                block.steps.astype("<i8").tobytes(),
                block.values.astype("<f8").tobytes(),
            ),
        )

    def add_table_parts(self, key: str, table_parts: Iterable[TablePart]) -> None:
        """Store `table_parts` without committing."""
        self._db.executemany(
            "INSERT OR REPLACE INTO tables VALUES (?, ?, ?, ?)",
            [(key, part.name, part.seed, part.arrow_stream) for part in table_parts],
        )

    def get_table_seeds(self, key: str, name: str) -> SeedRanges:
        """Return the seeds of the run `key` that have rows in the side table `name`."""
        rows = self._db.execute("SELECT seed FROM tables WHERE key = ? AND name = ?", (key, name))
        return merge_ranges(range(seed, seed + 1) for (seed,) in rows)

    def summarise_run(self, key: str, seeds: SeedRanges) -> None:
        """Replace the blocks of the run `key` by their summary, if they have exactly `seeds`."""
        query = "SELECT seeds FROM blocks WHERE key = ? AND NOT summarised"
        rows = self._db.execute(query, (key,))
        if merge_ranges(item for (text,) in rows for item in parse_ranges(text)) == seeds:
            blocks = [block for block in self._load_blocks(key) if not block.is_summary]
            self.add_block(key, concatenate_blocks(blocks).summarise())

    def summarise_finished(self) -> None:
        """Call `summarise_run` for each keep=summary run whose seeds came from several jobs."""
        query = (
            "SELECT key, seeds FROM runs WHERE json_extract(config, '$.keep') = 'summary' "
            "AND key IN (SELECT key FROM blocks WHERE NOT summarised)"
        )
        for key, seeds in self._db.execute(query).fetchall():
            self.summarise_run(key, parse_ranges(seeds))
        self.commit()

    def load_block(self, key: str) -> ResultBlock | None:
        """Return the results of all finished seeds of the run `key`, or None if it has none."""
        if not (blocks := self._load_blocks(key)):
            return None
        summary = next((block for block in blocks if block.is_summary), None)
        return summary or concatenate_blocks(blocks)

    def get_keys_by_table(self) -> dict[str, set[str]]:
        """Return, by name of side table, the keys of the runs that have rows in it."""
        keys_by_table = defaultdict(set)
        for key, name in self._db.execute("SELECT DISTINCT key, name FROM tables"):
            keys_by_table[name].add(key)
        return keys_by_table

    def iter_table_parts(self, key: str, name: str) -> Iterator[TablePart]:
        """Yield the parts of the side table `name` for the run `key`, in seed order."""
        query = "SELECT name, seed, data FROM tables WHERE key = ? AND name = ? ORDER BY seed"
        return map(TablePart._make, self._db.execute(query, (key, name)))

    def record_error(self, key: str, message: str) -> None:
        """Store `message` unless the run `key` already has an error."""
        self._db.execute("INSERT OR IGNORE INTO errors VALUES (?, ?)", (key, message))

    def load_errors(self) -> dict[str, str]:
        """Return the error messages by key."""
        return dict(self._db.execute("SELECT key, message FROM errors"))

    def merge_from(self, source: ResultDatabase) -> None:
        """Copy the blocks, side tables and errors of `source`. Idempotent."""
        summaries = source._db.execute("SELECT key, seeds FROM blocks WHERE summarised").fetchall()
        for table in ("blocks", "tables", "errors"):
            rows = source._db.execute(f"SELECT * FROM {table}")
            placeholders = ", ".join("?" for _ in rows.description)
            self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", rows)
        self._db.executemany(
            "DELETE FROM blocks WHERE key = ? AND NOT (summarised AND seeds = ?)", summaries
        )
        self.commit()

    def _find_restorable_runs(self, input_hashes: dict[str, str]) -> dict[str, RunRecord]:
        """Return, by run id, the latest superseded run that is valid again under `input_hashes`."""
        if not input_hashes or not (superseded_runs := list(self.iter_runs(current=False))):
            return {}
        latest_hashes = {
            name: value
            for run in (*superseded_runs, *self.iter_runs())
            for name, value in run.input_hashes.items()
        }
        latest_hashes |= input_hashes
        return {
            run.run_id: run
            for run in superseded_runs
            if run.input_hashes.keys() & input_hashes.keys() and _matches_inputs(run, latest_hashes)
        }

    def _load_blocks(self, key: str) -> list[ResultBlock]:
        blocks = []
        for row in self._db.execute("SELECT * FROM blocks WHERE key = ?", (key,)):
            _, seeds, is_summary, seconds, notes, metrics_json, step_bytes, value_bytes = row
            metrics = tuple(json.loads(metrics_json))
            steps = np.frombuffer(step_bytes, "<i8")
            blocks.append(
                ResultBlock(
                    seeds=parse_ranges(seeds),
                    seconds=seconds,
                    notes=Counter(json.loads(notes)),
                    metrics=metrics,
                    steps=steps,
                    values=np.frombuffer(value_bytes, "<f8").reshape(-1, steps.size, len(metrics)),
                    is_summary=bool(is_summary),
                )
            )
        return blocks


@contextmanager
def open_store(path: Path) -> Iterator[ResultDatabase]:
    """Open a writable store, creating it if absent. Only `read_store` verifies a store."""
    with closing(database.connect_for_writing(path)) as connection:
        yield ResultDatabase(connection)


@contextmanager
def read_store(path: Path) -> Iterator[ResultDatabase]:
    """Open a store read-only. Raises `DamagedStoreError` on an invalid structure or checksum."""
    with database.connect_for_reading(path) as connection:
        yield ResultDatabase(connection)


def _matches_inputs(run: RunRecord, input_hashes: dict[str, str]) -> bool:
    """Return whether each file of `run` that is in `input_hashes` has that hash."""
    return all(input_hashes.get(name, value) == value for name, value in run.input_hashes.items())
