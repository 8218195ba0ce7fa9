"""Ranking the cells of a table whose rows are each labelled at most once."""

import dataclasses
import os
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from safebo._devices import on_cpu
from safebo.bandit import step, storage
from safebo.bandit.base import BaseRanker
from safebo.bandit.bound import Certificate
from safebo.bandit.cells import Cells
from safebo.bandit.inputs import DEFAULT_BUDGET, as_labels
from safebo.bandit.methods import METHODS
from safebo.bandit.pool import NO_LABEL, Pool, with_labels
from safebo.bandit.state import Method, State
from safebo.errors import InputError, unknown_name

# The others stop by intervals of their own, which assume sampling with replacement.
_METHODS = ("certified", "passive", "naive")


class PoolRanker(BaseRanker):
    """Asks for the labels of particular rows, until it can certify an order of their cells within ε.

    The rates are the pool's own: the share of positives among each cell's rows. With probability 1 - δ,
    `certificate` bounds the regret of `ranking` on this pool at every moment, and it is 0 once every row has
    a label. This assumes only that each row has one fixed label.

    Args:
        rows: The pool: a table of features, or one number for each row, such as a model's score.
        cells: How many cells to cut the rows into, or a `Cells` of your own.
        epsilon: The regret to reach.
        delta: The accepted chance that a certificate is ever wrong.
        method: "certified", "passive" or "naive".
        budget: The most labels to hold in all, counting those in hand.
        seed: Fixes the order in which each cell's rows are asked for.
    """

    _IF_CROSSED = "an unlucky sample does that with a chance of at most δ. Label more rows."

    def __init__(
        self,
        rows: ArrayLike,
        cells: int | Cells = 16,
        epsilon: float = 0.05,
        delta: float = 0.01,
        *,
        method: str = "certified",
        budget: float | None = None,
        seed: int = 0,
    ) -> None:
        if method not in _METHODS:
            raise unknown_name("method for a pool", method, _METHODS)
        partition = cells if isinstance(cells, Cells) else Cells(rows, cells)
        cell_of_row = partition.assign(rows)
        sizes = np.bincount(cell_of_row, minlength=len(partition))
        if not sizes.all():
            raise InputError(f"No row lies in cell {np.argmin(sizes)}. Make the cells from these rows.")
        state = step.init(len(sizes), epsilon, delta, weights=sizes, available=sizes, seed=seed)
        limit = as_labels("budget", DEFAULT_BUDGET if budget is None else budget)
        self._become(storage.Stored(method, limit, state, partition, Pool.shuffled(cell_of_row, seed)))

    def _become(self, stored: storage.Stored) -> None:
        with on_cpu():
            request = jax.device_get(_ask(METHODS[stored.method], stored.state, float(stored.budget)))
        self._now = stored, request

    @property
    def _pool(self) -> Pool:
        assert self._stored.pool is not None
        return self._stored.pool

    @property
    def pending(self) -> Int[np.ndarray, " rows"]:
        """The rows that were asked for and have no label yet."""
        return np.flatnonzero(self._pool.pending)

    def ask(self, at_most: int | None = None) -> Int[np.ndarray, " rows"]:
        """The numbers of the rows to label next, `at_most` of them; none once `done`.

        No row is ever asked for twice: it stays in `pending` until it is told.

        Raises:
            InputError: If every row that it wants is already pending.
        """
        limit = len(self._pool.labels) if at_most is None else as_labels("at_most", at_most)
        if self.done:
            return np.empty(0, np.int64)
        waiting = self._pool.count(self._pool.pending)
        wanted = np.maximum(self._request.counts - waiting, 0)
        limit = min(limit, self.budget - self.labels - waiting.sum())
        if limit <= 0 or not wanted.any():
            raise InputError(
                f"The ranker is waiting for the labels of {waiting.sum():,} rows that it has asked for. Tell "
                "them first: ranker.pending lists them."
            )
        with on_cpu():
            counts = np.asarray(step.trim(self._state, wanted, float(limit)))
        rows, asked = np.sort(self._pool.next_rows(counts)), self._pool.asked.copy()
        asked[rows] = True
        self._now = self._stored._replace(pool=dataclasses.replace(self._pool, asked=asked)), self._request
        return rows

    def tell(self, rows: ArrayLike, labels: ArrayLike) -> None:
        """Add the labels, 0 or 1, of the rows with these numbers.

        Any rows will do, in any order, including labels that you already have, however they were chosen.
        Telling a row its label again changes nothing.
        """
        earlier, state = self._pool, self._state
        pool = dataclasses.replace(earlier, labels=with_labels(earlier.labels, rows, labels))
        if np.array_equal(pool.labels, earlier.labels):
            return
        interval, crossed = pool.bounds(earlier, state.interval, self.delta)
        counts, positives = pool.tallies()
        fields: Any = {
            "round": np.asarray(state.round + 1, np.int32),
            # With every label known, the bounds are exact, whatever went before.
            "crossed": np.asarray((state.crossed or crossed) and NO_LABEL in pool.labels),
        }
        state = dataclasses.replace(state, counts=counts, positives=positives, interval=interval, **fields)
        self._become(self._stored._replace(state=state, pool=pool))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything but the features to one JSON file. A crash leaves the old file or the new."""
        storage.write(path, self._stored)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Resume exactly where `save` left off."""
        ranker = cls.__new__(cls)
        ranker._become(storage.read(path, "PoolRanker"))
        return ranker


@jax.jit
def _ask(method: Method, state: State, budget: float) -> step.Request:
    certificate = _without_settled_cuts(step.rank(state, step.score(method, state)), state)
    counts, status = step.allot(state, *step.propose(method, state, certificate), budget)
    return step.Request(counts, status, certificate)


def _without_settled_cuts(certificate: Certificate, state: State) -> Certificate:
    """Give no risk to a cut that is certainly in the right place, which only exact rates can show.

    The general bound never clears a cut between two cells with a rate of exactly 1. But while every cell so
    far is wholly positive, the ROC curve rises straight up, so such a cut is no corner of it.
    """
    lower, upper = state.interval.lower[certificate.order], state.interval.upper[certificate.order]
    least_so_far, most_below = jax.lax.cummin(lower), jax.lax.cummax(upper, reverse=True)[1:]
    settled = ((least_so_far[:-1] >= most_below) & (most_below < 1)) | (least_so_far[1:] == 1)
    risks = jnp.where(settled, 0, certificate.risks)
    worst, positives = jnp.max(risks, initial=0), jnp.sum(state.weights * state.interval.lower)
    return certificate._replace(
        bound=jnp.where(worst == 0, 0, jnp.minimum(worst / positives, 1)), risks=risks
    )
