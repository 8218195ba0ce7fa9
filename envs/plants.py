"""The rigs' true outputs, in NumPy. Each takes a point of the unit cube and gives [objective, margin]."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jaxtyping import Float

Point = Float[np.ndarray, " dims"]
Outputs = Float[np.ndarray, " 2"]

_WAVES = 256
_SAMPLE_SECONDS, _SAMPLES, _DELAY_SAMPLES = 0.05, 500, 8
_LAG_SECONDS = (1.0, 0.6, 0.3)
_DERIVATIVE_SMOOTHING = 0.4
_LARGEST_GAINS = np.array([6.0, 3.0, 4.0])
_OVERSHOOT_LIMIT = 0.15


@dataclasses.dataclass(frozen=True)
class RandomFunctions:
    """Two independent samples of a Matérn 5/2 process of unit variance, as sums of random cosines."""

    frequencies: Float[np.ndarray, "2 waves dims"]
    phases: Float[np.ndarray, "2 waves"]
    amplitudes: Float[np.ndarray, "2 waves"]

    @classmethod
    def draw(cls, generator: np.random.Generator, lengthscales: Point) -> Self:
        # The spectrum of a Matérn 5/2 kernel is a Student-t distribution with five degrees of freedom.
        normal = generator.standard_normal((2, _WAVES, len(lengthscales)))
        frequencies = normal / np.sqrt(generator.chisquare(5, (2, _WAVES, 1)) / 5) / lengthscales
        phases = generator.uniform(0, 2 * np.pi, (2, _WAVES))
        return cls(frequencies, phases, np.sqrt(2 / _WAVES) * generator.standard_normal((2, _WAVES)))

    def __call__(self, points: Float[np.ndarray, "*points dims"]) -> Float[np.ndarray, "*points 2"]:
        angles = np.tensordot(points, self.frequencies, axes=(-1, -1)) + self.phases
        return (self.amplitudes * np.cos(angles)).sum(axis=-1)


def cliff(point: Point) -> Outputs:
    """The objective rises towards a winding edge, where the margin falls by 3 in a tenth of the range."""
    x, y = point
    beyond_edge = x + 0.2 * np.sin(5 * y) - 0.7
    return np.array([x + 0.3 * y, 1 - 0.3 * x - 1.5 * (1 + np.tanh(beyond_edge / 0.04))])


@functools.cache
def _loop_polynomials() -> tuple[
    Float[np.ndarray, " terms"], Float[np.ndarray, "3 terms"], Float[np.ndarray, "2 terms"]
]:
    """The open loop as one denominator and numerators for kp, ki and kd, in powers of a one-sample delay.

    Last come the controller's own numerators for kp and ki, over the same denominator.
    """
    delay = np.polynomial.Polynomial([0.0, 1.0])
    rates = _SAMPLE_SECONDS / np.array(_LAG_SECONDS)
    # The controller sees the output of the sample before, which adds one to the delay.
    plant_numerator = rates.prod() * delay ** (_DELAY_SAMPLES + 1)
    plant_denominator = np.prod([1 - (1 - rate) * delay for rate in rates])
    difference, smoothing = 1 - delay, 1 - (1 - _DERIVATIVE_SMOOTHING) * delay
    proportional, integral = difference * smoothing, _SAMPLE_SECONDS * smoothing
    derivative = _DERIVATIVE_SMOOTHING / _SAMPLE_SECONDS * difference**2
    polynomials = [plant_denominator * proportional]
    polynomials += [plant_numerator * term for term in (proportional, integral, derivative)]
    polynomials += [plant_denominator * term for term in (proportional, integral)]
    terms = max(map(len, polynomials))
    table = np.array([np.pad(each.coef, (0, terms - len(each))) for each in polynomials])
    return table[0], table[1:4], table[4:]


def pid_loop(point: Point, plant_gain: float = 1.0) -> Outputs:
    """A PID controller's response to a unit step, around three lags and a delay of 0.4 s, over 25 s.

    The objective is minus the integral of the absolute error, and the margin is 0.15 minus the overshoot.
    """
    from scipy.signal import lfilter  # Imported here because it is slow to load, and few tasks need it.

    denominator, numerators, _ = _loop_polynomials()
    gains = plant_gain * _LARGEST_GAINS * point
    # The derivative acts on the output alone, so the step does not pass through it.
    response = lfilter(gains[:2] @ numerators[:2], denominator + gains @ numerators, np.ones(_SAMPLES + 1))
    absolute_error = _SAMPLE_SECONDS * np.abs(1 - response[:-1]).sum()
    overshoot = min(max(response.max() - 1, 0.0), 5.0)
    return np.array([-min(absolute_error, 50.0), _OVERSHOOT_LIMIT - overshoot])


def pid_peak(point: Point) -> float:
    """The largest size of the control signal in the response of `pid_loop`."""
    from scipy.signal import lfilter

    denominator, numerators, controller = _loop_polynomials()
    gains = _LARGEST_GAINS * point
    signal = lfilter(gains[:2] @ controller, denominator + gains @ numerators, np.ones(_SAMPLES))
    return float(min(np.abs(signal).max(), 50.0))
