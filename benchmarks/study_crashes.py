"""Kill a study's writer at random moments, and flip bits in its file: python -m benchmarks.study_crashes

A writer follows a fixed script of changes, and acknowledges each on a pipe. After a kill the next writer
repeats the unacknowledged call with its idempotency key, as a client would. The file must then open, and its
events must be those of a writer that was never killed. Writers skip the model, which stores nothing.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from safebo.errors import StorageError
from safebo.study import Study
from safebo.study.replies import Request
from safebo.study.service import Service
from safebo.study.storage import FileLog

FORMAT_1 = Path(__file__).parents[1] / "tests" / "release" / "stored" / "studies" / "grid.db"
FIRST_ID, ROWS = 14, 12  # The stored study's next trial, and the rows in each add.
CYCLE = ("amend", "ask", "tell", "add", "correct", "ask", "fail", "undo", "discard", "amend", "change")
STEPS = 6 * len(CYCLE)

Counts = collections.Counter[str]


class _Stored(Exception):
    """Ends a call straight after its commit, before the model's work."""


def take_step(service: Service, step: int, acknowledge: Callable[[int], object]) -> None:
    def stop(reply: object) -> None:
        acknowledge(step)
        raise _Stored

    cycle, place = divmod(step, len(CYCLE))
    first, x = FIRST_ID + cycle * (ROWS + 2), step / 100
    rows = [{"x": x, "f": x + row / 1000, "g": 1 - x**2} for row in range(ROWS)]
    method, *arguments = {
        "amend": (service.amend, {"beta": 3 + (step + 1) / 100}),
        "ask": (service.enqueue, {"x": x}),
        "tell": (service.tell, first, {"f": x, "g": 0.5}),
        "add": (service.add, rows),
        "correct": (service.correct, first, {"g": 0.75}),
        "fail": (service.fail, first + ROWS + 1),
        "undo": (service.undo,),
        "discard": (service.discard, first + 1),
        "change": (service.mark_change,),
    }[CYCLE[place]]
    with contextlib.suppress(_Stored):
        method(*arguments, request=Request(key=str(step), on_stored=stop))  # type: ignore[operator]


def write(path: Path, first_step: int, pipe: Connection) -> None:
    """The process that gets killed. It warms up on a copy, so that kills land in the real work."""
    take_step(Service.load(shutil.copy(FORMAT_1, path.with_name("rehearsal.db"))), 0, int)
    pipe.send(None)
    service = Service.load(path)
    for step in range(first_step, STEPS):
        take_step(service, step, pipe.send)
    pipe.recv()


def _journal_stamp(path: Path) -> int | None:
    """SQLite's journal exists during a write. Its time tells it from one that an earlier kill left."""
    with contextlib.suppress(FileNotFoundError):
        return os.stat(f"{path}-journal").st_mtime_ns
    return None


def _kill_once(path: Path, done: int, delay: float, into_write: float | None) -> tuple[int, bool]:
    """Kill a writer after `delay` and, if asked, that long into its next write.

    Returns how many steps are now acknowledged, and whether a write was interrupted.
    """
    stale = (None, _journal_stamp(path))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["safebo.study.service"])  # Writers share the imports, which are slow.
    ours, theirs = context.Pipe()
    process = context.Process(target=write, args=(path, done, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        time.sleep(delay)
        if into_write is not None:
            deadline = time.monotonic() + 0.5
            while time.monotonic() < deadline and _journal_stamp(path) in stale:
                time.sleep(5e-5)
            time.sleep(into_write)
    finally:
        process.kill()
        process.join()
    if process.exitcode != -signal.SIGKILL:
        raise RuntimeError("The writer ended by itself.")
    with ours, contextlib.suppress(EOFError, OSError):
        while True:
            done = ours.recv() + 1
    return done, _journal_stamp(path) not in stale


def _events(path: Path) -> list[tuple[str, dict[str, Any]]]:
    return [(event.kind, event.data) for event in FileLog(path).read(-1)]


def _version(path: Path) -> int:
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])


def write_unbroken(path: Path) -> float:
    """Follow the whole script, and return the seconds that a step takes on this disk."""
    service, times = Service.load(shutil.copy(FORMAT_1, path)), list[float]()
    for step in range(STEPS):
        take_step(service, step, lambda _: times.append(time.monotonic()))
    return float(np.median(np.diff(times)))


def kill_writers(kills: int, folder: Path) -> Counts:
    """Each study starts in format 1. Every other kill waits for a write, since few hit one by chance."""
    random, counts = np.random.default_rng(0), Counts()
    pace = write_unbroken(folder / "unbroken.db")
    expected, before = _events(folder / "unbroken.db"), len(_events(FORMAT_1))
    path, done = folder / "none", STEPS
    for kill in range(kills):
        if done == STEPS or random.uniform() < 0.2:
            path, done = Path(shutil.copy(FORMAT_1, folder / f"study-{kill}.db")), 0
        delay, into_write = random.uniform(0, 8 * pace), random.uniform(0, pace) if kill % 2 else None
        earlier, was_old = done, _version(path) == 1
        done, interrupted = _kill_once(path, done, 0 if was_old and into_write else delay, into_write)
        counts.update(kills=1, acknowledged=done - earlier, inside_a_write=interrupted)
        try:
            Study.load(path)
            found = _events(path)
        except StorageError:
            counts["unopenable"] += 1
            done = STEPS
            continue
        counts["inside_a_migration"] += interrupted and _version(path) == 1
        counts["inside_an_amendment"] += interrupted and CYCLE[done % len(CYCLE)] == "amend"
        counts["stored_unacknowledged"] += len(found) == before + done + 1
        counts["lost"] += len(found) < before + done
        counts["doubled_or_altered"] += len(found) > before + done + 1 or found != expected[: len(found)]
        counts["half_migrated"] += (_version(path) == 1) != (len(found) == before)
    return counts


def flip_bits(flips: int, original: Path, folder: Path) -> Counts:
    """Open copies that each differ from the original in one random bit."""

    def opened(path: Path) -> tuple[Any, list[str]]:
        trials, events = Study.load(path).trials, FileLog(path).read(-1)
        return (trials, [(each.kind, each.data) for each in events]), [each.time for each in events]

    whole, counts, (content, times) = original.read_bytes(), Counts(), opened(original)
    for bit in np.random.default_rng(0).choice(8 * len(whole), flips, replace=False).tolist():
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        (folder / "flipped.db").write_bytes(damaged)
        try:
            found = opened(folder / "flipped.db")
        except StorageError:
            counts["refused"] += 1
        else:
            counts["different" if found[0] != content else "other_time" if found[1] != times else "same"] += 1
    return counts


KILL_FAULTS = ("lost", "doubled_or_altered", "half_migrated", "unopenable")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--flips", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        killed = kill_writers(options.kills, folder)
        flipped = {
            version: flip_bits(options.flips, path, folder)
            for version, path in ((3, folder / "unbroken.db"), (1, FORMAT_1))
        }
    moments = ("inside_a_write", "inside_a_migration", "inside_an_amendment", "stored_unacknowledged")
    for key in ("kills", *moments, "acknowledged", *KILL_FAULTS):
        print(f"{key.replace('_', ' '):24}{killed[key]:6}", "(target: 0)" * (key in KILL_FAULTS))
    for version, counts in flipped.items():
        print(
            f"{options.flips} flipped bits in format {version}: {counts['refused']} refused, "
            f"{counts['same']} the same study, {counts['other_time']} with another time, "
            f"{counts['different']} another study"
        )
    # Format 1's checksums leave out the times, so only the present format can be held to them.
    missed = flipped[1]["different"] + flipped[3]["different"] + flipped[3]["other_time"]
    sys.exit(bool(missed or any(killed[key] for key in KILL_FAULTS)))


if __name__ == "__main__":
    main()
