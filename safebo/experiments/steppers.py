"""Driving a method from Python, one round at a time, under either protocol."""

import abc
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from safebo.belief import Belief
from safebo.experiments import randomness
from safebo.experiments.run import could_leave
from safebo.experiments.sources import Functions, Sources
from safebo.optimizer import Optimizer, Status
from safebo.tuner import Batch, Tuner, Tuning

Point = Float[np.ndarray, " dims"]
Points = Float[np.ndarray, "points dims"]
Readings = Float[np.ndarray, "points outputs"]

_init, _ask, _tell = jax.jit(Optimizer.init), jax.jit(Optimizer.ask), jax.jit(Optimizer.tell)
_ask_batch, _recommend = jax.jit(Optimizer.ask_batch, static_argnums=3), jax.jit(Optimizer.recommend)
# A box's points are padded to a multiple of this, so that a task's metrics meet few shapes.
_PADDING = 64


class Told(NamedTuple):
    status: Status
    crossed: bool
    changed: bool


class Stepper(abc.ABC):
    """A run of one method, with its state."""

    @abc.abstractmethod
    def ask(self, size: int) -> tuple[Points, Status]: ...

    @abc.abstractmethod
    def tell(self, points: Points, readings: Readings) -> Told:
        """A row of NaN is a trip."""

    @abc.abstractmethod
    def recommend(self) -> Point:
        """NaN if there is no recommendation."""

    def front(self) -> Points:
        """What is recommended if there are several objectives, which only a tuner takes."""
        raise NotImplementedError

    @abc.abstractmethod
    def belief(self) -> Belief:
        """With safeguards on a box, it covers the seeds and the points tried."""

    @abc.abstractmethod
    def safe_size(self) -> int:
        """How many of that belief's points are safe."""

    @abc.abstractmethod
    def could_leave(self) -> bool:
        """Whether the gate allows any point but the seeds."""


class _PapersStepper(Stepper):
    """The steps of `simulate`, with its keys. This protocol learns nothing from a trip."""

    def __init__(
        self, optimizer: Optimizer, seeds: Points, points: Points, readings: Readings, seed: int, rounds: int
    ) -> None:
        self._optimizer, self._keys = optimizer, iter(randomness.algorithm_keys(seed, rounds))
        self._state = _init(optimizer, seeds, *((points, readings) if len(points) else ()))

    def ask(self, size: int) -> tuple[Points, Status]:
        arguments = (self._optimizer, self._state, next(self._keys))
        self._state, proposal = _ask(*arguments) if size == 1 else _ask_batch(*arguments, size)
        return np.asarray(proposal.point).reshape(size, -1), Status(np.max(proposal.status))

    def tell(self, points: Points, readings: Readings) -> Told:
        self._state, report = _tell(self._optimizer, self._state, points, readings)
        return Told(Status(int(report.status)), bool(report.crossed), False)

    def recommend(self) -> Point:
        return np.asarray(_recommend(self._optimizer, self._state).point)

    def belief(self) -> Belief:
        return self._state.belief

    def safe_size(self) -> int:
        return int(np.sum(np.asarray(self._state.belief.safe)))

    def could_leave(self) -> bool:
        return bool(jax.jit(could_leave)(self._state))


class _TunerStepper(Stepper):
    """The steps of a `Study`, through the same `Tuner`."""

    def __init__(
        self, tuning: Tuning, seeds: Points, points: Points, readings: Readings, seed: int, sources: Functions
    ) -> None:
        self._tuner, self._seeds = Tuner(tuning, seeds, seed), seeds
        self._sources = Sources(self._tuner, sources)
        self._tuner.tell(Batch(*each) for each in zip(points[:, None], readings[:, None], strict=True))

    def ask(self, size: int) -> tuple[Points, Status]:
        points: list[Point] = []
        self._sources.consult()
        for _ in range(size):
            point, _, status = self._tuner.ask(pending=points)
            points.append(point)
            if status != Status.OK:
                break
        return np.array(points), status

    def tell(self, points: Points, readings: Readings) -> Told:
        self._tuner.tell([Batch(points, readings)])
        self._sources.inform()
        trials, rows = self._tuner.trials, slice(-len(points), None)
        return Told(Status.OK, bool(trials.crossed[rows].any()), bool(trials.changed[rows].any()))

    def recommend(self) -> Point:
        return self._tuner.recommend().point

    def front(self) -> Points:
        return self._tuner.front()

    def _watched(self) -> Points:
        tuning = self._tuner.tuning
        if tuning.table is not None:
            return tuning.table
        known = np.concatenate([self._seeds, self._tuner.trials.points])
        return tuning.axes.distinct(known) if len(known) else tuning.axes.low[None]

    def belief(self) -> Belief:
        points = self._watched()
        size = -(-len(points) // _PADDING) * _PADDING if self._tuner.tuning.table is None else len(points)
        return jax.device_put(self._tuner.belief(points, size))

    def safe_size(self) -> int:
        return int(self._tuner.safe(self._watched()).sum())

    def could_leave(self) -> bool:
        points = self._tuner.candidates(0)
        return bool((self._tuner.safe(points) & ~self._tuner.knowledge.seeds.among(points)).any())


def start(
    optimizer: Optimizer | Tuning,
    seeds: Points,
    points: Points,
    readings: Readings,
    seed: int,
    rounds: int,
    sources: Functions | None = None,
) -> Stepper:
    """A stepper that has taken the readings from before the first round."""
    if isinstance(optimizer, Optimizer):
        return _PapersStepper(optimizer, seeds, points, readings, seed, rounds)
    return _TunerStepper(optimizer, seeds, points, readings, seed, sources or {})
