"""Exclusions: limits on the settings that are known beforehand. They can only narrow the gate."""

import abc
import dataclasses

import numpy as np
from jaxtyping import Float

from safebo.formula import Formula
from safebo.tuner.axes import Axes, Mask, Point, Points

ByLimit = Float[np.ndarray, "points limits"]
Slopes = Float[np.ndarray, "points limits dims"]


class Exclusion(abc.ABC):
    """Settings that are neither safe nor targets, whatever a certificate says.

    For example, with `Method(exclusions=[LeftHalf()])`:

        class LeftHalf(Exclusion):
            def excludes(self, axes, points, recent):
                return points[:, 0] < 0.5
    """

    @abc.abstractmethod
    def excludes(self, axes: Axes, points: Points, recent: Points) -> Mask:
        """Which points to pass over. Only a `StepLimit` is told the `recent` places of the machine."""


class KnownLimits(Exclusion):
    """Limits on the values as they are set, with slopes, so that a search can move along them."""

    @property
    def is_equality(self) -> bool:
        return False

    @abc.abstractmethod
    def linearize(self, values: Points) -> tuple[ByLimit, Slopes]:
        """By how much each limit is exceeded, and the slopes of that."""

    @abc.abstractmethod
    def keeps(self, values: Points) -> Mask: ...

    def excludes(self, axes: Axes, points: Points, recent: Points) -> Mask:
        return ~self.keeps(axes.as_set(points))


@dataclasses.dataclass(frozen=True, eq=False)
class LinearLimits(KnownLimits):
    """Known inequalities, weights · values <= bounds, on the values as they are set."""

    weights: Float[np.ndarray, "limits dims"]
    bounds: Float[np.ndarray, " limits"]

    def linearize(self, values: Points) -> tuple[ByLimit, Slopes]:
        weights = np.asarray(self.weights, float)
        return values @ weights.T - self.bounds, np.broadcast_to(weights, (len(values), *weights.shape))

    def keeps(self, values: Points) -> Mask:
        return np.all(self.linearize(values)[0] <= 0, axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class LinearEqualities(LinearLimits):
    """weights · values = bounds, to within the tolerances."""

    tolerances: Float[np.ndarray, " limits"]

    @property
    def is_equality(self) -> bool:
        return True

    def keeps(self, values: Points) -> Mask:
        return (np.abs(self.linearize(values)[0]) <= self.tolerances).all(axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class FormulaLimit(KnownLimits):
    """A formula is at most (sign 1), at least (-1) or equal to (0) a bound. Without a value, it is none.

    Attributes:
        rounding: How far along each dimension a point may lie from an equality.
        most_error: A cap on what that allows, since a slope may be all but infinite.
    """

    formula: Formula
    bound: float
    sign: int
    rounding: Point | float = 0.0
    most_error: float = 0.0

    @property
    def is_equality(self) -> bool:
        return not self.sign

    def linearize(self, values: Points) -> tuple[ByLimit, Slopes]:
        value, own = self.formula.linearize(values.T[self.formula.columns])
        slopes, sign = np.zeros(values.shape), self.sign or 1
        slopes[:, self.formula.columns] = sign * own.T
        return sign * (value - self.bound)[:, None], slopes[:, None]

    def keeps(self, values: Points) -> Mask:
        excess, slopes = (each[:, 0] for each in self.linearize(values))
        # Without this slack, 0.1 + 0.2 <= 0.3 would rule out a setting on the boundary.
        slack = 1e-14 * (abs(self.bound) + np.abs(slopes * values).sum(axis=1))
        if self.sign:
            return excess <= slack
        return np.abs(excess) <= slack + np.abs(slopes * self.rounding).sum(axis=1).clip(max=self.most_error)


@dataclasses.dataclass(frozen=True, eq=False)
class StepLimit(Exclusion):
    """No parameter may change by more than `max_steps`, in the units that it is set in, between trials.

    A setting further away stays safe and may be a target. A seed is suggested if nothing else is left.
    """

    max_steps: Float[np.ndarray, " dims"]

    def excludes(self, axes: Axes, points: Points, recent: Points) -> Mask:
        points, recent, steps = axes.as_set(points), axes.as_set(recent), np.asarray(self.max_steps)
        longest = steps + 1e-14 * (np.abs(recent) + steps)
        return (np.abs(axes.offsets(points[:, None], recent)) > longest).any(axis=(1, 2))

    def window(self, axes: Axes, recent: Points) -> tuple[Point, Point]:
        """The corners of a box that holds all that is not excluded."""
        recent, steps = axes.as_set(recent), np.asarray(self.max_steps)
        low, high = recent.max(axis=0, initial=-np.inf) - steps, recent.min(axis=0, initial=np.inf) + steps
        return np.where(axes.log, np.log10(np.maximum(low, 0)), low), np.where(axes.log, np.log10(high), high)
