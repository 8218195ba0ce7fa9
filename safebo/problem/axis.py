"""One parameter or context, and its values as numbers."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from safebo.errors import InputError, unknown_name
from safebo.problem.parameters import MAX_LEVELS, Choice, Range
from safebo.problem.values import Value, is_number, loosely, number, plain, respelled, shown

# The next four are multiples of an axis's span.
ROUNDING = 1e-9
_MOST_FLOAT32_ERROR = 1e-5
_OVERSHOOT = 0.1  # A rig may miss an end of the range. A value further out is a typo.
_UNIT_SLIP = 10.0  # An old experiment may come from a wider range. One this far out is in another unit.
_UNIT_SLIP_DECADES = 3.0


def _levels(stated: Range) -> np.ndarray | None:
    """The values that a range allows, in order, or None if they are too many to list."""
    low, high, steps = stated.low, stated.high, stated.steps
    if low == high:
        return np.array([low])
    if steps is None:
        if not stated.integer or high - low >= MAX_LEVELS:
            return None
        levels = np.arange(low, high + 1)
    elif stated.log:
        inner = np.geomspace(low, high, steps)[1:-1]
        levels = np.array([low, *(float(f"{value:.14g}") for value in inner), high])
    else:
        # Exact decimals give 0.3, where linspace gives 0.30000000000000004.
        (first, first_unit), (last, last_unit) = (
            Fraction(repr(end)).as_integer_ratio() for end in (low, high)
        )
        first, last, unit = first * last_unit, last * first_unit, first_unit * last_unit * (steps - 1)
        levels = np.array([(first * (steps - 1 - step) + last * step) / unit for step in range(steps)])
    levels = np.unique(levels.round()) + 0.0 if stated.integer else levels
    return levels[:-1] if stated.periodic else levels


class Axis:
    """One parameter or context. A number stands for itself, and a name for its position.

    Args:
        name: What the user calls it.
        stated: The values that it may take.
        from_candidates: Whether `stated` lists a column of candidates, between which a reading may lie.
        earlier: The axis that this one amends.

    Attributes:
        values: Those of a choice, in the order stated; empty for a range.
        levels: The allowed values in order, or None if there are too many to list.
        start: `low` as the model sees it, which is in decades if `log`. `stop` is the same for `high`.
        span: `stop - start` as first stated. Amending a range leaves it alone, so that a wider range does
            not lengthen a default lengthscale and so certify more.
        period: After what distance the values repeat; zero if they do not.
    """

    def __init__(
        self, name: str, stated: Range | Choice, from_candidates: bool = False, earlier: "Axis | None" = None
    ) -> None:
        self.name, self.log, self.integer, self.period, self.is_named = name, False, False, 0.0, False
        self.max_step: float | None = None
        self.values: list[Value] = list(stated.values) if isinstance(stated, Choice) else []
        self._choices: dict[float, Value] = {}
        self._only_near_choices = isinstance(stated, Choice) and not from_candidates
        if isinstance(stated, Range):
            self.low, self.high, self.levels = stated.low, stated.high, _levels(stated)
            self.log, self.integer, self.max_step = stated.log, stated.integer, stated.max_step
            self.period = stated.high - stated.low if stated.periodic else 0.0
        else:
            self.is_named = not all(map(is_number, stated.values))
            self._choices = {
                float(at if self.is_named else each): each for at, each in enumerate(stated.values)
            }
            self.levels = np.array(sorted(self._choices))
            self.low, self.high = float(self.levels[0]), float(self.levels[-1])
        self.start, self.stop = self._coordinate(self.low), self._coordinate(self.high)
        self._first = self._widest = (self.low, self.high)
        if earlier is not None and earlier.is_named == self.is_named:
            self._remember(earlier)
        self._codes = {value: code for code, value in self._choices.items()}
        first_start, first_stop = map(self._coordinate, self._first)
        self.span = (first_stop - first_start) or abs(self.start) or 1.0

    def _remember(self, earlier: "Axis") -> None:
        """Keep what is needed to model the trials that ran before the amendment."""
        if self._choices:
            present = set(self.values)
            removed = [value for value in earlier._choices.values() if value not in present]
            for code, value in enumerate(removed, len(self._choices)):
                self._choices[float(code if self.is_named else value)] = value
        if self.is_named or (self.log and earlier._widest[0] <= 0):
            return
        if earlier._first[0] < earlier._first[1]:
            self._first = earlier._first
        self._widest = (min(self.low, earlier._widest[0]), max(self.high, earlier._widest[1]))

    def _coordinate(self, value: float) -> float:
        return math.log10(value) if self.log else value

    def wrapped(self, values: Any) -> Any:
        """Values moved by whole periods into [low, high). Those already there keep every digit."""
        if not self.period:
            return values
        moved = self.low + (values - self.low) % self.period
        moved = np.where(moved < self.high, moved, self.low)  # The remainder may round up to a whole period.
        return np.where((self.low <= values) & (values < self.high), values, moved)

    def distance(self, value: float, other: float) -> float:
        """How far apart two values are, the short way round if they repeat."""
        return abs(math.remainder(value - other, self.period) if self.period else value - other)

    def nearest(self, values: Any) -> Any:
        """The nearest values that the axis can be set to."""
        values = self.wrapped(values)
        if self.levels is None:
            inside = np.clip(values, self.low, self.high)
            return self.wrapped(np.round(inside) + 0.0) if self.integer else inside
        levels = np.append(self.levels, self.high) if self.period else self.levels
        middles = (levels[1:] + levels[:-1]) / 2
        # The nudge sends a value halfway between two levels the same way in any unit.
        nudged = values - 1e-6 * ROUNDING * (self.high - self.low)
        return self.levels[np.searchsorted(middles, nudged) % len(self.levels)]

    def matches(self, value: float, other: float) -> bool:
        """Whether two values differ by rounding alone, such as a rig's that keeps them in float32."""
        size = other if self.log else self.span
        in_float32 = min(2**-23 * abs(other), _MOST_FLOAT32_ERROR * size)
        return self.distance(value, other) <= max(ROUNDING * size, in_float32)

    def encode(self, value: Any, *, anywhere: bool = False, near: bool = False) -> float:
        """The number for a value. Only rounding error is ever snapped away.

        Args:
            value: A number or a name. One that can only be a slip of units is refused.
            anywhere: Refuse no number that the model can take.
            near: Also refuse what a rig that was asked for a value in the range would not report.
        """
        if self.is_named:
            return self._code(plain(value))
        value = number(self.name, value)
        if self.log and value <= 0:
            raise InputError(
                f"{self.name} is {shown(value)}, but its range is logarithmic. Give a value above zero."
            )
        if not anywhere:
            self._refuse_slip(value, near and not self.period)
        if self.levels is None and not (self.period or self.integer):
            nearest = min(max(value, self.low), self.high)  # The usual case, and much quicker than NumPy.
        else:
            nearest = float(self.nearest(value))
        return nearest if self.matches(value, nearest) else float(self.wrapped(value))

    def _refuse_slip(self, value: float, near: bool) -> None:
        if self._only_near_choices:
            choices = np.array(sorted(self._choices))
            if np.abs(choices - value).min() > np.diff(choices).min(initial=self.span) / 4:
                raise InputError(f"{self.name} is {shown(value)}. Give one of {self.values!r:.200}.")
        elif self.integer and not self.matches(value, round(value)):
            raise InputError(f"{self.name} is {shown(value, round(value))}. Give a whole number.")
        elif not self.is_near(value) and (near or self._is_in_another_unit(value)):
            raise self.outside(value, "far outside", "Check the value and its unit.")

    def is_near(self, value: float) -> bool:
        """Whether a number lies in the range, or as close to it as a rig that misses an end would."""
        return self.spans_outside(value) <= _OVERSHOOT

    def spans_outside(self, value: float) -> float:
        """How far a number lies outside every range that the axis has had, in multiples of their extent."""
        start, stop, coordinate = map(self._coordinate, (*self._widest, value))
        return max(start - coordinate, coordinate - stop, 0.0) / ((stop - start) or self.span)

    def _is_in_another_unit(self, value: float) -> bool:
        low, high = self._widest
        is_decades_out = self.log and max(low / value, value / high) >= 10**_UNIT_SLIP_DECADES
        return is_decades_out or self.spans_outside(value) >= _UNIT_SLIP

    def outside(self, value: float, how: str, remedy: str) -> InputError:
        low, high = shown(self.low, self.high, value), shown(self.high, self.low, value)
        text = shown(value, self.low, self.high)
        return InputError(f"{self.name} is {text}, {how} its range of {low} to {high}. {remedy}")

    def _code(self, value: Any) -> float:
        if isinstance(value, str | int | float) and (known := respelled(value, self._codes)) in self._codes:
            return self._codes[known]
        raise unknown_name(f"value of {self.name}", value, map(str, self.values))

    def from_text(self, text: str) -> Value:
        """The name that a file or a command line means. Case and spacing count only to tell two apart."""
        for same in (str, loosely):
            found = [value for value in self._codes if same(str(value)) == same(plain(text))]
            if len(found) == 1:
                return found[0]
        raise unknown_name(f"value of {self.name}", text, map(str, self.values))

    def decode(self, value: float) -> Value:
        return int(value) if self.integer and value == round(value) else self._choices.get(value, value)

    def describe(self, value: float) -> str:
        """`kp = 4`, with enough digits to place the value within the range."""
        decoded = self.decode(value)
        if not isinstance(decoded, float):
            return f"{self.name} = {decoded}"
        return f"{self.name} = {shown(decoded, decoded + 1e-3 * (decoded if self.log else self.span))}"
