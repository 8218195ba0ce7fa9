"""The standard test functions of safe optimization, each of which is its own constraint."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from safebo.domains import Box, Point
from safebo.kernels import RBF, Kernel, Matern52
from safebo.model import Limit, Model, Prior
from safebo.searches import LineSearch
from safebo.tasks import Task, World

_NOISE_STD, _START_PROBES = 0.01, 2048
CAMELBACK_MAXIMUM, HARTMANN_MAXIMUM = 1.0316284535, 3.3223680114
_HARTMANN_HEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN_RATES = np.array(
    [
        [10.0, 3.0, 17.0, 3.5, 1.7, 8.0],
        [0.05, 10.0, 17.0, 0.1, 8.0, 14.0],
        [3.0, 3.5, 1.7, 10.0, 17.0, 8.0],
        [17.0, 8.0, 0.05, 10.0, 0.1, 14.0],
    ]
)
_HARTMANN_PEAKS = np.array(
    [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
)


def camelback(point: Any) -> Any:
    """The six-hump camelback function, negated, on [-2, 2] × [-1, 1]."""
    x, y = point
    return -4 * x**2 + 2.1 * x**4 - x**6 / 3 - x * y + 4 * y**2 - 4 * y**4


def hartmann(point: Any, numpy: ModuleType = np) -> Any:
    """Hartmann's function on [0, 1]⁶, with its peaks upwards. `numpy` may be `jax.numpy`."""
    exponents = (_HARTMANN_RATES * (point[None] - _HARTMANN_PEAKS) ** 2).sum(axis=1)
    return (_HARTMANN_HEIGHTS * numpy.exp(-exponents)).sum()


def _traced_hartmann(point: Point) -> Array:
    return hartmann(point, jnp)


def _gaussian(point: Point) -> Array:
    return jnp.exp(-4 * (point**2).sum())


class _RandomStart(eqx.Module):
    """Worlds whose seed is drawn uniformly from the points with a value between `lowest` and `highest`."""

    function: Callable[[Point], Array] = eqx.field(static=True)
    box: Box
    lowest: float
    highest: float
    optimum: float

    def __call__(self, key: PRNGKeyArray) -> World:
        low, high = jnp.asarray(self.box.low)[None], jnp.asarray(self.box.high)[None]
        shares = jax.random.uniform(key, (_START_PROBES, self.box.dims), jnp.float32)
        probes = low + shares.astype(low.dtype) * (high - low)
        values = jax.vmap(self.function)(probes)
        start = probes[((self.lowest < values) & (values < self.highest)).argmax()]
        return World(self.function, start[None], self.optimum)


def _gaussian_world(key: PRNGKeyArray) -> World:
    direction = jax.random.normal(key, (1, 10), jnp.float32).astype(float)
    return World(_gaussian, math.sqrt(-math.log(0.4) / 4) * direction / jnp.linalg.norm(direction), 1.0)


def _task(
    box: Box, world: Callable[[PRNGKeyArray], World], kernel: Kernel, limit: float, rounds: int
) -> Task:
    model = Model([Prior(kernel, _NOISE_STD)], [Limit(0, at_least=limit)])
    return Task(box, model, world, rounds=rounds, beta=3.0, search=LineSearch(size=100))


def camelback_task() -> Task:
    box = Box([-2.0, -1.0], [2.0, 1.0])
    world = _RandomStart(camelback, box, 0.2, 0.5, CAMELBACK_MAXIMUM)
    return _task(box, world, Matern52(0.5), limit=0.0, rounds=50)


def hartmann_6d() -> Task:
    box = Box(np.zeros(6), np.ones(6))
    world = _RandomStart(_traced_hartmann, box, 0.7, 1.1, HARTMANN_MAXIMUM)
    return _task(box, world, Matern52(0.3), limit=0.3, rounds=150)


def gaussian_10d() -> Task:
    return _task(Box(-np.ones(10), np.ones(10)), _gaussian_world, 0.5**2 * RBF(0.4), limit=0.2, rounds=150)
