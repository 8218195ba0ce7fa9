"""One call of a user's simulator. Worker processes import this module, so it must not import jax."""

import functools
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from safebo.errors import InputError

_WATCH_SECONDS = 0.01


class Outcome(NamedTuple):
    """What a call gave: a number for each output, or else the reason why the trial tripped."""

    values: list[float] | None
    trip: str | None = None


def call(function: Callable[..., Any], arguments: tuple[Any, ...], outputs: int) -> Outcome:
    try:
        returned = function(*arguments)
    except (Exception, SystemExit) as error:  # Some solvers give up by calling sys.exit.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        return Outcome(None, f"{cause:.200} ({Path(frame.filename).name}, line {frame.lineno})")
    try:
        values = np.asarray(returned, float).reshape(-1)
    except (TypeError, ValueError):
        values = np.zeros(0)
    # A single NaN stands for every output, as in `return math.nan`.
    if len(values) in (1, outputs) and not np.isfinite(values).all():
        return Outcome(None, f"it returned {returned!r:.60}")
    if len(values) != outputs:
        raise InputError(
            f"The simulator must return {outputs} numbers, one per prior, but returned {returned!r:.60}."
        )
    return Outcome(values.tolist())


@functools.lru_cache(maxsize=8)  # A simulator that sets itself up on its first call then does so only once.
def _unpack(packed: bytes) -> Callable[..., Any]:
    try:
        return pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker cannot load the simulator: {error}. Put your module on every worker's PYTHONPATH."
        ) from error


def call_packed(packed: bytes, arguments: tuple[Any, ...], outputs: int) -> Outcome:
    return call(_unpack(packed), arguments, outputs)


def exit_with_parent(parent: int) -> None:
    """End this worker when the sweep is killed, which would otherwise leave it waiting for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
