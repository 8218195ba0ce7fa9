"""One call of a user's simulator. Worker processes import this module, so it must not import jax."""

import functools
import os
import pickle
import re
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from safebo.errors import InputError, SafeBOError

_WATCH_SECONDS = 0.01
# As jax, torch, CuPy and CUDA say it. Their errors have no base class in common.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|out.?of.?memory", re.IGNORECASE)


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
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(cause):
            raise SafeBOError(
                f"The simulator ran out of memory at the point {np.asarray(arguments[0]).tolist()} "
                f"({cause:.200}). Resume with fewer threads or more memory. If the setting is to blame, "
                "catch the error and return NaN, which counts as a trip."
            ) from error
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
def _unpack(packed: bytes, dtype: str) -> Callable[..., Any]:
    """Its jax arrays take the precision that is set meanwhile, so each `dtype` needs its own copy."""
    try:
        return pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker cannot load the simulator: {error}. Put your module on every worker's PYTHONPATH."
        ) from error


def call_packed(packed: bytes, dtype: str, arguments: tuple[Any, ...], outputs: int) -> Outcome:
    return call(_unpack(packed, dtype), arguments, outputs)


def exit_with_parent(parent: int) -> None:
    """End this worker when the sweep is killed, which would otherwise leave it waiting for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
