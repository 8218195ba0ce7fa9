"""Settings as rows of numbers: parameters first, then contexts.

A row holds each number in the user's units, and each name as its position. The model sees the same row with
logarithmic axes in decades: its coordinates.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from safebo.errors import InputError
from safebo.problem.axis import ROUNDING, Axis
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.problem.values import Setting, about, by_name, located

Row = Float[np.ndarray, " axes"]
Rows = Float[np.ndarray, "rows axes"]
RowMask = Bool[np.ndarray, " rows"]

# A larger grid is searched along rays, as a continuous space is.
_MAX_GRID = 20_000


class Space:
    """All the settings of a study.

    Attributes:
        size: How many of the axes are parameters.
        grid: Every row of parameters, or None if they are too many to list.
        inequalities: (A, b), such that a row of parameters is allowed where A @ row <= b.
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
        self.inequalities = self._as_matrix(inequalities)
        self._is_log = np.array([axis.log for axis in self.axes])
        self.grid: Rows | None = None
        levels = [axis.levels for axis in self.parameters if axis.levels is not None]
        if candidates is not None:
            columns = [[axis._codes[each[axis.name]] for each in candidates] for axis in self.parameters]
            self.grid = np.array(columns).T.copy()
        elif len(levels) == self.size and math.prod(map(len, levels)) <= _MAX_GRID:
            self.grid = np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1).reshape(-1, self.size)
        self.is_fixed_grid = self.grid is not None and not self.contexts

    def _as_matrix(self, inequalities: Sequence[Inequality]) -> tuple[np.ndarray, np.ndarray]:
        numeric = [axis.name for axis in self.parameters if not axis.is_named]
        largest = np.array([max(abs(axis.low), abs(axis.high)) for axis in self.parameters])
        rows, bounds = [], []
        for at, each in enumerate(inequalities):
            with located(f"inequalities[{at}]"):
                coefficients = by_name("numeric parameter", each.coefficients, numeric)
            row = np.array([coefficients.get(axis.name, 0.0) for axis in self.parameters])
            for sign, limit in ((1, each.at_most), (-1, each.at_least)):
                if limit is not None:
                    rows.append(sign * row)
                    # Without this slack, 0.1 + 0.2 <= 0.3 would rule out a setting on the boundary.
                    bounds.append(sign * limit + 1e-14 * (np.abs(row) @ largest))
        return np.array(rows).reshape(-1, self.size), np.array(bounds)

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
        settings, (matrix, bounds) = rows[:, : self.size], self.inequalities
        low, high = np.array([(axis.low, axis.high) for axis in self.parameters]).T
        return ((low <= settings) & (settings <= high)).all(axis=1) & (settings @ matrix.T <= bounds).all(
            axis=1
        )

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
