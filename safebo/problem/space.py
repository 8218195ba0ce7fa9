"""Settings as rows of numbers: parameters first, then contexts.

A row holds each number in the user's units, and each name as its position. The model sees the same row with
logarithmic axes in decades: its coordinates.
"""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from safebo.errors import InputError, unknown_name
from safebo.problem.parameters import Choice, Range
from safebo.problem.values import Setting, Value, describe, is_number, number, plain

Row = Float[np.ndarray, " axes"]
Rows = Float[np.ndarray, "rows axes"]
RowMask = Bool[np.ndarray, " rows"]

# A larger grid is searched along rays, as a continuous space is.
_MAX_GRID = 20_000
# The next three are shares of an axis's span.
_ROUNDING = 1e-9
_OVERSHOOT = 0.1  # A rig may miss an end of the range; a value further out is a typo or another unit.
_NEIGHBOURHOOD = 0.01  # Barring one exact value would not bar the value next to it.


def _levels(stated: Range, steps: int) -> np.ndarray:
    if stated.log:
        inner = np.geomspace(stated.low, stated.high, steps)[1:-1]
        return np.array([stated.low, *(float(f"{value:.14g}") for value in inner), stated.high])
    # Exact decimals give 0.3, where linspace gives 0.30000000000000004.
    (low, low_unit), (high, high_unit) = (
        Fraction(repr(end)).as_integer_ratio() for end in (stated.low, stated.high)
    )
    low, high, unit = low * high_unit, high * low_unit, low_unit * high_unit * (steps - 1)
    return np.array([(low * (steps - 1 - step) + high * step) / unit for step in range(steps)])


def _loosely(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Axis:
    """One parameter or context. `levels` lists its values in order, unless it is continuous."""

    def __init__(self, name: str, stated: Range | Choice, from_candidates: bool = False) -> None:
        self.name, self.levels, self.log, self.max_step = name, None, False, None
        self.is_named, self._only_near_levels = False, False
        self._choices: dict[float, Value] = {}
        if isinstance(stated, Range):
            self.low, self.high, self.log, self.max_step = (
                stated.low,
                stated.high,
                stated.log,
                stated.max_step,
            )
            self.levels = None if stated.steps is None else _levels(stated, stated.steps)
        else:
            self.is_named = not all(map(is_number, stated.values))
            self._only_near_levels = not from_candidates
            self._choices = {
                float(at if self.is_named else each): each for at, each in enumerate(stated.values)
            }
            self.levels = np.array(sorted(self._choices))
            self.low, self.high = float(self.levels[0]), float(self.levels[-1])
        self._codes = {value: code for code, value in self._choices.items()}
        self.start, self.stop = (math.log10(end) if self.log else end for end in (self.low, self.high))
        self.span = (self.stop - self.start) or abs(self.start) or 1.0

    @property
    def neighbourhood(self) -> float:
        """How far around a barred setting the bar extends, in coordinates: never to the next level."""
        levels = np.zeros(1) if self.levels is None else np.log10(self.levels) if self.log else self.levels
        return max(_ROUNDING * self.span, np.min(np.diff(levels) / 4, initial=_NEIGHBOURHOOD * self.span))

    def nearest_level(self, values: Any) -> Any:
        assert self.levels is not None
        middles = (self.levels[1:] + self.levels[:-1]) / 2
        # The nudge sends a value halfway between two levels the same way in any unit.
        return self.levels[np.searchsorted(middles, values - 1e-6 * _ROUNDING * (self.high - self.low))]

    def matches(self, value: float, other: float) -> bool:
        """Whether two values differ by rounding alone."""
        return abs(value - other) <= _ROUNDING * (other if self.log else self.span)

    def encode(self, value: Any, *, anywhere: bool = False) -> float:
        """The number for a value. Only rounding error is ever snapped away."""
        if self.is_named:
            return self._code(plain(value))
        value = number(self.name, value)
        if self.log and value <= 0:
            raise InputError(
                f"{self.name} is {value:g}, but its range is logarithmic. Give a value above zero."
            )
        nearest = min(max(value, self.low), self.high) if self.levels is None else self.nearest_level(value)
        if self.matches(value, nearest):
            return float(nearest)
        if anywhere:
            return value
        if self._only_near_levels and self.levels is not None:
            if abs(value - nearest) > np.diff(self.levels).min(initial=self.span) / 4:
                raise InputError(f"{self.name} is {value:g}. Give one of {list(self._codes)!r:.200}.")
            return value
        coordinate = math.log10(value) if self.log else value
        if max(self.start - coordinate, coordinate - self.stop) > _OVERSHOOT * self.span:
            raise InputError(
                f"{self.name} is {value:g}, far outside its range of {self.low:g} to {self.high:g}. Check "
                "the value and its unit."
            )
        return value

    def _code(self, value: Any) -> float:
        if isinstance(value, str | int | float) and value in self._codes:
            return self._codes[value]
        raise unknown_name(f"value of {self.name}", value, map(str, self._codes))

    def from_text(self, text: str) -> Value:
        """The name that a file or a command line means. Case and spacing matter only between two."""
        for same in (str, _loosely):
            found = [value for value in self._codes if same(str(value)) == same(plain(text))]
            if len(found) == 1:
                return found[0]
        raise unknown_name(f"value of {self.name}", text, map(str, self._codes))

    def decode(self, value: float) -> Value:
        return self._choices.get(value, value)


class Space:
    """All the settings of a study. `grid` lists the parameters' rows, unless they are too many."""

    def __init__(
        self,
        parameters: Mapping[str, Range | Choice],
        contexts: Mapping[str, Range | Choice],
        candidates: Sequence[Setting] | None,
    ) -> None:
        self.parameters = [Axis(name, each, candidates is not None) for name, each in parameters.items()]
        self.contexts = [Axis(name, each) for name, each in contexts.items()]
        self.axes = self.parameters + self.contexts
        self.names = [axis.name for axis in self.axes]
        self.size = len(self.parameters)
        self.spans = np.array([axis.span for axis in self.axes])
        self.is_named = np.array([axis.is_named for axis in self.axes])
        self.max_steps = np.array([axis.max_step or np.inf for axis in self.parameters])
        self._is_log = np.array([axis.log for axis in self.axes])
        self._neighbourhoods = np.array([axis.neighbourhood for axis in self.axes])
        self.grid: Rows | None = None
        levels = [axis.levels for axis in self.parameters if axis.levels is not None]
        if candidates is not None:
            columns = [[axis._codes[each[axis.name]] for each in candidates] for axis in self.parameters]
            self.grid = np.array(columns).T.copy()
        elif len(levels) == self.size and math.prod(map(len, levels)) <= _MAX_GRID:
            self.grid = np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1).reshape(-1, self.size)
        self.is_fixed_grid = self.grid is not None and not self.contexts

    def row(self, values: Mapping[str, Any], axes: Sequence[Axis], *, anywhere: bool = False) -> Row:
        for axis in axes:
            if values.get(axis.name) is None:
                needed = ", ".join(axis.name for axis in axes)
                raise InputError(f"{axis.name} has no value. Give one for each of: {needed}.")
        return np.array([axis.encode(values[axis.name], anywhere=anywhere) for axis in axes])

    def params(self, row: Row) -> Setting:
        return {
            axis.name: axis.decode(value) for axis, value in zip(self.parameters, row.tolist(), strict=False)
        }

    def context(self, row: Row) -> Setting:
        values = row[len(row) - len(self.contexts) :].tolist()
        return {axis.name: axis.decode(value) for axis, value in zip(self.contexts, values, strict=True)}

    def describe(self, row: Row) -> str:
        return describe(self.params(row))

    def coordinates(self, rows: Rows) -> Rows:
        """Rows as the model sees them. They may leave out the contexts, as in the methods below."""
        is_log = self._is_log[: rows.shape[-1]]
        return np.log10(rows, out=rows.copy(), where=is_log) if is_log.any() else rows

    def settable(self, coordinates: Rows) -> Rows:
        """The nearest rows that the parameters can be set to."""
        columns = []
        for axis, column in zip(self.parameters, np.moveaxis(coordinates, -1, 0), strict=True):
            column = np.clip(column, axis.start, axis.stop)
            column = np.clip(10**column, axis.low, axis.high) if axis.log else column
            columns.append(column if axis.levels is None else axis.nearest_level(column))
        return np.stack(columns, axis=-1)

    def with_context(self, rows: Rows, context: Row) -> Rows:
        return np.concatenate([rows, np.broadcast_to(context, (len(rows), len(context)))], axis=1)

    def contains(self, rows: Rows) -> RowMask:
        low, high = np.array([(axis.low, axis.high) for axis in self.parameters]).T
        return ((low <= rows[:, : self.size]) & (rows[:, : self.size] <= high)).all(axis=1)

    def among(self, rows: Rows, others: Sequence[Row] | Rows, *, or_near: bool = False) -> RowMask:
        """Which rows equal one of `others` but for rounding, or lie near one, on the axes that `rows` has."""
        found, width = np.zeros(len(rows), bool), rows.shape[1]
        if not len(others):
            return found
        tolerances = self._neighbourhoods if or_near else _ROUNDING * self.spans
        columns = self.coordinates(rows).T
        theirs = self.coordinates(np.array(others)[:, :width])
        for block in np.array_split(theirs, 1 + len(theirs) * len(rows) // 2**22):
            close = np.ones((len(block), len(rows)), bool)
            for at, column in enumerate(columns):
                close &= np.abs(block[:, at, None] - column) <= tolerances[at]
            found |= close.any(axis=0)
        return found

    def within_step(self, rows: Rows, origins: Sequence[Row]) -> RowMask:
        """Which rows are at most `max_step` from every one of `origins`."""
        within = np.ones(len(rows), bool)
        for origin in origins if np.isfinite(self.max_steps).any() else ():
            reach = self.max_steps + 1e-14 * (np.abs(origin[: self.size]) + self.max_steps)
            within &= (np.abs(rows[:, : self.size] - origin[: self.size]) <= reach).all(axis=1)
        return within
