"""A finite pool of rows: which have labels, which to label next, and what that says of each cell's rate."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from safebo._checks import check_finite
from safebo.bandit.inputs import as_counts, as_order, per_cell
from safebo.confidence import Interval, pool_interval
from safebo.errors import InputError

NO_LABEL = -1

PerRow = Int[np.ndarray, " rows"]
PerCell = Int[np.ndarray, " cells"]


def with_labels(known: np.ndarray, rows: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """A copy of each row's `known` label, with the ones that a user tells."""
    check_finite("rows", rows)
    check_finite("labels", labels)
    where, values = np.atleast_1d(rows), np.atleast_1d(labels)
    if where.dtype == bool:
        raise InputError("rows is a mask. Give row numbers, such as numpy.flatnonzero(mask).")
    if where.ndim != 1 or where.shape != values.shape:
        raise InputError(
            f"rows has shape {where.shape} and labels {values.shape}. Give one row number a label."
        )
    if (unknown := where[(where < 0) | (where >= len(known)) | (where % 1 != 0)]).size:
        raise InputError(f"There is no row {unknown[0]}. Give row numbers from 0 to {len(known) - 1}.")
    if (unknown := values[(values != 0) & (values != 1)]).size:
        raise InputError(f"A label is {unknown[0]}. Give 1 for a positive and 0 for a negative.")
    where, updated = where.astype(np.int64), known.copy()
    updated[where] = values
    differs = (updated[where] != values) | ((known[where] != NO_LABEL) & (known[where] != values))
    if differs.any():
        raise InputError(
            f"Row {where[differs][0]} is told as both 0 and 1. To mend a label, make a new ranker with "
            "the same seed, and tell it all the labels."
        )
    return updated


@dataclasses.dataclass(frozen=True)
class Pool:
    """Each cell's rows stand in a queue, in an order that is drawn once, before any label is seen.

    The confidence sequences read a queue only up to its first unlabelled row. So they always see a uniform
    sample without replacement, whichever rows the user labels and in whatever order.

    Attributes:
        sizes: How many rows each cell has.
        queue: Row numbers: the first cell's queue, then the second's, and so on.
        labels: By row: 0, 1 or NO_LABEL.
        asked: By row, whether it has been asked for.
    """

    sizes: PerCell
    queue: PerRow
    labels: PerRow
    asked: Bool[np.ndarray, " rows"]

    @classmethod
    def shuffled(cls, cell_of_row: PerRow, seed: int) -> Self:
        rows = len(cell_of_row)
        queue = np.lexsort((np.random.default_rng([seed, 2]).permutation(rows), cell_of_row))
        return cls(np.bincount(cell_of_row), queue, np.full(rows, NO_LABEL, np.int8), np.zeros(rows, bool))

    @property
    def pending(self) -> Bool[np.ndarray, " rows"]:
        return self.asked & (self.labels == NO_LABEL)

    @property
    def _starts(self) -> PerCell:
        return np.cumsum(self.sizes) - self.sizes

    def count(self, rows: Bool[np.ndarray, " rows"]) -> PerCell:
        """How many of some rows each cell has."""
        return np.add.reduceat(rows[self.queue].astype(np.int64), self._starts)

    def tallies(self) -> Float[np.ndarray, "2 cells"]:
        """Each cell's labels, and its positives."""
        return np.array([self.count(self.labels != NO_LABEL), self.count(self.labels == 1)], float)

    def _running_count(self, rows: Bool[np.ndarray, " rows"]) -> PerRow:
        """For each place in `queue`, how many of some rows stand there or earlier in the same cell."""
        running = np.cumsum(np.concatenate([[0], rows[self.queue]]))
        return running[1:] - np.repeat(running[self._starts], self.sizes)

    def next_rows(self, counts: PerCell) -> Int[np.ndarray, " asked"]:
        """The first rows in each queue that have neither a label nor been asked for."""
        fresh = (self.labels == NO_LABEL) & ~self.asked
        return self.queue[fresh[self.queue] & (self._running_count(fresh) <= np.repeat(counts, self.sizes))]

    def _is_read(self) -> Bool[np.ndarray, " rows"]:
        return self._running_count(self.labels == NO_LABEL) == 0

    def bounds(self, earlier: "Pool", previous: Interval, delta: float) -> tuple[Interval, bool]:
        """Tighten the bounds that held for `earlier`, and say whether they crossed.

        With probability 1 - δ they hold for every cell at all times, and then never cross. A cell whose
        bounds do cross starts again from what is certain.
        """
        places = np.flatnonzero(self._is_read() & ~earlier._is_read())
        cells = np.searchsorted(self._starts, places, side="right") - 1
        found, drawn = self._running_count(self.labels == 1)[places], places - self._starts[cells] + 1
        sampled = pool_interval(found, drawn, self.sizes[cells], delta / len(self.sizes))
        # Every label counts towards the certain bounds, also one that the queue has not reached.
        counts, positives = self.tallies()
        least, most = positives / self.sizes, (self.sizes - counts + positives) / self.sizes
        lower, upper = np.maximum(previous.lower, least), np.minimum(previous.upper, most)
        np.maximum.at(lower, cells, sampled.lower)
        np.minimum.at(upper, cells, sampled.upper)
        crossed = lower > upper
        bounds: Any = np.where(crossed, least, lower), np.where(crossed, most, upper)
        return Interval(*bounds), bool(crossed.any())

    def to_json(self) -> dict[str, Any]:
        return {
            "sizes": self.sizes.tolist(),
            "queue": self.queue.tolist(),
            "labels": self.labels.tolist(),
            "pending": np.flatnonzero(self.pending).tolist(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], cells: int) -> Self:
        sizes = as_counts("sizes", content["sizes"], cells).astype(np.int64)
        labels = per_cell("labels", content["labels"], sizes.sum())
        if not (sizes.all() and np.isin(labels, (NO_LABEL, 0, 1)).all()):
            raise InputError("A cell is empty, or a label is not -1, 0 or 1.")
        asked = np.isin(np.arange(len(labels)), content["pending"])
        return cls(sizes, as_order("queue", content["queue"], len(labels)), labels.astype(np.int8), asked)
