"""Checks on arguments. Traced values pass, since they have no value to check yet."""

import numbers
from typing import Any

import jax
import numpy as np

from safebo.errors import InputError


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def check_finite(name: str, value: Any) -> None:
    if is_traced(value):
        return
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give a rectangular array.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numeric, but is {value!r:.60}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")


def check_positive(name: str, value: Any) -> None:
    check_finite(name, value)
    if not is_traced(value) and (np.asarray(value) <= 0).any():
        raise InputError(f"{name} must be above zero, but is {np.min(value):g}.")


def check_not_negative(name: str, value: Any) -> None:
    check_finite(name, value)
    if not is_traced(value) and (np.asarray(value) < 0).any():
        raise InputError(f"{name} must be zero or more, but is {np.min(value):g}.")


def check_probability(name: str, value: Any) -> None:
    check_finite(name, value)
    if not is_traced(value) and not (np.ndim(value) == 0 and 0 < value < 1):
        raise InputError(f"{name} must lie strictly between 0 and 1, but is {value}.")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, but is {value!r}.")
