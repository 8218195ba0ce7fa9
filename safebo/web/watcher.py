"""Reading a study on behalf of those who watch it, without holding up the rig.

A status or a map can take far longer than an ask. A second thread would still compete with the ask for the
interpreter, so they are worked out in a process of lower priority, which follows the same file.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any

from safebo.errors import StorageError
from safebo.study import Study
from safebo.web.views import Views

_worker = threading.local()


def _exit_when_closed(lifeline: Connection) -> None:
    wait([lifeline])
    os._exit(0)


def _start_process(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle.
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)


class _SeparateProcess(ProcessPoolExecutor):
    """It ends as soon as the server closes a pipe or dies, even in the middle of a long answer."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would copy jax's locks without its threads.
        theirs, self._lifeline = context.Pipe(duplex=False)
        super().__init__(1, context, _start_process, (theirs,))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._lifeline.close()
        super().shutdown(wait, cancel_futures=cancel_futures)


def _answer(open_study: Callable[[], Study], question: str, arguments: dict[str, Any]) -> str:
    if not hasattr(_worker, "views"):
        _worker.views = Views(open_study())
    views: Views = _worker.views
    if question == "export":
        return str(views.service.export_text().value)
    if question in ("overview", "slice"):
        content = getattr(views, question)(**arguments)
    else:
        content = getattr(views.service, question)(**arguments).json()
    return json.dumps(content, allow_nan=False) + "\n"


class Watcher:
    """Puts questions to one worker, which starts with the first of them. `open_study` must pickle."""

    def __init__(
        self, open_study: Callable[[], Study], new_worker: Callable[[], Executor] = _SeparateProcess
    ) -> None:
        self._open_study, self._new_worker = open_study, new_worker
        self._worker: Executor | None = None

    async def answer(self, question: str, **arguments: Any) -> str:
        """The text of the reply to a reading method of the service, or of `Views`."""
        for _ in range(2):
            worker = self._worker = self._worker or self._new_worker()
            try:
                return await asyncio.wrap_future(
                    worker.submit(_answer, self._open_study, question, arguments)
                )
            except BrokenExecutor:  # It was killed, perhaps for want of memory.
                if self._worker is worker:
                    self._worker = None
        raise StorageError("The process that reads the study keeps ending. Check the computer's free memory.")

    def close(self) -> None:
        if self._worker is not None:
            self._worker.shutdown(cancel_futures=True)
