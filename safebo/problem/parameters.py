"""The values that a parameter or a context may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from safebo.errors import InputError
from safebo.problem.values import Value, checked_name, flag, is_number, listed, number, plain, positive, whole

MAX_LEVELS = 100_000


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included.

    Attributes:
        steps: Allow only this many evenly spaced values. By default any value is allowed.
        log: Model and space the values by their logarithm. Lengthscales are then in decades.
        max_step: The most that a suggestion may differ from the last setting, in the parameter's units.
    """

    low: float
    high: float
    steps: int | None = None
    log: bool = False
    max_step: float | None = None

    def __post_init__(self) -> None:
        low, high = number("low", self.low), number("high", self.high)
        if low >= high:
            raise InputError(f"low is {low:g} and high is {high:g}. Give a low that is below high.")
        if flag("log", self.log) and low <= 0:
            raise InputError(f"low is {low:g}, which has no logarithm. Raise it above zero, or drop log.")
        vars(self).update(
            low=low,
            high=high,
            steps=None if self.steps is None else whole("steps", self.steps, 2, MAX_LEVELS),
            log=bool(self.log),
            max_step=None if self.max_step is None else positive("max_step", self.max_step),
        )
        if self.steps and self.max_step:
            share = 1 / (self.steps - 1)
            widest = high * (1 - (low / high) ** share) if self.log else (high - low) * share
            if self.max_step < widest * (1 - 1e-9):
                raise InputError(
                    f"max_step is {self.max_step:g}, but the steps lie up to {widest:g} apart, so the "
                    "parameter could not move. Raise max_step or steps."
                )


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
