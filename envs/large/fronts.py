"""Plants with several objectives. All are maximized, so one that should be small has its sign turned."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float

from safebo.envs import plants
from safebo.envs.large import battery
from safebo.envs.large.plant import NO_LIMIT, Outputs, Plant, Response, numbered
from safebo.envs.plants import Point
from safebo.envs.rigs import RIGS
from safebo.problem.hypervolume import hypervolume

TRIALS = 100
_PEAK_NOISE, _WORST_PEAK = 0.02, 4.0
_CENTRES = np.array([(0.8, 0.2, 0.2, 0.5), (0.2, 0.8, 0.2, 0.5), (0.2, 0.2, 0.8, 0.5)])
_BALL, _WORST_DISTANCE, _BOWLS_NOISE = 0.6, 0.75, 0.01

# The safe fronts, as `python -m benchmarks.front_optima` prints them. The first starts at the seed's charge.
_CHARGES = (1.25, 1.6299, 2.0098, 2.3898, 2.6747, 2.8646, 2.9976, 3.0926, 3.1496)
_LEAST_HEATS = (0.1175, 0.1864, 0.2674, 0.3603, 0.438, 0.4952, 0.5403, 0.5778, 0.6066)
_PEAKS = (0.85, 0.9, 0.95, 0.98, 1.0, 1.03, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0, 2.25, 2.5, 2.75, 3.0, 3.5, 4.0)
_LEAST_ERRORS = (
    8.6878,
    7.519,
    6.0983,
    4.8968,
    2.356,
    2.2566,
    2.1041,
    1.94,
    1.7783,
    1.669,
    1.5538,
    1.496,
    1.4827,
    1.4828,
    1.4828,
    1.4828,
    1.4829,
    1.4828,
)


def _volume_under(
    first: tuple[float, ...], second: tuple[float, ...], signs: tuple[int, int], worst: tuple[float, float]
) -> float:
    """The hypervolume of a smooth curve through some points. `signs` turn both into maximized outputs."""
    from scipy.interpolate import PchipInterpolator  # Imported here because it is slow to load.

    along = np.linspace(first[0], first[-1], 100_000)
    return hypervolume(np.column_stack([along, PchipInterpolator(first, second)(along)]) * [signs], worst)


def _heat_second(response: Response, point: Point) -> Outputs:
    charge, *limited, heat = response(point)
    return np.array([charge, -heat, *limited])


def battery_front(generator: np.random.Generator) -> Plant:
    """Charge against heat, from the seed's charge to 1.1 times the heat of the best charge."""
    plant, worst = battery.plant(generator, heat=True), (_CHARGES[0], -1.1 * _LEAST_HEATS[-1])
    assert plant.model is not None
    return dataclasses.replace(
        plant,
        limits={"charge": NO_LIMIT, "-heat": NO_LIMIT} | battery.LIMITS,
        truth=functools.partial(_heat_second, plant.truth),
        model=functools.partial(_heat_second, plant.model),
        noise_std=plant.noise_std[[0, 4, 1, 2, 3]],
        known_optimum=_volume_under(_CHARGES, _LEAST_HEATS, (1, -1), worst),
        worst=worst,
        ideal=(_CHARGES[-1], -_LEAST_HEATS[0]),
        usual_trials=TRIALS,
    )


def pid_front(generator: np.random.Generator) -> Plant:
    """The pid rig's error against the largest size of its control signal.

    Each machine has its own seed, so the first output is how much less error there is than at that.
    """
    rig = RIGS["rig-pid"]
    start = rig.draw(generator).start
    at_seed = plants.pid_loop(start)[0]

    def truth(point: Point) -> Outputs:
        value, margin = plants.pid_loop(point)
        return np.array([value - at_seed, -plants.pid_peak(point), margin])

    return Plant(
        ["kp", "ki", "kd"],
        {"error saved": NO_LIMIT, "-peak": NO_LIMIT, "margin": (0.0, np.inf)},
        truth,
        start,
        np.array([rig.noise_std[0], _PEAK_NOISE, rig.noise_std[1]]),
        generator,
        known_optimum=_volume_under(_PEAKS, _LEAST_ERRORS, (-1, -1), (-_WORST_PEAK, at_seed)),
        worst=(0.0, -_WORST_PEAK),
        ideal=(-min(_LEAST_ERRORS) - at_seed, -float(np.interp(at_seed, np.negative(_LEAST_ERRORS), _PEAKS))),
        usual_trials=TRIALS,
    )


def _nearness(points: Float[np.ndarray, "*points 4"]) -> Float[np.ndarray, "*points 3"]:
    return -((points[..., None, :] - _CENTRES) ** 2).sum(axis=-1)


@functools.cache
def _bowls_volume(steps: int = 800) -> float:
    """A weighted sum of the distances is least at the safe point nearest to the centres' weighted mean."""
    first, both = np.triu_indices(steps + 1)
    points = np.column_stack([first, both - first, steps - both]) / steps @ _CENTRES
    points[:, :3] *= np.minimum(np.sqrt(_BALL / (points[:, :3] ** 2).sum(axis=1, keepdims=True)), 1)
    return hypervolume(_nearness(points), [-_WORST_DISTANCE] * 3)


def bowls(generator: np.random.Generator) -> Plant:
    """The squared distances to three centres, which all lie outside the safe ball."""
    return Plant(
        numbered("x", 4),
        dict.fromkeys(numbered("-distance", 3), NO_LIMIT) | {"radius squared": (-np.inf, _BALL)},
        lambda point: np.append(_nearness(point), point[:3] @ point[:3]),
        np.full(4, 0.15),
        np.full(4, _BOWLS_NOISE),
        generator,
        known_optimum=_bowls_volume(),
        worst=(-_WORST_DISTANCE,) * 3,
        ideal=(-((math.hypot(*_CENTRES[0, :3]) - _BALL**0.5) ** 2),) * 3,
        usual_trials=TRIALS,
    )
