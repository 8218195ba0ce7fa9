"""Outputs that share a bank: those with one kernel, read in the same trials and with the same own noise."""

import abc
import bisect
import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo import constants
from safebo.gp import learning, panels
from safebo.gp.bank import Bank, Hypotheses, Readings
from safebo.gp.hyperprior import DRIFTS, Guess, Hyperprior, noise_kinds
from safebo.gp.mixture import Mixture
from safebo.gp.numpy_prior import NumpyPrior, Points

Now = tuple[int, int]

# Below this share of the prior deviation, rounding would shrink a fixed GP's σ to nothing.
_LEAST_FIXED_NOISE = 1e-7
# No tail of an output without limits decides what is safe, so its predictions may leave out this weight.
_NEGLIGIBLE_WITHOUT_LIMITS = 1e-2
# The square of a larger residual could overflow.
_LARGEST_RESIDUAL = 1e100


class Observations(NamedTuple):
    """Trials in the order of time, with NaN for a reading that is left out, or that has no noise of its own.

    Attributes:
        times: The trials' numbers.
        epochs: How many changes of the machine came before each.
    """

    points: Points
    times: Int[np.ndarray, " trials"]
    epochs: Int[np.ndarray, " trials"]
    values: Float[np.ndarray, "trials outputs"]
    noise_std: Float[np.ndarray, "trials outputs"]


class Group(abc.ABC):
    """Some outputs and their bank.

    Attributes:
        offsets: Added to each prior mean: the epoch's first reading if that mean is None, and otherwise zero.
        now: The time and the epoch that predictions are for.
    """

    bank: Bank

    def __init__(self, outputs: Sequence[int], priors: Sequence[NumpyPrior], is_limited: bool) -> None:
        self.outputs, self.priors, self.is_limited = np.array(outputs), list(priors), is_limited
        self.offsets, self.now = np.zeros(len(outputs)), (0, 0)

    @abc.abstractmethod
    def _take(self, readings: Readings) -> None:
        """Set `bank` to that of these readings."""

    @abc.abstractmethod
    def usual_noise(self, points: Points) -> Float[np.ndarray, " points"]:
        """NaN if it is learned."""

    @abc.abstractmethod
    def room(self) -> int:
        """How many more readings the bank takes before its GPs are chosen anew."""

    @abc.abstractmethod
    def has_scale(self) -> Bool[np.ndarray, " outputs"]:
        """Whether enough is known of each output to call a reading surprising."""

    @abc.abstractmethod
    def typical_gp(self, member: int) -> Bank:
        """The one GP that stands for an output where a mixture will not do."""

    def lengthscales(self, origin: np.ndarray, spans: np.ndarray) -> Float[np.ndarray, " dims"]:
        """Along each axis of a domain, the shortest of the outputs' typical lengthscales."""
        hypotheses = self.bank.hypotheses
        guessed = self.bank.prior.lengthscales(origin, spans, hypotheses.stretches is not None)
        if hypotheses.stretches is None:
            return guessed
        logs = self.bank.weights.T @ np.log(hypotheses.stretches.factors[hypotheses.kernels])
        return guessed * np.exp(logs.min(axis=0).round(3))

    def split(self, members: Sequence[int], *, keeps_bank: bool) -> Self:
        """The group of some of the outputs. Unless it keeps the bank, it must `follow` before it predicts."""
        group = copy.copy(self)
        vars(group).pop("_likely", None)
        group.outputs, group.priors = self.outputs[members], [self.priors[at] for at in members]
        group.offsets, group.bank = self.offsets[members], self.bank.select(slice(None), members)
        if not keeps_bank:  # Its last digits would depend on when the outputs had parted.
            group.bank = Bank(self.bank.prior, group.bank.hypotheses, self.bank.readings.points.shape[1])
        return group

    @property
    def count(self) -> int:
        """The readings since the machine last changed."""
        return int((self.bank.readings.epochs == self.now[1]).sum())

    @property
    def _is_centred(self) -> Bool[np.ndarray, " outputs"]:
        return np.array([each.prior.mean is None for each in self.priors])

    @property
    def has_mean(self) -> Bool[np.ndarray, " outputs"]:
        return ~self._is_centred | (self.count > 0)

    def means(self, points: Points) -> Float[np.ndarray, "outputs points"]:
        return np.array([each.mean(points) for each in self.priors]) + self.offsets[:, None]

    def as_readings(self, observations: Observations) -> Readings:
        """The trials that read any of the outputs, as residuals from the present means."""
        rows = np.flatnonzero(~np.isnan(observations.values[:, self.outputs]).all(axis=1))
        points, times, epochs, values, own = (each[rows] for each in observations)
        residuals = (values[:, self.outputs] - self.means(points).T).clip(
            -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL
        )
        own = own[:, self.outputs[0]]
        return Readings(
            points, times, epochs, residuals, np.where(np.isnan(own), self.usual_noise(points), own)
        )

    def follow(self, observations: Observations, now: Now) -> None:
        """Make these all of the readings. Each trial must read every one of the outputs, or none."""
        self.offsets, self.now = np.zeros(len(self.outputs)), now
        readings = self.as_readings(observations)
        if self._is_centred.any() and len(readings.times):
            firsts = readings.residuals[np.searchsorted(readings.epochs, readings.epochs)] * self._is_centred
            readings, self.offsets = readings._replace(residuals=readings.residuals - firsts), firsts[-1]
        self._take(readings)
        vars(self).pop("_likely", None)

    def supposing(self, observations: Observations) -> Self:
        """The group if some more readings were true. They teach it nothing about the hyperparameters."""
        group, (bank, kept), more = copy.copy(self), self._likely, self.as_readings(observations)
        group.bank = bank.given(bank.readings.joined(more), reweigh=False)
        vars(group)["_likely"] = group.bank, kept
        return group

    @functools.cached_property
    def _likely(self) -> tuple[Bank, Bool[np.ndarray, "gps outputs"]]:
        """The GPs that any output needs, and which those are for each."""
        weights = self.bank.weights
        negligible = constants.NEGLIGIBLE_WEIGHT if self.is_limited else _NEGLIGIBLE_WITHOUT_LIMITS
        ordered = np.sort(weights, axis=0)
        kept = (
            weights
            >= ordered[(ordered.cumsum(axis=0) > negligible).argmax(axis=0), np.arange(weights.shape[1])]
        )
        return self.bank.select(kept.any(axis=1)), kept[kept.any(axis=1)]

    @property
    def components(self) -> int:
        return int(self._likely[1].sum())

    def predict(self, points: Points) -> Mixture:
        bank, kept = self._likely
        return self._completed(bank.predict(points, self.now, kept), points)

    def forecast(self, readings: Readings) -> Mixture:
        return self._completed(self.bank.forecast(readings), readings.points)

    def _completed(self, residuals: Mixture, points: Points) -> Mixture:
        means = residuals.means + np.repeat(self.means(points), residuals.counts, axis=0)
        # A machine that has changed may be steeper than it was, so its tails start heavy again.
        return residuals._replace(means=means, freedom=residuals.freedom - (len(self.bank) - self.count))

    def project(self, gp: Bank, points: Points) -> tuple[Float[np.ndarray, "rows points"], np.ndarray]:
        """`Bank.project` for one of the group's GPs."""
        projection, diagonal = gp.project(points, self.now)
        return projection[0], diagonal[0]


class FixedGroup(Group):
    """Outputs whose prior is stated, and whose bank is therefore one GP.

    Args:
        grid: Points that are looked at in every round, so that their projection is worth keeping.
    """

    def __init__(
        self,
        outputs: Sequence[int],
        priors: Sequence[NumpyPrior],
        is_limited: bool,
        dims: int,
        grid: Points | None,
    ) -> None:
        super().__init__(outputs, priors, is_limited)
        one, ones = np.zeros(1), np.ones((1, len(outputs)))
        hypotheses = Hypotheses(
            None, 1.0, np.inf, _LEAST_FIXED_NOISE, one.astype(int), one, one, ones, 0 * ones
        )
        self.bank, self._grid = Bank(priors[0], hypotheses, dims), grid
        self._projected: tuple[list[panels.Panel], np.ndarray] = ([], np.zeros((1, 0, 0)))

    def split(self, members: Sequence[int], *, keeps_bank: bool) -> Self:
        group = super().split(members, keeps_bank=keeps_bank)
        group._projected = ([], np.zeros((1, 0, 0)))
        return group

    def supposing(self, observations: Observations) -> Self:
        group = super().supposing(observations)
        group._grid = None
        return group

    def follow(self, observations: Observations, now: Now) -> None:
        super().follow(Observations(*(each[observations.epochs == now[1]] for each in observations)), now)

    def _take(self, readings: Readings) -> None:
        self.bank = self.bank.given(readings)

    def usual_noise(self, points: Points) -> Float[np.ndarray, " points"]:
        return self.priors[0].noise_std(points)

    def room(self) -> int:
        return learning.CHOSEN_AT[-1]

    def has_scale(self) -> Bool[np.ndarray, " outputs"]:
        return np.ones(len(self.outputs), bool)

    def typical_gp(self, member: int) -> Bank:
        return self.bank.select(slice(None), [member])

    def _completed(self, residuals: Mixture, points: Points) -> Mixture:
        noise_stds = np.maximum(self.usual_noise(points), _LEAST_FIXED_NOISE * residuals.prior_stds)
        return super()._completed(residuals, points)._replace(noise_stds=noise_stds)

    def information(self) -> Float[np.ndarray, " readings"]:
        """Each reading's term of ln det(I + P^-½ K P^-½)."""
        bank, readings = self.bank, self.bank.readings
        pivots = np.concatenate([[], *(np.diag(each.block[0]) for each in bank.panels)])[: len(bank)]
        diagonal = bank.covariance(readings.points[:0], readings.points)[1]
        return np.log(pivots**2 / bank.noise_variances(readings.noise_std, diagonal)[0])

    def _is_grid(self, points: Points) -> bool:
        return self._grid is not None and np.array_equal(points, self._grid)

    def predict(self, points: Points) -> Mixture:
        if not self._is_grid(points):
            return super().predict(points)
        (projection, diagonal), ones = self.project(self.bank, points), np.ones((len(self.outputs), 1))
        stds = np.sqrt(np.maximum(diagonal - np.einsum("rp,rp->p", projection, projection), 1e-300))
        means = self.bank.innovations[0].T @ projection
        residuals = Mixture(
            ones[:, 0].astype(int), ones, means, ones * stds, ones, ones * diagonal**0.5, np.inf * ones
        )
        return self._completed(residuals, points)

    def project(self, gp: Bank, points: Points) -> tuple[Float[np.ndarray, "rows points"], np.ndarray]:
        """On the grid, the result holds only until the next call."""
        if not self._is_grid(points):
            return super().project(gp, points)
        (known, buffer), rows = self._projected, gp.innovations.shape[1]
        new = [each for at, each in enumerate(gp.panels) if at >= len(known) or each is not known[at]]
        start = new[0].rows.start if new else rows
        if not 0 < rows <= buffer.shape[1]:
            buffer = np.concatenate(
                [buffer.reshape(1, -1, len(points))[:, :start], np.empty((1, 2 * rows - start, len(points)))],
                axis=1,
            )
        self._projected = ([], buffer)  # An interruption must not leave rows that belong to other panels.
        buffer[:, start:rows], diagonal = gp.cross_covariance(points, self.now, start)
        panels.whiten(new, buffer)
        self._projected = (gp.panels, buffer)
        return buffer[0, :rows], diagonal[0]


class LearnedGroup(Group):
    """Outputs whose hyperparameters are learned. Readings from before a change still teach those.

    Args:
        variance: The guessed kernel's.
    """

    def __init__(
        self,
        outputs: Sequence[int],
        priors: Sequence[NumpyPrior],
        guesses: Sequence[Guess],
        variance: float,
        dims: int,
    ) -> None:
        super().__init__(outputs, priors, bool(np.isfinite(guesses[0].limits).any()))
        self._guesses, self._variance = list(guesses), variance
        # Each choice of GPs, with the times of the readings that it was made from.
        self._choices: list[tuple[learning.Choice, np.ndarray]] = []
        self._chosen: learning.Choice | None = None
        none = np.zeros(0, int)
        self._kinds = (False, True)
        self._take(Readings(np.zeros((0, dims)), none, none, np.zeros((0, len(outputs))), np.zeros(0)))

    def split(self, members: Sequence[int], *, keeps_bank: bool) -> Self:
        group = super().split(members, keeps_bank=keeps_bank)
        group._guesses, group._chosen = [self._guesses[at] for at in members], None
        return group

    def _take(self, readings: Readings) -> None:
        kinds = noise_kinds(readings)
        choices = [
            each for each in self._choices if np.array_equal(each[1], readings.times[: each[0].readings])
        ]
        choices = choices if kinds == self._kinds else []
        due = learning.CHOSEN_AT[: bisect.bisect(learning.CHOSEN_AT, len(readings.times))]
        for count in due[len(choices) :]:
            last = choices[-1][0] if choices else None
            hyperprior = self._hyperprior(readings, count)
            choices.append(
                (
                    learning.choose(self.priors[0], hyperprior, readings.at(slice(count)), last),
                    readings.times[:count],
                )
            )
        choice = choices[-1][0]
        if choice is not self._chosen:
            hyperprior = self._hyperprior(readings, choice.readings)
            hypotheses = hyperprior.hypotheses(choice.cells, choice.relevance)
            self.bank, self._centres = (
                Bank(self.priors[0], hypotheses, readings.points.shape[1]),
                hyperprior.centres,
            )
        self.bank = self.bank.given(readings)
        self._choices, self._chosen, self._kinds = choices, choice, kinds

    def _hyperprior(self, readings: Readings, count: int) -> Hyperprior:
        return Hyperprior(self._guesses, readings.residuals[:count], self._variance, *noise_kinds(readings))

    def usual_noise(self, points: Points) -> Float[np.ndarray, " points"]:
        return np.full(len(points), np.nan)

    def room(self) -> int:
        later = learning.CHOSEN_AT[bisect.bisect(learning.CHOSEN_AT, len(self.bank)) :]
        return later[0] - len(self.bank) if later else learning.CHOSEN_AT[-1]

    def has_scale(self) -> Bool[np.ndarray, " outputs"]:
        is_stated = ~np.isnan([each.scale for each in self._guesses])
        has_enough = self.is_limited or len(self.bank) >= constants.READINGS_FOR_SCALE
        return is_stated | (~np.isnan(self._centres) & has_enough)

    def typical_gp(self, member: int) -> Bank:
        """The one nearest to the middle of the posterior."""
        hypotheses, weights = self.bank.hypotheses, self.bank.weights[:, member]
        logs = np.log([hypotheses.ratios, self.bank.scales[:, member]])
        places = np.array([hypotheses.kernels, np.searchsorted(DRIFTS, hypotheses.drifts), *logs]).T
        squares = (places - weights @ places) ** 2
        nearest = (squares / (weights @ squares + 0.1)).sum(axis=1).round(6).argmin()
        return self.bank.select(slice(nearest, nearest + 1), [member])
