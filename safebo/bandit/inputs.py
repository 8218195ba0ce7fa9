"""Checks on what users hand to the ranking code. Each returns float64 NumPy, or passes a traced value."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from safebo._checks import check_count, check_finite, is_traced
from safebo._devices import on_cpu
from safebo._memory import require_memory
from safebo.errors import InputError

MAX_LABELS = 2**53 - 1  # Counts are kept in float64, which is exact up to here.
DEFAULT_BUDGET = 10**9
MAX_CELLS = 10**8  # The certificate numbers three steps for each cell in 32 bits.
_BYTES_PER_CELL = 500  # Measured on a million cells.

T = TypeVar("T")


def in_float64(function: Callable[..., T], *arguments: Any) -> T:
    """Plain arrays are computed in float64 and come back as NumPy. Traced ones keep their dtype."""
    if is_traced(arguments):
        return function(*arguments)
    with on_cpu():
        result = function(*arguments)
    return result if is_traced(result) else jax.tree.map(lambda leaf: np.array(leaf)[()], result)


def require_room(cells: int, runs: int = 1) -> None:
    """Refuse a problem that would not fit in memory, before anything is allocated."""
    if cells > MAX_CELLS:
        raise InputError(f"cells is {cells:,}, and the limit is {MAX_CELLS:,}. Merge cells into fewer.")
    what = f"Ranking {cells:,} cells" + (f" with {runs:,} seeds" if runs > 1 else "")
    # Each run has a fixed cost too, of about ten cells.
    require_memory(
        _BYTES_PER_CELL * (cells + 10) * runs, what, f"Use fewer {'seeds' if runs > 1 else 'cells'}."
    )


def per_cell(name: str, values: Any, cells: int | None = None) -> Any:
    if is_traced(values):
        return values
    check_finite(name, values)
    array = np.array(values, dtype=float)
    if array.ndim != 1 or array.size == 0 or cells not in (None, array.size):
        expected = "each cell" if cells is None else f"each of the {cells} cells"
        raise InputError(f"{name} has shape {array.shape}. Give one number for {expected}.")
    return array


def _refuse(name: str, values: np.ndarray, wrong: np.ndarray, remedy: str) -> None:
    if wrong.any():
        cell = int(np.argmax(wrong))
        raise InputError(f"{name}[{cell}] is {values[cell]:.10g}. {remedy}")


def as_rates(name: str, values: Any, cells: int | None = None) -> Any:
    rates = per_cell(name, values, cells)
    if not is_traced(rates):
        _refuse(name, rates, (rates < 0) | (rates > 1), "Give probabilities from 0 to 1.")
    return rates


def as_weights(values: Any, cells: int) -> Any:
    """Shares that sum to 1; equal ones for None."""
    if values is None:
        return np.full(cells, 1 / cells)
    weights = per_cell("weights", values, cells)
    if not is_traced(weights):
        _refuse(
            "weights", weights, weights <= 0, "Give each cell a weight above zero, or leave the cell out."
        )
    weights = weights / weights.max()  # The sum must not overflow.
    return weights / weights.sum()


def as_counts(name: str, values: Any, cells: int) -> np.ndarray:
    counts = per_cell(name, values, cells)
    _refuse(name, counts, (counts < 0) | (counts != np.floor(counts)), "Give whole numbers of zero or more.")
    _refuse(name, counts, counts > MAX_LABELS, "Give numbers below 2**53.")
    return counts


def as_batch(counts: Any, positives: Any, cells: int) -> tuple[np.ndarray, np.ndarray]:
    counts, positives = as_counts("counts", counts, cells), as_counts("positives", positives, cells)
    if (positives > counts).any():
        cell = int(np.argmax(positives > counts))
        raise InputError(
            f"Cell {cell} has {positives[cell]:.0f} positives among {counts[cell]:.0f} labels. "
            "Give the number of labels first, then how many of them were positive."
        )
    return counts, positives


def as_labels(name: str, value: Any) -> int:
    """A number of labels. 1e6 is as good as 1_000_000."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    check_count(name, value)
    if value > MAX_LABELS:
        raise InputError(f"{name} is too large to count exactly. Give a number below 2**53.")
    return int(value)


def as_order(name: str, values: Any, cells: int) -> Any:
    order = per_cell(name, values, cells)
    if is_traced(order):
        return order
    if not np.array_equal(np.sort(order), np.arange(cells)):
        raise InputError(f"{name} must list each cell from 0 to {cells - 1} once, best first.")
    return order.astype(int)
