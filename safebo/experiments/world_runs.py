"""Runs of a real machine's protocol on a task that is written in jax. They are loops in Python."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from safebo._calls import call
from safebo._pytrees import full_precision, jitted
from safebo.domains import Finite, checked_seeds
from safebo.experiments import randomness
from safebo.experiments.driver import Truth, draw, picture
from safebo.experiments.fronts import safe_hypervolume
from safebo.experiments.plan import Plan
from safebo.experiments.program import describe_environment
from safebo.experiments.results import Part, join
from safebo.experiments.simulator_run import Trial, run_on_simulator
from safebo.simulator import Simulator
from safebo.tasks import Task
from safebo.tuner import Tuning


@full_precision
def _outputs_at(task: Task, seed: ArrayLike, point: Array) -> Array:
    return randomness.world_of(task, seed).outputs_at(point[None], len(task.model.priors))[0]


def _drawn(task: Task, seed: ArrayLike) -> tuple[Array, Array, Array | None, Array]:
    """A world's seeds and optimum, its table if it has one, and the key for its picture."""
    draws = draw(task, task.domain, seed, 1, 1)
    truth = Truth.of(task, draws)
    return (
        checked_seeds(task.domain, truth.world.seeds, float),
        jnp.asarray(truth.judge.optimum),
        truth.table,
        draws.picture_key,
    )


class WorldRuns:
    """What a `Program` is for the papers' protocol: runs of one method, here one seed at a time."""

    size, working_bytes = 1, 0

    def __init__(self, plan: Plan, rule: str, tuning: Tuning) -> None:
        self._plan, self.rule, self._tuning = plan, rule, tuning

    def __call__(self, seeds: Sequence[int], pictured: Collection[int]) -> Part:
        with self._plan.working_on(self.rule):
            return join([self._run(seed, seed in pictured) for seed in seeds])

    def _run(self, seed: int, is_pictured: bool) -> Part:
        plan, task, number = self._plan, self._plan.task, np.uint32(seed)
        seeds, optimum, table, key = jitted(_drawn, task, number)()
        if table is not None and len(task.model.objectives) > 1:
            optimum = safe_hypervolume(task.model, np.asarray(table))
        rows = {}
        if isinstance(task.domain, Finite):
            rows = dict(
                zip(map(tuple, np.asarray(task.domain.points).tolist()), np.asarray(table), strict=True)
            )

        @functools.cache
        def outputs_at(point: tuple[float, ...]) -> Any:
            return rows[point] if rows else np.asarray(jitted(_outputs_at, task, number, np.array(point))())

        def truth(point: np.ndarray) -> Any:
            return outputs_at(tuple(point.tolist()))

        def perform(_: int, point: np.ndarray) -> Trial:
            values = truth(point)  # A fault in a task's own code is an error, and not a trip.
            return Trial(point, call(lambda: values, (), len(values)))

        simulator = Simulator(
            truth, np.asarray(seeds), float(optimum) if np.isfinite(optimum) else None, truth=truth
        )
        run, _, steps = run_on_simulator(
            task,
            simulator,
            self._tuning,
            seed,
            perform,
            rounds=plan.rounds,
            batch=plan.batch,
            sources=plan.methods[self.rule].sources,
        )
        drawn = picture(task, table, steps.belief(), key) if is_pictured and table is not None else None
        pictures = {} if drawn is None else {seed: jax.tree.map(np.asarray, drawn)}
        runs = jax.tree.map(lambda array: array[None], run)
        return Part(
            self.rule,
            np.array([seed]),
            runs,
            pictures,
            describe_environment(jax.local_devices(backend="cpu")[:1]),
        )
