"""Where a simulator's calls run: in this process, in worker processes, or on Dask's workers."""

import contextlib
import os
import queue
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple

import cloudpickle
import jax
import loky

from safebo._calls import Outcome, call, call_packed, exit_with_parent
from safebo.errors import InputError, SafeBOError
from safebo.simulator import Simulator

_packed: "weakref.WeakKeyDictionary[Simulator, bytes]" = weakref.WeakKeyDictionary()


class Callers(NamedTuple):
    """`call(simulator, arguments, outputs)` waits for one call, and `lanes` threads may use it at once."""

    call: Callable[[Simulator, tuple[Any, ...], int], Outcome]
    lanes: int


def call_here(simulator: Simulator, arguments: tuple[Any, ...], outputs: int) -> Outcome:
    return call(simulator.function, arguments, outputs)


def _pack(simulator: Simulator) -> bytes:
    if simulator not in _packed:
        try:
            _packed[simulator] = cloudpickle.dumps(simulator.function)
        except Exception as error:
            raise InputError(
                f"The simulator cannot be sent to another process: {error}. Open files and connections "
                "inside the function, or run the sweep in this process with threads=1."
            ) from error
    return _packed[simulator]


@contextlib.contextmanager
def local_callers(lanes: int, dtype: str) -> Iterator[Callers]:
    """A process for each lane, started on first use. One lane, or a thread-safe simulator, needs none."""
    # The first process to start jax on a GPU takes most of its memory, and on a TPU locks it.
    environment = {
        "JAX_ENABLE_X64": str(dtype == "float64"),
        "JAX_PLATFORMS": "cpu",
        "JAX_PLATFORM_NAME": "cpu",
    }
    # Each has a pool of its own, since a pool loses all of its calls when one of its processes dies.
    pools = [
        loky.ProcessPoolExecutor(1, initializer=exit_with_parent, initargs=(os.getpid(),), env=environment)
        for _ in range(lanes if lanes > 1 else 0)
    ]
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for pool in pools:
        idle.put(pool)

    def call_somewhere(simulator: Simulator, arguments: tuple[Any, ...], outputs: int) -> Outcome:
        if simulator.thread_safe or not pools:
            return call_here(simulator, arguments, outputs)
        pool = idle.get()
        try:
            return pool.submit(call_packed, _pack(simulator), dtype, arguments, outputs).result()
        except BrokenExecutor as error:
            raise SafeBOError(
                f"The simulator's process died at the point {arguments[0].tolist()}. If the simulator can "
                "crash, run it as a subprocess and raise an exception, which counts as a trip."
            ) from error
        finally:
            idle.put(pool)

    try:
        yield Callers(call_somewhere, lanes)
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _call_on_worker(packed: bytes, dtype: str, arguments: tuple[Any, ...], outputs: int) -> Outcome:
    """A Dask worker was started by somebody else and may serve others, so the precision is set per call."""
    with jax.enable_x64(dtype == "float64"):
        return call_packed(packed, dtype, arguments, outputs)


@contextlib.contextmanager
def cluster_callers(client: Any, dtype: str) -> Iterator[Callers]:
    """A lane for each thread of the workers that a Dask client has now."""
    running: set[Any] = set()

    def call_there(simulator: Simulator, arguments: tuple[Any, ...], outputs: int) -> Outcome:
        future = client.submit(_call_on_worker, _pack(simulator), dtype, arguments, outputs, pure=False)
        running.add(future)
        try:
            return future.result()
        finally:
            running.discard(future)

    try:
        yield Callers(call_there, max(1, sum(client.nthreads().values())))
    finally:
        for future in list(running):
            future.cancel()
