"""What trials have shown of the seeds: the settings that the user vouches for."""

import numpy as np
from jaxtyping import Bool

from safebo import constants
from safebo.tuner.axes import Axes, Mask, Points
from safebo.tuner.trials import Trials

Flags = Bool[np.ndarray, " seeds"]


class Seeds:
    """The seeds after some trials. Only a trial at a seed itself can take the user's word for it away.

    Attributes:
        points: A context that a seed leaves open is NaN.
        unread: Whether no output was read there since the machine last changed.
        failures: How many trials there have failed since one last kept every limit.
        breached: Whether a reading there has clearly broken a limit.
        spared: Whether a trip does not bar it, since it has worked and has not failed twice since. Such a
            failure was probably chance. The seed stays safe, but is suggested only as a last resort.
        recovered: Whether it has worked since its last failure, whose bar then leaves its surroundings alone.
        deferred: Whether it is unread, lies near a clear breach, and can wait since another seed does not.
    """

    def __init__(self, points: Points, axes: Axes, trials: Trials) -> None:
        self.points, self._axes = points, axes
        here, in_any_context = (
            axes.same(points, trials.points, in_context=each)
            | axes.same(points, trials.asked, in_context=each)
            for each in (True, False)
        )
        rows, failed = np.arange(len(trials)), trials.failed
        last_worked = np.where(here & ~failed & ~trials.violated, rows, -1).max(axis=1, initial=-1)
        self.unread: Flags = ~(here & ~trials.tripped & trials.current).any(axis=1)
        self.failures = (here & failed & (rows > last_worked[:, None])).sum(axis=1)
        self.breached: Flags = (in_any_context & trials.barred & ~failed).any(axis=1)
        self.spared: Flags = (last_worked >= 0) & (self.failures < 2) & ~self.breached
        self.recovered: Flags = self.spared & (self.failures == 0)
        breaches = trials.points[trials.barred & ~failed & trials.current]
        offsets = np.nan_to_num(axes.offsets(points[:, None], breaches) / axes.span)
        is_doubtful = self.unread & (np.linalg.norm(offsets, axis=2) <= constants.NEARBY / 2).any(axis=1)
        stands = ~(is_doubtful | self.breached) & (self.spared | (self.failures == 0))
        self.deferred: Flags = is_doubtful & stands.any()

    def at(self, points: Points) -> Bool[np.ndarray, "points seeds"]:
        return self._axes.same(points, self.points)

    def among(self, points: Points, chosen: Flags | slice = slice(None)) -> Mask:
        """The points that are one of some seeds."""
        return self._axes.among(points, self.points[chosen])
