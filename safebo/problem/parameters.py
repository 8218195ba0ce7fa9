"""The values that parameters and contexts may take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from safebo.errors import InputError
from safebo.formula import parse
from safebo.problem.values import (
    Value,
    checked_name,
    flag,
    is_number,
    listed,
    mapping,
    number,
    plain,
    positive,
    shown,
    whole_number,
)

MAX_LEVELS = 100_000


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. If the two are equal, the parameter is fixed.

    Attributes:
        steps: Allow only this many evenly spaced values. By default any value is allowed.
        log: Model and space the values by their logarithm. Lengthscales are then in decades.
        max_step: The most that a suggestion may differ from the last setting, in the parameter's units.
        integer: Allow only whole numbers, and give them as ints.
        periodic: `high` is the same setting as `low`, as 360 degrees is 0.
    """

    low: float
    high: float
    steps: int | None = None
    log: bool = False
    max_step: float | None = None
    integer: bool = False
    periodic: bool = False

    def __post_init__(self) -> None:
        low, high = number("low", self.low), number("high", self.high)
        vars(self).update(
            {name: flag(name, getattr(self, name)) for name in ("log", "integer", "periodic")},
            low=low,
            high=high,
            steps=None if self.steps is None else whole_number("steps", self.steps, 2, MAX_LEVELS),
            max_step=None if self.max_step is None else positive("max_step", self.max_step),
        )
        ends = f"low is {shown(low, high)} and high is {shown(high, low)}"
        if low > high or (low == high and self.periodic):
            raise InputError(f"{ends}. Give a low that is below high.")
        if self.log and low <= 0:
            raise InputError(
                f"low is {shown(low)}, which has no logarithm. Raise it above zero, or drop log."
            )
        if self.log and self.periodic:
            raise InputError("A range cannot be both log and periodic. Drop one of them.")
        if self.integer and not all(end.is_integer() and abs(end) <= 2**53 for end in (low, high)):
            raise InputError(f"{ends}, but integer is set. Give whole numbers within ±2^53.")
        if self.max_step and self.max_step < (widest := self._widest_gap()) * (1 - 1e-9):
            raise InputError(
                f"max_step is {shown(self.max_step, widest)}, but the steps lie up to "
                f"{shown(widest, self.max_step)} apart, so the parameter could not move. Raise max_step"
                f"{' or steps' if self.steps else ''}."
            )

    def _widest_gap(self) -> float:
        if self.steps is None:
            return float(self.integer and self.low < self.high)
        share = 1 / (self.steps - 1)
        gap = (
            self.high * (1 - (self.low / self.high) ** share) if self.log else (self.high - self.low) * share
        )
        return math.ceil(gap - 1e-9) if self.integer else gap


@dataclass(frozen=True)
class Choice:
    """One of `values`.

    Numbers are modelled by their distance. Names have none: a reading under one says nothing about another,
    unless an output gives the parameter a lengthscale.
    """

    values: Sequence[Value]

    def __post_init__(self) -> None:
        values = tuple(map(plain, listed("values", self.values, "numbers or names")))
        if not 1 <= len(values) <= MAX_LEVELS:
            raise InputError(f"values lists {len(values):,} choices. Give from 1 to {MAX_LEVELS:,}.")
        seen: set[Value] = set()
        for value in values:
            if is_number(value):
                number("A choice", value)
            elif not isinstance(value, bool):
                checked_name("A choice", value)
            if value in seen:
                raise InputError(f"values lists {value!r} twice. Remove one.")
            seen.add(value)
        vars(self).update(
            values=tuple(each if isinstance(each, int | str) else float(each) for each in values)
        )


@dataclass(frozen=True)
class Inequality:
    """A limit on the parameters that is known beforehand. No suggestion breaks it, and it certifies nothing.

    `Inequality("p**2 + q**2", at_most=9)` keeps to a disc, `Inequality({"kd": 1, "kp": -1}, at_most=0)` says
    that kd <= kp, and `Inequality("a + b + c", equal_to=1)` that three fractions make a whole.

    Attributes:
        coefficients: A formula of the parameters; or, for a sum, what each one's value is multiplied by.
        equal_to: In place of the other limits. It holds to 1e-9 of the parameters' ranges.
    """

    coefficients: str | Mapping[str, float]
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    equal_to: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.coefficients, str):
            parse(self.coefficients)
        else:
            given = mapping("coefficients", self.coefficients, '{"kd": 1, "kp": -1}, or a formula')
            checked = {name: number(f"The coefficient of {name}", value) for name, value in given.items()}
            if not any(checked.values()):
                raise InputError("The inequality has no coefficient other than zero. Give one.")
            vars(self).update(coefficients=checked)
        if self.equal_to is None:
            if is_number(self.at_least) and self.at_least == self.at_most:
                raise InputError("The inequality has the same at_least and at_most. Give equal_to instead.")
            at_least, at_most = checked_limits("The inequality", self.at_least, self.at_most)
            vars(self).update(at_least=at_least, at_most=at_most)
        elif self.at_least is None and self.at_most is None:
            vars(self).update(equal_to=number("The inequality's equal_to", self.equal_to))
        else:
            raise InputError("The inequality has equal_to and another limit. Give only one of them.")

    @property
    def formula(self) -> str | None:
        return self.coefficients if isinstance(self.coefficients, str) else None

    @property
    def text(self) -> str:
        """The limit in words."""
        stated = self.coefficients
        if not isinstance(stated, str):
            stated = " + ".join(f"{shown(factor)} × {name}" for name, factor in stated.items())
            stated = stated.replace("+ -", "− ")
        sides = (("at least", self.at_least), ("at most", self.at_most), ("equal to", self.equal_to))
        limits = " and ".join(f"{side} {shown(limit)}" for side, limit in sides if limit is not None)
        return f"{stated} is {limits}"


def checked_limits(owner: str, at_least: Any, at_most: Any) -> tuple[float | None, float | None]:
    """A lower limit, an upper limit or both, with room between them."""
    low = None if at_least is None else number(f"{owner}'s at_least", at_least)
    high = None if at_most is None else number(f"{owner}'s at_most", at_most)
    if low is None and high is None:
        raise InputError(f"{owner} has no limit. Give at_least, at_most or both.")
    if low is not None and high is not None and low >= high:
        raise InputError(
            f"{owner} has at_least {shown(low, high)} and at_most {shown(high, low)}. Give an at_least that "
            "is below at_most."
        )
    return low, high
