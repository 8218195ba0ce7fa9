"""Telling a person at a terminal that a slow command is still at work. Logs get nothing."""

import contextlib
import threading
import time
from collections.abc import Iterator

from safebo._terminal import is_watched
from safebo.cli._shared import Process

_PATIENCE_SECONDS, _TICK_SECONDS = 2.0, 0.25
_NAME = "safebo-wait"


@contextlib.contextmanager
def explained_wait(activity: str) -> Iterator[None]:
    """Once the command has taken long, keep a line on standard error until the outermost block ends."""
    if not is_watched() or any(each.name == _NAME for each in threading.enumerate()):
        yield
        return
    is_over = threading.Event()
    clock = threading.Thread(target=_show, args=[activity, is_over], name=_NAME, daemon=True)
    clock.start()
    try:
        yield
    finally:
        is_over.set()
        clock.join()


def _show(activity: str, is_over: threading.Event) -> None:
    if is_over.wait(max(Process.began + _PATIENCE_SECONDS - time.monotonic(), _TICK_SECONDS)):
        return
    from tqdm import tqdm

    with contextlib.suppress(OSError), tqdm(bar_format="{desc}", leave=False) as line:
        while not is_over.is_set():
            line.set_description_str(f"safebo: {activity}, {time.monotonic() - Process.began:.0f} s")
            is_over.wait(_TICK_SECONDS)
