"""The best open setting among many parameters, by steps up the objective's slope and along the limits."""

import numpy as np

from safebo.tuner.axes import Point, Points, Values
from safebo.tuner.explorer import Explorer
from safebo.tuner.polytope import DIFFERENCE, Polytope, Steps

_ELITES = 8
# Shares of the way from the first seed to the elites, of a step, and of the radius for the wishes.
_BACK, _LINE = np.array([1, 0.97, 0.9, 0.7, 0.4, 0]), np.array([1, 0.8, 0.6, 0.4, 0.25, 0.12, 0.05])
_WISHES = np.array([2, 0.7, 0.25, 0.08, 0.02])
_LEGS_FOR_BEST, _STEPS_FOR_BEST = 6, 12


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


class Ascent:
    """Climbs the objective's mean, less `caution` standard deviations.

    Attributes:
        radius: In spans, how far the limits are taken to be straight: the reach.
    """

    def __init__(self, explorer: Explorer, caution: float) -> None:
        self._explorer, self._caution = explorer, caution
        reach = float(np.asarray(explorer.knowledge.tuning.safeguards.reach).min())
        self.radius = min(reach * len(explorer.axes.span) ** 0.5, 1)

    def _values(self, points: Points) -> Values:
        gp = self._explorer.objective(points)
        return (gp.mean - self._caution * np.sqrt(gp.variance)) / np.sqrt(gp.prior_variance)

    def _ranked(self, points: Points) -> Values:
        return self._explorer.ranked(points, self._values(points))

    def _best_open(self, points: Points, otherwise: Point) -> Point:
        values = np.where(self._explorer.is_open(points), self._ranked(points), -np.inf)
        return points[values.argmax()] if values.max() > -np.inf else otherwise

    def start(self) -> Point:
        """A good trial, or a place among those. They may all lie just outside of what is open now."""
        explorer, trials, first = self._explorer, self._explorer.knowledge.trials, self._explorer.known[0]
        points = np.vstack([first, explorer.placed(trials.points[trials.kept_limits])])
        elites = points[np.argsort(-self._ranked(points), kind="stable")[:_ELITES]]
        way = explorer.axes.offsets(elites, elites[0]).mean(axis=0) + explorer.axes.offsets(elites[0], first)
        between = np.where(explorer.axes.named, elites[0], first + _BACK[:, None] * way)
        return self._best_open(np.vstack([elites, explorer.placed(between), first]), first)

    def leg(self, origin: Point, steps: int) -> tuple[Point, Polytope]:
        """Go as far as the limits' slopes at the origin allow, and then back until a setting is open."""
        explorer, polytope = self._explorer, Polytope(self._explorer, origin, self.radius)
        step = np.zeros(len(polytope.basis))
        if explorer.missed(origin[None]).any():  # The way back to a wish leads downhill.
            step = polytope.nearest(step)
        probes = DIFFERENCE * np.eye(len(step) + 1, len(step), -1)
        for _ in range(steps):
            values = self._values(polytope.at(step + probes))
            # Where the mean is flat, rounding errors must not choose a direction.
            slope = ((values[1:] - values[0]) / DIFFERENCE).round(5)
            tried = np.array(
                [step, *map(polytope.nearest, step + np.outer(_WISHES * self.radius, unit(slope)))]
            )
            tried *= self.radius / np.maximum(np.linalg.norm(tried, axis=1, keepdims=True), self.radius)
            best = self._values(polytope.at(tried)).round(9).argmax()
            if not best:
                break
            step = tried[best]
        line = np.vstack(
            [polytope.at(np.outer(_LINE, step)), next_levels(explorer, polytope, slope[None], 4)]
        )
        found = self._best_open(np.vstack([origin, explorer.placed(line)]), origin)
        return found, polytope.moved(found)

    def summit(self) -> Points:
        """The end of each leg of a long climb."""
        found = [self.start()]
        while len(found) <= _LEGS_FOR_BEST and not (len(found) > 1 and (found[-1] == found[-2]).all()):
            found.append(self.leg(found[-1], _STEPS_FOR_BEST)[0])
        return np.array(found)


def next_levels(explorer: Explorer, polytope: Polytope, slopes: Steps, count: int) -> Points:
    """For each slope, the `count` settings that gain most by changing one parameter to its next level.

    A short step among many parameters moves none of them by half a level, and would be rounded away.
    """
    axes, origin = explorer.axes, polytope.origin
    changes = np.concatenate([np.diag(axes.next_levels(origin[None], way)[0] - origin) for way in (-1, 1)])
    points = origin + changes[(changes * axes.is_movable).any(axis=1)]
    gains = slopes @ polytope.step_to(points).T
    return points[np.argsort(-gains.round(9), axis=1, kind="stable")[:, :count].ravel()]
