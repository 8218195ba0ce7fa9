"""Taking the best of given scores, under the tie rule of `safebo.information`."""

import heapq

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from safebo.information import first_best, tie_margin
from safebo.selection.problem import Picks, Problem
from safebo.selection.rows import pad

_tie_margins = jax.jit(tie_margin)


@jax.jit
def _best(scores: Float[ArrayLike, " rows"], available: Bool[ArrayLike, " rows"]) -> tuple[Array, Array]:
    masked = jnp.where(available, scores, -jnp.inf)
    index = first_best(masked)
    return index, masked[index]


def best(scores: Float[ArrayLike, " rows"], available: Bool[np.ndarray, " rows"]) -> tuple[int, float]:
    """The best available row, and its score. JAX's scores are padded already."""
    index, score = _best(pad(scores) if isinstance(scores, np.ndarray) else scores, pad(available))
    return int(index), float(score)


def top(scores: Float[ArrayLike, " rows"], problem: Problem) -> Picks:
    """The rows that repeated calls of `best` would take, for the price of one sort."""
    scores = np.where(problem.available, np.asarray(scores)[: problem.pool.count], -np.inf)
    thresholds = scores - np.asarray(_tie_margins(pad(scores)))[: len(scores)]
    order = np.argsort(-scores, kind="stable")
    taken = np.zeros(len(scores), dtype=bool)
    tied: list[int] = []
    leader = admitted = 0
    for _ in range(problem.k):
        while taken[order[leader]]:
            leader += 1
        while admitted < len(order) and scores[order[admitted]] >= thresholds[order[leader]]:
            heapq.heappush(tied, int(order[admitted]))
            admitted += 1
        index = heapq.heappop(tied)
        taken[index] = True
        yield index, float(scores[index])
