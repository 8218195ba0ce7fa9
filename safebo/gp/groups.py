"""Outputs that share a bank: those with one kernel, read in the same trials and with the same own noise."""

import abc
import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo import constants
from safebo.gp.bank import Bank, Readings
from safebo.gp.mixture import Mixture
from safebo.gp.numpy_prior import NumpyPrior, Points

Now = tuple[int, int]

# No tail of an output without limits decides what is safe, so its predictions may leave out this weight.
_NEGLIGIBLE_WITHOUT_LIMITS = 1e-2
# The square of a larger residual could overflow.
_LARGEST_RESIDUAL = 1e100


class Observations(NamedTuple):
    """Trials in the order of time, with NaN for a reading that is left out, or that has no noise of its own.

    Attributes:
        times: The trials' numbers.
        epochs: How many changes of the machine came before each.
        widths: As in `Readings`.
    """

    points: Points
    times: Int[np.ndarray, " trials"]
    epochs: Int[np.ndarray, " trials"]
    values: Float[np.ndarray, "trials outputs"]
    noise_std: Float[np.ndarray, "trials outputs"]
    widths: Float[np.ndarray, "trials outputs"]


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
        varies = any(callable(each.prior.mean) for each in self.priors)
        means = [each.mean(points) if varies else [each.prior.mean or 0.0] for each in self.priors]
        return np.broadcast_to(np.array(means) + self.offsets[:, None], (len(means), len(points)))

    def as_readings(self, observations: Observations) -> Readings:
        """The trials that read any of the outputs, as residuals from the present means."""
        rows = np.flatnonzero(~np.isnan(observations.values[:, self.outputs]).all(axis=1))
        points, times, epochs, values, own, widths = (each[rows] for each in observations)
        residuals = (values[:, self.outputs] - self.means(points).T).clip(
            -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL
        )
        own = own[:, self.outputs[0]]
        own = np.where(np.isnan(own), self.usual_noise(points), own)
        return Readings(points, times, epochs, residuals, own, widths[:, self.outputs])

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
        return self._completed(self.bank.forecast(readings), readings.points, np.arange(len(readings.times)))

    def _completed(self, residuals: Mixture, points: Points, upcoming: np.ndarray | int = 0) -> Mixture:
        """`upcoming` is how many more readings each point is predicted after."""
        means, prior_means = residuals.means, self.means(points)
        if prior_means.any():
            means = means + np.repeat(prior_means, residuals.counts, axis=0)
        # A machine that has changed may be steeper than it was, so its tails start heavy again.
        most = self.bank.hypotheses.freedom + self.count + upcoming
        return residuals._replace(means=means, freedom=np.minimum(residuals.freedom, most))

    def project(self, gp: Bank, points: Points) -> tuple[Float[np.ndarray, "rows points"], np.ndarray]:
        """`Bank.project` for one of the group's GPs."""
        projection, diagonal = gp.project(points, self.now)
        return projection[0], diagonal[0]
