"""Changing a setting of the whole process for a moment, where its owner offers no way to do so by thread."""

import threading
from collections.abc import Callable
from typing import Any


class Override:
    """A context manager. The first block to begin changes the setting, and the last to end restores it."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
        self._read, self._write, self._value = read, write, value
        self._lock, self._blocks, self._usual = threading.RLock(), 0, None

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                self._usual = self._read()
                self._write(self._value)
            self._blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._write(self._usual)
