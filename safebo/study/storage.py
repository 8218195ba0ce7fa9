"""The event log, in memory or in SQLite. docs/study-storage.md describes the format."""

import contextlib
import datetime
import json
import os
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from safebo import __version__
from safebo.errors import InputError, StorageError

_FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SfBO")
LOCK_SECONDS = 120.0

_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT_VERSION}",
    "CREATE TABLE events (number INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, "
    "data TEXT NOT NULL, checksum INTEGER NOT NULL)",
)


class Event(NamedTuple):
    number: int
    time: str
    kind: str
    data: dict[str, Any]


Entry = tuple[str, dict[str, Any]]
"""An event's kind and data, before the log has numbered it."""
Decide = Callable[[list[Event]], Entry]
"""Gives the entry to append, once it is shown the events that others appended first."""


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def _checksum(number: int, kind: str, text: str) -> int:
    return zlib.crc32(f"{number} {kind} {text}".encode())


class MemoryLog:
    """Events that last as long as the process. They are numbered from 1, as in a file."""

    def __init__(self) -> None:
        self._events: list[Event] = []

    def read(self, after: int) -> list[Event]:
        return self._events[after:]

    def append(self, after: int, decide: Decide) -> Event:
        kind, data = decide(self.read(after))
        self._events.append(Event(len(self._events) + 1, _now(), kind, json.loads(json.dumps(data))))
        return self._events[-1]


class FileLog:
    """Events in a file, of which event 0 holds the specification.

    Each call opens its own connection, so that no lock outlives it and threads and forks need no care.
    """

    def __init__(self, path: str | os.PathLike[str], new_specification: dict[str, Any] | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"storage is {path!r:.60}. Give the path of a file, such as 'tuning.db'.")
        self.name, self._path = os.fspath(path), Path(os.path.realpath(os.path.expanduser(path)))
        self._identity: int | None = None
        self._newest: Event | None = None
        if new_specification is not None:
            self._create(new_specification)
        if not os.path.isfile(self._path):
            raise StorageError(f"There is no study file at {self.name}. Check the path, or create the study.")
        with self._transaction("open") as connection:
            self._check_format(connection)
            first = self._rows(connection, "number = 0", 0)
        if not first or not isinstance(first[0].data.get("specification"), dict):
            raise self.damaged("it has no specification")
        self.specification: dict[str, Any] = first[0].data["specification"]

    def damaged(self, how: object) -> StorageError:
        return StorageError(f"{self.name} is damaged: {how}. Restore it from a copy.")

    def refuse_overwriting(self, path: str | os.PathLike[str]) -> None:
        if os.path.exists(path) and os.path.samefile(path, self._path):
            raise InputError(f"{os.fspath(path)} is the study itself. Give another name for the output.")

    def read(self, after: int) -> list[Event]:
        with self._transaction("read") as connection:
            return self._rows(connection, f"number > {after}", after + 1)

    def append(self, after: int, decide: Decide) -> Event:
        """Returns only once the event is on the disk."""
        with self._transaction("write") as connection:
            news = self._rows(connection, f"number > {after}", after + 1)
            event = _insert(connection, after + len(news) + 1, *decide(news))
        self._newest = event
        return event

    def _create(self, specification: dict[str, Any]) -> None:
        """The study appears whole or not at all, and never replaces a file."""
        # SQLite discards the journal of a deleted study only if it finds the file empty.
        if not os.path.exists(self._path) and not os.path.exists(f"{self._path}-journal"):
            draft = self._path.with_name(f".{uuid.uuid4().hex}.part")
            try:
                self._initialize(draft, specification)
                with contextlib.suppress(OSError):  # Another process was first, or the disk has no links.
                    os.link(draft, self._path)
                    _flush_folder(self._path.parent)
            finally:
                with contextlib.suppress(OSError):
                    draft.unlink()
        if not os.path.exists(self._path) or (self._path.is_file() and not self._path.stat().st_size):
            self._initialize(self._path, specification)

    def _initialize(self, path: Path, specification: dict[str, Any]) -> None:
        with self._transaction("create", path) as connection:
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return  # Another process was first.
            for statement in _SCHEMA:
                connection.execute(statement)
            data = {"specification": specification, "safebo": __version__, "id": uuid.uuid4().hex}
            _insert(connection, 0, "create", data)

    def _check_format(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self._not_a_study()
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > _FORMAT_VERSION:
            raise StorageError(
                f"{self.name} has format version {version}, and this safebo reads up to {_FORMAT_VERSION}. "
                "Upgrade safebo."
            )
        (identity,) = connection.execute("SELECT checksum FROM events WHERE number = 0").fetchone() or (0,)
        if self._identity not in (None, identity):
            raise StorageError(f"{self.name} was replaced by another study while in use. Open it again.")
        self._identity = identity

    def _not_a_study(self) -> StorageError:
        return StorageError(f"{self.name} is not a safebo study. Check the path, or choose another name.")

    def _rows(self, connection: sqlite3.Connection, condition: str, first: int) -> list[Event]:
        self._check_format(connection)
        if self._newest is not None:
            # The copy may since have grown as long as the original, so its length would not show it.
            query = f"SELECT time FROM events WHERE number = {self._newest.number}"
            if connection.execute(query).fetchone() != (self._newest.time,):
                raise StorageError(f"{self.name} was replaced by an older copy while in use. Open it again.")
        query = f"SELECT number, time, kind, data, checksum FROM events WHERE {condition} ORDER BY number"
        events = []
        for expected, (number, time, kind, text, checksum) in enumerate(connection.execute(query), first):
            if number != expected or checksum != _checksum(number, kind, text):
                raise self.damaged(f"event {expected} is missing or was altered")
            try:
                events.append(Event(number, time, kind, dict(json.loads(text))))
            except (TypeError, ValueError):
                raise self.damaged(f"event {number} is not a JSON object") from None
        self._newest = events[-1] if events else self._newest
        return events

    @contextlib.contextmanager
    def _transaction(self, action: str, path: Path | None = None) -> Iterator[sqlite3.Connection]:
        path, writes = path or self._path, action in ("write", "create")
        try:
            # SQLite would let the administrator write to a file that was marked read-only.
            if action == "write" and not path.stat().st_mode & 0o222:
                raise StorageError(
                    f"Cannot write {self.name}: it is read-only. Make it writable, and repeat the call."
                )
            address = f"{path.as_uri()}?mode={'rwc' if action == 'create' else 'rw'}"
            opened = sqlite3.connect(address, timeout=LOCK_SECONDS, isolation_level=None, uri=True)
            with contextlib.closing(opened) as connection:  # Closing rolls back what was not committed.
                if writes:
                    connection.execute("PRAGMA synchronous = EXTRA")
                    connection.execute("PRAGMA fullfsync = ON")
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield connection
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise self._explained(action, error) from error

    def _explained(self, action: str, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_study()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return self.damaged(error)
        remedy = (
            "Close the program that holds it"
            if code == sqlite3.SQLITE_BUSY
            else "Check that the file and its folder exist, are writable and have room"
        )
        cause = getattr(error, "strerror", None) or error
        return StorageError(
            f"Cannot {action} {self.name}: {cause}. Nothing was changed. {remedy}, and repeat the call."
        )


def _insert(connection: sqlite3.Connection, number: int, kind: str, data: dict[str, Any]) -> Event:
    text = json.dumps(data, allow_nan=False)
    event = Event(number, _now(), kind, json.loads(text))
    row = (number, event.time, kind, text, _checksum(number, kind, text))
    connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)
    return event


def refuse_replacing_database(path: str | os.PathLike[str]) -> None:
    """An export must not destroy another study, should two arguments be swapped."""
    if not os.path.isfile(path):
        return
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.read(16) == b"SQLite format 3\0":
            raise InputError(
                f"{os.fspath(path)} is a database, perhaps a study. Give another name for the output."
            )


def _flush_folder(folder: Path) -> None:
    """So that a new name survives a power cut, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
