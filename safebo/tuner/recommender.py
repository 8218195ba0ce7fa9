"""What to recommend, of the settings whose safety rests on readings: the best one, or a front."""

import functools

import numpy as np

from safebo import constants
from safebo.gate import gate
from safebo.tuner import fronts, goals
from safebo.tuner.ascent import Ascent
from safebo.tuner.axes import Mask, Points
from safebo.tuner.explorer import Explorer, follows_slopes
from safebo.tuner.goals import Goal
from safebo.tuner.precedence import Situation
from safebo.tuner.views import Choice, Viewer

_KNOWN_FOR_BEST, _ROUNDS_FOR_BEST = 192, 8


class Recommender:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self.knowledge, self.tuning = viewer, viewer.knowledge, viewer.tuning
        # By context. A search takes a second or more, and a status, a page and a plot all want one.
        self._fronts: dict[bytes, Points] = {}

    def best(self, situation: Situation, goal: Goal) -> Choice:
        objective, subject_to = goal
        assert objective is not None
        if (points := self._viewer.listed(situation)) is None:
            points = self._search_for_best(situation, goal)
        eligible, values = self._recommendable(points), np.zeros(len(points))
        low, high = subject_to or np.outer([-np.inf, np.inf], np.ones(self.knowledge.surrogate.size))
        is_wanted = np.isfinite(low) | np.isfinite(high) | (np.arange(len(low)) == objective)
        lower, upper = self._viewer.estimates(points[eligible], is_wanted)[2:4]
        values[eligible] = lower[objective]
        is_kept = (np.isinf(low) | (low <= lower.T)) & (np.isinf(high) | (high >= upper.T))
        eligible[eligible] = is_kept.all(axis=1)
        return Choice.among(
            points, *gate(values, eligible & ~np.isnan(values))
        )  # A formula may have no value.

    def front(self, situation: Situation) -> Points:
        if (key := situation.context.tobytes()) not in self._fronts:
            self._fronts[key] = self._front(situation)
        return self._fronts[key].copy()

    def _front(self, situation: Situation) -> Points:
        if (points := self._viewer.listed(situation)) is None:
            points = fronts.search(self.knowledge, functools.partial(self._explorer_for_best, situation))
        if not len(points := points[self._recommendable(points)]):
            return points
        objectives = list(self.tuning.model.objectives)
        means = self._viewer.estimates(
            points, np.isin(range(self.knowledge.surrogate.size), objectives), quantiles=False
        )[0]
        return points[fronts.thinned(means[objectives].T, goals.reference(self.knowledge, situation.context))]

    def _search_for_best(self, situation: Situation, goal: Goal) -> Points:
        explorer, random = self._explorer_for_best(situation, goal), np.random.RandomState(0)
        points = [explorer.known]
        if follows_slopes(self.tuning):
            points.append(Ascent(explorer, float(self.knowledge.beta[goal.objective])).summit())
        else:
            points.append(explorer.climb(random, _ROUNDS_FOR_BEST))
            # The best that meets the wishes may lie beside a trial that just misses them, on another hill.
            if goal.wishes and len(starts := explorer.better_but_for_wishes(points[1][0])):
                points.append(explorer.climb(random, _ROUNDS_FOR_BEST, starts))
        if len(self.tuning.model.objectives) > 1:
            points.append(self.front(situation))  # None of these may be a better answer.
        return np.concatenate(points)

    def _explorer_for_best(self, situation: Situation, goal: Goal) -> Explorer:
        return Explorer(self.knowledge, situation, _KNOWN_FOR_BEST, goal, is_for_best=True)

    def _recommendable(self, points: Points) -> Mask:
        safety = self._viewer.safety(points)
        eligible = safety.safe & (
            safety.proven | self.knowledge.trials.at(points, ~self.knowledge.trials.tripped)
        )
        trusted = eligible & (safety.trip_chance <= constants.TRIP_RISK_OF_BEST)
        return trusted if trusted.any() else eligible & self.knowledge.seeds.among(points)
