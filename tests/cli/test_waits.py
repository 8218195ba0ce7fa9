"""What a slow command says while a person waits for it."""

import io
import sys
import threading
import time

from safebo.cli import _waits
from safebo.cli._shared import Process


def late_command(monkeypatch, *, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_waits, "_PATIENCE_SECONDS", 500)
    monkeypatch.setattr(Process, "began", time.monotonic() - 500)
    return stream


def clocks():
    return [thread for thread in threading.enumerate() if thread.name == "safebo-wait"]


def test_a_commands_wait_counts_from_when_it_began_and_is_wiped(monkeypatch):
    stream, deadline = late_command(monkeypatch, is_terminal=True), time.monotonic() + 20
    with _waits.explained_wait("drawing"):
        assert clocks()
        while "safebo: drawing, 5" not in stream.getvalue():
            assert time.monotonic() < deadline, "the line was never shown"
            time.sleep(0.01)
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip()
    assert not clocks()


def test_a_log_gets_nothing(monkeypatch):
    stream = late_command(monkeypatch, is_terminal=False)
    with _waits.explained_wait("drawing"):
        assert not clocks()
    assert not stream.getvalue()
