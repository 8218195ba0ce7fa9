"""Outputs whose prior is learned."""

import bisect
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from safebo import constants
from safebo.gp import refitting
from safebo.gp.bank import Bank, Readings
from safebo.gp.groups import Group
from safebo.gp.hyperprior import DRIFTS, Guess, Hyperprior, noise_kinds
from safebo.gp.numpy_prior import NumpyPrior, Points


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
        effort: refitting.Effort,
    ) -> None:
        super().__init__(outputs, priors, bool(np.isfinite(guesses[0].limits).any()))
        self._guesses, self._variance, (self._chosen_at, self._most_gps) = list(guesses), variance, effort
        self._choices: list[refitting.Choice] = []
        self._chosen: refitting.Choice | None = None
        self._taken = Readings.none(dims, len(outputs))
        self._take(self._taken)

    def split(self, members: Sequence[int], *, keeps_bank: bool) -> Self:
        group = super().split(members, keeps_bank=keeps_bank)
        group._guesses, group._chosen = [self._guesses[at] for at in members], None
        group._taken = self._taken.of(members)
        return group

    def _take(self, readings: Readings) -> None:
        shared = (
            self._taken.shared_with(readings) if noise_kinds(readings) == noise_kinds(self._taken) else -1
        )
        choices = [each for each in self._choices if each.readings <= shared]
        due = self._chosen_at[: bisect.bisect(self._chosen_at, len(readings.times))]
        for count in due[len(choices) :]:
            hyperprior, last = self._hyperprior(readings, count), choices[-1] if choices else None
            levelled = self._levelled(readings.at(slice(count)), count)[0]
            choices.append(refitting.choose(self.priors[0], hyperprior, levelled, last, self._most_gps))
        choice = choices[-1]
        if choice is not self._chosen:
            hyperprior = self._hyperprior(readings, choice.readings)
            # Repeats of one setting show the noise, and nothing of the scale.
            self._settings = len(np.unique(readings.points[: choice.readings], axis=0))
            hypotheses = hyperprior.hypotheses(choice.cells, choice.relevance)
            self.bank, self._centres = (
                Bank(self.priors[0], hypotheses, readings.points.shape[1]),
                hyperprior.centres,
            )
        levelled, level = self._levelled(readings, choice.readings)
        self.bank, self.offsets = self.bank.given(levelled), self.offsets + level
        self._choices, self._chosen, self._taken = choices, choice, readings

    def _levelled(self, readings: Readings, count: int) -> tuple[Readings, Float[np.ndarray, " outputs"]]:
        """The readings less the level of the later half of the first `count`, and what that adds to the mean.

        Among many parameters the trials lie in a thin cloud. A mean that stayed at the first reading would
        make any high cloud look like a peak. An output with a prior mean, as every limit has, keeps that.
        """
        if not count or readings.points.shape[1] <= constants.FEW_PARAMETERS:
            return readings, np.zeros(len(self.outputs))
        is_moved = readings.epochs == readings.epochs[count - 1]
        latest = readings.residuals[:count][is_moved[:count]]
        level = latest[len(latest) // 2 :].mean(axis=0) * self._is_centred
        residuals = readings.residuals - np.outer(is_moved, level)
        return readings._replace(residuals=residuals), level * is_moved[-1]

    def _hyperprior(self, readings: Readings, count: int) -> Hyperprior:
        residuals, dims = readings.residuals[:count], readings.points.shape[1]
        return Hyperprior(self._guesses, residuals, self._variance, dims, *noise_kinds(readings))

    def usual_noise(self, points: Points) -> Float[np.ndarray, " points"]:
        return np.full(len(points), np.nan)

    def room(self) -> int:
        later = self._chosen_at[bisect.bisect(self._chosen_at, len(self.bank)) :]
        return later[0] - len(self.bank) if later else self._chosen_at[-1]

    def has_scale(self) -> Bool[np.ndarray, " outputs"]:
        is_stated = ~np.isnan([each.scale for each in self._guesses])
        has_enough = self.is_limited or self._settings >= constants.READINGS_FOR_SCALE
        return is_stated | (~np.isnan(self._centres) & has_enough)

    def typical_gp(self, member: int) -> Bank:
        """The one nearest to the middle of the posterior."""
        hypotheses, weights = self.bank.hypotheses, self.bank.weights[:, member]
        logs = np.log([hypotheses.ratios, self.bank.scales[:, member]])
        places = np.array([hypotheses.kernels, np.searchsorted(DRIFTS, hypotheses.drifts), *logs]).T
        squares = (places - weights @ places) ** 2
        nearest = (squares / (weights @ squares + 0.1)).sum(axis=1).round(6).argmin()
        return self.bank.select(slice(nearest, nearest + 1), [member])
