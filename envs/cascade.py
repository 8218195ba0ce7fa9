"""Tuning a quadcopter's cascaded PIDs, knowing only the gains' ranges, three limits and one sluggish setting.

The task lives on the unit cube, and each coordinate spans one gain's range on a logarithmic scale.
"""

import functools

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from safebo.domains import Box
from safebo.envs.cascade_flight import Flight, Gains, fly
from safebo.envs.plants import Point
from safebo.kernels import Matern52
from safebo.model import Limit, Model, Prior
from safebo.searches import RaySearch
from safebo.simulator import Simulator
from safebo.tasks import Task

LOWEST_GAINS = Gains(0.5, 0.2, 0.5, 1.0, 0.5, 1.0, 20.0, 4.0)
HIGHEST_GAINS = Gains(16.0, 20.0, 10.0, 40.0, 40.0, 15.0, 600.0, 60.0)
SLUGGISH_GAINS = Gains(1.0, 0.5, 2.0, 3.0, 1.5, 4.0, 60.0, 14.0)
MOST_TILT, MOST_OVERSHOOT, LEAST_ALTITUDE = 30.0, 0.15, 0.5  # Degrees, metres and metres.
# The best safe setting that `python -m benchmarks.cascade_optimum` finds. Only regret and gain use it.
BEST_GAINS = Gains(6.529, 2.0, 4.272, 13.7, 12.302, 5.188, 241.106, 48.092)

# The sensors' noise: 2% of the tracking error, 0.3 degrees, and 5 mm.
_NOISE_STD = (0.02, 0.3, 0.005, 0.005)
_SEED_SCATTER = 0.15
_LOG_RANGES = np.log(np.divide(HIGHEST_GAINS, LOWEST_GAINS))


def gains_at(point: ArrayLike) -> Gains:
    return Gains(*np.multiply(LOWEST_GAINS, np.exp(_LOG_RANGES * point)).tolist())


def point_of(gains: ArrayLike) -> Point:
    return np.log(np.divide(gains, LOWEST_GAINS)) / _LOG_RANGES


@functools.lru_cache(maxsize=16)  # A sweep asks for the same flight to read it, and again to score it.
def _flight_with(gains: Gains) -> Flight:
    with jax.enable_x64(True):
        return jax.device_get(fly(gains))


def flight_at(point: ArrayLike) -> Flight:
    return _flight_with(gains_at(point))


def outputs(point: Point) -> Float[np.ndarray, " 4"]:
    """Minus the logarithm of the tracking error, which is maximized; tilt; overshoot; lowest altitude."""
    flight = flight_at(point)
    return np.array([-np.log(flight.tracking_error), flight.tilt, flight.overshoot, flight.lowest_altitude])


def _read(point: Point) -> Float[np.ndarray, " 4"]:
    if flight_at(point).crashed:
        raise RuntimeError("the quadcopter crashed")
    return outputs(point)


def _simulator(seed: int, score_every: int) -> Simulator:
    factors = np.random.default_rng(seed).uniform(1 - _SEED_SCATTER, 1 + _SEED_SCATTER, len(SLUGGISH_GAINS))
    return Simulator(
        _read,
        point_of(factors * SLUGGISH_GAINS)[None],
        float(outputs(point_of(BEST_GAINS))[0]),
        truth=outputs,
        thread_safe=True,
        score_every=score_every,
    )


def quadcopter_cascade(score_every: int = 5) -> Task:
    """Eight gains. `score_every` is the number of trials between two recommendations."""
    dims = len(SLUGGISH_GAINS)
    limits = [
        Limit(1, at_most=MOST_TILT),
        Limit(2, at_most=MOST_OVERSHOOT),
        Limit(3, at_least=LEAST_ALTITUDE),
    ]
    # Learning from scratch takes nothing from these priors: they give the readings their noise. For a method
    # that does use them, they are a guess from the limits alone, with a fifth of each range as lengthscale.
    scales, means = (
        (1.0, MOST_TILT, MOST_OVERSHOOT, LEAST_ALTITUDE),
        (None, MOST_TILT, MOST_OVERSHOOT, LEAST_ALTITUDE),
    )
    priors = [
        Prior(scale**2 * Matern52(np.full(dims, 0.2)), noise_std, mean)
        for scale, noise_std, mean in zip(scales, _NOISE_STD, means, strict=True)
    ]
    return Task(
        Box(np.zeros(dims), np.ones(dims)),
        Model(priors, limits),
        Simulator.per_seed(functools.partial(_simulator, score_every=score_every)),
        rounds=60,
        seed_readings=0,  # As on a real machine, the flight with the seed's gains is the first trial.
        search=RaySearch(),
        learn="from-scratch",
    )
