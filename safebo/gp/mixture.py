"""The predictive distribution of some outputs: for each, a weighted sum of Student t distributions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri, stdtrit

ByComponent = Float[np.ndarray, "components #points"]
ByOutput = Float[np.ndarray, "outputs points"]

_MOST_STEPS, _TOLERANCE = 60, 1e-8
# A tail takes some twenty passes over its components, which are far quicker if those stay in the cache.
_CACHED_ENTRIES = 2**15
_NEGLIGIBLE_CHANCE = 1e-10


def normal_scores(scores: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The Gaussian deviates that have the same tails as these of a t (Hill 1970), which is slow to evaluate.

    At three deviations the tail is right to 4% with two degrees of freedom, and to 1% with three.
    """
    if np.isinf(freedom).all():
        return scores
    shifted = freedom - 0.5
    squares = np.log1p(np.minimum(scores * scores, 1e200) / freedom) * shifted
    divisor = 48 * shifted**2
    higher = (((0.4 * squares + 3.3) * squares + 24) * squares + 85.5) / (0.8 * squares**2 + (100 + divisor))
    return np.copysign(np.sqrt(squares) * (1 + (squares + 3 - higher) / divisor), scores)


class Mixture(NamedTuple):
    """The components of all outputs lie along one axis, output after output.

    Attributes:
        counts: How many components each output has.
        scales: Of the output without its noise. `noise_stds` and `prior_stds` are scales of a t too.
        freedom: The degrees of freedom: infinite for all components, which are then Gaussian, or for none.
    """

    counts: Int[np.ndarray, " outputs"]
    weights: ByComponent
    means: ByComponent
    scales: ByComponent
    noise_stds: ByComponent
    prior_stds: ByComponent
    freedom: ByComponent

    def average(self, values: ByComponent) -> ByOutput:
        terms = self.weights * values
        # Summing is several times faster than `reduceat` is, and most mixtures have one output.
        starts = np.cumsum(self.counts) - self.counts
        total = terms.sum(axis=0)[None] if len(starts) == 1 else np.add.reduceat(terms, starts)
        return np.broadcast_to(total, (len(total), self.means.shape[1]))

    def _each(self, values: ByOutput) -> ByComponent:
        return np.repeat(values, self.counts, axis=0)

    def _of(self, outputs: slice) -> "Mixture":
        first, counts = self.counts[: outputs.start or 0].sum(), self.counts[outputs]
        rows = slice(first, first + counts.sum())
        return Mixture(counts, *(each[rows] if len(each) > 1 else each for each in self[1:]))

    @property
    def mean(self) -> ByOutput:
        return self.average(self.means)

    @property
    def std(self) -> ByOutput:
        # Before its first reading an output has no finite variance, and gets that of three degrees.
        variances = self.scales**2 * (1 + 2 / np.maximum(self.freedom - 2, 1))
        return np.sqrt(self.average(variances + (self.means - self._each(self.mean)) ** 2))

    @property
    def noise_std(self) -> ByOutput:
        return np.sqrt(self.average(self.noise_stds**2))

    @property
    def prior_std(self) -> ByOutput:
        return self.average(self.prior_stds)

    def capped(self, freedom: Float[np.ndarray, " outputs"]) -> "Mixture":
        """The mixture with tails at least as heavy as those of so many degrees. A Gaussian one stays so."""
        if np.isinf(self.freedom).all():
            return self
        return self._replace(freedom=np.minimum(self.freedom, self._each(freedom[:, None])))

    def plus(self, means: ByOutput, variances: ByOutput) -> "Mixture":
        """With an independent term added to each output."""
        scales = np.sqrt(self.scales**2 + self._each(variances))
        return self._replace(means=self.means + self._each(means), scales=scales)

    def chance_beyond(self, values: Float[np.ndarray, "outputs #points"], sign: int) -> ByOutput:
        """The probability that the output, without its noise, is below (sign 1) or above (-1) a value."""
        if np.isinf(values).all():
            return np.zeros((len(values), self.means.shape[1]))
        if len(values) > 1 and self.means.size > _CACHED_ENTRIES:
            halves = slice(len(values) // 2), slice(len(values) // 2, None)
            return np.concatenate([self._of(half).chance_beyond(values[half], sign) for half in halves])
        scores = (self._each(values) - self.means) / self.scales
        return self.average(ndtr(normal_scores(scores if sign > 0 else -scores, self.freedom)))

    def chance_outside(self, low: Float[np.ndarray, " outputs"], high: np.ndarray) -> ByOutput:
        """The chance of lying beyond either limit, less at most 1e-10 for each component.

        Among many limits, nearly all components are so far inside that their tails need not be evaluated.
        """
        if self.means.size <= _CACHED_ENTRIES:
            return self.chance_beyond(low[:, None], 1) + self.chance_beyond(high[:, None], -1)
        outputs, points = self._each(np.arange(len(low))), self.means.shape[1]
        weights, freedom = self.weights[:, 0], np.minimum(self.freedom[:, 0], 1e12)
        squares = ndtri(np.minimum(_NEGLIGIBLE_CHANCE / weights, 0.5)) ** 2
        far = np.sqrt(freedom * np.expm1(squares / (freedom - 0.5)))[:, None] * self.scales
        total = np.zeros(len(low) * points)
        for limits, sign in ((low[outputs], 1), (high[outputs], -1)):
            if np.isfinite(limits).any():
                margins = self.means - limits[:, None] if sign > 0 else limits[:, None] - self.means
                near = np.flatnonzero(margins < far)
                rows, columns = np.divmod(near, points)
                scores = normal_scores(-margins.take(near) / self.scales.take(near), freedom[rows])
                total += np.bincount(
                    outputs[rows] * points + columns, weights[rows] * ndtr(scores), len(total)
                )
        return total.reshape(-1, points)

    def quantile(self, tail: float, sign: int) -> ByOutput:
        """The value that the output falls below (sign 1) or above (-1) with probability `tail`."""
        target, starts = ndtri(tail), np.cumsum(self.counts) - self.counts
        reach = self.scales * stdtrit(np.minimum(self.freedom, 1e15), tail)
        # The quantile lies between the components' own. The margin is for the error of `normal_scores`.
        low = np.minimum.reduceat(sign * self.means + 3 * reach, starts)
        high = np.maximum.reduceat(sign * self.means + reach / 3, starts)
        guess, slope = self.average(sign * self.means + reach), 1 / self.average(self.scales)
        before = None
        for _ in range(_MOST_STEPS):
            # The secant method on the probit of the CDF, which is a straight line for a single Gaussian.
            excess = ndtri(self.chance_beyond(sign * guess, sign)) - target
            is_open = np.abs(excess) > _TOLERANCE
            if not is_open.any():
                break
            low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
            slope = slope if before is None else (excess - before[1]) / (guess - before[0])
            before, step = (guess, excess), guess - excess / slope
            guess = np.where(is_open, np.where((low < step) & (step < high), step, (low + high) / 2), guess)
        return sign * guess

    def deviation(self, readings: ByOutput, noise_stds: ByOutput) -> ByOutput:
        """How many standard deviations each reading lies from its prediction, given its own noise or NaN.

        For several components, this is the deviation at which one Gaussian would be about as surprised.
        """
        own = self._each(noise_stds)
        spreads = np.hypot(self.scales, np.where(np.isnan(own), self.noise_stds, own))
        squares = normal_scores((self._each(readings) - self.means) / spreads, self.freedom) ** 2
        costs = np.minimum(squares, 1e300) - 2 * np.log(self.weights)
        starts = np.cumsum(self.counts) - self.counts
        squares = -2 * np.logaddexp.reduceat(-costs / 2, starts)
        return np.sign(readings - self.mean) * np.sqrt(np.maximum(squares, 0))


def blend(
    outputs: Int[np.ndarray, " group"],
    parts: Sequence[tuple[Float[np.ndarray, " outputs"], Int[np.ndarray, " part"], Mixture]],
) -> Mixture:
    """The weighted sum of mixtures, for some outputs in rising order. Each part names its own outputs."""
    pieces = []
    for weights, own, mixture in parts:
        owners = np.repeat(own, mixture.counts)
        if (rows := np.flatnonzero(np.isin(owners, outputs) & (weights[owners] > 0))).size:
            weighted = mixture._replace(weights=mixture.weights * weights[owners, None])
            pieces.append((owners[rows], weighted, slice(None) if len(rows) == len(owners) else rows))
    owners = np.concatenate([each[0] for each in pieces])
    places = np.split(
        np.argsort(np.argsort(owners, kind="stable")), np.cumsum([len(each[0]) for each in pieces])
    )
    # The tables are large, so each part is copied once, straight to its place.
    tables = [np.empty((len(owners), each.shape[1])) for each in pieces[0][1][1:]]
    for (_, mixture, taken), place in zip(pieces, places, strict=False):
        for table, part in zip(tables, mixture[1:], strict=True):
            table[place] = part[taken]
    return Mixture(np.bincount(owners)[outputs], *tables)


class Prediction(NamedTuple):
    """Mixtures for groups of outputs, gathered into tables with a row for every output; NaN if left out."""

    groups: Sequence[tuple[Int[np.ndarray, " group"], Mixture]]
    shape: tuple[int, int]

    def table(self, statistic: str) -> ByOutput:
        """One of `mean`, `std`, `noise_std` and `prior_std`."""
        table = np.full(self.shape, np.nan)
        for outputs, mixture in self.groups:
            table[outputs] = getattr(mixture, statistic)
        return table

    def only(self, is_wanted: Bool[np.ndarray, " outputs"]) -> "Prediction":
        """Without the other outputs, even those that share a group with these."""
        groups = [(outputs, mixture) for outputs, mixture in self.groups if is_wanted[outputs].all()]
        groups += [
            (outputs[[at]], mixture._of(slice(at, at + 1)))
            for outputs, mixture in self.groups
            if not is_wanted[outputs].all()
            for at in np.flatnonzero(is_wanted[outputs]).tolist()
        ]
        return self._replace(groups=groups)

    def chance_outside(self, low: Float[np.ndarray, " outputs"], high: np.ndarray) -> ByOutput:
        """The chance that each output lies outside its limits."""
        table = np.zeros(self.shape)
        for outputs, mixture in self.groups:
            table[outputs] = mixture.chance_outside(low[outputs], high[outputs])
        return table
