"""Computing a sweep in this process, on every core or every local accelerator."""

import collections
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from safebo._devices import usable_cores
from safebo._memory import host_bytes
from safebo.experiments.plan import Plan
from safebo.experiments.program import USABLE_SHARE, Program
from safebo.experiments.progress import Progress
from safebo.experiments.results import Part
from safebo.experiments.world_runs import WorldRuns
from safebo.gp.factor import sharing_factors
from safebo.optimizer import Optimizer
from safebo.tuner import Tuning

HEARTBEAT_SECONDS = 0.5

_Chunk = tuple[Program | WorldRuns, Sequence[int]]


def build_optimizers(plan: Plan, rules: Collection[str], progress: Progress) -> dict[str, Optimizer | Tuning]:
    """Each rule's optimizer. A prior is factored once for all of them."""
    with progress.doing("preparing", "the priors"), sharing_factors():
        return {rule: plan.optimizer(rule) for rule in rules}


def build_program(
    plan: Plan, rule: str, optimizer: Optimizer | Tuning, devices: Sequence[Any], **layout: Any
) -> Program | WorldRuns:
    if isinstance(optimizer, Tuning):
        return WorldRuns(plan, rule, optimizer)
    return Program(plan, rule, optimizer, devices, **layout)


def run_locally(
    plan: Plan,
    wanted: Mapping[str, Sequence[int]],
    pictured: Collection[int],
    progress: Progress,
    *,
    devices: Sequence[Any],
    threads: int | None,
    vectorize: bool | None,
    chunk: int | None,
) -> Generator[Part | None, None, None]:
    """The wanted runs as they finish, and None now and then while none does.

    jax releases the interpreter's lock while it compiles and while it runs, so threads keep all cores busy
    even where jax has a single CPU device. Each rule is compiled and runs its first chunk before any other
    chunk starts. That brings faults out early, and lets figures be drawn while the rest runs.
    """
    threads = threads or usable_cores()
    lanes = max(1, threads // len(devices)) if devices[0].platform == "cpu" else 1
    optimizers = build_optimizers(plan, wanted, progress)

    def compile_rule(rule: str) -> list[_Chunk]:
        seeds = wanted[rule]
        with progress.doing("compiling", rule):
            program = build_program(
                plan, rule, optimizers[rule], devices, seeds=len(seeds), vectorize=vectorize, chunk=chunk
            )
        return [
            (program, seeds[start : start + program.size]) for start in range(0, len(seeds), program.size)
        ]

    def run(program: Program | WorldRuns, seeds: Sequence[int]) -> Part:
        with progress.doing("running", program.rule):
            return program(seeds, pictured)

    def fits(program: Program | WorldRuns) -> bool:
        needed = sum(running.values()) + program.working_bytes
        return not running or (len(running) < lanes and needed <= USABLE_SHARE * host_bytes())

    uncompiled = collections.deque(wanted)
    first_chunks, later_chunks = collections.deque[_Chunk](), collections.deque[_Chunk]()
    compiling: set[Future[Any]] = set()
    running: dict[Future[Any], int] = {}
    pool = ThreadPoolExecutor(threads, "safebo")
    try:
        while uncompiled or compiling or first_chunks or later_chunks or running:
            while len(compiling) + len(running) < threads:
                chunks = first_chunks if first_chunks or uncompiled else later_chunks
                if chunks and fits(chunks[0][0]):
                    program, seeds = chunks.popleft()
                    running[pool.submit(run, program, seeds)] = program.working_bytes
                elif uncompiled:
                    compiling.add(pool.submit(compile_rule, uncompiled.popleft()))
                else:
                    break
            done, _ = wait([*compiling, *running], HEARTBEAT_SECONDS, FIRST_COMPLETED)
            if not done:
                yield None
            for future in done:
                if future in running:
                    del running[future]
                    yield future.result()
                else:
                    compiling.remove(future)
                    first, *later = future.result()
                    first_chunks.append(first)
                    later_chunks.extend(later)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
