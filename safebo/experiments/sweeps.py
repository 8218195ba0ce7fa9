"""Many rules over many seeds."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from safebo._checks import check_count
from safebo.confidence import Width
from safebo.errors import InputError
from safebo.experiments import plan as plans
from safebo.experiments.cluster import run_on_cluster
from safebo.experiments.folder import Folder, refresh_summary
from safebo.experiments.local import run_locally
from safebo.experiments.migration import migrate
from safebo.experiments.progress import Progress, for_standard_error
from safebo.experiments.results import Part, Results, join
from safebo.experiments.simulator_sweep import run_simulators
from safebo.safety import Certificate


def sweep(
    task: plans.TaskChoice,
    rules: plans.Rules | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    options: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    batch: int = 1,
    beta: ArrayLike | Width | str | None = None,
    delta: float = 0.05,
    certificate: Certificate | str = "default",
    dtype: Any = None,
    out: str | os.PathLike[str] | None = None,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    progress: bool | Callable[[int, int], object] | Progress = False,
    pictures: int = 1,
    devices: Sequence[Any] | None = None,
    threads: int | None = None,
    vectorize: bool | None = None,
    chunk: int | None = None,
) -> Results:
    """Run each rule on a task, once for each seed. jax's own settings are left as they were.

    Args:
        task: A name as in `safebo list`, `module:Name`, a table's TOML file, or a `Task`.
        rules: Names, rules, functions or `Method`s: one, a list, or a dict that names them. By default
            vtl-ts, or vtl for a task with targets of its own or no objective.
        seeds: A count n, for seeds 0 to n - 1, or the seeds themselves.
        options: The options of a named task, such as `{"steps": 158}`.
        rounds: By default, the task's.
        batch: Readings in each round.
        beta: A number, a `Width`, or "theory"; by default, the task's.
        delta: The theory width's probability of failure.
        certificate: A certificate, `module:Name`, "lipschitz", or "default".
        dtype: "float64" or "float32". By default float64, unless the devices are TPUs, which lack it.
        out: A folder for the results. Runs that it already holds are not computed again, nor are the
            finished calls of a `Simulator`.
        shard: "i/n" or (i, n): compute only every nth seed, starting with the ith.
        scheduler: The address of a Dask scheduler, or a Dask client.
        progress: True for a bar, or in a log for lines, that name what is being compiled; or a function
            of the numbers of runs done and wanted.
        pictures: How many of the first seeds keep `Run.picture`, which is large.
        devices: jax devices; by default, all local ones.
        threads: How many cores to keep busy; by default, all.
        vectorize: Whether a device runs seeds side by side; by default, unless it is a CPU.
        chunk: The most seeds for one device at a time; by default, sized to its memory.
    """
    _check_layout(scheduler, devices, threads, chunk)
    check_count("pictures", pictures, minimum=0)
    if dtype is None:
        is_on_tpu = scheduler is None and (devices[0].platform if devices else jax.default_backend()) == "tpu"
        dtype = "float32" if is_on_tpu else "float64"
    plan, settings = plans.make_plan(
        task,
        rules,
        options or {},
        rounds=rounds,
        batch=batch,
        beta=beta,
        delta=delta,
        certificate=certificate,
        dtype=dtype,
    )
    every_seed = plans.checked_seeds(seeds, plan)
    ours, pictured = plans.share_of(every_seed, shard), frozenset(every_seed[:pictures])
    problem, folder = plans.describe_problem(plan.task), None
    parts: dict[str, list[Part]] = {rule: [] for rule in plan.methods}
    total = len(ours) * len(parts)
    with contextlib.ExitStack() as stack:
        if isinstance(progress, Progress):
            shown = progress  # A command's, which goes on after the sweep.
        else:
            is_quiet = callable(progress) or not progress
            shown = stack.enter_context(for_standard_error(plan.task_name, quiet=is_quiet))

        def compute(
            plan: plans.Plan, wanted: Mapping[str, Sequence[int]], pictured: Collection[int]
        ) -> Generator[Part | None, None, None]:
            layout: dict[str, Any] = {"vectorize": vectorize, "chunk": chunk}
            if plan.task.has_simulator:
                return run_simulators(
                    plan, wanted, folder, shown, scheduler=scheduler, devices=devices, threads=threads
                )
            if scheduler is not None:
                return run_on_cluster(plan, wanted, pictured, scheduler=scheduler, **layout)
            local = list(devices or jax.local_devices())
            return run_locally(plan, wanted, pictured, shown, devices=local, threads=threads, **layout)

        if out is not None:
            migrate(Path(out), plan, settings, problem, compute)
            folder = Folder(out, settings, problem, {name: plan.digest(name) for name in plan.methods})
            parts = {rule: [join([part], ours) for part in folder.stored(rule)] for rule in plan.methods}
        missing = {
            rule: sorted(set(ours).difference(*(part.seeds.tolist() for part in parts[rule])))
            for rule in parts
        }
        wanted = {rule: seeds for rule, seeds in missing.items() if seeds}
        shown.expect(total - sum(map(len, wanted.values())), total)
        stream = compute(plan, wanted, pictured)
        stack.callback(stream.close)
        if folder is not None:
            stack.callback(folder.flush)  # Also when interrupted.
        for part in stream if wanted else ():
            if part is not None:
                part = dataclasses.replace(part, changes=plan.changes(part.rule))
                parts[part.rule].append(part)
            if folder is not None:
                folder.add(part)
            if part is not None:
                shown.advance(len(part.seeds))
                for listener in shown.listeners:
                    listener(Results(settings, problem, [part]))
                if callable(progress):
                    progress(shown.done, total)
    if folder is not None and total:
        refresh_summary(folder.path)
    results = Results(settings, problem, [part for found in parts.values() for part in found])
    _warn_if_nothing_was_read(results)
    return results


def _warn_if_nothing_was_read(results: Results) -> None:
    """A slip in a simulator's code makes every call a trip, and must not pass for a result."""
    for rule in results.rules:
        causes = results.trips(rule)
        if causes and np.isnan(np.asarray(results[rule].readings)).all():
            message = f"No trial of {rule!r} gave a reading. The first trip: {next(iter(causes.values()))}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _check_layout(
    scheduler: Any, devices: Sequence[Any] | None, threads: int | None, chunk: int | None
) -> None:
    for name, count in (("threads", threads), ("chunk", chunk)):
        if count is not None:
            check_count(name, count)
    if scheduler is not None and (devices is not None or threads is not None):
        raise InputError(
            "With a scheduler, each worker has its own devices and threads. Leave those out here."
        )
    if devices is not None and not (
        isinstance(devices, Sequence) and devices and all(isinstance(each, jax.Device) for each in devices)
    ):
        raise InputError(f"devices must be a list such as jax.devices('cpu'), but is {devices!r:.60}.")
