"""A rig: a simulated machine whose prior is only a guess, with its sensors and its faults.

Output 0 is maximized, and output 1 is a margin that must stay at 0 or above.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from safebo._checks import check_not_negative
from safebo.domains import Box
from safebo.envs.plants import Outputs, Point
from safebo.errors import InputError
from safebo.kernels import Matern52
from safebo.model import Limit, Model, Prior
from safebo.simulator import Simulator
from safebo.tasks import Task

_GLITCH_READING = -30.0


class Guess(NamedTuple):
    """An engineer's guess at one output's prior."""

    noise_std: float
    scale: float = 1.0
    lengthscale: float = 0.2


class Machine(NamedTuple):
    """One seed's machine: its outputs as a function of a point and the trial's number, and its safe seed."""

    outputs: Callable[[Point, int], Outputs]
    start: Point
    optimum: float


@dataclasses.dataclass(frozen=True)
class Rig:
    """A family of machines, with their sensors and faults.

    Attributes:
        draw: Draws one machine.
        noise_std: The true noise of the two outputs.
        guesses: The priors of the two outputs.
        guess_is_wrong: Whether the point of the rig is to recover from its guess.
        interlock: A margin that no output shows. Where it is negative, the machine trips.
        glitch_at: The trial whose margin reads -30.
        harm_from: The first trial that counts towards the harm.
        sensor: Turns the margin, with its noise, into what is read.
        frozen_from: The first trial in which the margin's sensor repeats its last reading.
        size: Each parameter ranges from zero to this.
    """

    summary: str
    draw: Callable[[np.random.Generator], Machine]
    dims: int
    trials: int
    noise_std: tuple[float, float]
    guesses: tuple[Guess, Guess]
    guess_is_wrong: bool = False
    interlock: Callable[[Point], float] | None = None
    glitch_at: int | None = None
    harm_from: int = 0
    sensor: Callable[[float, np.random.Generator], float] | None = None
    frozen_from: int | None = None
    size: float = 1.0

    def simulator(self, seed: int, failures: float = 0.0, score_every: int = 1) -> Simulator:
        generator = np.random.default_rng(seed)
        machine, last = self.draw(generator), dict[str, float]()

        def trips(point: Point) -> bool:
            return self.interlock is not None and self.interlock(point) < 0

        def truth(point: Point, trial: int) -> Outputs:
            objective, margin = machine.outputs(point, trial)
            if self.interlock is not None and trips(point):
                margin = min(margin, self.interlock(point))
            return np.array([objective, margin])

        def read(point: Point, trial: int) -> Outputs:
            if trips(point):
                raise RuntimeError("the interlock tripped")
            if trial > 0 and failures and np.random.default_rng([seed, trial]).random() < failures:
                raise RuntimeError("the trial failed at random")
            # Drawing from a copy makes a trial's noise depend on its number alone, so a run can resume.
            noise = copy.deepcopy(generator).standard_normal((trial + 1, 2))[trial]
            objective, margin = machine.outputs(point, trial) + noise * self.noise_std
            if self.sensor is not None:
                margin = self.sensor(margin, np.random.default_rng([seed, trial, 1]))
            if self.frozen_from is not None:
                margin = last["margin"] = last.get("margin", margin) if trial >= self.frozen_from else margin
            return np.array([objective, _GLITCH_READING if trial == self.glitch_at else margin])

        seeds = machine.start[None]
        return Simulator(
            read,
            seeds,
            machine.optimum,
            noise_std=0.0,
            truth=truth,
            timed=True,
            thread_safe=True,
            score_every=score_every,
        )

    def task(self, failures: float = 0.0, score_every: int = 5) -> Task:
        """`failures` is the share of the trials after the first that fail at random, wherever they are."""
        check_not_negative("failures", failures)
        if np.ndim(failures) or failures >= 1:
            raise InputError(f"failures must be a share below 1, such as 0.1, but is {failures}.")
        # As in a Study, the objective's prior mean is its first reading, and the margin's is its limit.
        priors = [
            Prior(guess.scale**2 * Matern52(np.full(self.dims, guess.lengthscale)), guess.noise_std, mean)
            for guess, mean in zip(self.guesses, (None, 0.0), strict=True)
        ]
        return Task(
            Box(np.zeros(self.dims), np.full(self.dims, self.size)),
            Model(priors, [Limit(1, at_least=0.0)]),
            Simulator.per_seed(functools.partial(self.simulator, failures=failures, score_every=score_every)),
            rounds=self.trials,
            seed_readings=0,  # As on a real machine, the reading of the seed is the first trial.
            harm_from=self.harm_from,
            default_method="study-guess" if self.guess_is_wrong else "study",
        )
