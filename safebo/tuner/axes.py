"""The geometry of settings: which values each dimension takes, and when two settings are the same."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from safebo import constants
from safebo.domains import Box, Domain

Point = Float[np.ndarray, " dims"]
Points = Float[np.ndarray, "points dims"]
Mask = Bool[np.ndarray, " points"]
Values = Float[np.ndarray, " points"]

_ROUNDING = 1e-9  # As a share of an axis's span.
_PAIRS_AT_ONCE = 2**21


@dataclasses.dataclass(frozen=True)
class Dimension:
    """One dimension of a point, in the model's coordinates.

    Attributes:
        low: The lowest value that may be set; `high` is the highest.
        span: The length that distances are measured against. By default, high - low.
        levels: The values that may be set, in rising order, or None for any.
        named: The levels are codes for names, which have no order.
        integer: Only whole numbers may be set, and they are too many to list as levels.
        log: A coordinate is the logarithm, to base 10, of the value that is set.
        period: Values this far apart are the same setting; zero if there are none.
    """

    low: float
    high: float
    span: float | None = None
    levels: Sequence[float] | np.ndarray | None = None
    named: bool = False
    integer: bool = False
    log: bool = False
    period: float = 0.0


class Axes:
    """Every dimension of a point: the parameters, and then `contexts` inputs that the world sets.

    Attributes:
        gaps: The smallest between two levels; infinite where there are none.
        rounding: How far two values may differ and be the same.
        neighbourhood: How far a bar extends around a setting: never to the next level.
        is_movable: The dimensions along which a line can lead.
        spacing: The finest step along any of those, as a share of its span; zero if one is continuous.
        least_move: Where an equality ties dimensions together, a unit of length along each in which every
            level has a neighbour that is at most 1 away. It is zero for the others.
    """

    def __init__(self, dimensions: Sequence[Dimension], contexts: int = 0) -> None:
        self.low, self.high, self.period, self.named, self.integer, self.log = (
            np.array([getattr(each, name) for each in dimensions], kind)
            for names, kind in ((("low", "high", "period"), float), (("named", "integer", "log"), bool))
            for name in names
        )
        self.span = np.array(
            [each.span or each.high - each.low or abs(each.low) or 1.0 for each in dimensions]
        )
        self.levels = [None if each.levels is None else np.asarray(each.levels, float) for each in dimensions]
        self.gaps = gaps = np.array(
            [np.inf if each is None else np.diff(each).min(initial=np.inf) for each in self.levels]
        )
        self.contexts, self.rounding = contexts, _ROUNDING * self.span
        self.neighbourhood = np.maximum(
            self.rounding, np.minimum(gaps / 4, constants.NEIGHBOURHOOD * self.span)
        )
        self.is_parameter = np.arange(len(dimensions)) < len(dimensions) - contexts
        self.is_movable = self.is_parameter & ~self.named
        steps = np.where([each is None for each in self.levels], 0, gaps / self.span)
        self.spacing = float(steps[self.is_movable].min(initial=1))
        self.least_move = np.zeros(len(dimensions))

    @classmethod
    def of(cls, domain: Domain) -> Self:
        """Plain numbers that span a domain. Those of a finite domain have its values as their levels."""
        if isinstance(domain, Box):
            return cls(
                [Dimension(*ends) for ends in zip(domain.low.tolist(), domain.high.tolist(), strict=True)]
            )
        columns = map(np.unique, np.asarray(domain.points, float).T)
        return cls([Dimension(each[0], each[-1], levels=each) for each in columns])

    def offsets(self, points: np.ndarray, others: np.ndarray, dims: int | slice = slice(None)) -> np.ndarray:
        """points - others: the shorter way round a periodic axis, and 0 or ±1 between names.

        The last axis holds `dims`, unless that is a single one.
        """
        offsets, period, named = points - others, self.period[dims], self.named[dims]
        if period.any():
            offsets -= period * np.round(offsets / np.where(period > 0, period, np.inf))
        return np.where(named, np.sign(offsets), offsets) if named.any() else offsets

    def as_set(self, points: Points) -> Points:
        """Coordinates as the values that are set, undoing any logarithm."""
        return np.power(10.0, points, out=points.copy(), where=self.log)

    def in_context(self, points: Points, context: Float[np.ndarray, " contexts"]) -> Points:
        if not len(context):
            return points
        return np.hstack(
            [points[:, : -self.contexts], np.broadcast_to(context, (len(points), self.contexts))]
        )

    def settable(self, points: Points) -> Points:
        """The nearest points that the parameters can be set to. Contexts stay as they are."""
        placed = points
        if self.period.any():
            placed = np.where(self.period > 0, self.low + np.mod(points - self.low, self.period), points)
        placed = placed.clip(self.low, self.high)
        for dim, levels in enumerate(self.levels):
            if levels is not None:
                # The nudge sends a value halfway between two levels the same way in any unit.
                middles = (levels[1:] + levels[:-1]) / 2 + 1e-6 * self.rounding[dim]
                placed[:, dim] = levels[np.searchsorted(middles, placed[:, dim])]
            elif self.integer[dim]:
                column = placed[:, dim]
                placed[:, dim] = np.log10(np.round(10**column)) if self.log[dim] else np.round(column)
        return np.where(self.is_parameter, placed, points)

    def next_levels(self, points: Points, way: int) -> Points:
        """Each value's next level up (1) or down (-1). It stays if it is the last, or is continuous."""
        stepped = self.as_set(points).round() + way
        stepped = np.log10(stepped.clip(1), out=stepped, where=self.log).clip(self.low, self.high)
        stepped = np.where(self.integer, stepped, points)
        for dim, levels in enumerate(self.levels):
            if levels is not None:
                places = np.searchsorted((levels[1:] + levels[:-1]) / 2, points[:, dim])
                stepped[:, dim] = levels.take(places + way, mode="clip")
        return stepped

    def steps_at(self, points: Points) -> Points:
        """The larger of the gaps to the next levels on either side; zero on a continuous axis.

        It is never less than `least_move`.
        """
        steps = np.tile(self.named.astype(float), (len(points), 1))
        for dim, levels in enumerate(self.levels):
            if levels is not None and len(levels) > 1 and not self.named[dim]:
                gaps = np.diff(levels, prepend=levels[0], append=levels[-1])
                steps[:, dim] = np.interp(points[:, dim], levels, np.maximum(gaps[:-1], gaps[1:]))
        return np.maximum(steps, self.least_move)

    def contains(self, points: Points) -> Mask:
        return np.all(((self.low <= points) & (points <= self.high)) | ~self.is_parameter, axis=1)

    def same(
        self, points: Points, others: Points, *, near: bool = False, in_context: bool = True
    ) -> Bool[np.ndarray, "points others"]:
        """Which pairs are equal but for rounding, or with `near` lie in one another's neighbourhood.

        A parameter that is NaN matches nothing, and a context that is NaN matches any.
        """
        tolerances = self.neighbourhood if near else self.rounding
        same = np.abs(self.offsets(points[:, :1], others[:, 0], 0)) <= tolerances[0]
        # Only the pairs that have agreed so far need a look at the next dimension, and they soon are few.
        rows, columns = np.nonzero(same)
        for dim in np.flatnonzero(self.is_parameter | in_context)[1:].tolist():
            if not len(rows):
                break
            apart = np.abs(self.offsets(points[rows, dim], others[columns, dim], dim))
            agrees = apart <= tolerances[dim] if self.is_parameter[dim] else ~(apart > tolerances[dim])
            same[rows, columns], rows, columns = agrees, rows[agrees], columns[agrees]
        return same

    def among(self, points: Points, others: Points, *, near: bool = False, in_context: bool = True) -> Mask:
        """The points that are the `same` as any of the others."""
        found, size = np.zeros(len(points), bool), 1 + _PAIRS_AT_ONCE // max(len(points), 1)
        for start in range(0, len(others), size):
            found |= self.same(points, others[start : start + size], near=near, in_context=in_context).any(
                axis=1
            )
        return found

    def distances(
        self, points: Points, others: Points, units: Points | None = None
    ) -> Float[np.ndarray, "points others"]:
        """Euclidean distances, in each axis's span or in units that differ from point to point."""
        weights = np.broadcast_to((self.span if units is None else units) ** -2.0, points.shape)
        is_plain = ~self.named & (self.period == 0)
        left, right, plain = (
            (points - self.low)[:, is_plain],
            (others - self.low)[:, is_plain],
            weights[:, is_plain],
        )
        squares = (plain * left**2).sum(axis=1)[:, None] - 2 * (plain * left) @ right.T + plain @ (right**2).T
        for dim in np.flatnonzero(~is_plain).tolist():
            squares += weights[:, dim, None] * self.offsets(points[:, dim, None], others[:, dim], dim) ** 2
        return np.sqrt(np.maximum(squares, 0))

    def distinct(self, points: Points) -> Points:
        """Without duplicates, which would otherwise count twice as targets."""
        return points[~np.triu(self.same(points, points), 1).any(axis=0)]
