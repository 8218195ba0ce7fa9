"""An output that is a known formula of the setting and of other outputs. Its belief follows from theirs.

The formula and its slopes are evaluated on fixed draws of its inputs. The mean of the draws is its mean. Each
input adds its own variance to the formula's, times the squared mean slope plus half the slope's variance.
That is the variance of any quadratic formula, and does not vanish where the slope does, as at the minimum of
an RMS. A formula's belief never certifies anything.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import hadamard
from scipy.special import ndtri

from safebo.formula import Formula
from safebo.gp.mixture import ByOutput, Mixture, Prediction
from safebo.gp.numpy_prior import Points

Values = Float[np.ndarray, " points"]

_PAIRS, _PROBES, _CACHED_ENTRIES = 16, 64, 2**16
# A formula that is larger than this counts as having no value, since its square could overflow.
_LARGEST = 1e100


@functools.cache
def _deviates(inputs: int) -> Float[np.ndarray, "inputs draws"]:
    """Standard normal draws in opposite pairs, with exact means and variances, and uncorrelated in blocks."""
    # Unlike the newer generators, this one promises the same stream in every NumPy release.
    random, sizes = np.random.RandomState(0), ndtri(0.5 + (np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
    blocks = []
    for _ in range(1 + inputs // _PAIRS):
        signs = hadamard(_PAIRS) * random.choice([-1, 1], _PAIRS)
        block, triangle = np.linalg.qr(np.array([random.permutation(sizes) * each for each in signs]).T)
        blocks.append((block * np.sign(np.diag(triangle))).T * _PAIRS**0.5)
    half = np.concatenate(blocks)[:inputs]
    return np.hstack([half, -half])


class Moments(NamedTuple):
    """A formula's belief at some points; NaN where no draw gives it a value.

    Attributes:
        sensitivity: The mean square of its slope along each of the outputs that it uses.
    """

    mean: Values
    variance: Values
    sensitivity: Float[np.ndarray, "inputs points"]


class Derived:
    """A formula in the user's units, as one of the model's outputs.

    Args:
        output: Its place among the outputs.
        formula: Its columns are the dimensions as they are set, and then the outputs in the user's units.
        box: The lowest and the highest point.
        is_log: The dimensions whose coordinate is the logarithm of the value that is set.
        origin: With `unit`, what turns an output into the user's units: origin + unit · value.

    Attributes:
        inputs: The outputs that it uses. None of them is derived.
    """

    def __init__(
        self,
        output: int,
        formula: Formula,
        box: Float[np.ndarray, "2 dims"],
        is_log: Bool[np.ndarray, " dims"],
        origin: Float[np.ndarray, " outputs"],
        unit: Float[np.ndarray, " outputs"],
    ) -> None:
        self.output, self._formula, self._origin, self._unit = output, formula, origin, unit
        columns, dims = formula.columns, len(is_log)
        self._dims, self.inputs = columns[columns < dims], columns[columns >= dims] - dims
        self._is_log = is_log[self._dims, None]
        self._probes = box[0] + (box[1] - box[0]) * np.random.RandomState(0).uniform(size=(_PROBES, dims))

    def _table(self, points: Points, values: np.ndarray, spread: np.ndarray | None = None) -> np.ndarray:
        """The formula's inputs by draw and point. `values` and `spread` are by input and point."""
        unit, settings = self._unit[self.inputs, None], points.T[self._dims]
        draws = 2 * _PAIRS if spread is not None and len(self.inputs) else 1
        table = np.empty((len(self._formula.columns), draws, len(points)))
        table[: len(settings)] = np.power(10.0, settings, out=settings, where=self._is_log)[:, None]
        table[len(settings) :] = (self._origin[self.inputs, None] + unit * values)[:, None]
        if spread is not None and draws > 1:
            table[len(settings) :] += _deviates(len(unit))[:, :, None] * (np.abs(unit) * spread)[:, None]
        return table

    def _as_output(self, results: np.ndarray) -> np.ndarray:
        results = np.where(np.abs(results) <= _LARGEST, results, np.nan)
        return (results - self._origin[self.output]) / self._unit[self.output]

    def _parts(self, points: Points) -> list[slice]:
        size = 1 + _CACHED_ENTRIES // (2 * _PAIRS * len(self._formula.columns))
        return [slice(start, start + size) for start in range(0, max(len(points), 1), size)]

    def value(self, points: Points, outputs: ByOutput) -> Values:
        """If the outputs were exactly these."""
        return self._as_output(self._formula.value(self._table(points, outputs[self.inputs])))[0]

    def mean(self, points: Points, means: ByOutput, stds: ByOutput) -> Values:
        """As in `moments`, but several times faster."""
        means, stds = means[self.inputs], stds[self.inputs]
        tables = (self._table(points[at], means[:, at], stds[:, at]) for at in self._parts(points))
        draws = np.concatenate([self._as_output(self._formula.value(each)) for each in tables], axis=1)
        return _average(draws, ~np.isnan(draws))

    def moments(self, points: Points, means: ByOutput, stds: ByOutput) -> Moments:
        means, stds = means[self.inputs], stds[self.inputs]
        parts = [self._moments(points[at], means[:, at], stds[:, at]) for at in self._parts(points)]
        return Moments(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def _moments(self, points: Points, means: np.ndarray, stds: np.ndarray) -> Moments:
        results, slopes = self._formula.linearize(self._table(points, means, stds))
        draws = self._as_output(results)
        has_value = ~np.isnan(draws)
        mean, slopes = _average(draws, has_value), slopes[len(self._dims) :].clip(-_LARGEST, _LARGEST)
        per_unit = np.abs(self._unit[self.inputs, None]) / self._unit[self.output]
        sensitivity = _average(slopes**2, has_value) * per_unit**2
        squared_slope = (_average(slopes, has_value) * per_unit) ** 2
        return Moments(mean, ((squared_slope + sensitivity) / 2 * stds**2).sum(axis=0), sensitivity)

    def known_spread(self, outputs: Float[np.ndarray, " outputs"]) -> float:
        """Its standard deviation over the box, if the outputs stayed at these values."""
        values = self.value(self._probes, outputs[:, None])
        values = values[~np.isnan(values)]
        return float(values.std()) if len(values) and np.ptp(values) else 0.0

    def predict(self, points: Points, prediction: Prediction) -> Mixture:
        """One Gaussian, from a prediction that has all of its inputs."""
        mean, variance, sensitivity = self.moments(points, prediction.table("mean"), prediction.table("std"))
        noise_std, prior_std = (
            np.sqrt((sensitivity * prediction.table(name)[self.inputs] ** 2).sum(axis=0))[None]
            for name in ("noise_std", "prior_std")
        )
        # Chances divide by these, so they are kept above zero.
        std, prior_std = np.maximum(np.sqrt(variance), 1e-150)[None], np.maximum(prior_std, 1e-150)
        one = np.ones((1, 1))
        return Mixture(np.ones(1, int), one, mean[None], std, noise_std, prior_std, np.inf * one)


@np.errstate(invalid="ignore")
def _average(draws: np.ndarray, has_value: Bool[np.ndarray, "draws points"]) -> np.ndarray:
    if has_value.all():
        return draws.mean(axis=-2)
    return draws.sum(axis=-2, where=has_value) / has_value.sum(axis=0)
