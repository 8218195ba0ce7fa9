"""Trips as evidence of a boundary that no output shows.

A trial may have failed by chance, or because it lay beyond a boundary that has every completed trial on its
near side. That boundary is flat, or it curves round a hole. Averaging over such boundaries gives the chance
that another setting trips too. Trials that complete nearby narrow the room for a boundary, so a failure by
chance is soon forgiven, while a second failure behind the same boundary makes it all but certain.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo import constants
from safebo.tuner.axes import Axes, Point, Points, Values
from safebo.tuner.trials import Trials

ByShape = Float[np.ndarray, " shapes"]

_RANDOM_DIRECTIONS, _HAZARDS_KEPT = 64, 16
# A boundary whose weight is below this changes no decision.
_NEGLIGIBLE = 1e-8


class _Shapes(NamedTuple):
    """Spheres and planes through a hazard. Each normal points to the side that trips."""

    normals: Float[np.ndarray, "shapes dims"]
    curvatures: ByShape
    weights: ByShape

    def heights(self, axes: Axes, hazard: Point, points: Points) -> Float[np.ndarray, "points shapes"]:
        """Positive on the side that trips. Near the hazard, it is the distance from the boundary."""
        offsets = axes.offsets(points, hazard) / axes.span
        return offsets @ self.normals.T - np.outer((offsets**2).sum(axis=1) / 2, self.curvatures)


@functools.cache
def _prior(dims: int) -> _Shapes:
    """The axes get half of the weight, since an interlock often watches one."""
    oblique = np.random.RandomState(0).normal(size=(_RANDOM_DIRECTIONS, dims))
    normals = np.concatenate([np.eye(dims), oblique / np.linalg.norm(oblique, axis=1, keepdims=True)])
    weights = np.concatenate([np.full(dims, 1 / dims), np.full(_RANDOM_DIRECTIONS, 1 / _RANDOM_DIRECTIONS)])
    radii, chances = np.array(list(constants.RADII.items())).T
    return _Shapes(
        np.tile(np.concatenate([normals, -normals]), (len(radii), 1)),
        np.repeat(1 / radii, 2 * len(normals)),
        np.outer(chances, np.tile(weights, 2) / 4).ravel(),
    )


class Boundaries:
    """The posterior over the boundaries behind the latest hazards."""

    def __init__(self, axes: Axes, trials: Trials) -> None:
        self._axes, prior, hazard = axes, _prior(len(axes.span)), trials.hazard
        hazards, passed = trials.points[hazard], trials.points[~hazard]
        explained = np.where(trials.failed[hazard], constants.EXPLAINED_TRIP, constants.EXPLAINED_NEWS)
        odds = constants.BOUNDARY_ODDS * np.where(trials.failed[hazard], 1, constants.NEWS_ODDS)
        self._found: list[tuple[Point, _Shapes, ByShape]] = []
        for number in reversed(range(len(hazards) if len(passed) else 0)):
            # The boundary lies anywhere in the gap between the hazard and the nearest completed trial.
            gaps = -prior.heights(axes, hazards[number], passed).max(axis=0)
            # However much room there is, a hazard lies no deeper in a hole than the hole's radius.
            gaps = np.minimum(gaps, 1 / np.maximum(prior.curvatures, 1e-9))
            shapes, gaps = _Shapes(*(each[gaps > 1e-9] for each in prior)), gaps[gaps > 1e-9]
            others = np.flatnonzero(np.arange(len(hazards)) != number)[-_HAZARDS_KEPT:]
            shares = (1 + shapes.heights(axes, hazards[number], hazards[others]) / gaps).clip(0, 1)
            support = (1 + (explained[others, None] - 1) * shares).prod(axis=0)
            doubt = np.maximum(constants.UNEXPLAINED ** (shares == 0).sum(axis=0), constants.ALL_UNEXPLAINED)
            weights = odds[number] * shapes.weights * gaps * support * doubt
            weights /= 1 + weights.sum()
            if (kept := weights > _NEGLIGIBLE).any():
                shapes = _Shapes(shapes.normals[kept], shapes.curvatures[kept], weights[kept])
                self._found.append((hazards[number], shapes, gaps[kept]))
            if len(self._found) == _HAZARDS_KEPT:
                break

    def chance_beyond(self, points: Points) -> Values:
        """The chance that each point would trip too."""
        chances = np.zeros(len(points))
        for hazard, shapes, gaps in self._found:
            shares = (1 + shapes.heights(self._axes, hazard, points) / gaps).clip(0, 1)
            chances = np.maximum(chances, shares @ shapes.weights)
        return chances

    def slack(self, points: Points, risk: float) -> Float[np.ndarray, "boundaries points"]:
        """How far the points lie short of each boundary that could take the whole of a risk by itself."""
        slack = [np.zeros((0, len(points)))]
        for hazard, shapes, gaps in self._found:
            room = gaps * (risk / shapes.weights / 2 - 1) - shapes.heights(self._axes, hazard, points)
            slack.append(room.T[shapes.weights > risk])
        return np.concatenate(slack)
