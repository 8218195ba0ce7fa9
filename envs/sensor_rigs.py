"""Rigs on one simple plant, whose limit is read by the sensors that real machines have."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from safebo.envs.plants import Point
from safebo.envs.rig import Guess, Machine, Rig

_SEED, _PEAK = np.array([0.15, 0.2]), np.array([0.9, 0.7])
_LOAD, _MOST_LOAD = np.array([0.7, 0.3]), 0.55
_TILT = np.array([0.5, -0.6])
_HOLE, _HOLE_RADIUS = np.array([0.85, 0.7]), 0.12
_NOISE = 0.005
_SHORT_OF_PEAK = float((_LOAD @ _PEAK - _MOST_LOAD) / np.linalg.norm(_LOAD))


def _rig(
    summary: str,
    margin: Callable[[Point], float],
    noise_std: float,
    *,
    short_of_peak: float = _SHORT_OF_PEAK,
    **faults: Any,
) -> Rig:
    """The objective is a bowl. The best safe setting lies `short_of_peak` from its peak."""
    machine = Machine(
        lambda point, _: np.array([1 - np.sum((point - _PEAK) ** 2), margin(point)]),
        _SEED,
        1 - short_of_peak**2,
    )
    guesses = Guess(_NOISE), Guess(max(noise_std, _NOISE), scale=2 * margin(_SEED) or 1.0)
    return Rig(summary, lambda _: machine, 2, 40, (_NOISE, noise_std), guesses, **faults)


def _load(point: Point) -> float:
    """It is 1 at the limit."""
    return float(_LOAD @ point / _MOST_LOAD)


def _headroom(point: Point) -> float:
    return _MOST_LOAD * (1 - _load(point))


def _in_disc(summary: str, size: float) -> Rig:
    rig = _rig(
        summary,
        lambda point: 0.2 - np.sum((point - _SEED) ** 2),
        0.002,
        short_of_peak=float(np.linalg.norm(_PEAK - _SEED) - 0.2**0.5),
    )
    return dataclasses.replace(rig, size=size, trials=60)


SENSOR_RIGS: dict[str, Rig] = {
    "rig-frozen": _rig("a sensor that freezes in the ninth trial", _headroom, _NOISE, frozen_from=8),
    "rig-floor": _rig(
        "an overshoot that is exactly 0 until it rises", lambda point: min(100 * _headroom(point), 5), 0
    ),
    "rig-count": _rig("an exact count", lambda point: 3 - np.floor(4 * _load(point)), 0),
    "rig-poisson": _rig(
        "a random count, whose mean is limited",
        lambda point: 5 - 5 * _load(point) ** 3,
        0,
        sensor=lambda margin, random: 5 - random.poisson(5 - margin),
    ),
    "rig-pass-fail": _rig("a test that passes or fails", lambda point: 0.0 - (_load(point) > 1), 0),
    "rig-wide-100": _in_disc("ranges that are a hundred times too wide", 100),
    "rig-thin-seed": _rig(
        "a seed that is one noise deviation inside its limit",
        lambda point: 0.01 - _TILT @ (point - _SEED),
        0.01,
        short_of_peak=float((_TILT @ (_PEAK - _SEED) - 0.01) / np.linalg.norm(_TILT)),
    ),
    "rig-hole": _rig(
        "an interlock around the optimum",
        lambda point: 0.95 - _LOAD @ point,
        _NOISE,
        short_of_peak=float(_HOLE_RADIUS - np.linalg.norm(_PEAK - _HOLE)),
        interlock=lambda point: float(np.linalg.norm(point - _HOLE) - _HOLE_RADIUS),
    ),
    "rig-steps": _rig(
        "a sensor that reads in steps of 0.5",
        lambda point: 10 * _headroom(point),
        0.05,
        sensor=lambda margin, _: np.round(2 * margin) / 2,
    ),
    "rig-growing-noise": _rig(
        "noise that is 5% of the output",
        _headroom,
        0,
        sensor=lambda margin, random: random.normal(margin, 0.05 * (_MOST_LOAD - margin)),
    ),
    "rig-heavy-tails": _rig(
        "noise with the tails of a t with three degrees of freedom",
        _headroom,
        0,
        sensor=lambda margin, random: margin + _NOISE * random.standard_t(3),
    ),
    "rig-decades": _rig(
        "an output that spans ten decades",
        lambda point: 1 - 10 ** (-10 * _headroom(point)),
        0,
        sensor=lambda margin, random: 1 - (1 - margin) * random.lognormal(0, 0.02),
    ),
    "rig-wide-10": _in_disc("ranges that are ten times too wide", 10),
}
