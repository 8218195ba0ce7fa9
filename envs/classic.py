"""The standard test functions of safe optimization, each of which is its own constraint."""

from types import ModuleType
from typing import Any

import numpy as np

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
