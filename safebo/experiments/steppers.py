"""Driving an optimizer from Python, one round at a time, under either protocol."""

import abc
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from safebo.belief import Belief
from safebo.errors import InputError
from safebo.experiments import randomness
from safebo.experiments.run import could_leave, watched_belief
from safebo.optimizer import Optimizer, Runner, State, Status
from safebo.optimizer.programs import Compiled

Point = Float[np.ndarray, " dims"]
Points = Float[np.ndarray, "points dims"]
Readings = Float[np.ndarray, "points outputs"]

_init, _ask, _tell = jax.jit(Optimizer.init), jax.jit(Optimizer.ask), jax.jit(Optimizer.tell)
_ask_batch, _recommend = jax.jit(Optimizer.ask_batch, static_argnums=3), jax.jit(Optimizer.recommend)
_watched_belief, _could_leave = Compiled(watched_belief), Compiled(could_leave)


class Told(NamedTuple):
    status: Status
    crossed: bool
    changed: bool


class Stepper(abc.ABC):
    """An optimizer with its state."""

    @abc.abstractmethod
    def ask(self, size: int) -> tuple[Points, Status]: ...

    @abc.abstractmethod
    def tell(self, points: Points, readings: Readings) -> Told:
        """A row of NaN is a trip."""

    @abc.abstractmethod
    def recommend(self) -> Point:
        """NaN if there is no recommendation."""

    @abc.abstractmethod
    def _present(self) -> tuple[Optimizer, State]: ...

    def belief(self) -> Belief:
        return _watched_belief(*self._present())

    def could_leave(self) -> bool:
        return bool(_could_leave(*self._present()))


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

    def _present(self) -> tuple[Optimizer, State]:
        return self._optimizer, self._state


class _StudyStepper(Stepper):
    """The steps of a `Study`, through the same `Runner`."""

    def __init__(
        self, optimizer: Optimizer, seeds: Points, points: Points, readings: Readings, seed: int
    ) -> None:
        if seeds.dtype != np.float64:
            raise InputError("On a Simulator, safeguards run in float64 as a Study does. Leave dtype out.")
        self._runner = Runner(optimizer, seeds, seed)
        self._whereabouts: list[Point] = []
        for point, reading in zip(points, readings, strict=True):
            self.tell(point[None], reading[None])

    def ask(self, size: int) -> tuple[Points, Status]:
        points: list[Point] = []
        for _ in range(size):
            proposal = self._runner.ask(pending=points, recent=points[-1:] or self._whereabouts)
            points.append(np.asarray(proposal.point))
            if proposal.status != Status.OK:
                break
        return np.array(points), Status(int(proposal.status))

    def tell(self, points: Points, readings: Readings) -> Told:
        self._runner.tell(points, readings)
        for point, reading in zip(points, readings, strict=True):
            # A trial that tripped may never have got there, so the one before it counts too.
            self._whereabouts = [point, *(self._whereabouts if np.isnan(reading).all() else [])]
        verdicts, rows = self._runner.verdicts, slice(len(self._runner.rows) - len(points), None)
        return Told(Status.OK, bool(verdicts.crossed[rows].any()), bool(verdicts.changed[rows].any()))

    def recommend(self) -> Point:
        return np.asarray(self._runner.recommend().point)

    def _present(self) -> tuple[Optimizer, State]:
        return self._runner.optimizer, self._runner.state


def start(
    optimizer: Optimizer, seeds: Points, points: Points, readings: Readings, seed: int, rounds: int
) -> Stepper:
    """A stepper that has taken the readings from before the first round."""
    if optimizer.safeguards is None:
        return _PapersStepper(optimizer, seeds, points, readings, seed, rounds)
    return _StudyStepper(optimizer, seeds, points, readings, seed)
