"""The reach: how far from a reading a learned prior is trusted. Further out, a flat output may turn steep."""

import numpy as np

from safebo import constants
from safebo.gp.hyperprior import lengthscale_growth
from safebo.tuner.axes import Mask, Points
from safebo.tuner.trials import Trials
from safebo.tuner.tuning import Tuning


class Reach:
    """Balls around the trials that kept every limit. None reaches more than halfway to a clear breach."""

    def __init__(self, tuning: Tuning, trials: Trials) -> None:
        self._axes, outputs, kept = tuning.axes, tuning.is_limited & tuning.is_learned, trials.kept_limits
        margins, trusted = trials.margins[:, outputs], trials.trusted[:, outputs]
        # Most outputs are read in the same trials, and then need only one look.
        self._centres, self._read = (
            trials.points[kept],
            np.array(list({each.tobytes(): each for each in trusted[kept].T}.values())),
        )
        if not (outputs.any() and kept.any()):
            self._is_needed = bool(outputs.any())
            return
        variation = np.zeros(1)
        if trusted.any(axis=0).all():
            variation = margins.std(axis=0, where=trusted) / margins.max(axis=0, where=trusted, initial=0)
        growth = min(np.nan_to_num(variation).min() / constants.FULL_VARIATION, 1)
        least = min(constants.LEAST_REACH * lengthscale_growth(int((~self._axes.named).sum())), 1)
        share = least + (1 - least) * growth
        share *= constants.REACH_AFTER_CHANGE if trials.changes else 1
        self._lengths = (
            np.asarray(tuning.safeguards.reach) * share * len(self._axes.span) ** 0.5 * self._axes.span
        )
        self._is_needed = True
        breaches = trials.points[trials.barred & ~trials.failed & trials.current]
        self._radii = np.minimum(self._distances(breaches).min(axis=0, initial=np.inf) / 2, 1)
        # Even then, the next level along some axis stays within reach.
        steps = self._axes.steps_at(self._centres)
        self._radii = np.maximum(self._radii, (steps / np.maximum(self._lengths, steps)).min(axis=1))
        if tuning.table is not None and not self._axes.contexts:
            # In a sparse table, each reading reaches as far as the nearest untried setting.
            untried = tuning.table[~trials.at(tuning.table, np.ones(len(trials), bool))]
            parts = np.array_split(untried, 1 + len(untried) * len(self._centres) // 2**22)
            nearest = np.min([self._distances(each).min(axis=0, initial=np.inf) for each in parts], axis=0)
            self._radii = np.maximum(nearest, self._radii)

    def _distances(self, points: Points) -> np.ndarray:
        # On a coarse axis, the next level is within reach.
        return self._axes.distances(
            points, self._centres, np.maximum(self._lengths, self._axes.steps_at(points))
        )

    def contains(self, points: Points) -> Mask:
        if not (self._is_needed and len(self._centres)):
            return np.full(len(points), not self._is_needed)
        is_near = self._distances(points) <= self._radii * (1 + 1e-6)
        return np.all([(is_near & read).any(axis=1) for read in self._read], axis=0)
