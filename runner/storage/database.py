"""A store's SQLite file: its schema, its checksum, and connections to it.

SQLite does not detect a changed byte inside a value. The table `integrity` therefore holds the sum
of the hashes of all rows, which triggers update in the transaction that changes a row. A store of
release 0.1.0 lacks that table until it is first opened for writing.
"""

import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bellmark.envs.support.errors import InputError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    key TEXT PRIMARY KEY, run TEXT, current INTEGER, config TEXT, details TEXT, inputs TEXT,
    seeds TEXT, sweeps TEXT);
CREATE TABLE IF NOT EXISTS blocks (
    key TEXT, seeds TEXT, summarised INTEGER, seconds REAL, notes TEXT, metrics TEXT, steps BLOB,
    numbers BLOB, UNIQUE (key, seeds, summarised));
CREATE TABLE IF NOT EXISTS tables (
    key TEXT, name TEXT, seed INTEGER, data BLOB, UNIQUE (key, name, seed));
CREATE TABLE IF NOT EXISTS errors (key TEXT PRIMARY KEY, message TEXT);
"""
#: `revision` counts row changes, which orders the copies of one store.
_INTEGRITY_SCHEMA = "CREATE TABLE integrity (checksum INTEGER, revision INTEGER)"
#: Release 0.1.0 hashed Python files together with its own source, so an unchanged file would now
#: count as edited, and its runs would leave the CSVs. Without the hash they stay, with a note.
_DROP_SOURCE_HASHES = """
UPDATE runs SET inputs = (
    SELECT json_group_object(input.key, input.value) FROM json_each(runs.inputs) AS input
    WHERE input.key NOT GLOB '*.py' AND input.key NOT IN (
        json_extract(runs.config, '$.algo'), json_extract(runs.config, '$.env')))
WHERE current
"""
_DATA_TABLES = ("runs", "blocks", "tables", "errors")
_HASH_BYTES = 7
_CHECKSUM_MASK = 256**_HASH_BYTES - 1
_LOCK_TIMEOUT_SECONDS = 60
_DAMAGE_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_TOOBIG,
)


class DamagedStoreError(InputError):
    """A store cannot be trusted, so no CSV may be written from it."""

    def __init__(self, path: Path, cause: str) -> None:
        if path.parent.name == "jobs":
            recovery = "Delete that file and repeat the run command, which recomputes its seeds."
        else:
            recovery = (
                "Restore that file from a backup as recent as the CSVs. Without one, delete "
                f"{path.parent}: plot, compare and load then read the CSVs, and further runs "
                "need another out."
            )
        super().__init__(f"{path} is damaged: {cause}. The CSVs are unchanged. {recovery}")


def connect_for_writing(path: Path) -> sqlite3.Connection:
    """Connect to `path`, create any missing table, and install the checksum triggers."""
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
    connection.create_function("hash_row", -1, _hash_row)
    # Without recursive_triggers, a row that INSERT OR REPLACE deletes fires no trigger.
    connection.executescript(f"PRAGMA recursive_triggers = ON; BEGIN; {_SCHEMA}")
    if not has_checksum(connection):
        connection.execute(_DROP_SOURCE_HASHES)
        connection.execute(_INTEGRITY_SCHEMA)
        connection.execute("INSERT INTO integrity VALUES (?, 0)", (_compute_checksum(connection),))
    for table in _DATA_TABLES:
        columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
        old, new = (", ".join(f"{row}.{name}" for name in columns) for row in ("OLD", "NEW"))
        added, removed = f"+ hash_row({new})", f"- hash_row({old})"
        for event, change in (("INSERT", added), ("DELETE", removed), ("UPDATE", added + removed)):
            connection.execute(
                f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON main.{table} BEGIN "
                f"UPDATE integrity SET checksum = (checksum {change}) & {_CHECKSUM_MASK}, "
                "revision = revision + 1; END"
            )
    connection.commit()
    return connection


@contextmanager
def connect_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a verified, consistent view, even during a write. Writes nothing next to `path`."""
    with ExitStack() as stack:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        connection = sqlite3.connect(uri, timeout=_LOCK_TIMEOUT_SECONDS, uri=True)
        stack.enter_context(closing(connection)).execute("BEGIN")
        try:
            _verify_database(connection, path)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
            # A killed writer left a journal. Rolling it back is a write, so do that on a copy.
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bellmark-")))
            for name in (f"{path.name}-journal", path.name):
                shutil.copyfile(path.with_name(name), directory / name)
            connection = stack.enter_context(closing(sqlite3.connect(directory / path.name)))
            _verify_database(connection, path)
        if not _read_schema(connection):  # The writer was killed before its first commit.
            connection = stack.enter_context(closing(connect_for_writing(Path(":memory:"))))
        yield connection


def has_checksum(connection: sqlite3.Connection) -> bool:
    """Return whether the store has the table `integrity`."""
    return "integrity" in _read_schema(connection)


def _verify_database(connection: sqlite3.Connection, path: Path) -> None:
    try:
        cause = _find_damage(connection)
    except UnicodeDecodeError:
        cause = "its schema is not UTF-8"
    except sqlite3.DatabaseError as error:
        # The sqlite3 module's own errors, such as text that is not UTF-8, have no code.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in _DAMAGE_CODES:
            raise
        cause = f"SQLite reports {str(error)[:80]!a}"
    if cause:
        raise DamagedStoreError(path, cause)


def _find_damage(connection: sqlite3.Connection) -> str | None:
    if connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        return "it fails SQLite's integrity check"
    if not (schema := _read_schema(connection)):
        return None
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.executescript(_SCHEMA + (_INTEGRITY_SCHEMA if "integrity" in schema else ""))
        if schema != _read_schema(reference):
            return "its tables are not those of a store"
    checksum = _compute_checksum(connection)  # Also raises on text that is not UTF-8.
    if "integrity" in schema:
        query = "SELECT checksum, typeof(revision) FROM integrity"
        if connection.execute(query).fetchall() != [(checksum, "integer")]:
            return "its rows do not match their checksum"
    return None


def _read_schema(connection: sqlite3.Connection) -> dict[str, str]:
    return dict(connection.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table'"))


def _compute_checksum(connection: sqlite3.Connection) -> int:
    rows = (row for table in _DATA_TABLES for row in connection.execute(f"SELECT * FROM {table}"))
    return int(sum(_hash_row(*row) for row in rows) & _CHECKSUM_MASK)


def _hash_row(*values: object) -> int:
    hasher = hashlib.sha256()
    for value in values:
        data = value if isinstance(value, bytes) else str(value).encode()
        hasher.update(f"{type(value).__name__} {len(data)} ".encode())
        hasher.update(data)
    return int.from_bytes(hasher.digest()[:_HASH_BYTES])
