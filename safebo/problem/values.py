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

FEW = 12
"""Up to this many limits or parameters are shown whole."""

# Squares and sums of anything smaller stay finite.
_LARGEST = 1e100
_FIRST_OF_MANY = 3


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Say where an error in the input lies."""
    try:
        yield
    except InputError as error:
        error.args = (f"{where}: {error}",)
        raise


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Note which parameter or output an error concerns, so that a form can show it beside that field."""
    try:
        yield
    except InputError as error:
        error.field = name
        raise


def plain(value: Any) -> Any:
    """A NumPy or jax scalar as a Python one, and text in one Unicode form."""
    # The item of a masked array is whatever lies under the mask, often zero.
    if getattr(value, "shape", None) in ((), (1,)) and not np.ma.is_masked(value):
        value = value.item()
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool | complex)


def number(field: str, value: Any, remedy: str = "Give a finite number.") -> float:
    if type(value) is float and abs(value) <= _LARGEST:  # The usual case, which skips the slower checks.
        return value + 0.0
    value = plain(value)
    if not is_number(value):
        remedy += " For true or false, give 1 or 0." * isinstance(value, bool)
        raise InputError(f"{field} is {value!r:.60}, which is not a number. {remedy}")
    if isinstance(value, int) or math.isfinite(value):
        if abs(value) > _LARGEST:
            raise InputError(f"{field} is beyond ±{_LARGEST:g}. Check it, or use a larger unit.")
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.
    raise InputError(f"{field} is {value}. {remedy}")


def positive(field: str, value: Any) -> float:
    checked = number(field, value, "Give a number above zero.")
    if checked < 1 / _LARGEST:
        raise InputError(f"{field} is {shown(checked)}. Give a number above zero.")
    return checked


def not_negative(field: str, value: Any) -> float:
    checked = number(field, value, "Give zero or more.")
    if checked < 0:
        raise InputError(f"{field} is {shown(checked)}. Give zero or more.")
    return checked


def whole_number(field: str, value: Any, minimum: int, maximum: int) -> int:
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


def is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and not hasattr(value, "columns")


def mapping(field: str, value: Any, example: str) -> dict[str, Any]:
    """A dict from a mapping or a pandas series. A blank in a series becomes None."""
    if is_series(value):
        if not value.index.is_unique:
            raise InputError(f"{field} has a name twice in its index. Give each once.")
        value = value.astype(object).where(value.notna(), None).to_dict()
    if not isinstance(value, Mapping):
        raise InputError(f"{field} is {value!r:.60}. Give names and values, such as {example}.")
    return {plain(name): item for name, item in value.items()}


def listed(field: str, value: Any, what: str) -> list[Any]:
    """A list from a sequence. A data frame gives one dict for each row."""
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return list(value.to_dict("records"))
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not np.iterable(value):
        raise InputError(f"{field} is {value!r:.60}. Give a list of {what}.")
    return list(value)


def refuse_unknown(kind: str, given: Iterable[Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(kind, name, known)


def loosely(text: str) -> str:
    """Text without regard to case, spacing, or which of two look-alike characters was typed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def respelled(name: Any, known: Collection[Any]) -> Any:
    """The known name that looks the same as `name`, as the micro sign does the Greek μ; or else `name`."""
    if name in known or not isinstance(name, str):
        return name
    form = unicodedata.normalize("NFKC", name)
    alike = [each for each in known if isinstance(each, str) and unicodedata.normalize("NFKC", each) == form]
    return alike[0] if len(alike) == 1 else name


def by_name(kind: str, given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`given`, with each key spelled as in `known`. Any other key is refused."""
    found = {}
    for name, value in given.items():
        name = respelled(name, known)
        if name not in known:
            raise unknown_name(kind, name, known)
        if name in found:
            raise InputError(f"{name} is given twice. Give it once.")
        found[name] = value
    return found


def shown(value: float, *others: float) -> str:
    """A number for a message: exact if it is short, or else with enough digits to differ from `others`."""
    if float(typed := f"{value:.12g}") == value:
        return typed
    for digits in range(6, 17):
        text = f"{value:.{digits}g}"
        if all(f"{other:.{digits}g}" != text for other in others if other != value):
            return text
    return repr(float(value))


def describe_briefly(values: Mapping[str, Any]) -> str:
    """As `describe`, but with only the first few of many."""
    if len(values) <= FEW:
        return describe(values)
    return f"{describe(dict(list(values.items())[:_FIRST_OF_MANY]))} and {len(values) - _FIRST_OF_MANY} more"


def describe(values: Mapping[str, Any]) -> str:
    """`kp = 4, mode = eco`, for messages."""
    return ", ".join(
        f"{name} = {shown(value) if isinstance(value, float) else value}" for name, value in values.items()
    )
