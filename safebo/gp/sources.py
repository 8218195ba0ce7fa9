"""Simulators and earlier machines, as rival hypotheses about each output.

Under one, an output is a factor times the source's change since the first reading, plus a residual that has
the output's usual prior. Under the other, the source says nothing. Only real readings weigh the two: a source
earns trust as far as its residual is easier to predict than the output is.
"""

import bisect
import copy
import functools
from collections.abc import Mapping
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit, softmax

from safebo import constants
from safebo.gp.emulator import Emulator, Outputs
from safebo.gp.groups import Observations
from safebo.gp.mixture import Prediction, blend
from safebo.gp.numpy_prior import Points
from safebo.gp.surrogate import Cells, SingleGP, Surrogate

Values = Float[np.ndarray, " outputs"]

_POWERS = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4])
_FACTORS = constants.SOURCE_FACTOR_STEP**_POWERS
_LOG_CHANCES = -constants.SOURCE_FACTOR_COST * (np.abs(_POWERS) + (_POWERS != 0))
# The numbers of trials at which the factors are chosen. Few, since a new factor changes all residuals.
_FACTORS_CHOSEN_AT = (0, 4, 8, 16, 50, 176)
_LATEST = 4
# One reading shows nothing of a residual's scale, which is then taken to be this share of the source's.
_FIRST_SHARE = 0.1


class Source:
    """One source's hypothesis about every output that it gives.

    Args:
        residual: A surrogate like the machine's own, which has no readings yet.
    """

    def __init__(self, emulator: Emulator, residual: Surrogate) -> None:
        self.emulator, self._residual = emulator, residual
        self._emulated: tuple[int, dict[int, np.ndarray]] = (0, {})

    def follow(self, plain: Surrogate) -> Values:
        """Take the readings that `plain` has. Gives the log odds of this hypothesis against it."""
        observations, gives = plain.observations, self.emulator.gives
        if not (len(observations.times) and gives.any()):
            return np.full(plain.size, logit(constants.FIRST_TRUST))
        said, variances = self._at_trials(observations)
        self._origin = said[np.isnan(observations.values).argmin(axis=0), np.arange(plain.size)]
        count = _FACTORS_CHOSEN_AT[bisect.bisect(_FACTORS_CHOSEN_AT, len(said)) - 1]
        fits = _log_fits(observations.values[:count], said[:count], _FACTORS[:, None])
        chosen = (_LOG_CHANCES[:, None] + fits).round(6).argmax(axis=0)
        # Errors of the emulator at the trials are part of the residual, and must not count twice.
        self._factors, self._absorbed = _FACTORS[chosen], variances[-_LATEST:].mean(axis=0)
        self._residual.follow(self._less(observations, said), plain.now)
        self._residual.most_freedom = plain.most_freedom
        evidence = np.where(plain.counts > 1, self._residual.log_evidence - plain.log_evidence, 0)
        # A GP predicts twice a smooth output nearly as well as the output itself, so the evidence alone would
        # be slow to refute a source whose slopes have the wrong sign.
        against = _log_fits(observations.values, said, self._factors[None])[0].clip(max=0)
        return logit(constants.FIRST_TRUST) + _LOG_CHANCES[chosen] + evidence + against

    def _at_trials(self, observations: Observations) -> tuple[Cells, Cells]:
        """Each trial's are kept until the source has more rows, so that earlier residuals stay the same."""
        rows, known = len(self.emulator.rows.points), self._emulated[1]
        times, known = observations.times.tolist(), known if rows == self._emulated[0] else {}
        if new := [at for at, time in enumerate(times) if time not in known]:
            found = np.stack(self.emulator.at_trials(observations.points[new]), axis=1)
            known = known | dict(zip(observations.times[new].tolist(), found, strict=True))
        self._emulated = rows, known
        means, variances = np.stack([known[time] for time in times], axis=1)
        return means, variances

    def _less(self, observations: Observations, said: Cells) -> Observations:
        values = observations.values - self._factors * (said - self._origin)
        return observations._replace(values=np.where(self.emulator.gives, values, np.nan))

    def supposing(self, observations: Observations) -> Self:
        source, said = copy.copy(self), self.emulator.at_trials(observations.points)[0]
        source._residual = self._residual.supposing(self._less(observations, said))
        return source

    def predict(self, wanted: Outputs, points: Points) -> Prediction:
        said = self.emulator.surrogate.predict_outputs(wanted, points)
        change = self._factors[:, None] * (said.table("mean") - self._origin[:, None])
        doubt = self._factors[:, None] ** 2 * (said.table("std") ** 2 - self._absorbed[:, None]).clip(0)
        residual = self._residual.predict_outputs(wanted, points)
        groups = [(at, mixture.plus(change[at], doubt[at])) for at, mixture in residual.groups]
        return residual._replace(groups=groups)

    def single_gp(self, output: int, points: Points, pending: Points | None) -> SingleGP:
        said = self.emulator.surrogate.predict_outputs(np.arange(len(self._origin)) == output, points)
        gp = self._residual.single_gp(output, points, pending)
        change = self._factors[output] * (said.table("mean")[output] - self._origin[output])
        group, member = self._residual.locate(output)
        if group.count == 1 and not group.has_scale()[member]:
            gp = gp.scaled((_FIRST_SHARE * said.table("prior_std")[output].max()) ** 2 / gp.prior_variance)
        return gp._replace(mean=gp.mean + change)


def _log_fits(readings: Cells, said: Cells, factors: Float[np.ndarray, "factors #outputs"]) -> np.ndarray:
    """How much better each factor explains each output's changes from trial to trial than zero does."""
    changes = np.diff(readings, axis=0)
    squares = np.nansum((changes - factors[:, None] * np.diff(said, axis=0)) ** 2, axis=1)
    whole, counts = np.nansum(changes**2, axis=0), (~np.isnan(changes)).sum(axis=0)
    # The floor keeps an exact source from leaving the choice to rounding.
    floor = 1e-12 * np.maximum(whole, squares.max(axis=0)) + 1e-300
    return counts / 2 * np.log((whole + floor) / (squares + floor))


class Informed(Surrogate):
    """A surrogate in the light of some sources. It holds until that surrogate or a source takes more.

    A stated prior is the user's word on what is safe, so a source changes none of its predictions. It may
    only steer the search, by an output without limits.
    """

    def __init__(self, plain: Surrogate, sources: Mapping[str, Source]) -> None:
        vars(self).update(vars(plain))
        self._plain, self._names, self._sources = plain, list(sources), list(sources.values())

    @functools.cached_property
    def _log_odds(self) -> Float[np.ndarray, "sources outputs"]:
        """NaN for an output that a source does not give."""
        gives = [each.emulator.gives for each in self._sources]
        return np.where(gives, [each.follow(self._plain) for each in self._sources], np.nan).round(6)

    @property
    def trust(self) -> dict[str, Values]:
        """The chance that each source describes each output, rather than none."""
        return dict(zip(self._names, expit(self._log_odds), strict=True))

    @functools.cached_property
    def _weights(self) -> Float[np.ndarray, "hypotheses outputs"]:
        """That of no source comes first."""
        counts = self.is_learned & (self.counts > 0) & ~np.isnan(self._log_odds)
        weights = softmax(np.vstack([np.zeros(self.size), np.where(counts, self._log_odds, -np.inf)]), axis=0)
        weights *= weights > constants.NEGLIGIBLE_WEIGHT
        return weights / weights.sum(axis=0)

    def predict_outputs(self, wanted: Outputs, points: Points) -> Prediction:
        weights, predictors = (
            self._weights,
            [self._plain.predict_outputs, *(s.predict for s in self._sources)],
        )
        groups = [each.outputs for each in self.groups if wanted[each.outputs].any()]
        wanted = np.isin(np.arange(self.size), np.concatenate([[], *groups]))
        parts = [
            (own, *group)
            for own, predict in zip(weights, predictors, strict=True)
            if own[wanted].any()
            for group in predict(wanted & (own > 0), points).groups
        ]
        return Prediction([(outputs, blend(outputs, parts)) for outputs in groups], (self.size, len(points)))

    def single_gp(self, output: int, points: Points, pending: Points | None = None) -> SingleGP:
        """That of the most trusted source, unless the readings have spoken against it."""
        odds = np.nan_to_num(self._log_odds[:, output], nan=-np.inf)
        may_steer = self.counts[output] and (self.is_learned[output] or not self.is_limited[output])
        if may_steer and odds.max() >= logit(constants.FIRST_TRUST).round(6):
            return self._sources[odds.argmax()].single_gp(output, points, pending)
        return super().single_gp(output, points, pending)

    def supposing(self, observations: Observations) -> Self:
        supposed = copy.copy(self)
        supposed._plain = self._plain.supposing(observations)
        supposed.groups = supposed._plain.groups
        supposed._sources = [
            each.supposing(observations) if weights.any() else each
            for each, weights in zip(self._sources, self._weights[1:], strict=True)
        ]
        return supposed
