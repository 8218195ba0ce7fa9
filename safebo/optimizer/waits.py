"""Telling a person at a terminal or in a notebook what a slow call is busy with. Logs get nothing."""

import contextlib
import threading
import time
from collections.abc import Iterator

from safebo._terminal import is_watched

_PATIENCE_SECONDS, _TICK_SECONDS = 2.0, 0.25

# Whoever typed a command has waited since it began, so its waits count from this `time.monotonic`.
command_began: float | None = None
_here = threading.local()


class _Wait:
    def __init__(self, activity: str) -> None:
        self.activity = self.usual_activity = activity

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        is_over = threading.Event()
        clock = threading.Thread(target=self._show, args=[is_over], name="safebo-wait", daemon=True)
        try:
            clock.start()
            yield
        finally:
            is_over.set()
            if clock.is_alive():
                clock.join()

    def _show(self, is_over: threading.Event) -> None:
        began = time.monotonic() if command_began is None else command_began
        if is_over.wait(max(began + _PATIENCE_SECONDS - time.monotonic(), _TICK_SECONDS)):
            return
        from tqdm import tqdm

        with contextlib.suppress(OSError), tqdm(bar_format="{desc}", leave=False) as line:
            while not is_over.is_set():
                line.set_description_str(f"safebo: {self.activity}, {time.monotonic() - began:.0f} s")
                is_over.wait(_TICK_SECONDS)


@contextlib.contextmanager
def explained_wait(activity: str = "compiling", *, is_shown: bool = True) -> Iterator[None]:
    """If this block takes long, keep a line on standard error until it ends. The outermost block decides.

    Short of taking trials, which the line counts, nothing but compiling keeps a runner busy for seconds.
    """
    if hasattr(_here, "wait"):
        yield
        return
    _here.wait = wait = _Wait(activity)
    try:
        with wait.shown() if is_shown and is_watched() else contextlib.nullcontext():
            yield
    finally:
        del _here.wait


def count_trials(taken: int, total: int) -> None:
    """Note how far the model has come through a list of trials."""
    if wait := getattr(_here, "wait", None):
        wait.activity = (
            f"modelling trial {taken + 1:,} of {total:,}" if taken < total else wait.usual_activity
        )
