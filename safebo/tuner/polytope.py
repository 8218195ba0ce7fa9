"""The limits near a setting, as half-spaces, so that a step can slide along many of them at once.

A step has one entry for each direction in which the setting is free to move, and is measured in spans.
"""

import copy
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.linalg import null_space
from scipy.optimize import nnls
from scipy.special import ndtri

from safebo.tuner import placement
from safebo.tuner.axes import Point, Points
from safebo.tuner.explorer import Explorer

Step = Float[np.ndarray, " free"]
Steps = Float[np.ndarray, "steps free"]
_Halfspaces = tuple[Float[np.ndarray, "limits free"], Float[np.ndarray, " limits"]]

DIFFERENCE = 1e-3
# In radii: limits further away than this are left out, and one that is broken is made up by at most this.
_FURTHEST, _RETREAT, _INSIDE_WISH = 3.0, 0.1, 0.01


class Polytope:
    """The steps from `origin` that keep normals @ step <= room.

    Args:
        radius: The usual length of a step.

    Attributes:
        basis: The free directions, each one span long, in the tuner's coordinates.
    """

    def __init__(self, explorer: Explorer, origin: Point, radius: float) -> None:
        axes = explorer.axes
        self._axes, self.origin, self._radius = axes, origin, radius
        rows, room, fixed = placement.linearized(explorer.knowledge.tuning, explorer.situation, origin)
        self.basis = np.diag(axes.span)[axes.is_movable & (axes.low < axes.high)]
        if len(fixed):
            self.basis = null_space(fixed @ self.basis.T, rcond=1e-9).T @ self.basis
        probes = self.at(DIFFERENCE * np.eye(len(self.basis) + 1, len(self.basis), -1))
        has_faces = axes.period == 0
        learned = [*_output_limits(explorer, probes), _trip_limit(explorer, probes)]
        known = [
            _wishes(explorer, probes, radius),
            (rows @ self.basis.T, room),
            (self.basis.T[has_faces], (axes.high - origin)[has_faces]),
            (-self.basis.T[has_faces], (origin - axes.low)[has_faces]),
        ]
        normals, room = map(np.concatenate, zip(*learned, *known, strict=True))
        lengths = np.linalg.norm(normals, axis=1)
        is_near = (room < _FURTHEST * radius * lengths) & (lengths > 1e-12)
        self._normals = normals[is_near] / lengths[is_near, None]
        self._room = np.maximum(room[is_near] / lengths[is_near], -_RETREAT * radius)
        self._is_learned = np.flatnonzero(is_near) < sum(len(each[1]) for each in learned)

    def at(self, steps: Steps) -> Points:
        return self.origin + steps @ self.basis

    def step_to(self, points: Points) -> Steps:
        """The free part of the way to some points."""
        return self._axes.offsets(points, self.origin) / self._axes.span**2 @ self.basis.T

    def moved(self, origin: Point) -> Self:
        """The same half-spaces, for steps from another setting."""
        moved = copy.copy(self)
        room = self._room - self._normals @ self.step_to(origin[None])[0]
        moved.origin, moved._room = origin, np.maximum(room, -_RETREAT * self._radius)
        return moved

    def nearest(self, wish: Step, inset: float = 0.0) -> Step:
        """The step nearest to a wish that stays `inset` inside every learned limit; zero if none does.

        This is least distance programming (Lawson and Hanson 1974, chapter 23).
        """
        excess = self._normals @ wish - self._room + inset * self._is_learned
        if (excess <= 0).all():
            return wish
        system, last = np.vstack([-self._normals.T, excess]), np.eye(1, len(wish) + 1, len(wish))[0]
        residual = system @ nnls(system, last, maxiter=30 * len(excess))[0] - last
        return wish - residual[:-1] / residual[-1] if residual[-1] < -1e-9 else np.zeros_like(wish)


def _output_limits(explorer: Explorer, probes: Points) -> list[_Halfspaces]:
    """Each mean, less the distance that the gate makes it keep from its limit at the first probe."""
    knowledge = explorer.knowledge
    tuning, surrogate, limited = knowledge.tuning, knowledge.surrogate, knowledge.tuning.is_limited
    mean = surrogate.predict(probes, limited=True).table("mean")[limited]
    here = surrogate.predict(probes[:1], limited=True)
    chance, std = here.chance_outside(tuning.low, tuning.high)[limited, 0], here.table("std")[limited, 0]
    below, above = mean[:, 0] - tuning.low[limited], tuning.high[limited] - mean[:, 0]
    # The limits that bind share the risk. Where a tail is heavy, its chance shows that better than std does.
    sharing = np.clip(2 * chance.sum() ** 2 / ((chance**2).sum() + 1e-300), 1, max(len(chance), 1))
    deviates = -ndtri(chance)
    std = np.where((deviates > 2) & (deviates < 6), np.minimum(below, above) / deviates, std)
    kept = std * np.where(
        tuning.is_learned[limited], -ndtri(explorer.aim * knowledge.risk / sharing), knowledge.beta[limited]
    )
    slopes = (mean[:, 1:] - mean[:, :1]) / DIFFERENCE
    return [(slopes, above - kept), (-slopes, below - kept)]


def _wishes(explorer: Explorer, probes: Points, radius: float) -> _Halfspaces:
    """A step that slid along the very edge of a curved wish would miss it, and so aims a little inside."""
    normals, room = _linearized(explorer.slack(probes))
    return normals, room - _INSIDE_WISH * radius * np.linalg.norm(normals, axis=1)


def _trip_limit(explorer: Explorer, probes: Points) -> _Halfspaces:
    boundaries = explorer.knowledge.boundaries
    slack = np.zeros((0, len(probes))) if boundaries is None else boundaries.slack(probes, explorer.trip_risk)
    return _linearized(slack)


def _linearized(slack: Float[np.ndarray, "limits probes"]) -> _Halfspaces:
    """From how far the origin, and then a small step in each free direction, lie inside some limits."""
    return (slack[:, :1] - slack[:, 1:]) / DIFFERENCE, slack[:, 0]
