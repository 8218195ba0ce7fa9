"""Two storage rings, in which every magnet moves the beam at every monitor."""

import functools

import numpy as np
from jaxtyping import Float

from safebo._checks import check_count
from safebo.envs.large.plant import NO_LIMIT, Outputs, Plant, numbered
from safebo.envs.plants import Point

Matrix = Float[np.ndarray, "monitors magnets"]

_MODEL_ERROR = 0.15


def _responses(
    generator: np.random.Generator, monitors: int, magnets: int, tune: float
) -> tuple[Matrix, Matrix]:
    """A ring's closed-orbit response matrix, and that of a model with wrong magnet gains and phases."""
    check_count("magnets", magnets)
    check_count("monitors", monitors)
    lattice = np.random.default_rng(generator.integers(2**32))
    monitor_phases = np.sort(lattice.uniform(0, 2 * np.pi * tune, monitors))
    magnet_phases = np.sort(lattice.uniform(0, 2 * np.pi * tune, magnets))
    monitor_amplitudes = np.exp(0.3 * lattice.standard_normal(monitors))
    magnet_amplitudes = np.exp(0.3 * lattice.standard_normal(magnets))
    amplitudes = np.outer(monitor_amplitudes, magnet_amplitudes) / np.sqrt(magnets)
    advances = np.abs(np.subtract.outer(monitor_phases, magnet_phases))
    wrong_gains = 1 + _MODEL_ERROR * lattice.standard_normal(magnets)
    return (
        amplitudes * np.cos(advances - np.pi * tune),
        amplitudes * wrong_gains * np.cos(advances * (1 + _MODEL_ERROR / 10) - np.pi * tune),
    )


def _orbit(response: Matrix, centred: Point, coupling: float, point: Point) -> Outputs:
    linear = response @ (point - centred)
    positions = linear + coupling * np.roll(linear, 1) ** 2
    return np.append(-np.sqrt(np.mean(positions**2) + 0.05**2), positions)


def orbit(generator: np.random.Generator, magnets: int = 24, monitors: int = 32) -> Plant:
    """Lower the RMS of the beam's positions, each of which must stay within ±1.5. The model is linear."""
    response, modelled = _responses(generator, monitors, magnets, tune=6.3)
    start, centred = np.full(magnets, 0.5), generator.uniform(0.25, 0.75, magnets)
    largest = np.abs(response @ (start - centred)).max()
    supposed = centred + 0.05 * generator.standard_normal(magnets)
    return Plant(
        numbered("magnet", magnets),
        {"centring": NO_LIMIT} | dict.fromkeys(numbered("position", monitors), (-1.5, 1.5)),
        functools.partial(_orbit, response / largest, centred, 0.1),
        start,
        np.append(0.005, np.full(monitors, 0.02)),
        generator,
        model=functools.partial(_orbit, modelled / largest, supposed, 0.0),
    )


def _losses(response: Matrix, offsets: np.ndarray, peak: Point, point: Point) -> Outputs:
    positions = offsets + 4 * response @ (point - 0.5)
    return np.append(-np.mean((point - peak) ** 2) / 0.04, 0.1 + 0.9 * positions**4)


def losses(generator: np.random.Generator, magnets: int = 16, monitors: int = 200) -> Plant:
    """Raise the beam's current. A monitor's loss, at most 1, grows as the fourth power of the position."""
    response, modelled = _responses(generator, monitors, magnets, tune=4.3)
    offsets = 0.35 * generator.uniform(-1, 1, monitors)
    peak = 0.5 + generator.choice([-1, 1], magnets) * generator.uniform(0.1, 0.3, magnets)
    supposed = peak + 0.07 * generator.standard_normal(magnets)
    return Plant(
        numbered("magnet", magnets),
        {"current": NO_LIMIT} | dict.fromkeys(numbered("loss", monitors), (-np.inf, 1.0)),
        functools.partial(_losses, response, offsets, peak),
        np.full(magnets, 0.5),
        np.full(1 + monitors, 0.01),
        generator,
        model=functools.partial(_losses, modelled, offsets, supposed),
    )
