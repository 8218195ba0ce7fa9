"""A log that threads and processes share, and the replay that follows it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from safebo.problem.documents import OwnCode
from safebo.problem.specification import Specification
from safebo.study.errors import ReusedKeyError
from safebo.study.replay import Replay
from safebo.study.storage import Entry, Event, FileLog, MemoryLog

MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class _AlreadyDone(Exception):
    def __init__(self, event: Event) -> None:
        self.event = event


class SharedLog:
    """The replay changes only by reading events back from the log, so a failed write changes nothing."""

    def __init__(self, first: Specification, own_code: OwnCode, log: FileLog | MemoryLog) -> None:
        self.log, self.replay = log, Replay(first, own_code)
        self._by_key: dict[str, Event] = {}
        self._was_interrupted = False
        self._lock, self._depth = threading.RLock(), 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy replays the events for itself: its own if they are in memory, or else the file's."""
        return SharedLog, (self.replay.first, self.replay.own_code, self.log)

    @contextlib.contextmanager
    def current(self) -> Iterator[Replay]:
        """The replay of every event so far. Other threads wait until the block ends.

        A nested block does not look for newer events, so that several reads can see the same study.
        """
        with self._lock:
            if self._was_interrupted:
                self.replay = Replay(self.replay.first, self.replay.own_code)
            if self._was_interrupted or not self._depth:
                self._take(self.log.read(len(self.replay.events)))
            self._depth += 1
            try:
                yield self.replay
            finally:
                self._depth -= 1

    def _take(self, events: list[Event]) -> None:
        self._was_interrupted = True  # Until the end, since a half-applied event spoils the replay.
        try:
            self.replay.extend(events)
            self._by_key |= {each.data["request"]["key"]: each for each in events if "request" in each.data}
        except MALFORMED as error:
            if isinstance(self.log, FileLog):
                raise self.log.damaged(f"its events make no sense ({error})") from error
            raise
        self._was_interrupted = False

    def append(self, decide: Callable[[], Entry], key: str | None = None, digest: str = "") -> Event:
        """Store the event that `decide` gives, or return the one that already has this key.

        Call it inside `current`. Deciding may mean compiling, so it happens without the file's lock. It is
        repeated under the lock only if another process has written meanwhile.
        """

        def decide_once() -> Entry:
            if key in self._by_key:
                if self._by_key[key].data["request"]["digest"] != digest:
                    raise ReusedKeyError("That idempotency key came with another request. Use a new key.")
                raise _AlreadyDone(self._by_key[key])
            kind, data = decide()
            return kind, data if key is None else data | {"request": {"key": key, "digest": digest}}

        def confirm(news: list[Event]) -> Entry:
            self._take(news)
            return decide_once() if news else entry

        try:
            entry = decide_once()
            event = self.log.append(len(self.replay.events), confirm)
        except _AlreadyDone as done:
            return done.event
        self._take([event])
        return event
