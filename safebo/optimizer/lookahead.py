"""Doing a runner's slow work ahead of need, in a thread, while its caller waits for the machine.

Tracing holds Python's lock and would slow a round down, so chores wait until no runner has been called for a
moment. A loop that never pauses therefore gains nothing and loses nothing. Chores only save time: whatever
they leave undone, or fail at, the runner does itself when it has to.
"""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from safebo._overrides import Override

Chore = Callable[[], object]

# Longer than the gaps within a round, such as storing a reading, and shorter than any experiment.
_PAUSE_SECONDS = 0.1
# A round gives up Python's lock some hundred times, and by default a chore then keeps it for 5 ms.
_short_turns = Override(sys.getswitchinterval, sys.setswitchinterval, 1e-4)

is_enabled = True
_callers: set[int] = set()
_last_call = 0.0
_here = threading.local()


class _Abandoned(Exception):
    pass


def is_in_chore() -> bool:
    return hasattr(_here, "chores")


@contextlib.contextmanager
def serving_caller() -> Iterator[None]:
    """Chores keep out of the way of this block."""
    global _last_call
    thread = threading.get_ident()
    if is_in_chore() or thread in _callers:
        yield
        return
    _callers.add(thread)
    try:
        yield
    finally:
        _last_call = time.monotonic()
        _callers.discard(thread)


def wait_for_turn() -> None:
    """Within a chore, wait for the callers to pause. Elsewhere, return at once."""
    if not is_in_chore():
        return
    while not _here.chores.is_abandoned and threading.main_thread().is_alive():
        if _here.chores.is_urgent or not (_callers or time.monotonic() < _last_call + _PAUSE_SECONDS):
            return
        time.sleep(_PAUSE_SECONDS / 5)
    raise _Abandoned


class Chores:
    """Work that one thread does in order, until an error. If it `is_urgent`, it waits for no pause."""

    def __init__(self, *, is_urgent: bool = False) -> None:
        self.is_urgent, self.is_abandoned, self._has_failed = is_urgent, False, False
        self._waiting: collections.deque[tuple[Chore, Hashable]] = collections.deque()
        self._present_label: Hashable = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, chore: Chore, label: Hashable = None) -> None:
        with self._lock:
            if self._has_failed:
                return
            self._waiting.append((chore, label))
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="safebo-lookahead", daemon=False)
                self._thread.start()

    def _work(self) -> None:
        _here.chores = self
        try:
            while True:
                wait_for_turn()
                with self._lock:
                    if not self._waiting:
                        self._thread = None
                        return
                    chore, self._present_label = self._waiting.popleft()
                with contextlib.nullcontext() if self.is_urgent else _short_turns:
                    chore()
        except Exception:  # The runner will meet the same error, where its caller can see it.
            self._has_failed = True

    def abandon(self) -> None:
        self.is_abandoned = True

    def stop(self, sparing: Hashable) -> bool:
        """Drop the chores that have not begun, wait for one that has, and say whether all went well.

        Chores with the label that is spared are neither dropped nor waited for.
        """
        with self._lock:
            spared = [chore for chore, label in self._waiting if label == sparing]
            self._waiting.clear()
            thread = None if self._present_label == sparing else self._thread
        if thread is not None:
            self.is_urgent = True
            thread.join()
            self.is_urgent = False
        for chore in spared:
            self.add(chore, sparing)
        return not self._has_failed
