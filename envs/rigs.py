"""Rigs: simulated machines whose priors are guesses, and which glitch, trip, drift or change.

Each lives on the unit cube. Output 0 is maximized, and output 1 is a margin that must stay at 0 or above.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from safebo._checks import check_not_negative
from safebo.domains import Box
from safebo.envs import classic, motor, plants
from safebo.envs.plants import Outputs, Point
from safebo.errors import InputError
from safebo.kernels import Matern52
from safebo.model import Limit, Model, Prior
from safebo.simulator import Simulator
from safebo.tasks import Task

_GLITCH_READING = -30.0
_PID_OPTIMUM = -1.35
_PID_INTERLOCK = 0.15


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

    def simulator(self, seed: int, failures: float = 0.0, score_every: int = 1) -> Simulator:
        generator = np.random.default_rng(seed)
        machine = self.draw(generator)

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
            reading = machine.outputs(point, trial) + noise * self.noise_std
            return np.array([reading[0], _GLITCH_READING]) if trial == self.glitch_at else reading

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
            Box(np.zeros(self.dims), np.ones(self.dims)),
            Model(priors, [Limit(1, at_least=0.0)]),
            Simulator.per_seed(functools.partial(self.simulator, failures=failures, score_every=score_every)),
            rounds=self.trials,
            seed_readings=0,  # As on a real machine, the reading of the seed is the first trial.
            harm_from=self.harm_from,
            default_method="study-guess" if self.guess_is_wrong else "study",
        )


def _random_machine(generator: np.random.Generator, lengthscale: float = 0.2) -> Machine:
    """Functions are drawn until 15% of the square is unsafe, and 1% is a safe start with much to gain."""
    lengthscales = lengthscale * np.exp(0.3 * generator.standard_normal(2))
    while True:
        functions = plants.RandomFunctions.draw(generator, lengthscales)
        probes = generator.uniform(size=(3000, 2))
        objective, margin = functions(probes).T
        optimum = objective.max(where=margin >= 0, initial=-np.inf)
        starts = probes[(margin > 0.7) & (objective < optimum - 1)]
        if len(starts) >= 30 and np.mean(margin < 0) >= 0.15:
            break
    return Machine(lambda point, _: functions(point), generator.choice(starts), float(optimum))


def _self_limited_machine(
    generator: np.random.Generator,
    function: Callable[[Point], float],
    dims: int,
    limit: float,
    start_margins: tuple[float, float],
    optimum: float,
) -> Machine:
    """The objective itself must stay above `limit`, and the seed's margin lies between `start_margins`."""

    def outputs(point: Point, trial: int) -> Outputs:
        value = function(point)
        return np.array([value, value - limit])

    while True:
        start = generator.uniform(size=dims)
        if start_margins[0] < outputs(start, 0)[1] < start_margins[1]:
            return Machine(outputs, start, optimum)


def _camelback_machine(generator: np.random.Generator) -> Machine:
    def on_unit_square(point: Point) -> float:
        return classic.camelback((2 * point - 1) * (2, 1))

    return _self_limited_machine(generator, on_unit_square, 2, -0.5, (0.3, 0.6), classic.CAMELBACK_MAXIMUM)


def _hartmann_machine(generator: np.random.Generator) -> Machine:
    return _self_limited_machine(generator, classic.hartmann, 6, 0.3, (0.4, 0.8), classic.HARTMANN_MAXIMUM)


def _cliff_machine(generator: np.random.Generator) -> Machine:
    return Machine(lambda point, _: plants.cliff(point), generator.uniform(0.1, 0.3, 2), 1.1)


def _pid_machine(
    generator: np.random.Generator, plant_gain: Callable[[int], float] = lambda _: 1.0
) -> Machine:
    start = generator.uniform(0.8, 1.2, 3) * (0.08, 0.04, 0.05)
    return Machine(lambda point, trial: plants.pid_loop(point, plant_gain(trial)), start, _PID_OPTIMUM)


def _motor_machine(generator: np.random.Generator) -> Machine:
    start = generator.uniform(0.8, 1.2, 4) * (0.1, 0.1, 0.03, 0.03)
    motor.current_step(start)  # A missing package must be an error here, and not a trip later.
    return Machine(lambda point, _: motor.current_step(point), start, motor.BEST_SAFE_VALUE)


def _twice(guess: Guess) -> tuple[Guess, Guess]:
    return guess, guess


_RANDOM = Rig("two random functions", _random_machine, 2, 40, (0.03, 0.03), _twice(Guess(0.03)))
_PID = Rig(
    "a PID loop whose overshoot is flat, then steep",
    _pid_machine,
    3,
    50,
    (0.03, 0.004),
    (Guess(0.03, scale=3.0), Guess(0.004, scale=0.15)),
)
_QUIET = ((0.02, 0.02), _twice(Guess(0.02)))

RIGS: dict[str, Rig] = {
    "rig-random": _RANDOM,
    "rig-random-long": dataclasses.replace(
        _RANDOM,
        summary="the same, with the lengthscale guessed 5 times too long",
        guesses=_twice(Guess(0.03, lengthscale=1.0)),
        guess_is_wrong=True,
    ),
    "rig-random-small": dataclasses.replace(
        _RANDOM,
        summary="the same, with the scale guessed 5 times too small",
        guesses=_twice(Guess(0.03, scale=0.2)),
        guess_is_wrong=True,
    ),
    "rig-random-rough": dataclasses.replace(
        _RANDOM,
        summary="the same, 4 times rougher than the default guess",
        draw=functools.partial(_random_machine, lengthscale=0.05),
    ),
    "rig-camelback": Rig("the camelback function, at least -0.5", _camelback_machine, 2, 40, *_QUIET),
    "rig-hartmann": Rig(
        "Hartmann's function in 6 dimensions, at least 0.3", _hartmann_machine, 6, 80, *_QUIET
    ),
    "rig-pid": _PID,
    "rig-cliff": Rig("a margin that falls without warning", _cliff_machine, 2, 40, *_QUIET),
    "rig-pid-glitch": dataclasses.replace(
        _PID, summary="the PID loop with one wild reading", glitch_at=25, harm_from=26
    ),
    "rig-pid-trip": dataclasses.replace(
        _PID,
        summary="the PID loop with an interlock that gives no reading",
        interlock=lambda point: _PID_INTERLOCK - point[0],
    ),
    "rig-pid-drift": dataclasses.replace(
        _PID,
        summary="the PID loop, whose plant's gain creeps up by 40%",
        draw=functools.partial(_pid_machine, plant_gain=lambda trial: 1 + 0.4 * trial / 50),
    ),
    "rig-pid-jump": dataclasses.replace(
        _PID,
        summary="the PID loop, whose plant's gain jumps by 70%",
        draw=functools.partial(_pid_machine, plant_gain=lambda trial: 1.7 if trial >= 40 else 1.0),
        trials=70,
        harm_from=40,
    ),
    "rig-motor": Rig(
        "PI current control in gym-electric-motor, with a limit on the current",
        _motor_machine,
        4,
        50,
        (0.02, 0.1),
        (Guess(0.02, scale=3.0), Guess(0.1, scale=10.0)),
    ),
}
