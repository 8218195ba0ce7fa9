"""Computing a sweep in this process, on every core or every local accelerator."""

import os
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

from safebo._memory import host_bytes
from safebo.experiments.plan import Plan
from safebo.experiments.program import USABLE_SHARE, Program, make_room_for_code
from safebo.experiments.results import Part
from safebo.optimizer import Optimizer

HEARTBEAT_SECONDS = 0.5
_LARGE_BYTES = 2**20


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build_optimizers(plan: Plan, rules: Collection[str]) -> dict[str, Optimizer]:
    """Each rule's optimizer, with one copy among them of each large array: the prior's factor, above all."""
    large: list[jax.Array] = []

    def shared(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or leaf.nbytes < _LARGE_BYTES:
            return leaf
        for other in large:
            if other.dtype == leaf.dtype and np.array_equal(other, leaf):
                return other
        large.append(leaf)
        return leaf

    return {rule: jax.tree.map(shared, plan.optimizer(rule)) for rule in rules}


def run_locally(
    plan: Plan,
    wanted: Mapping[str, Sequence[int]],
    pictured: Collection[int],
    *,
    devices: Sequence[Any],
    threads: int | None,
    vectorize: bool | None,
    chunk: int | None,
) -> Generator[Part | None, None, None]:
    """The wanted runs as they finish, and None now and then while none does.

    jax releases the interpreter's lock while it compiles and while it runs, so threads keep all cores busy
    even where jax has a single CPU device. All rules start compiling first, which brings faults out early.
    """
    threads = threads or usable_cores()
    lanes = max(1, threads // len(devices)) if devices[0].platform == "cpu" else 1
    make_room_for_code()
    optimizers = build_optimizers(plan, wanted)
    pool = ThreadPoolExecutor(threads, "safebo")
    try:
        compiling: dict[Future[Any], str] = {
            pool.submit(
                Program,
                plan,
                rule,
                optimizers[rule],
                devices,
                seeds=len(seeds),
                vectorize=vectorize,
                chunk=chunk,
            ): rule
            for rule, seeds in wanted.items()
        }
        ready: list[tuple[Program, Sequence[int]]] = []
        running: dict[Future[Any], int] = {}
        while compiling or ready or running:
            while ready and len(running) < lanes:
                program, seeds = ready[-1]
                if running and sum(running.values()) + program.working_bytes > USABLE_SHARE * host_bytes():
                    break
                running[pool.submit(program, seeds, pictured)] = program.working_bytes
                ready.pop()
            done, _ = wait([*compiling, *running], HEARTBEAT_SECONDS, FIRST_COMPLETED)
            if not done:
                yield None
            for future in done:
                if future in running:
                    del running[future]
                    yield future.result()
                else:
                    program, seeds = future.result(), wanted[compiling.pop(future)]
                    starts = reversed(range(0, len(seeds), program.size))
                    ready[:0] = [(program, seeds[start : start + program.size]) for start in starts]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
