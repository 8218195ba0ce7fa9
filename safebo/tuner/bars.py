"""Bars: which trials show their setting to be unsafe, and how far around it that holds."""

import numpy as np

from safebo import constants
from safebo.gp.surrogate import Forecast
from safebo.tuner.axes import Axes, Mask, Points
from safebo.tuner.seeds import Seeds
from safebo.tuner.trials import Trials
from safebo.tuner.tuning import Tuning


def is_clear_breach(tuning: Tuning, trials: Trials, seeds: Points, expected: Forecast) -> bool:
    """Whether the newest trial broke a limit by more than noise explains: alone, or with its repeats."""
    if not trials.violated[-1]:
        return False
    axes, margins, own = tuning.axes, trials.margins[-1], trials.noise_std[-1]
    repeats = axes.same(trials.asked[-1:], trials.asked, in_context=False).T & trials.trusted
    repeats[-1] = True
    counts, total = repeats.sum(axis=0), trials.margins.sum(axis=0, where=repeats)
    noise_std = expected.noise_std
    if axes.among(trials.asked[-1:], seeds, in_context=False)[0]:
        # A bar here may end the study, so a noise that is still being learned gets the benefit of the doubt.
        scatter = np.sqrt(trials.margins.var(axis=0, where=repeats) * counts / np.maximum(counts - 1, 1))
        is_unknown = (noise_std == 0) & ~trials.taken[:-1].any(axis=0)
        noise_std = np.where(is_unknown, np.inf, np.fmax(noise_std, scatter * tuning.is_learned))
    excused = constants.CLEAR_BREACH * np.where(np.isnan(own), noise_std, own)
    is_clear = margins < -np.minimum(excused, np.asarray(tuning.safeguards.noise_bound))
    adds_up = total < -excused * np.sqrt(counts)
    is_wild = trials.in_doubt[-1] & (np.abs(trials.deviations[-1]) > constants.SURPRISE)
    return bool(((margins < 0) & (is_clear | adds_up | is_wild)).any())


class Bars:
    """Each bar covers its neighbourhood, but reaches only halfway to a seed or to a trial that went well.

    Otherwise one bar could cover the whole safe set, where the ranges are far too wide.
    """

    def __init__(self, axes: Axes, trials: Trials, seeds: Seeds) -> None:
        self._axes, self._seeds, self._places = axes, seeds, trials.places(trials.barred)
        kept = trials.points[trials.kept_limits] if len(self._places) else self._places
        stands = seeds.recovered | ~axes.among(seeds.points, self._places, in_context=False)
        self._sound = np.concatenate(
            [seeds.points[stands], kept[~axes.among(kept, self._places, in_context=False)]]
        )

    def cover(self, points: Points) -> Mask:
        axes = self._axes
        covered = axes.among(points, self._places, near=True, in_context=False)
        if covered.any():
            near = points[covered]
            to_bar, to_sound = (self._distance(near, others) for others in (self._places, self._sound))
            covered[covered] = axes.among(near, self._places, in_context=False) | (to_bar < to_sound)
            covered &= ~self._seeds.among(points, self._seeds.spared)
        return covered

    def _distance(self, points: Points, others: Points) -> np.ndarray:
        """To the nearest of the others, whatever the contexts are."""
        points, others = (np.where(self._axes.is_parameter, each, 0) for each in (points, others))
        return self._axes.distances(points, others).min(axis=1, initial=np.inf)
