"""The rigs: machines that are hard to foresee, or that glitch, trip, drift or change."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from safebo.envs import classic, motor, plants
from safebo.envs.plants import Outputs, Point
from safebo.envs.rig import Guess, Machine, Rig
from safebo.envs.sensor_rigs import SENSOR_RIGS

_PID_OPTIMUM = -1.35
_PID_INTERLOCK = 0.15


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
    # A run scores each setting several times, and the simulation takes longer than the study does.
    simulate = functools.cache(lambda *point: motor.current_step(np.array(point)))
    return Machine(lambda point, _: simulate(*point), start, motor.BEST_SAFE_VALUE)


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

MACHINE_RIGS: dict[str, Rig] = {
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
RIGS = MACHINE_RIGS | SENSOR_RIGS
# The machines that neither misbehave nor have a cliff, and that differ when nothing is stated.
STEADY_RIGS = tuple(
    f"rig-{name}" for name in ("random", "random-rough", "camelback", "hartmann", "pid", "motor")
)
