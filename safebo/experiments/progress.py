"""Showing how far a sweep has come, and what it is busy with while no run finishes."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from tqdm import tqdm

from safebo._terminal import is_watched

if TYPE_CHECKING:
    from safebo.experiments.results import Results

# A log gets a line once it has been silent for this long: the first if there is news, and else the second.
PATIENCE_SECONDS, _REMINDER_SECONDS = 2.0, 30.0
_TICK_SECONDS = 0.25


class Progress:
    """Counts runs and notes what each thread is doing. A display, if it has one, is refreshed by a clock.

    Attributes:
        listeners: Each is given the runs as they finish, a few at a time.
    """

    def __init__(self, title: str = "", display: "Display | None" = None) -> None:
        self.title, self.done, self.total = title, 0, 0
        self.listeners: list[Callable[[Results], object]] = []
        self._display, self._activities = display, list[tuple[str, str]]()
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._clock = threading.Thread(target=self._tick, name="safebo-progress", daemon=True)

    def __enter__(self) -> Self:
        if self._display is not None:
            self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._stopped.set()
            self._clock.join()
            self._display.close()

    def _tick(self) -> None:
        while not self._stopped.wait(_TICK_SECONDS):
            self._show()

    def _show(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # A closed pipe must not end the sweep.
            if self._display is not None:
                self._display.show(self)

    def expect(self, done: int, total: int) -> None:
        with self._lock:
            self.done, self.total = done, total

    def advance(self, runs: int) -> None:
        with self._lock:
            self.done += runs
            self._show()

    @contextlib.contextmanager
    def doing(self, verb: str, subject: str) -> Iterator[None]:
        """Note an activity, such as ("compiling", "vtl"), for as long as the block lasts."""
        with self._lock:
            self._activities.append((verb, subject))
        try:
            yield
        finally:
            with self._lock:
                self._activities.remove((verb, subject))

    @property
    def activities(self) -> str:
        """Such as "compiling itl, vtl; running ise"."""
        subjects: dict[str, list[str]] = {}
        with self._lock:
            for verb, subject in sorted(set(self._activities)):
                subjects.setdefault(verb, []).append(subject)
        return "; ".join(f"{verb} {', '.join(each)}" for verb, each in subjects.items())


class Bar:
    """For a terminal or a notebook."""

    def __init__(self) -> None:
        self._bar: Any = None

    def show(self, progress: Progress) -> None:
        if self._bar is None or self._bar.total != progress.total:
            self.close()  # Runs that were stored already must not count towards the rate.
            self._bar = tqdm(
                desc=progress.title,
                total=progress.total,
                initial=progress.done,
                unit="run",
                leave=False,
                miniters=0,
                smoothing=0,
            )
        self._bar.set_postfix_str(progress.activities, refresh=False)
        self._bar.update(progress.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Lines:
    """For a log file: a line at each tenth of the runs, and whenever a wait needs explaining."""

    def __init__(self) -> None:
        self._started = self._written = time.monotonic()
        self._tenths, self._activities = 0, ""

    def show(self, progress: Progress) -> None:
        now, activities = time.monotonic(), progress.activities
        tenths = 10 * progress.done // max(progress.total, 1)
        patience = _REMINDER_SECONDS if activities == self._activities else PATIENCE_SECONDS
        count = f"{progress.done}/{progress.total} runs"
        if tenths > self._tenths:
            line = count
        elif now - self._written >= patience:
            elapsed = f"{now - self._started:.0f} s"
            line = ", ".join(filter(None, (count if progress.total else "", elapsed, activities)))
            self._activities = activities
        else:
            return
        self._tenths, self._written = tenths, now
        print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


Display = Bar | Lines


def for_standard_error(title: str, *, quiet: bool = False) -> Progress:
    """A bar on a terminal or in a notebook, and lines elsewhere."""
    return Progress(title, None if quiet else Bar() if is_watched() else Lines())
