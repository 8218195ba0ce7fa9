"""Taking the best of given scores, under the tie rule of `safebo.information`."""

import heapq

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from safebo.information import tie_margin
from safebo.selection import _scores
from safebo.selection._problem import Picks, Problem

_tie_margins = jax.jit(tie_margin)


def best(scores: Float[ArrayLike, " rows"], available: Bool[np.ndarray, " rows"]) -> tuple[int, float]:
    """JAX's scores are padded already."""
    padded = _scores.pad(scores) if isinstance(scores, np.ndarray) else scores
    index, score = _scores.best(padded, _scores.pad(available))
    return int(index), float(score)


def top(scores: Float[ArrayLike, " rows"], problem: Problem) -> Picks:
    """The rows that repeated calls of `best` would take, for the price of one sort."""
    scores = np.where(problem.available, np.asarray(scores)[: problem.pool.count], -np.inf)
    thresholds = scores - np.asarray(_tie_margins(_scores.pad(scores)))[: len(scores)]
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
