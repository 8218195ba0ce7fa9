"""Trips as evidence of a boundary that no output shows.

A trial may have failed by chance, or because it lay beyond a flat boundary that has every completed trial on
its near side. Averaging over such boundaries gives the chance that another setting trips too. Trials that
complete nearby narrow the room for a boundary, so a failure by chance is soon forgiven, while a second
failure in the same direction makes the boundary all but certain.
"""

import functools

import numpy as np
from jaxtyping import Float

from safebo import constants
from safebo.tuner.axes import Axes, Points, Values
from safebo.tuner.trials import Trials

_RANDOM_DIRECTIONS, _HAZARDS_KEPT = 64, 16


@functools.cache
def _normals(dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Boundaries' normals and prior weights. The axes get half, since an interlock often watches one."""
    oblique = np.random.RandomState(0).normal(size=(_RANDOM_DIRECTIONS, dims))
    normals = np.concatenate([np.eye(dims), oblique / np.linalg.norm(oblique, axis=1, keepdims=True)])
    weights = np.concatenate([np.full(dims, 1 / dims), np.full(_RANDOM_DIRECTIONS, 1 / _RANDOM_DIRECTIONS)])
    return np.concatenate([normals, -normals]), np.tile(weights, 2) / 4


class Boundaries:
    """The posterior over the boundaries behind the latest hazards that lie outside the completed trials."""

    def __init__(self, axes: Axes, trials: Trials) -> None:
        self._axes, (self._normals, prior), hazard = axes, _normals(len(axes.span)), trials.hazard
        passed = trials.points[~hazard]
        self._hull = self._heights(passed).max(axis=0) if len(passed) else np.inf
        gaps = np.maximum(self._heights(trials.points[hazard]) - self._hull, 0)
        outside = np.flatnonzero((gaps > 1e-9).any(axis=1))
        enclosed, kept = len(gaps) - len(outside), outside[-_HAZARDS_KEPT:]
        gaps, self._hazards, is_trip = gaps[kept], trials.points[hazard][kept], trials.tripped[hazard][kept]
        self._gaps, self._weights = np.maximum(gaps, 1e-12), np.empty_like(gaps)
        explained = np.where(is_trip, constants.EXPLAINED_TRIP, constants.EXPLAINED_NEWS)[:, None]
        for number, gap in enumerate(self._gaps):
            others = np.arange(len(gaps)) != number
            support = (1 + (explained[others] - 1) * np.minimum(gaps[others] / gap, 1)).prod(axis=0)
            unexplained = enclosed + (gaps[others] <= 0).sum(axis=0)
            doubt = np.maximum(constants.UNEXPLAINED**unexplained, constants.ALL_UNEXPLAINED)
            odds = (
                constants.BOUNDARY_ODDS
                * prior
                * gaps[number]
                * support
                * doubt
                * (1 if is_trip[number] else constants.NEWS_ODDS)
            )
            self._weights[number] = odds / (1 + odds.sum())
        # A failure amid completed trials may also mark a hole, so keep away as long as nothing is nearer.
        room = axes.distances(self._hazards, passed).min(axis=1, initial=np.inf)
        self._radii = np.minimum(room / 2, constants.NEARBY)

    def _heights(self, points: Points) -> Float[np.ndarray, "points normals"]:
        return (points - self._axes.low) / self._axes.span @ self._normals.T

    def chance_beyond(self, points: Points) -> Values:
        """The chance that each point would trip too."""
        if not len(self._hazards):
            return np.zeros(len(points))
        beyond = np.maximum(self._heights(points) - self._hull, 0)
        chances = [
            np.minimum(beyond / gap, 1) @ weights
            for gap, weights in zip(self._gaps, self._weights, strict=True)
        ]
        is_close = (self._axes.distances(points, self._hazards) < self._radii).any(axis=1)
        return np.where(is_close, 1, np.max(chances, axis=0))
