"""Peaks in many dimensions. The objective has a floor too, which a second sensor watches."""

import functools

import numpy as np
from jaxtyping import Float

from safebo._checks import check_count
from safebo.envs import classic
from safebo.envs.large.plant import NO_LIMIT, Outputs, Plant, numbered
from safebo.envs.plants import Point

_SEED_DISTANCE = 1.1
_HARTMANN_DIMS = 6


def _pulse(peak: Point, axes: Float[np.ndarray, "dims dims"], point: Point) -> Outputs:
    return np.full(2, np.exp(-np.sum(((point - peak) @ axes) ** 2)))


def laser(generator: np.random.Generator, dims: int = 40) -> Plant:
    """A rotated Gaussian, whose widths differ twentyfold. It must stay above 60% of the seed's energy."""
    check_count("dims", dims)
    rotation, _ = np.linalg.qr(generator.standard_normal((dims, dims)))
    peak, detuning = generator.uniform(0.35, 0.65, dims), 0.12 * generator.uniform(-1.7, 1.7, dims)
    axes = rotation * np.geomspace(1, 0.05, dims)
    axes *= _SEED_DISTANCE / np.linalg.norm(detuning @ axes)
    supposed_axes = axes * (1 + 0.2 * generator.standard_normal((dims, dims)))
    supposed_peak = peak + 0.04 * generator.standard_normal(dims)
    return Plant(
        numbered("x", dims),
        {"energy": NO_LIMIT, "monitor": (0.6 * np.exp(-(_SEED_DISTANCE**2)), np.inf)},
        functools.partial(_pulse, peak, axes),
        peak + detuning,
        np.full(2, 0.01),
        generator,
        model=functools.partial(_pulse, supposed_peak, supposed_axes),
        known_optimum=1.0,
    )


def _hartmann(point: Point) -> Outputs:
    return np.full(2, classic.hartmann(point[:_HARTMANN_DIMS]))


def sparse(generator: np.random.Generator, dims: int = 30) -> Plant:
    """Hartmann's function of the first six parameters, which must stay above 0.3."""
    check_count("dims", dims, minimum=_HARTMANN_DIMS)
    while True:
        start = generator.uniform(0.05, 0.95, dims)
        if 0.7 < _hartmann(start)[0] < 1.1:
            break
    limits, noise_std = {"height": NO_LIMIT, "monitor": (0.3, np.inf)}, np.full(2, 0.02)
    optimum = classic.HARTMANN_MAXIMUM
    return Plant(numbered("x", dims), limits, _hartmann, start, noise_std, generator, known_optimum=optimum)
