"""The model of a real machine: the posterior of all of its outputs, under fixed or learned priors."""

import copy
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from safebo.gp.bank import Bank, Readings
from safebo.gp.derived import Derived
from safebo.gp.fixed import FixedGroup
from safebo.gp.groups import Group, Now, Observations
from safebo.gp.hyperprior import Guess, Learned, noise_kinds
from safebo.gp.learned import LearnedGroup
from safebo.gp.mixture import Prediction
from safebo.gp.numpy_prior import NumpyPrior, Points, Stretches, content_of
from safebo.gp.refitting import Effort
from safebo.gp.summaries import Hyperparameters, summarize
from safebo.model import Model

Cells = Float[np.ndarray, "trials outputs"]

_FORECAST_ENTRIES = 2**21
# How an output was read in a trial: one of these, or else its own noise.
_UNREAD, _USUAL_NOISE = -2, -1
# Rules divide by variances, so a formula of the parameters alone keeps this share of its spread as a scale.
_LEAST_SCALE = 1e-6


class Forecast(NamedTuple):
    """What was expected of some trials, each given those before it. NaN for an output that was not read.

    Attributes:
        deviation: How many standard deviations the reading lay from that; zero if too little was known.
        noise_std: The usual noise; zero if there is no guess at it yet.
    """

    mean: Cells
    deviation: Cells
    noise_std: Cells
    prior_std: Cells


class SingleGP(NamedTuple):
    """One output's typical GP at some points. Its posterior covariance is scale² · (k - VᵀV).

    Attributes:
        bank: That GP alone, with any pending trials.
        projection: V.
    """

    bank: Bank
    scale: float
    mean: Float[np.ndarray, " points"]
    variance: Float[np.ndarray, " points"]
    noise_variance: Float[np.ndarray, " points"]
    prior_variance: float
    projection: Float[np.ndarray, "rows points"]

    def covariance(self, points: Points) -> Float[np.ndarray, "points points"]:
        """`points` are those that it was made for."""
        # In strips, since one large product wakes the threads of BLAS, whose spinning slows all else.
        strips = np.array_split(self.projection.T, 1 + len(points) // 16)
        explained = np.concatenate([strip @ self.projection for strip in strips])
        return self.scale**2 * (self.bank.covariance(points, points)[0][0] - explained)

    def scaled(self, factor: float) -> "SingleGP":
        """With every variance multiplied by a factor."""
        return self._replace(
            scale=self.scale * factor**0.5,
            variance=factor * self.variance,
            noise_variance=factor * self.noise_variance,
            prior_variance=factor * self.prior_variance,
        )


class Surrogate:
    """Independent GPs, or mixtures of them, one for each output.

    Args:
        learned: For each output, how its prior is learned, or None if it is fixed.
        point: Any point of the domain. A guessed kernel's variance is taken there.
        grid: Points that are looked at in every round, if there are any.
        spacing: The finest step of any parameter, as a share of its range; zero if one is continuous.
        derived: The outputs that are formulas of the others. They belong to no group.
        effort: How thoroughly learned outputs' GPs are chosen.

    Attributes:
        most_freedom: For each learned output, a cap on the degrees of freedom of its predictions.
    """

    def __init__(
        self,
        model: Model,
        learned: Sequence[Learned | None],
        point: np.ndarray,
        grid: Points | None,
        spacing: float = 0.0,
        derived: Sequence[Derived] = (),
        effort: Effort | None = None,
    ) -> None:
        (low, high), priors = model.ranges, [NumpyPrior(each, len(point)) for each in model.priors]
        is_limited, alike = np.isfinite(low) | np.isfinite(high), dict[Hashable, list[int]]()
        self.is_limited, self.is_learned = is_limited, np.array([each is not None for each in learned])
        self.derived, self._point = {each.output: each for each in derived}, point
        for output, (prior, how) in enumerate(zip(model.priors, learned, strict=True)):
            if output in self.derived:
                continue
            shared = content_of((prior.kernel, None if how else prior.noise_std))
            # The objective, the limits and the rest seldom depend on the same parameters, and learn apart.
            role = "limit" if is_limited[output] else ((output,) if output in model.objectives else "other")
            alike.setdefault((shared, how and role), []).append(output)
        self.groups: list[Group] = []
        for outputs in alike.values():
            own, at = [priors[each] for each in outputs], point[None]
            if learned[outputs[0]] is None:
                self.groups.append(
                    FixedGroup(outputs, own, bool(is_limited[outputs].any()), len(point), grid)
                )
                continue
            variance = float(own[0].covariance(at, at, Stretches(np.ones(1), np.ones(len(point))))[1][0, 0])
            guesses = [
                Guess(
                    variance**0.5 if how.scale_stated else np.nan,
                    priors[each].noise_std(at)[0] if how.noise_stated else np.nan,
                    tuple(np.array([low[each], high[each]]) - priors[each].mean(at)),
                    spacing * is_limited[each],
                )
                for each in outputs
                if (how := learned[each])
            ]
            self.groups.append(LearnedGroup(outputs, own, guesses, variance, len(point), effort or Effort()))
        self.size, self.most_freedom = len(priors), np.full(len(priors), np.inf)

    def follow(self, observations: Observations, now: Now) -> None:
        """Make these all of the readings. The work that their common start has taken is not done again."""
        self.groups = [part for group in self.groups for part in _parts(group, observations)]
        for group in self.groups:
            group.follow(observations, now)
        self.observations, self.now = observations, now

    def supposing(self, observations: Observations) -> Self:
        """The limited outputs, if some more readings were true."""
        supposed = copy.copy(self)
        supposed.groups = [
            part.supposing(observations) if part.is_limited else part
            for group in self.groups
            for part in _parts(group, observations, is_kept=True)
        ]
        return supposed

    def predict(self, points: Points, *, limited: bool | None = None) -> Prediction:
        """Of all outputs, or at least of those that have limits, or of those that have none."""
        derived = [] if limited else list(self.derived.values())
        wanted = np.ones(self.size, bool) if limited is None else self.is_limited == limited
        read = self.predict_outputs(wanted | self._inputs_of(derived), points)
        formulas = [(np.array([each.output]), each.predict(points, read)) for each in derived]
        return read._replace(groups=[*read.groups, *formulas])

    def _inputs_of(self, derived: Sequence[Derived]) -> Bool[np.ndarray, " outputs"]:
        return np.isin(np.arange(self.size), [at for each in derived for at in each.inputs])

    def predict_outputs(self, wanted: Bool[np.ndarray, " outputs"], points: Points) -> Prediction:
        """Of the groups that hold any of some outputs. Formulas are left out."""
        mixtures = [
            (each.outputs, each.predict(points).capped(self.most_freedom[each.outputs]))
            for each in self.groups
            if wanted[each.outputs].any()
        ]
        return Prediction(mixtures, (self.size, len(points)))

    def forecast(self, upcoming: Observations) -> Forecast:
        """As many of the next trials as can be forecast together, which is at least one."""
        count = max(1, min(_foreseeable(group, upcoming) for group in self.groups))
        upcoming = Observations(*(each[:count] for each in upcoming))
        tables = np.full((4, count, self.size), np.nan)
        for group in self.groups:
            readings = group.as_readings(upcoming)
            if len(readings.times):
                cells = np.ix_(readings.times - upcoming.times[0], group.outputs)
                mixture = group.forecast(readings)
                deviation = mixture.deviation(upcoming.values[cells].T, upcoming.noise_std[cells].T)
                has_scale = group.has_scale()[:, None]
                deviation = np.where(has_scale & group.has_mean[:, None], deviation, 0)
                found = mixture.mean, deviation, mixture.noise_std * has_scale, mixture.prior_std
                tables[:, cells[0], cells[1]] = np.transpose(found, (0, 2, 1))
        return Forecast(*np.where(np.isnan(upcoming.values), np.nan, tables))

    def locate(self, output: int) -> tuple[Group, int]:
        """An output's group, and its place there. A derived output has none."""
        group = next(each for each in self.groups if output in each.outputs)
        return group, int((group.outputs == output).argmax())

    def single_gp(self, output: int, points: Points, pending: Points | None = None) -> SingleGP:
        """Pending trials lower the variance, as their readings will, and leave the mean alone."""
        if output in self.derived:
            return self._derived_gp(self.derived[output], points, pending)[0]
        group, member = self.locate(output)
        bank = group.typical_gp(member)
        scale, (projection, diagonal) = float(bank.scales[0, 0]), group.project(bank, points)
        mean = (
            bank.innovations[0, :, 0] @ projection + group.priors[member].mean(points) + group.offsets[member]
        )
        if pending is not None and len(pending):
            time, epoch = (np.full(len(pending), each) for each in group.now)
            zeros = np.zeros((len(pending), 1))
            imagined = Readings(pending, time, epoch, zeros, group.usual_noise(pending), zeros)
            bank = bank.given(bank.readings.joined(imagined), reweigh=False)
            projection, _ = group.project(bank, points)
        variance = np.maximum(diagonal - np.einsum("rp,rp->p", projection, projection), 0)
        noise = bank.noise_variances(group.usual_noise(points), diagonal)[0]
        unit = scale**2
        return SingleGP(
            bank, scale, mean, unit * variance, unit * noise, unit * (diagonal.max() or 1.0), projection
        )

    def _derived_gp(self, derived: Derived, points: Points, pending: Points | None) -> tuple[SingleGP, int]:
        """The formula's own mean, with the covariance of the input that matters most; and which that is.

        One factor scales that covariance: the formula's sensitivity to all of its inputs at its best trial.
        Where the formula has no value, the mean lies well below that of every trial.
        """
        values = self.observations.values[:, derived.output]
        rows = np.flatnonzero(~np.isnan(values))
        best = self.observations.points[rows[values[rows].argmax()]] if len(rows) else self._point
        both = np.vstack([best, points])
        read = self.predict_outputs(self._inputs_of([derived]), both)
        means, stds = read.table("mean"), read.table("std")
        sensitivity = derived.moments(both[:1], means[:, :1], stds[:, :1]).sensitivity[:, 0]
        shares = np.nan_to_num(sensitivity) * read.table("prior_std")[derived.inputs, 0] ** 2
        prior_variance = shares.sum() + derived.known_spread(means[:, 0]) ** 2 or 1.0
        leader = self.groups[0].outputs[0]
        if len(shares):
            leader = derived.inputs[(shares / prior_variance).round(6).argmax()]
        gp = self.single_gp(leader, points, pending)
        factor = max(shares.sum(), _LEAST_SCALE**2 * prior_variance) / gp.prior_variance
        mean = derived.mean(points, means[:, 1:], stds[:, 1:])
        floor = (values[rows].min() if len(rows) else 0) - 3 * prior_variance**0.5
        scaled = gp.scaled(factor)._replace(
            mean=np.where(np.isnan(mean), floor, mean), prior_variance=prior_variance
        )
        return scaled, int(leader)

    def hyperparameters(self, output: int) -> Hyperparameters:
        """What has been learned of an output's prior. A derived one follows its most important input."""
        if output not in self.derived:
            group, member = self.locate(output)
            return summarize(group.bank, member)
        point = self._point[None]
        gp, leader = self._derived_gp(self.derived[output], point, None)
        scale, noise_std = np.sqrt([gp.prior_variance, gp.noise_variance[0]])
        if not (len(self.derived[output].inputs) and isinstance(self.locate(leader)[0], LearnedGroup)):
            noise_std *= bool(len(self.derived[output].inputs))
            return Hyperparameters(np.ones((3, point.size)), *np.outer([scale, noise_std, 0], np.ones(3)))
        found = self.hyperparameters(leader)
        return found._replace(
            scale=scale * found.scale / found.scale[0],
            noise_std=noise_std * found.noise_std / found.noise_std[0],
        )

    @property
    def counts(self) -> Float[np.ndarray, " outputs"]:
        """Each output's readings since the machine last changed."""
        counts = np.zeros(self.size)
        for group in self.groups:
            counts[group.outputs] = group.count
        for output, derived in self.derived.items():
            counts[output] = counts[derived.inputs].min(initial=counts.max())
        return counts

    @property
    def log_evidence(self) -> Float[np.ndarray, " outputs"]:
        """Each output's log marginal likelihood, up to a constant that depends on its number of readings."""
        evidence = np.zeros(self.size)
        for group in self.groups:
            evidence[group.outputs] = np.logaddexp.reduce(group.bank.log_weights, axis=0)
        return evidence


def _patterns(group: Group, observations: Observations) -> Float[np.ndarray, "trials outputs"]:
    """How each output was read in each trial, in which a group's outputs must agree."""
    own, values = observations.noise_std[:, group.outputs], observations.values[:, group.outputs]
    return np.where(np.isnan(values), _UNREAD, np.where(np.isnan(own), _USUAL_NOISE, own))


def _is_shared(group: Group, patterns: np.ndarray) -> Bool[np.ndarray, " trials"]:
    """A learned output's own noise counts against its own scale, so it shares no bank."""
    is_alone = isinstance(group, LearnedGroup) and len(group.outputs) > 1
    return (patterns == patterns[:, :1]).all(axis=1) & ~(is_alone & (patterns[:, 0] >= 0))


def _parts(group: Group, observations: Observations, *, is_kept: bool = False) -> list[Group]:
    """The group, split where its outputs were read differently."""
    patterns = _patterns(group, observations)
    if _is_shared(group, patterns).all():
        return [group]
    parts = dict[Hashable, list[int]]()
    for member, pattern in enumerate(patterns.T):
        is_alone = isinstance(group, LearnedGroup) and (pattern >= 0).any()
        parts.setdefault(member if is_alone else pattern.tobytes(), []).append(member)
    return [group.split(members, keeps_bank=is_kept) for members in parts.values()]


def _foreseeable(group: Group, upcoming: Observations) -> int:
    """How many of the next trials leave the group as it is, but for taking their readings.

    A forecast must stop wherever a live run would split the group or choose its GPs anew, or else a reopened
    study would differ from it.
    """
    if not group.has_mean.all():
        return 1
    patterns = _patterns(group, upcoming)
    is_plain = _is_shared(group, patterns)
    if isinstance(group, LearnedGroup):
        has_own, has_usual = noise_kinds(group.bank.readings)
        is_plain &= (has_own | (patterns[:, 0] < 0)) & (has_usual | (patterns[:, 0] != _USUAL_NOISE))
    fitting = _FORECAST_ENTRIES // max(group.bank.weights.size, group.bank.innovations[..., 0].size)
    return min(int(np.append(~is_plain, True).argmax()), group.room(), fitting)
