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
    ) -> None:
        super().__init__(outputs, priors, bool(np.isfinite(guesses[0].limits).any()))
        self._guesses, self._variance = list(guesses), variance
        # Each choice of GPs, with the times of the readings that it was made from.
        self._choices: list[tuple[refitting.Choice, np.ndarray]] = []
        self._chosen: refitting.Choice | None = None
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
        due = refitting.CHOSEN_AT[: bisect.bisect(refitting.CHOSEN_AT, len(readings.times))]
        for count in due[len(choices) :]:
            last = choices[-1][0] if choices else None
            hyperprior = self._hyperprior(readings, count)
            choices.append(
                (
                    refitting.choose(self.priors[0], hyperprior, readings.at(slice(count)), last),
                    readings.times[:count],
                )
            )
        choice = choices[-1][0]
        if choice is not self._chosen:
            hyperprior = self._hyperprior(readings, choice.readings)
            # Repeats of one setting show the noise, and nothing of the scale.
            self._settings = len(np.unique(readings.points[: choice.readings], axis=0))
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
        later = refitting.CHOSEN_AT[bisect.bisect(refitting.CHOSEN_AT, len(self.bank)) :]
        return later[0] - len(self.bank) if later else refitting.CHOSEN_AT[-1]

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
