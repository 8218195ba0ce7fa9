"""Bad simulators of a plant, each made from its `model`. All but `noisy` agree with that at the seed."""

import functools
from collections.abc import Callable

import numpy as np

from safebo.envs.large.plant import Outputs, Plant, Response
from safebo.envs.plants import Point
from safebo.errors import InputError

_FLATTERY_RADIUS = 0.08
_NOISE_FACTOR = 20


def _model_of(plant: Plant) -> Response:
    if plant.model is None:
        raise InputError("This plant has no model to make a bad one from. Choose a plant that has one.")
    return plant.model


def mirrored(plant: Plant) -> Response:
    """The model reflected through the seed, so that every slope there has the wrong sign."""
    model = _model_of(plant)
    return lambda point: model(2 * plant.start - point)


def flattering(plant: Plant) -> Response:
    """Near the seed it is the model. Further out, it says that the limited outputs are as at the seed."""
    model = _model_of(plant)
    at_seed, is_limited = model(plant.start), np.isfinite(plant.ranges).any(axis=0)

    def response(point: Point) -> Outputs:
        values = model(point)
        honesty = np.exp(-((np.mean((point - plant.start) ** 2) / _FLATTERY_RADIUS**2) ** 2))
        return np.where(is_limited, at_seed + honesty * (values - at_seed), values)

    return response


def steep(plant: Plant) -> Response:
    """Every slope is three times the model's."""
    model = _model_of(plant)
    at_seed = model(plant.start)
    return lambda point: at_seed + 3 * (model(point) - at_seed)


def noisy(plant: Plant) -> Response:
    """Pure noise around the seed's values, 20 times that of the sensors. A point always gives the same."""
    at_seed = _model_of(plant)(plant.start)

    def response(point: Point) -> Outputs:
        generator = np.random.default_rng(np.array(point, float).view(np.uint64))
        return at_seed + _NOISE_FACTOR * plant.noise_std * generator.standard_normal(len(at_seed))

    return response


class _Lazy:
    """A bad simulator that is built at its first call, since the model may be slow to load."""

    def __init__(self, build: Callable[[Plant], Response], plant: Plant) -> None:
        self._build, self._plant = build, plant

    @functools.cached_property
    def _response(self) -> Response:
        return self._build(self._plant)

    def __call__(self, point: Point) -> Outputs:
        return self._response(point)


def sources_of(plant: Plant) -> dict[str, Response]:
    """Its `model` and each bad simulator, by name; none if it has no model."""
    if plant.model is None:
        return {}
    return {"model": plant.model} | {
        each.__name__: _Lazy(each, plant) for each in (mirrored, flattering, steep, noisy)
    }
