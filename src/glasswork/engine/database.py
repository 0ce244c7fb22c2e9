"""Stores what the tuner found, for one kind of CPU and one thread count, or one kind of GPU.

It is the user's data. Any number of processes may share it. One that is damaged, or of a newer version, is
left as it is and not used, with a warning. Where there is no file, reading costs one `stat`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from os.path import exists
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glasswork.engine.options import Options
from glasswork.ir.choices import Json
from glasswork.ir.target import Target
from glasswork.support.console import warn

if TYPE_CHECKING:
    from sqlite3 import Connection

FILE = "tuning.sqlite"
VERSION = 1

_APPLICATION_ID = int.from_bytes(b"GLWK")
# Seconds to wait for another process's transaction, which takes milliseconds. Any compilation is a reader.
_READERS_PATIENCE, _WRITERS_PATIENCE = 3, 30
_SCHEMA = (
    "CREATE TABLE entries (machine TEXT, kind TEXT, key TEXT, value TEXT, PRIMARY KEY (machine, kind, key))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)

ANSWERS = "answers"  # the one kind of entry that the compiler reads; the others are the tuner's notes


class _UnusableError(Exception):
    pass


class Database:
    """Stores JSON values by kind and key. With no path it holds nothing, and keeps nothing."""

    def __init__(self, path: Path | None, machine: str) -> None:
        self.path, self._machine = path, machine  # The path becomes None if the file turns out unusable.
        self.is_read_only = False

    def read(self, kind: str) -> dict[str, Json]:
        rows: list[Any] = []
        if self.path is not None and exists(self.path):
            with self._guarded("read"), closing(_connect(self.path, "rw", _READERS_PATIENCE)) as connection:
                connection.execute("BEGIN")
                if _has_schema(connection):
                    query = "SELECT key, value FROM entries WHERE machine = ? AND kind = ?"
                    rows = connection.execute(query, (self._machine, kind)).fetchall()
        return dict(_parsed(rows))

    def write(self, kind: str, entries: Mapping[str, Json]) -> None:
        """Writes all of the entries or none. A value of None removes its key."""
        if self.path is None or self.is_read_only or not entries:
            return
        rows = [(self._machine, kind, key, json.dumps(x)) for key, x in entries.items() if x is not None]
        removed = [(self._machine, kind, key) for key, x in entries.items() if x is None]
        with self._guarded("written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(_connect(self.path, "rwc", _WRITERS_PATIENCE)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in () if _has_schema(connection) else _SCHEMA:
                    connection.execute(statement)
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
                connection.executemany("DELETE FROM entries WHERE (machine, kind, key) = (?, ?, ?)", removed)
                connection.execute("COMMIT")

    @contextmanager
    def _guarded(self, verb: str) -> Iterator[None]:
        import sqlite3

        try:
            yield
        # SQLite's complaint about a damaged schema quotes it, and so may not be text.
        except (sqlite3.Error, OSError, UnicodeDecodeError, _UnusableError) as error:
            path, self.path = self.path, None
            warn(
                f"{path}: the tuning database cannot be {verb} ({error}). It is left as it is, and not used."
            )


def open_database(options: Options, target: Target, threads: int) -> Database:
    folder = options.cache_folder() if options.tuned else None
    return Database(None if folder is None else folder.absolute() / FILE, machine_key(target, threads))


def machine_key(target: Target, threads: int) -> str:
    details = hashlib.sha256(f"{target.features} {target.l1_bytes} {target.l2_bytes}".encode()).hexdigest()
    return f"{target.name} {target.cpu} {details[:12]} x{1 if target.gpu else threads}"


def _connect(path: Path, mode: str, patience: float) -> Connection:
    """Connects. Even a reader asks to write if it may, to roll back what a killed writer left."""
    import sqlite3

    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout=patience, isolation_level=None, uri=True)


def _has_schema(connection: Connection) -> bool:
    """Tells whether it has tables, which a new file lacks. Raises if it is foreign or too new."""
    owner, version, tables = (
        connection.execute(query).fetchone()[0]
        for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    )
    if tables and owner != _APPLICATION_ID:
        raise _UnusableError("it is another program's")
    if version > VERSION:
        raise _UnusableError(f"it is of version {version}, and this Glasswork reads up to {VERSION}")
    return bool(tables)


def _parsed(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, Json]]:
    for key, text in rows:
        with suppress(TypeError, ValueError, RecursionError):
            yield str(key), json.loads(text)
