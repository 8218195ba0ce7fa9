"""Checks on single values that people type, which turn them into plain Python."""

import contextlib
import math
import numbers
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from safebo.errors import InputError, unknown_name

Value = float | int | str | bool
Setting = dict[str, Any]

# Squares and sums of anything smaller stay finite.
_LARGEST = 1e100


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Say where an error in the input lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def plain(value: Any) -> Any:
    """A NumPy or jax scalar as a Python one, and text in one Unicode form."""
    # The item of a masked array is whatever lies under the mask, often zero.
    if getattr(value, "shape", None) in ((), (1,)) and not np.ma.is_masked(value):
        value = value.item()
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool | complex)


def number(field: str, value: Any, remedy: str = "Give a finite number.") -> float:
    value = plain(value)
    if not is_number(value):
        raise InputError(f"{field} is {value!r:.60}, which is not a number. {remedy}")
    if isinstance(value, int) or math.isfinite(value):
        if abs(value) > _LARGEST:
            raise InputError(f"{field} is beyond ±{_LARGEST:g}. Check it, or use a larger unit.")
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.
    raise InputError(f"{field} is {value}. {remedy}")


def positive(field: str, value: Any) -> float:
    checked = number(field, value, "Give a number above zero.")
    if checked < 1 / _LARGEST:
        raise InputError(f"{field} is {checked:g}. Give a number above zero.")
    return checked


def whole(field: str, value: Any, minimum: int, maximum: int) -> int:
    value = plain(value)
    if not is_number(value) or not minimum <= value <= maximum or value != int(value):
        raise InputError(f"{field} is {value!r:.60}. Give a whole number from {minimum} to {maximum:,}.")
    return int(value)


def flag(field: str, value: Any) -> bool:
    if not isinstance(plain(value), bool):
        raise InputError(f"{field} is {value!r:.60}. Give true or false.")
    return bool(value)


def checked_name(field: str, value: Any) -> str:
    if not isinstance(value, str) or not value or value != value.strip() or not value.isprintable():
        raise InputError(f"{field} is {value!r:.60}. Give printable text with no space at either end.")
    return str(plain(value))


def mapping(field: str, value: Any, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{field} is {value!r:.60}. Give names and values, such as {example}.")
    return {plain(name): item for name, item in value.items()}


def listed(field: str, value: Any, what: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not np.iterable(value):
        raise InputError(f"{field} is {value!r:.60}. Give a list of {what}.")
    return list(value)


def refuse_unknown(kind: str, given: Iterable[Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(kind, name, known)


def describe(values: Mapping[str, Any]) -> str:
    """`kp = 4, mode = eco`, for messages."""
    return ", ".join(
        f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in values.items()
    )
