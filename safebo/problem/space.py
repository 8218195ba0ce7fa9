"""Settings as rows of numbers: parameters first, then contexts.

A row holds each number in the user's units, and each name as its position. The model sees the same row with
logarithmic axes in decades: its coordinates.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from safebo.errors import InputError
from safebo.problem import known_limits
from safebo.problem.axis import ROUNDING, Axis
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.problem.values import Setting, about, located
from safebo.tuner import Axes, Dimension, tied

Row = Float[np.ndarray, " axes"]
Rows = Float[np.ndarray, "rows axes"]
RowMask = Bool[np.ndarray, " rows"]

# A larger grid is searched along rays, as a continuous space is.
_MAX_GRID = 20_000


class Space:
    """All the settings of a study.

    Attributes:
        size: How many of the axes are parameters.
        grid: Every row of parameters that keeps the equalities, or None if they are too many to list.
        known_limits: The inequalities, as the tuner takes them.
    """

    def __init__(
        self,
        parameters: Mapping[str, Range | Choice],
        contexts: Mapping[str, Range | Choice],
        candidates: Sequence[Setting] | None,
        inequalities: Sequence[Inequality] = (),
        earlier: "Space | None" = None,
    ) -> None:
        before = {axis.name: axis for axis in earlier.axes} if earlier else {}
        self.parameters = [
            Axis(name, each, candidates is not None, before.get(name)) for name, each in parameters.items()
        ]
        self.contexts = [Axis(name, each, False, before.get(name)) for name, each in contexts.items()]
        self.axes: list[Axis] = self.parameters + self.contexts
        self.names = [axis.name for axis in self.axes]
        self.size = len(self.parameters)
        self.spans = np.array([axis.span for axis in self.axes])
        self.periods = np.array([axis.period for axis in self.axes])
        self.is_named = np.array([axis.is_named for axis in self.axes])
        self.max_steps = np.array([axis.max_step or np.inf for axis in self.parameters])
        self._inequalities, self._limits = list(inequalities), []
        for at, stated in enumerate(inequalities):
            with located(f"inequalities[{at}]"):
                self._limits.append(known_limits.limits_of(stated, self.axes, self.size))
        self.known_limits = [each for own in self._limits for each in own]
        self._is_log = np.array([axis.log for axis in self.axes])
        self.grid: Rows | None = None
        levels = [axis.levels for axis in self.parameters if axis.levels is not None]
        if candidates is not None:
            columns = [[axis._codes[each[axis.name]] for each in candidates] for axis in self.parameters]
            self.grid = np.array(columns).T.copy()
        elif len(levels) == self.size and math.prod(map(len, levels)) <= _MAX_GRID:
            self.grid = np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1).reshape(-1, self.size)
        self._whole_grid = self.grid
        # The settings off an equality would outnumber the rest, and hide which of those are neighbours.
        for limit in self.known_limits:
            if self.grid is not None and limit.is_equality:
                self.grid = self.grid[limit.keeps(self._in_any_context(self.grid))]
        self.is_fixed_grid = self.grid is not None and not self.contexts

    @functools.cached_property
    def geometry(self) -> Axes:
        """The axes in the tuner's coordinates."""
        low, high = self.coordinates(np.array([(axis.low, axis.high) for axis in self.axes]).T)
        dimensions = [
            Dimension(
                low[at],
                high[at],
                axis.span,
                np.log10(axis.levels) if axis.log and axis.levels is not None else axis.levels,
                axis.is_named,
                axis.integer,
                axis.log,
                axis.period,
            )
            for at, axis in enumerate(self.axes)
        ]
        return tied(Axes(dimensions, len(self.contexts)), self.known_limits)

    def _in_any_context(self, rows: Rows) -> Rows:
        return self.with_context(rows[:, : self.size], np.array([axis.low for axis in self.contexts]))

    def require_feasible(self) -> None:
        """Raise unless some setting keeps every inequality."""
        if self._limits:
            grid = self._whole_grid
            points = None if grid is None else self.coordinates(self._in_any_context(grid))
            known_limits.require_feasible(self._inequalities, self._limits, self.geometry, points)

    def broken_inequality(self, row: Row) -> str | None:
        """The first that a row breaks, in words."""
        for stated, limits in zip(self._inequalities, self._limits, strict=True):
            if not all(each.keeps(self._in_any_context(row[None]))[0] for each in limits):
                return stated.text
        return None

    def row(self, values: Mapping[str, Any], axes: Sequence[Axis], **leniency: bool) -> Row:
        """The numbers for `axes`. `leniency` is passed on to `Axis.encode`."""
        row = []
        for axis in axes:
            with about(axis.name):
                if values.get(axis.name) is None:
                    needed = ", ".join(axis.name for axis in axes)
                    raise InputError(f"{axis.name} has no value. Give one for each of: {needed}.")
                row.append(axis.encode(values[axis.name], **leniency))
        return np.array(row)

    def params(self, row: Row) -> Setting:
        return {
            axis.name: axis.decode(value) for axis, value in zip(self.parameters, row.tolist(), strict=False)
        }

    def context(self, row: Row) -> Setting:
        values = row[len(row) - len(self.contexts) :].tolist()
        return {axis.name: axis.decode(value) for axis, value in zip(self.contexts, values, strict=True)}

    def describe(self, row: Row) -> str:
        return ", ".join(map(Axis.describe, self.parameters, row.tolist()))

    def coordinates(self, rows: Rows) -> Rows:
        """Rows as the model sees them. Here and below, a row may leave out the contexts."""
        is_log = self._is_log[: rows.shape[-1]]
        return np.log10(rows, out=rows.copy(), where=is_log) if is_log.any() else rows

    def from_coordinates(self, points: Rows) -> Rows:
        """The reverse of `coordinates`. A logarithmic parameter gets the nearest value that can be set."""
        rows = np.power(10.0, points, out=points.copy(), where=self._is_log)
        for at in np.flatnonzero(self._is_log[: self.size]):
            rows[:, at] = self.axes[at].nearest(rows[:, at])
        return rows

    def with_context(self, rows: Rows, context: Row) -> Rows:
        return np.concatenate([rows, np.broadcast_to(context, (len(rows), len(context)))], axis=1)

    def contains(self, rows: Rows) -> RowMask:
        """Which rows lie inside the parameters' ranges and keep every inequality."""
        settings, whole = rows[:, : self.size], self._in_any_context(rows)
        low, high = np.array([(axis.low, axis.high) for axis in self.parameters]).T
        is_inside = ((low <= settings) & (settings <= high)).all(axis=1)
        return np.all([is_inside, *(each.keeps(whole) for each in self.known_limits)], axis=0)

    def among(self, rows: Rows, others: Sequence[Row] | Rows) -> RowMask:
        """Which rows equal one of `others` up to rounding."""
        found, width = np.zeros(len(rows), bool), rows.shape[1]
        if not len(others):
            return found
        tolerances = ROUNDING * self.spans
        columns = self.coordinates(rows).T
        theirs = self.coordinates(np.array(others)[:, :width])
        for block in np.array_split(theirs, 1 + len(theirs) * len(rows) // 2**22):
            close = np.ones((len(block), len(rows)), bool)
            for at, column in enumerate(columns):
                close &= self.apart(at, block[:, at, None], column) <= tolerances[at]
            found |= close.any(axis=0)
        return found

    def apart(self, at: int, first: Any, second: Any) -> np.ndarray:
        """The distances between coordinates on one axis, the short way round if it is periodic."""
        offsets, period = np.abs(first - second), self.periods[at]
        return np.abs(offsets - period * np.round(offsets / period)) if period else offsets

    def step_origin(self, row: Row, asked: Row) -> Row:
        """Where `max_step` is measured from, after a rig was asked for one row and reported another.

        That is the reported row, except where a small error in it would put the next level out of reach for
        ever. A rig that reports 0.69 for 0.7 must still be able to step by 0.1 to 0.8.
        """
        origin = row.copy()
        for at, axis in enumerate(self.parameters):
            if axis.max_step is None or axis.levels is None or row[at] == asked[at]:
                continue
            place, count = int(np.searchsorted(axis.levels, asked[at])), len(axis.levels)
            beside = [each % count for each in (place - 1, place + 1) if axis.period or 0 <= each < count]
            is_out_of_reach = any(
                axis.distance(axis.levels[each], row[at]) > axis.max_step for each in beside
            )
            if is_out_of_reach and axis.nearest(row[at]) == asked[at]:
                origin[at] = asked[at]
        return origin
