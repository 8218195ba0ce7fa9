"""Computing a sweep on a `Simulator`.

Each run is a thread of this process, so a method is compiled once and every finished call is stored from
here. Only the simulator's calls travel, to worker processes or to Dask.
"""

import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np

from safebo._devices import usable_cores
from safebo.errors import SafeBOError
from safebo.experiments import cluster
from safebo.experiments.callers import Callers, cluster_callers, local_callers
from safebo.experiments.folder import Folder
from safebo.experiments.local import HEARTBEAT_SECONDS, build_optimizers
from safebo.experiments.plan import Plan
from safebo.experiments.program import describe_environment
from safebo.experiments.progress import Progress
from safebo.experiments.results import Part
from safebo.experiments.simulator_run import Trial, run_on_simulator
from safebo.experiments.steppers import Point


class _Stopped(SafeBOError):
    """Ends a run between two trials, because the sweep is over."""


def run_simulators(
    plan: Plan,
    wanted: Mapping[str, Sequence[int]],
    folder: Folder | None,
    progress: Progress,
    *,
    scheduler: Any,
    devices: Sequence[Any] | None,
    threads: int | None,
) -> Generator[Part | None, None, None]:
    """The wanted runs as they finish, and None now and then while none does."""
    device = (devices or jax.local_devices())[0]
    if scheduler is None:
        lanes = min(threads or usable_cores(), sum(map(len, wanted.values())))
        with local_callers(lanes, plan.dtype) as callers:
            yield from _run_all(plan, wanted, folder, progress, callers, device)
        return
    with cluster.connected(scheduler) as client, cluster.explained_losses():
        while not client.nthreads():
            yield from cluster.pause()
        with cluster_callers(client, plan.dtype) as callers:
            yield from _run_all(plan, wanted, folder, progress, callers, device)


def _run_all(
    plan: Plan,
    wanted: Mapping[str, Sequence[int]],
    folder: Folder | None,
    progress: Progress,
    callers: Callers,
    device: Any,
) -> Generator[Part | None, None, None]:
    optimizers, environment = build_optimizers(plan, wanted, progress), describe_environment([device])
    stop = threading.Event()
    lost_calls: list[Exception] = []

    def run_one(rule: str, seed: int) -> Part:
        stored = {} if folder is None else folder.stored_trials(rule, seed)

        def perform(number: int, point: Point) -> Trial:
            if stop.is_set():
                raise _Stopped
            if number in stored:
                return stored[number]
            try:
                outcome = callers.call(
                    simulator, simulator.arguments(point, number), len(plan.task.model.priors)
                )
            except Exception as error:
                lost_calls.append(error)  # Kept as it is, since the rule is not to blame for it.
                raise _Stopped from error
            if folder is not None:
                folder.add_trial(rule, seed, number, Trial(point, outcome), environment)
            return Trial(point, outcome)

        with plan.working_on(rule), jax.default_device(device), progress.doing("running", rule):
            simulator = plan.task.simulator(seed)
            run, trials, _ = run_on_simulator(
                plan.task,
                simulator,
                optimizers[rule],
                seed,
                perform,
                rounds=plan.rounds,
                batch=plan.batch,
                sources=plan.methods[rule].sources,
            )
        causes = [trial.outcome.trip for trial in trials if trial.outcome.trip]
        runs = jax.tree.map(lambda array: array[None], run)
        return Part(rule, np.array([seed]), runs, {}, environment, trips={seed: causes[0]} if causes else {})

    pool = ThreadPoolExecutor(callers.lanes, "safebo")
    failures: list[BaseException] = []
    try:
        # Seed by seed, so that every method's faults show early, and a stopped sweep has paired runs.
        jobs = sorted(((rule, seed) for rule in wanted for seed in wanted[rule]), key=lambda job: job[1])
        running = {pool.submit(run_one, *job) for job in jobs}
        # After a failure the other lanes finish the call that they are in, which would otherwise be lost.
        while running:
            done, running = wait(running, HEARTBEAT_SECONDS, FIRST_COMPLETED)
            yield None
            for future in done:
                if (error := future.exception()) is None:
                    yield future.result()
                else:
                    failures.append(error)
                    stop.set()
                    running = {each for each in running if not each.cancel()}
        if failures:
            raise [*lost_calls, *failures][0]
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
