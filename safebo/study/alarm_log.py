"""Every alarm that a study has raised, kept beside its events for whoever watches."""

import contextlib
from typing import Any

from safebo.errors import StorageError
from safebo.study.alarms import REWRITING, Alarm, raised_by
from safebo.study.engine import Engine
from safebo.study.replay import Replay
from safebo.study.storage import Event, FileLog, MemoryLog

_SILENT = ("ask", "seed", "source", "calls")


class AlarmLog:
    """An event is stored before the model checks it, so its alarms follow in a write of their own.

    A reader works out those that are missing: the writer may still be checking, or was interrupted, or the
    event is older than the file's table of alarms.
    """

    def __init__(self, log: FileLog | MemoryLog) -> None:
        self._log = log
        self._worked_out: dict[int, list[Alarm]] = {}

    def _stored(self, first: int = 0) -> dict[int, list[Alarm]]:
        return {at: [Alarm(**each) for each in rows] for at, rows in self._log.alarms(first).items()}

    def may_hold_change(self, replay: Replay) -> bool:
        """Whether the model may have found that the machine changed: it said so, or an event is unchecked."""
        stored = self._stored()
        is_unchecked = (each.number not in stored and each.kind not in _SILENT for each in replay.events)
        return bool(_changes(stored)) or any(is_unchecked)

    def check(self, event: Event, replay: Replay, engine: Engine) -> list[Alarm]:
        """The alarms of the newest event in `replay`, which are kept if they are new."""
        stored: dict[int, list[Alarm]] = {}
        # The change itself is safe on the disk, so trouble with the file must not make it look failed.
        with contextlib.suppress(StorageError):
            stored = self._stored(0 if event.kind in REWRITING else event.number)
        if event.number in stored:
            return stored[event.number]
        alarms = raised_by(event, replay, engine, _changes(stored))
        with contextlib.suppress(StorageError):
            self._log.keep_alarms(event, [alarm._asdict() for alarm in alarms])
        return alarms

    def listing(self, replay: Replay, engine: Engine) -> list[dict[str, Any]]:
        """Every alarm, oldest first. No `id` comes twice, even after the file is restored from a copy."""
        known, then = self._worked_out | self._stored(), Replay(replay.first, replay.own_code)
        for event in replay.events:
            if event.kind in _SILENT:  # Such an event is never checked, but may hold a warning itself.
                known[event.number] = [Alarm("caution", text) for text in event.data.get("warnings", ())]
            elif event.number not in known:
                engine.follow(replay)
                is_newest = event is replay.events[-1]
                if not is_newest:
                    then.extend(replay.events[len(then.events) : event.number])
                changes = _changes(known) if event.kind in REWRITING else ()
                found = raised_by(event, replay if is_newest else then, engine, changes, follow=is_newest)
                known[event.number] = self._worked_out[event.number] = found
        listed = []
        for event in replay.events:
            kinds: list[str] = []
            for alarm in known.get(event.number, ()):
                kinds.append(alarm.kind)
                identity = f"{event.number} {event.time} {alarm.kind} {kinds.count(alarm.kind)}"
                listed.append({"id": identity, "event": event.number, "time": event.time, **alarm._asdict()})
        return listed


def _changes(known: dict[int, list[Alarm]]) -> set[int]:
    """The trials that the alarms so far say have shown a change of the machine."""
    trials: set[int] = set()
    for alarm in (alarm for number in sorted(known) for alarm in known[number]):
        if alarm.kind == "change":
            trials.update(alarm.trials)
        elif alarm.kind == "unchanged":
            trials.difference_update(alarm.trials)
    return trials
