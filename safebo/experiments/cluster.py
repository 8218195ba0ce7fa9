"""Computing a sweep on the workers of a Dask scheduler.

A job is a few seeds of one rule, and depends on nothing else, so Dask simply repeats those of a worker that
dies. Results come back to the caller, which alone writes them: workers need no shared disk.
"""

import contextlib
import functools
import pickle
import threading
import time
import uuid
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle
import jax

from safebo._version import __version__
from safebo.errors import InputError, SafeBOError
from safebo.experiments.local import HEARTBEAT_SECONDS, build_program
from safebo.experiments.plan import Plan, blamed_on
from safebo.experiments.program import MOST_SEEDS_PER_DEVICE, Program
from safebo.experiments.results import Part, join
from safebo.experiments.world_runs import WorldRuns

_CONNECT_SECONDS = 10
_JOBS_PER_THREAD = 8
_compiling = threading.Lock()


@functools.lru_cache(maxsize=4)
def _program(
    packed: bytes, rule: str, seeds: int, vectorize: bool | None, chunk: int | None
) -> Program | WorldRuns:
    try:
        with jax.enable_x64(True):
            plan: Plan = pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker cannot load the task or a rule: {error}. Put your module on every worker's PYTHONPATH."
        ) from error
    optimizer = plan.optimizer(rule)
    return build_program(
        plan, rule, optimizer, jax.local_devices(), seeds=seeds, vectorize=vectorize, chunk=chunk
    )


def _work(
    version: str, packed: bytes, rule: str, seeds: Sequence[int], pictured: Collection[int], *layout: Any
) -> Part:
    if version != __version__:
        raise InputError(f"A worker has safebo {__version__}, not {version}. Install one version everywhere.")
    with _compiling:  # The worker's other threads wait, and then share the program.
        program = _program(packed, rule, *layout)
    starts = range(0, len(seeds), program.size)
    return join([program(seeds[start : start + program.size], pictured) for start in starts])


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "A scheduler needs Dask. In safebo's checkout, run: pip install '.[cluster]'"
        ) from error
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler}. Give the address that `dask scheduler` prints."
        ) from error
    with contextlib.closing(client):
        yield client


@contextlib.contextmanager
def explained_losses() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise SafeBOError(
            "A run killed every worker that tried it. See the workers' logs, and give them more memory."
        ) from error
    except (CancelledError, OSError) as error:
        raise SafeBOError("The Dask scheduler was lost. Start it and the sweep again, to resume.") from error


def _devices_here() -> tuple[str, int]:
    return jax.default_backend(), jax.local_device_count()


def run_on_cluster(
    plan: Plan,
    wanted: Mapping[str, Sequence[int]],
    pictured: Collection[int],
    *,
    scheduler: Any,
    vectorize: bool | None,
    chunk: int | None,
) -> Generator[Part | None, None, None]:
    """The wanted runs as they finish, and None now and then while none does, or while there is no worker."""
    with connected(scheduler) as client, explained_losses():
        from distributed import as_completed

        with blamed_on("Sending the task and the rules to the workers"):
            packed = cloudpickle.dumps(plan)
        futures = [client.submit(_devices_here, pure=False)]
        try:
            while not futures[0].done():
                yield from pause()
            platform, devices = futures[0].result()
            threads = max(1, sum(client.nthreads().values()))
            # A job and not scattered data, so that it outlives the worker that holds it.
            futures.append(shared := client.submit(bytes, packed, key=f"safebo-plan-{uuid.uuid4().hex}"))
            jobs = as_completed(loop=client.loop)
            for position, (rule, seeds) in enumerate(wanted.items()):
                is_wide = platform != "cpu" if vectorize is None else vectorize
                each = len(seeds) // (threads * devices * (1 if is_wide else _JOBS_PER_THREAD))
                size = devices * (chunk or max(1, min(each, MOST_SEEDS_PER_DEVICE)))
                for start in range(0, len(seeds), size):
                    arguments = (shared, rule, seeds[start : start + size], pictured, size, vectorize, chunk)
                    futures.append(
                        client.submit(_work, __version__, *arguments, pure=False, priority=-position)
                    )
                    jobs.add(futures[-1])
            while not jobs.is_empty():
                for job in jobs.next_batch(block=False):
                    yield job.result()
                yield from pause()
        finally:
            for future in futures:
                future.release()  # The scheduler drops what nobody wants, also for a caller's own client.


def pause() -> Iterator[None]:
    yield None
    time.sleep(HEARTBEAT_SECONDS / 10)
