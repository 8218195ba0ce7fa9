"""Exclusions: limits on the settings that are known beforehand. They can only narrow the gate."""

import abc
import dataclasses

import numpy as np
from jaxtyping import Float

from safebo.tuner.axes import Axes, Mask, Point, Points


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


@dataclasses.dataclass(frozen=True, eq=False)
class LinearLimits(Exclusion):
    """Known inequalities, weights · values <= bounds, on the values as they are set."""

    weights: Float[np.ndarray, "inequalities dims"]
    bounds: Float[np.ndarray, " inequalities"]

    def excludes(self, axes: Axes, points: Points, recent: Points) -> Mask:
        return (axes.as_set(points) @ np.transpose(self.weights) > np.asarray(self.bounds)).any(axis=1)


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
