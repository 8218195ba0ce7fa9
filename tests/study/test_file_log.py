"""The event log's file, without a model: migration, damage, failed commits and network paths."""

import contextlib
import pickle
import shutil
import sqlite3
from pathlib import Path, PureWindowsPath

import pytest

from safebo import StorageError
from safebo.study import storage
from safebo.study.storage import FileLog

FORMAT_1 = Path(__file__).parents[1] / "release" / "stored" / "studies" / "box.db"


def append(log, text="a"):
    return log.append(log.revision(), lambda news: ("note", {"text": text}))


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path))


@pytest.fixture
def new(old):
    append(FileLog(old))
    return old


@pytest.mark.parametrize("original", [FORMAT_1, Path(__file__).with_name("format-2.db")])
def test_the_first_write_migrates_and_keeps_every_event(original, tmp_path):
    old = Path(shutil.copy(original, tmp_path))
    writer, reader = FileLog(old), FileLog(old)
    before = reader.read(-1)
    assert (reader.alarms(), old.read_bytes()) == ({}, original.read_bytes())
    added = append(writer)
    assert execute(old, "PRAGMA user_version") == [(3,)]
    assert FileLog(old).read(-1) == [*before, added]
    assert reader.read(before[-1].number) == [added]
    assert reader.revision() == added.number


def test_a_write_that_fails_takes_its_migration_back(old):
    log = FileLog(old)
    with pytest.raises(ValueError, match="JSON"):
        append(log, float("nan"))
    assert old.read_bytes() == FORMAT_1.read_bytes()


def test_a_migration_does_not_bless_an_altered_event(old):
    log = FileLog(old)
    log.read(0)
    execute(old, "UPDATE events SET data = replace(data, '0.0', '0.1') WHERE number = 1")
    with pytest.raises(StorageError, match="event 1 is missing or was altered"):
        append(log)
    assert execute(old, "PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize("version", ["old", "new"])
def test_no_flipped_bit_in_a_page_header_hides_events(version, request):
    path = request.getfixturevalue(version)
    whole, events, refused = path.read_bytes(), FileLog(path).read(-1), 0
    for place in (page + offset for page in range(4096, len(whole), 4096) for offset in range(12)):
        for bit in range(8):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            try:
                found = FileLog(path).read(-1)
            except StorageError as error:
                refused += 1
                found = events if "damaged" in str(error) else error
            assert found == events, (place, bit)
    assert refused > 50


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events WHERE number = (SELECT max(number) FROM events)",
        "UPDATE events SET time = '2001' || substr(time, 5) WHERE number = 3",
        "UPDATE events SET data = CAST(x'ff' AS TEXT) WHERE number = 3",
        "DELETE FROM head",
        "PRAGMA user_version = 0",
    ],
)
def test_format_2_notices(new, statement):
    execute(new, statement)
    with pytest.raises(StorageError, match="damaged"):
        FileLog(new).read(0)


def break_commits(monkeypatch, *, takes_effect, disk_recovers=True):
    """A stand-in for a disk on which COMMIT reports that the folder could not be synced."""
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode, failed = sqlite3.SQLITE_IOERR_DIR_FSYNC, []

    class Connection(sqlite3.Connection):
        def execute(self, statement, *values):
            if failed and not disk_recovers:
                raise error
            if statement == "COMMIT":
                failed.append(super().execute("COMMIT" if takes_effect else "ROLLBACK"))
                raise error
            return super().execute(statement, *values)

    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda *given, **more: connect(*given, **more, factory=Connection)
    )
    return failed


def test_a_commit_that_took_effect_is_acknowledged_despite_an_error(tmp_path, monkeypatch):
    failed = break_commits(monkeypatch, takes_effect=True)
    log = FileLog(tmp_path / "s.db", {})
    assert [append(log, "a"), append(log, "b")] == FileLog(tmp_path / "s.db").read(0)
    assert len(failed) == 3


def test_nothing_was_changed_is_said_only_if_true(new, monkeypatch):
    log, before = FileLog(new), new.read_bytes()
    with monkeypatch.context() as patch:
        break_commits(patch, takes_effect=False)
        with pytest.raises(StorageError, match="Nothing was changed"):
            append(log)
    assert new.read_bytes() == before
    break_commits(monkeypatch, takes_effect=True, disk_recovers=False)
    with pytest.raises(StorageError, match="may or may not be stored"):
        append(log)


@pytest.mark.skipif(Path().absolute().drive != "", reason="The stand-in needs a POSIX path.")
def test_a_windows_share_opens_with_a_warning(new):
    # POSIX reads //tmp/x as /tmp/x, so this file can stand in for \\tmp\x on a server named tmp.
    share = PureWindowsPath(f"/{new}")
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect(share.as_uri(), uri=True)
    with contextlib.closing(storage._connect(share)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (3,)
    for path in (share, r"\\?\UNC\server\share\rig.db"):
        assert "network drive" in storage._location_warnings("rig.db", PureWindowsPath(path))[0]
    for path in (r"C:\rig.db", r"\\?\C:\rig.db"):
        assert storage._location_warnings("rig.db", PureWindowsPath(path)) == []
    assert FileLog(new).warnings == []


def test_a_pickled_log_reopens_its_file(new):
    log = FileLog(new)
    copy = pickle.loads(pickle.dumps(log))
    assert [append(log)] == copy.read(log.revision() - 1)
