"""Ranking with real labels: the one mutable object, which checks its input and speaks NumPy."""

import os
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from safebo._checks import check_finite
from safebo._devices import on_cpu
from safebo.bandit import step, storage
from safebo.bandit.base import BaseRanker
from safebo.bandit.cells import Cells
from safebo.bandit.inputs import DEFAULT_BUDGET, MAX_LABELS, as_batch, as_labels
from safebo.bandit.methods import named_method
from safebo.errors import InputError

_CONVINCING = 100  # Labels, all positive, after which a cell's rate may well be exactly 1.


class Ranker(BaseRanker):
    """Asks for labels until it can rank the cells with an ROC curve within ε of the best one.

    With probability 1 - δ, `certificate` bounds the regret of `ranking` at every moment, whichever
    method runs and whenever you stop. This assumes that a cell's labels are independent draws at one
    rate, and that the weights are right.

    Args:
        cells: The number of cells, or a `Cells`, which brings its weights and lets `score` take rows.
        epsilon: The regret to reach.
        delta: The accepted chance that a certificate is ever wrong.
        weights: Each cell's share of the population, on any scale. Equal by default.
        method: A name from `METHODS`.
        budget: The most labels to hold in all, counting those in hand. 10⁹ by default, since some
            problems never finish.
        available: The most labels that each cell can give, where that is limited.
        seed: Breaks ties.
    """

    _IF_CROSSED = "check whether the rates drift or the labels were picked by value."

    def __init__(
        self,
        cells: int | Cells,
        epsilon: float = 0.05,
        delta: float = 0.01,
        *,
        weights: ArrayLike | None = None,
        method: str = "certified",
        budget: float | None = None,
        available: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        named_method(method)
        partition = cells if isinstance(cells, Cells) else None
        if isinstance(cells, Cells):
            weights = cells.sizes if weights is None else weights
            cells = len(cells)
        state = step.init(cells, epsilon, delta, weights=weights, available=available, seed=seed)
        limit = as_labels("budget", DEFAULT_BUDGET if budget is None else budget)
        self._become(storage.Stored(method, limit, state, partition))

    def _become(self, stored: storage.Stored) -> None:
        with on_cpu():
            request = jax.device_get(
                step.ask(named_method(stored.method), stored.state, float(stored.budget))
            )
        # One assignment, after all the work: an interruption leaves the ranker as it was.
        self._now = stored, request

    def ask(self, at_most: int | None = None) -> Int[np.ndarray, " cells"]:
        """The labels wanted from each cell, `at_most` in all; zeros once `done`. Asking changes nothing."""
        counts = self._request.counts
        if at_most is not None:
            with on_cpu():
                counts = step.trim(self._state, counts, float(as_labels("at_most", at_most)))
        return np.asarray(counts).astype(np.int64)

    def tell(self, counts: ArrayLike, positives: ArrayLike) -> None:
        """Add new labels: how many each cell gave, and how many of those were positive.

        They need not be what was asked for: part of a batch, or labels already in hand, are as good,
        provided that which labels you tell does not depend on their values.
        """
        new: Any = as_batch(counts, positives, len(self._state.counts))
        if self.labels + new[0].sum() > MAX_LABELS:
            raise InputError("These counts take the total past 2**53 labels. Give only the new labels.")
        with on_cpu():
            state = jax.device_get(step.tell(named_method(self.method), self._state, *new))
        self._become(self._stored._replace(state=state))

    def tell_labels(self, cells: ArrayLike, labels: ArrayLike) -> None:
        """`tell`, one entry a label: `labels[j]` (0 or 1) came from cell `cells[j]`."""
        check_finite("cells", cells)
        check_finite("labels", labels)
        where, values, size = np.atleast_1d(cells), np.atleast_1d(labels), len(self._state.counts)
        if where.ndim != 1 or where.shape != values.shape:
            raise InputError(
                f"cells has shape {where.shape} and labels {values.shape}. Give one cell a label."
            )
        if (unknown := where[~np.isin(where, np.arange(size))]).size:
            raise InputError(f"There is no cell {unknown[0]}. Give cell numbers from 0 to {size - 1}.")
        if (unknown := values[(values != 0) & (values != 1)]).size:
            raise InputError(f"A label is {unknown[0]}. Give 1 for a positive and 0 for a negative.")
        where = where.astype(np.int64)
        self.tell(np.bincount(where, minlength=size), np.bincount(where[values == 1], minlength=size))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one JSON file. A crash leaves the old file or the new, never a mix."""
        storage.write(path, self._stored)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Resume exactly where `save` left off."""
        ranker = cls.__new__(cls)
        ranker._become(storage.read(path, "Ranker"))
        return ranker

    def _why_uncertified(self) -> list[str]:
        pure = np.flatnonzero((self.positives == self.counts) & (self.counts >= _CONVINCING))
        if len(pure) < 2:
            return super()._why_uncertified()
        return [
            f"{len(pure)} cells gave only positives. If their rates are exactly 1, no budget will certify "
            "their order: merge them."
        ]
