"""A watcher's memory: which files it has counted, and what they added up to.

It is one SQLite database, so a file's share and the totals that include it commit together or not
at all, whenever the process dies or the disk fills. docs/format.md specifies it.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import locket

from streameval.accumulators.saved import Saved
from streameval.accumulators.summary import Summary
from streameval.errors import InputError
from streameval.monitor.share import Share

VERSION = 1
LEDGER_FILES = ("ledger.sqlite", "ledger.sqlite-journal", "lock")
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE files (
    id INTEGER PRIMARY KEY, name BLOB UNIQUE, stamp TEXT NOT NULL,
    late_before INTEGER NOT NULL, gone INTEGER NOT NULL
);
CREATE TABLE shares (id INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE total (state BLOB NOT NULL);
CREATE TABLE panes (start INTEGER PRIMARY KEY, state BLOB NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Entry(NamedTuple):
    id: int
    stamp: str
    late_before: int
    gone: bool  # Deleted, and still counted.


@contextmanager
def open_ledger(folder: str | os.PathLike[str]) -> Iterator[Ledger]:
    path = Path(folder, "ledger.sqlite")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = locket.lock_file(str(path.with_name("lock")), timeout=0)
        lock.acquire()
    except locket.LockError:
        raise InputError(
            f"Another watcher is using {path.parent}. Stop it, or use another --state."
        ) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"Cannot keep the state in the folder {path.parent}: {error.strerror}."
        ) from None
    try:
        with closing(sqlite3.connect(path)) as database:
            yield Ledger(database, str(path))
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write {path}: {error}. It holds what it held before.") from None
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} is damaged: {error}. Start again with an empty --state."
        ) from None
    finally:
        lock.release()


class Ledger:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self._name = database, name
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                f"{name} has format version {version}, newer than this streameval reads. "
                "Upgrade streameval."
            )
        if not version:
            database.executescript(_SCHEMA)
        rows = database.execute(
            "SELECT name, id, stamp, late_before, gone FROM files WHERE name NOT NULL"
        )
        self.entries = {os.fsdecode(name): Entry(*entry) for name, *entry in rows}
        # The files that are not gone, in the form that every round compares with its listing.
        self.stamps = {name: entry.stamp for name, entry in self.entries.items() if not entry.gone}
        self.facts: dict[str, Any] = {
            name: json.loads(value) for name, value in database.execute("SELECT * FROM facts")
        }

    def commit(self) -> None:
        self._database.commit()

    def note(self, **facts: Any) -> None:
        changed = {name: value for name, value in facts.items() if self.facts.get(name) != value}
        self.facts |= changed
        for name, value in changed.items():
            self._database.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def count(self, name: str, stamp: str, late_before: int, state: bytes) -> None:
        """Record a file's share, in place of an earlier one unless that was deleted and kept."""
        if name in self.entries and self.entries[name].gone:
            self._database.execute(
                "UPDATE files SET name = NULL WHERE id = ?", (self.entries[name].id,)
            )
        elif name in self.entries:
            self.forget(name)
        row = self._database.execute(
            "INSERT INTO files VALUES (NULL, ?, ?, ?, 0)", (os.fsencode(name), stamp, late_before)
        )
        self._database.execute("INSERT INTO shares VALUES (?, ?)", (row.lastrowid, state))
        self.entries[name] = Entry(row.lastrowid or 0, stamp, late_before, False)
        self.stamps[name] = stamp

    def mark(self, name: str, gone: bool) -> None:
        self.entries[name] = self.entries[name]._replace(gone=gone)
        if gone:
            del self.stamps[name]
        else:
            self.stamps[name] = self.entries[name].stamp
        self._database.execute(
            "UPDATE files SET gone = ? WHERE id = ?", (gone, self.entries[name].id)
        )

    def forget(self, name: str) -> None:
        entry = self.entries.pop(name)
        del self.stamps[name]
        self._database.execute("DELETE FROM files WHERE id = ?", (entry.id,))
        self._database.execute("DELETE FROM shares WHERE id = ?", (entry.id,))

    def shares(self, without: int = 0) -> Iterator[Share]:
        query = "SELECT state FROM shares WHERE id != ? ORDER BY id"
        for (state,) in self._database.execute(query, (without,)):
            yield Share.restored(Saved.from_bytes(state, self._name))

    def count_files(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM files").fetchone()[0])

    def read_totals(self) -> Share | None:
        row = self._database.execute("SELECT state FROM total").fetchone()
        if row is None:
            return None
        totals = Share.restored(Saved.from_bytes(row[0], self._name))
        for start, state in self._database.execute("SELECT * FROM panes"):
            totals.panes[start] = Saved.from_bytes(state, self._name).summaries[0]
        return totals

    def write_totals(self, totals: Share, changed: set[int] | None) -> None:
        """Write the total and the ``changed`` panes, or all of them."""
        head = Share(totals.total, {}, totals.latest, totals.latest_past)
        self._database.execute("DELETE FROM total")
        self._database.execute("INSERT INTO total VALUES (?)", (head.saved("share").to_bytes(),))
        if changed is None:
            self._database.execute("DELETE FROM panes")
        for start in totals.panes.keys() & (totals.panes if changed is None else changed):
            self._database.execute(
                "REPLACE INTO panes VALUES (?, ?)", (start, _as_bytes(totals.panes[start]))
            )

    def expire(self, horizon: int) -> None:
        self._database.execute("DELETE FROM panes WHERE start < ?", (horizon,))


def _as_bytes(pane: Summary) -> bytes:
    return Saved("pane", [pane]).to_bytes()
