"""The event log, in memory or in SQLite. docs/study-storage.md describes the format."""

import contextlib
import datetime
import json
import os
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from safebo._files import flush_folder
from safebo._version import __version__
from safebo.errors import InputError, StorageError

_FORMAT_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"SfBO")
LOCK_SECONDS = 120.0

_FORMAT_1 = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    "CREATE TABLE events (number INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, "
    "data TEXT NOT NULL, checksum INTEGER NOT NULL)",
)
_FORMAT_2 = (
    "CREATE TABLE head (newest INTEGER NOT NULL)",
    "INSERT INTO head SELECT count(*) - 1 FROM events",
)
_FORMAT_3 = (
    "PRAGMA user_version = 3",
    "CREATE TABLE alarms (event INTEGER PRIMARY KEY, data TEXT NOT NULL, checksum INTEGER NOT NULL)",
)
_SELECT = "SELECT number, time, kind, data, checksum FROM events"


class Event(NamedTuple):
    number: int
    time: str
    kind: str
    data: dict[str, Any]


Entry = tuple[str, dict[str, Any]]
"""An event's kind and data, before the log has numbered it."""
Decide = Callable[[list[Event]], Entry]
"""Gives the entry to append, once it is shown the events that others appended first."""
StoredAlarms = list[dict[str, Any]]
"""What one event raised. An empty list says that it was checked, and raised nothing."""


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def _checksum(*columns: object) -> int:
    return zlib.crc32(" ".join(map(str, columns)).encode())


class MemoryLog:
    """Events that last as long as the process. They are numbered from 1, as in a file."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._alarms: dict[int, StoredAlarms] = {}
        self.warnings: list[str] = []
        self.name, self.created = "study", _now()

    def revision(self) -> int:
        return len(self._events)

    def stamp(self) -> str:
        return str(self.revision())

    def alarms(self, first: int = 0) -> dict[int, StoredAlarms]:
        return {number: each for number, each in self._alarms.items() if number >= first}

    def keep_alarms(self, event: Event, alarms: StoredAlarms) -> None:
        self._alarms.setdefault(event.number, alarms)

    def read(self, after: int) -> list[Event]:
        return self._events[after:]

    def append(self, after: int, decide: Decide) -> Event:
        kind, data = decide(self.read(after))
        self._events.append(Event(len(self._events) + 1, _now(), kind, json.loads(json.dumps(data))))
        return self._events[-1]


class FileLog:
    """Events in a file, of which event 0 holds the specification.

    Each call opens its own connection, so that no lock outlives it and threads and forks need no care.

    Attributes:
        name: The path as the user gave it, for messages.
        created: When the study was created.
        warnings: What the user should be told about the file's location.
    """

    def __init__(self, path: str | os.PathLike[str], new_specification: dict[str, Any] | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"storage is {path!r:.60}. Give the path of a file, such as 'tuning.db'.")
        self.name, self.path = os.fspath(path), Path(os.path.realpath(os.path.expanduser(path)))
        self.warnings = _location_warnings(self.name, self.path)
        self._identity: tuple[str, str] | None = None
        self._newest: Event | None = None
        if new_specification is not None:
            self._create(new_specification)
        if not os.path.isfile(self.path):
            raise StorageError(f"There is no study file at {self.name}. Check the path, or create the study.")
        with self._transaction("open") as connection:
            version = self._check_format(connection)
            self._check_pages(connection)
            first = [self._verified(row, 0, version) for row in connection.execute(f"{_SELECT} LIMIT 1")]
        if not first or not isinstance(first[0].data.get("specification"), dict):
            raise self.damaged("it has no specification")
        self.specification: dict[str, Any] = first[0].data["specification"]
        self.created = first[0].time

    def damaged(self, how: object) -> StorageError:
        return StorageError(f"{self.name} is damaged: {how}. Restore it from a copy.")

    def refuse_overwriting(self, path: str | os.PathLike[str]) -> None:
        if os.path.exists(path) and os.path.samefile(path, self.path):
            raise InputError(f"{os.fspath(path)} is the study itself. Give another name for the output.")

    def revision(self) -> int:
        """The number of the newest event, without reading the log."""
        with self._transaction("read") as connection:
            self._check_format(connection)
            return int(connection.execute("SELECT max(number) FROM events").fetchone()[0])

    def stamp(self) -> str:
        """Text that changes with every event and alarm, also when a restored copy has grown as long again."""
        with self._transaction("read") as connection:
            has_alarms = self._check_format(connection) > 2
            newest = connection.execute("SELECT number, time FROM events ORDER BY number DESC").fetchone()
            raised = has_alarms and connection.execute("SELECT sum(data != '[]') FROM alarms").fetchone()[0]
        return " ".join(map(str, (*newest, raised or 0)))

    def alarms(self, first: int = 0) -> dict[int, StoredAlarms]:
        """By event, from number `first` on. A damaged row is left out, since it can be worked out again."""
        with self._transaction("read") as connection:
            if self._check_format(connection) < 3:
                return {}
            rows = connection.execute("SELECT event, data, checksum FROM alarms WHERE event >= ?", (first,))
            return {at: json.loads(text) for at, text, checksum in rows if checksum == _checksum(at, text)}

    def keep_alarms(self, event: Event, alarms: StoredAlarms) -> None:
        """Store what an event raised, unless another process was first."""
        text = json.dumps(alarms)
        with self._transaction("write") as connection:
            if self._check_format(connection) > 2 and _holds(connection, event):
                row = (event.number, text, _checksum(event.number, text))
                connection.execute("INSERT OR IGNORE INTO alarms VALUES (?, ?, ?)", row)
                connection.execute("COMMIT")

    def read(self, after: int) -> list[Event]:
        with self._transaction("read") as connection:
            return self._events_after(connection, after)

    def append(self, after: int, decide: Decide) -> Event:
        """Returns only once the event is on the disk. An older format is migrated in the same transaction."""
        with self._transaction("write") as connection:
            news = self._events_after(connection, after)
            entry = decide(news)
            if (version := self._check_format(connection)) < _FORMAT_VERSION:
                self._migrate(connection, version)
            event = _insert(connection, after + len(news) + 1, *entry)
            self._commit(connection, self.path, event)
        self._newest = event
        return event

    def _create(self, specification: dict[str, Any]) -> None:
        """The study appears whole or not at all, and never replaces a file."""
        # SQLite discards the journal of a deleted study only if it finds the file empty.
        if not os.path.exists(self.path) and not os.path.exists(f"{self.path}-journal"):
            draft = self.path.with_name(f".{uuid.uuid4().hex}.part")
            try:
                self._initialize(draft, specification)
                with contextlib.suppress(OSError):  # Another process was first, or the disk has no links.
                    os.link(draft, self.path)
                    flush_folder(self.path.parent)
            finally:
                with contextlib.suppress(OSError):
                    draft.unlink()
        if not os.path.exists(self.path) or (self.path.is_file() and not self.path.stat().st_size):
            self._initialize(self.path, specification)

    def _initialize(self, path: Path, specification: dict[str, Any]) -> None:
        with self._transaction("create", path) as connection:
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return  # Another process was first.
            for statement in (*_FORMAT_1, *_FORMAT_2, *_FORMAT_3):
                connection.execute(statement)
            data = {"specification": specification, "safebo": __version__, "id": uuid.uuid4().hex}
            self._commit(connection, path, _insert(connection, 0, "create", data))

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        """Every event is verified first, so that damage never gets a valid checksum."""
        self._check_pages(connection)
        self._events_after(connection, -1)
        if version == 1:
            connection.create_function("checksum_of", 4, _checksum)
            connection.execute("UPDATE events SET checksum = checksum_of(number, time, kind, data)")
        for statement in (*_FORMAT_2, *_FORMAT_3) if version == 1 else _FORMAT_3:
            connection.execute(statement)

    def _check_format(self, connection: sqlite3.Connection) -> int:
        """Return the format's version, if the file is still the study that was opened."""
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self._not_a_study()
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > _FORMAT_VERSION:
            raise StorageError(
                f"{self.name} has format version {version}, and this safebo reads up to {_FORMAT_VERSION}. "
                "Upgrade safebo."
            )
        if version < 1:
            raise self.damaged(f"its format version is {version}")
        # A migration keeps the time and the random id at the end of event 0, and they tell studies apart.
        identity = connection.execute(
            "SELECT time, substr(data, -64) FROM events WHERE number = 0"
        ).fetchone()
        if self._identity not in (None, identity):
            raise StorageError(f"{self.name} was replaced by another study while in use. Open it again.")
        self._identity = identity
        return version

    def _check_pages(self, connection: sqlite3.Connection) -> None:
        """Checksums cover the events that SQLite finds. Damage to its own bookkeeping can hide some."""
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise self.damaged(f"SQLite reports {verdict.splitlines()[-1]!r}")

    def _not_a_study(self) -> StorageError:
        return StorageError(f"{self.name} is not a safebo study. Check the path, or choose another name.")

    def _events_after(self, connection: sqlite3.Connection, after: int) -> list[Event]:
        version = self._check_format(connection)
        if self._newest is not None and not _holds(connection, self._newest):
            # The copy may since have grown as long as the original, so its length would not show it.
            raise StorageError(f"{self.name} was replaced by an older copy while in use. Open it again.")
        rows = connection.execute(f"{_SELECT} WHERE number > ? ORDER BY number", (after,))
        events = [self._verified(row, number, version) for number, row in enumerate(rows, after + 1)]
        newest = after + len(events)
        if version > 1 and connection.execute("SELECT newest FROM head").fetchall() != [(newest,)]:
            raise self.damaged(f"its events end at number {newest}, which is not the last that was written")
        self._newest = events[-1] if events else self._newest
        return events

    def _verified(self, row: tuple[Any, ...], expected: int, version: int) -> Event:
        number, time, kind, text, checksum = row
        covered = (number, kind, text) if version == 1 else (number, time, kind, text)
        if number != expected or checksum != _checksum(*covered):
            raise self.damaged(f"event {expected} is missing or was altered")
        try:
            datetime.datetime.fromisoformat(time)
            return Event(number, time, kind, dict(json.loads(text)))
        except (TypeError, ValueError):
            raise self.damaged(f"event {number} is not a time and a JSON object") from None

    @contextlib.contextmanager
    def _transaction(self, action: str, path: Path | None = None) -> Iterator[sqlite3.Connection]:
        """A connection inside a transaction. Whatever `_commit` has not committed is rolled back."""
        path, writes = path or self.path, action in ("write", "create")
        try:
            # SQLite would let the administrator write to a file that was marked read-only.
            if action == "write" and not path.stat().st_mode & 0o222:
                raise StorageError(
                    f"Cannot write {self.name}: it is read-only. Make it writable, and repeat the call."
                )
            with contextlib.closing(_connect(path, create=action == "create")) as connection:
                if writes:
                    connection.execute("PRAGMA synchronous = EXTRA")
                    connection.execute("PRAGMA fullfsync = ON")
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise self._explained(action, error) from error
        except UnicodeDecodeError as error:  # SQLite's own message quoted the damaged bytes.
            raise self.damaged("its schema is not text") from error

    def _commit(self, connection: sqlite3.Connection, path: Path, event: Event) -> None:
        """Raise only if the event is not stored, since the caller is told to repeat the call.

        SQLite can report an error after the commit has taken effect, as when the folder cannot be synced.
        """
        try:
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise
            try:
                with contextlib.closing(_connect(path)) as witness:
                    has_tables = witness.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
                    is_stored = has_tables and _holds(witness, event)
            except sqlite3.Error:
                raise StorageError(
                    f"Writing {self.name} ended with {error}, and the change may or may not be stored. Check "
                    "the disk, and look at the study's trials before you repeat the call."
                ) from error
            if not is_stored:
                raise
            flush_folder(path.parent)

    def _explained(self, action: str, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_study()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return self.damaged(error)
        if isinstance(error, sqlite3.OperationalError) and not code:  # Python could not decode a column.
            return self.damaged("an event is not text")
        remedy = (
            "Close the program that holds it"
            if code == sqlite3.SQLITE_BUSY
            else "Check that the file and its folder exist, are writable and have room"
        )
        cause = getattr(error, "strerror", None) or error
        return StorageError(
            f"Cannot {action} {self.name}: {cause}. Nothing was changed. {remedy}, and repeat the call."
        )


def _connect(path: PurePath, *, create: bool = False) -> sqlite3.Connection:
    address = path.as_uri()
    if not address.startswith("file:///"):
        # SQLite rejects a URI with a host, but takes a Windows share as a path that starts with two slashes.
        address = address.replace("file://", "file:////", 1)
    mode = "rwc" if create else "rw"
    return sqlite3.connect(f"{address}?mode={mode}", timeout=LOCK_SECONDS, isolation_level=None, uri=True)


def _location_warnings(name: str, path: PurePath) -> list[str]:
    # A local drive ends with a colon, also in the long form \\?\C:. A mapped drive resolves to its share.
    if not path.drive or path.drive.endswith(":"):
        return []
    return [
        f"{name} is on a network drive, where file locks are unreliable. Use it from one computer at a time, "
        "or move it to a local disk."
    ]


def _holds(connection: sqlite3.Connection, event: Event) -> bool:
    row = connection.execute("SELECT time, kind FROM events WHERE number = ?", (event.number,)).fetchone()
    return row == (event.time, event.kind)


def _insert(connection: sqlite3.Connection, number: int, kind: str, data: dict[str, Any]) -> Event:
    text = json.dumps(data, allow_nan=False)
    event = Event(number, _now(), kind, json.loads(text))
    row = (number, event.time, kind, text, _checksum(number, event.time, kind, text))
    connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", row)
    connection.execute("UPDATE head SET newest = ?", (number,))
    return event


def is_database(path: str | os.PathLike[str]) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    return False


def refuse_replacing_database(path: str | os.PathLike[str]) -> None:
    """An export must not destroy another study, should two arguments be swapped."""
    if is_database(path):
        raise InputError(
            f"{os.fspath(path)} is a database, perhaps a study. Give another name for the output."
        )
