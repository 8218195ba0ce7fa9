"""One run on a `Simulator`: a loop in Python around a method's steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from safebo._calls import Outcome, call
from safebo.belief import Belief
from safebo.domains import checked_seeds
from safebo.errors import InputError
from safebo.experiments import randomness, steppers
from safebo.experiments.fronts import FrontScores
from safebo.experiments.run import Judge, Run, metrics_are_due
from safebo.experiments.sources import chosen_sources
from safebo.experiments.steppers import Point, Points
from safebo.optimizer import Optimizer, Status
from safebo.simulator import Simulator
from safebo.tasks import Task
from safebo.tuner import Tuning


class Trial(NamedTuple):
    """One finished call of a simulator."""

    point: Point
    outcome: Outcome


_verdicts = jax.jit(Judge.verdicts)


class _Bench:
    """A simulator with its noise, and the trials that it has run."""

    def __init__(self, task: Task, simulator: Simulator, perform: Callable[[int, Point], Trial]) -> None:
        self._task, self._simulator, self._perform = task, simulator, perform
        self._unknown = np.full(len(task.model.priors), np.nan)
        self.trials: list[Trial] = []
        if np.asarray(simulator.noise_std).shape not in ((), self._unknown.shape):
            raise InputError("The Simulator's noise_std must be one number, or one per output.")

    def read(self, points: Points, unit_noise: np.ndarray) -> tuple[Points, np.ndarray, np.ndarray]:
        """Run trials, and return their points, readings and true values.

        A stored trial keeps its point, even if rounding on another machine has led to a different proposal.
        """
        returned, values = np.zeros_like(unit_noise), np.zeros_like(unit_noise)
        points = points.copy()
        for row, point in enumerate(points):
            trial = self._perform(len(self.trials), point.copy())
            self.trials.append(trial)
            points[row], returned[row] = trial.point, trial.outcome.values or self._unknown
            values[row] = returned[row] if self._simulator.truth is None else self.truth_at(trial.point)
        noise_std = self._simulator.noise_std
        if noise_std is None:
            noise_std = np.asarray(randomness.noise_scale(self._task, jnp.asarray(points)))
        return points, returned + (unit_noise * noise_std).astype(returned.dtype), values

    def truth_at(self, point: Point) -> np.ndarray:
        """The true outputs as of the latest trial, or NaN. It never calls the simulator's `function`."""
        simulator, now = self._simulator, max(len(self.trials) - 1, 0)
        if np.isnan(point).any():
            return self._unknown
        if simulator.truth is not None:
            outcome = call(simulator.truth, simulator.arguments(point, now), len(self._unknown))
            if outcome.values is None:
                raise InputError(
                    f"The Simulator's truth failed at {point.tolist()}: {outcome.trip}. It must give finite "
                    "numbers everywhere; where the machine trips, give a value beyond a limit."
                )
            return np.array(outcome.values)
        there = (trial.outcome.values for trial in reversed(self.trials) if (trial.point == point).all())
        return np.array(next(filter(None, there), self._unknown))

    def truths_at(self, points: Points) -> np.ndarray:
        return np.reshape([self.truth_at(point) for point in points], (-1, len(self._unknown)))

    @property
    def scorable(self) -> Points | None:
        """The points whose true outputs are known, or None for all."""
        if self._simulator.truth is not None:
            return None
        points = [trial.point for trial in self.trials if trial.outcome.values]
        return np.reshape(points, (-1, self._task.domain.dims))


def _safe_among(points: Points, belief: Belief) -> np.ndarray:
    """Which of the belief's points are safe, and among these."""
    return np.asarray(belief.safe) & (np.asarray(belief.points)[:, None] == points[None]).all(axis=2).any(
        axis=1
    )


def _scorable_front(steps: steppers.Stepper, scorable: Points | None) -> Points:
    """Where the truth is known only at the trials, those that are certified stand for the front."""
    if scorable is None:
        return steps.front()
    belief = steps.belief()
    return np.asarray(belief.points)[_safe_among(scorable, belief)]


def _best_among(points: Points, belief: Belief) -> Point:
    """The safe one of `points` with the highest lower bound on the objective, or NaN."""
    candidates, lower = np.asarray(belief.points), np.asarray(belief.objective.lower)
    eligible = _safe_among(points, belief)
    return (
        candidates[np.where(eligible, lower, -np.inf).argmax()] if eligible.any() else np.nan * candidates[0]
    )


def _measure(task: Task, bench: _Bench, belief: Belief) -> dict[str, Any]:
    assert task.metrics is not None
    truth = jnp.asarray([bench.truth_at(point) for point in np.asarray(belief.points)], belief.points.dtype)
    return task.metrics(belief, truth.T)


def run_on_simulator(
    task: Task,
    simulator: Simulator,
    optimizer: Optimizer | Tuning,
    seed: int,
    perform: Callable[[int, Point], Trial],
    *,
    rounds: int,
    batch: int,
    sources: Any = None,
) -> tuple[Run, list[Trial], steppers.Stepper]:
    """The run in NumPy, its trials and its last state. `perform(number, point)` gives a trial.

    `sources` are as for a `Method`.
    """
    if isinstance(optimizer, Tuning) and jnp.zeros(()).dtype != np.float64:
        raise InputError("Safeguards run in float64, as a Study does. Leave dtype out.")
    dtype, dims, outputs = jnp.zeros(()).dtype, task.domain.dims, len(task.model.priors)
    bench = _Bench(task, simulator, perform)
    seeds = np.asarray(checked_seeds(task.domain, simulator.seeds, dtype))
    first_points = np.repeat(seeds, task.seed_readings, axis=0)
    first_noise = np.asarray(randomness.seed_noise(task, seed, len(first_points), dtype))
    first_points, first_readings, _ = bench.read(first_points, first_noise)
    steps = steppers.start(
        optimizer, seeds, first_points, first_readings, seed, rounds, chosen_sources(sources, simulator)
    )
    latest_size = first_safe_size = np.int32(steps.safe_size())

    def recommend(previous: Point) -> Point:
        if len(task.model.objectives) != 1:
            return previous
        scorable = bench.scorable
        point = steps.recommend() if scorable is None else _best_among(scorable, steps.belief())
        return previous if np.isnan(point).any() else point

    def blank(*shape: int) -> Any:
        return np.full((rounds, *shape), np.nan, dtype)

    has_start = len(seeds) and len(task.model.objectives) == 1
    first = best = seeds[0] if has_start else np.full(dims, np.nan)
    if bench.trials:
        first = best = recommend(first)
    first_values = bench.truth_at(first)
    queries, readings, values = blank(batch, dims), blank(batch, outputs), blank(batch, outputs)
    recommendations, recommended_values = blank(dims), blank(outputs)
    crossed, changed = np.zeros((2, rounds), bool)
    safe_size, status = np.zeros(rounds, np.int32), Status.OK
    metrics: dict[str, Any] = {}
    has_front = len(task.model.objectives) > 1
    fronts = FrontScores(task.model, simulator.optimum, rounds, bench.truths_at(seeds)) if has_front else None
    for at, noise in enumerate(np.asarray(randomness.round_noise(task, seed, rounds, batch, dtype))):
        if status == Status.OK:
            points, status = steps.ask(batch)
        if status == Status.OK:
            queries[at], readings[at], values[at] = bench.read(points, noise.reshape(batch, outputs))
            status, crossed[at], changed[at] = steps.tell(queries[at], readings[at])
        is_measured = task.metrics is not None and metrics_are_due(at + 1, rounds)
        if is_measured or (rounds - 1 - at) % simulator.score_every == 0:
            best, latest_size = recommend(best), np.int32(steps.safe_size())
            if fronts is not None:
                fronts.record(at, bench.truths_at(_scorable_front(steps, bench.scorable)))
        recommendations[at], recommended_values[at] = best, bench.truth_at(best)
        safe_size[at] = latest_size
        if is_measured:
            for name, value in _measure(task, bench, steps.belief()).items():
                metrics.setdefault(name, blank())[at] = value

    if np.isnan(first_values).any():  # The seed had not been tried before the first round.
        first_values = bench.truth_at(first)
    judge = Judge(task.model, np.nan if simulator.optimum is None else simulator.optimum)
    verdicts = _verdicts(judge, values, recommended_values, first_values.astype(dtype))
    if fronts is not None:
        verdicts, metrics = verdicts | fronts.verdicts, fronts.metrics | metrics
    tripped = np.isnan(readings).all(axis=-1) & ~np.isnan(queries).any(axis=-1)
    verdicts["violated"] |= tripped & np.isnan(values).any(axis=-1)
    has_left = any(not (trial.point == seeds).all(axis=1).any() for trial in bench.trials)
    recorded: dict[str, Any] = {
        "queries": queries,
        "readings": readings,
        "tripped": tripped,
        "recommendations": recommendations,
        "safe_size": safe_size,
        "crossed": crossed,
        "changed": changed,
        "metrics": metrics,
        "seeds": seeds,
        "first_safe_size": first_safe_size,
        "status": np.int32(status),
        "could_leave": has_left or steps.could_leave(),
    }
    return jax.tree.map(np.asarray, Run(**verdicts, **recorded, picture=None)), bench.trials, steps
