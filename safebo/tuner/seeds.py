"""What trials have shown of the seeds: the settings that the user vouches for."""

import numpy as np
from jaxtyping import Bool

from safebo import constants
from safebo.tuner.axes import Axes, Mask, Points
from safebo.tuner.trials import Trials

Flags = Bool[np.ndarray, " seeds"]


class Seeds:
    """The seeds after some trials.

    Attributes:
        points: A context that a seed leaves open is NaN.
        unread: Whether no output was read there since the machine last changed.
        failures: How many trials there have tripped since one last kept every limit.
        breached: Whether a reading in its neighbourhood has clearly broken a limit.
        spared: Whether a trip does not bar it, since it has worked and has not failed twice since. Such a
            failure was probably chance. The seed stays safe, but is suggested only as a last resort.
        recovered: Whether it has worked since every trip in its neighbourhood. Such a trip bars its own
            setting, but not its surroundings, or a study whose first steps are short could never leave.
        suspicious: Whether a reading that is in doubt has broken a limit nearby.
    """

    def __init__(self, points: Points, axes: Axes, trials: Trials) -> None:
        self.points, self._axes = points, axes
        here, nearby = (
            axes.same(points, trials.points, **how) | axes.same(points, trials.asked, **how)
            for how in ({}, {"near": True, "in_context": False})
        )
        rows = np.arange(len(trials))
        last_worked = np.where(here & ~trials.tripped & ~trials.violated, rows, -1).max(axis=1, initial=-1)
        later_trips = trials.tripped & (rows > last_worked[:, None])
        self.unread: Flags = ~(here & ~trials.tripped & trials.current).any(axis=1)
        self.failures = (here & later_trips).sum(axis=1)
        self.breached: Flags = (nearby & trials.barred & ~trials.tripped).any(axis=1)
        self.spared: Flags = (last_worked >= 0) & (self.failures < 2) & ~self.breached
        self.recovered: Flags = self.spared & ~(nearby & later_trips).any(axis=1)
        doubted = trials.points[trials.in_doubt.any(axis=1) & trials.violated & trials.current]
        offsets = np.nan_to_num(axes.offsets(points[:, None], doubted) / axes.span)
        self.suspicious: Flags = (np.linalg.norm(offsets, axis=2) <= constants.NEARBY / 2).any(axis=1)

    def at(self, points: Points) -> Bool[np.ndarray, "points seeds"]:
        return self._axes.same(points, self.points)

    def among(self, points: Points, chosen: Flags | slice = slice(None)) -> Mask:
        """The points that are one of some seeds."""
        return self._axes.among(points, self.points[chosen])
