"""Which labels best settle the order that a logistic model gives to a pool."""

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo.bandit.logistic import Design, PerRow, Posterior, curvature

_PAIRS = 2000  # How many pairs of rows stand for all of them
_CANDIDATES = 2000  # From a larger pool this many are drawn, so that only the scores cost time for every row.


def _sensitivity(
    pool: Design, log_odds: PerRow, doubt: PerRow, covariance: np.ndarray, generator: np.random.Generator
) -> Float[np.ndarray, "weights weights"]:
    """M, such that the expected share of misordered pairs falls by tr(M·ΔΣ) as the covariance falls by ΔΣ.

    That is to first order, and up to a factor. Swapping two rows matters only if their labels may differ, so
    the first of each pair is drawn by the doubt about its label.
    """
    first = generator.choice(len(pool), _PAIRS, p=doubt / doubt.sum())
    second = generator.integers(len(pool), size=_PAIRS)
    differences = pool[first] - pool[second]
    std = np.sqrt(np.einsum("ij,ij->i", differences @ covariance, differences)) + 1e-9
    density = np.exp(-(((log_odds[first] - log_odds[second]) / std) ** 2) / 2) / std
    differences *= np.sqrt(density)[:, None]
    return differences.T @ differences


def choose(
    pool: Design,
    posterior: Posterior,
    fresh: Bool[np.ndarray, " rows"],
    count: int,
    generator: np.random.Generator,
) -> Int[np.ndarray, " count"]:
    """Choose `count` of the `fresh` rows, each as if the earlier ones had their labels.

    Two rules take turns. One takes the row whose predicted chance is nearest to ½, which sharpens the border
    between the classes. The other takes the row that most lowers the expected share of misordered pairs,
    which attends to the rest of the order.
    """
    log_odds, covariance = pool @ posterior.mean, np.linalg.inv(posterior.precision)
    doubt = curvature(log_odds) + 1e-12
    sensitivity = _sensitivity(pool, log_odds, doubt, covariance, generator)
    rows, size = np.flatnonzero(fresh), max(_CANDIDATES, 2 * count)
    turn = len(pool) - len(rows)
    if len(rows) > size:  # Exponential clocks draw by doubt, without replacement.
        rows = rows[np.argpartition(generator.exponential(size=len(rows)) / doubt[rows], size)[:size]]
    candidates, log_odds, doubt = pool[rows], log_odds[rows], doubt[rows]
    directions = candidates @ covariance
    variance = np.einsum("ij,ij->i", directions, candidates)
    reach = np.einsum("ij,ij->i", directions @ sensitivity, directions)
    picks: list[int] = []
    while True:
        strength = doubt / (1 + doubt * variance)  # A label lowers Σ by this times Σx(Σx)ᵀ.
        if (turn + len(picks)) % 2:
            worth = strength * reach
        else:
            worth = -np.abs(log_odds) / np.sqrt(1 + np.pi * variance / 8)
        worth[picks] = -np.inf
        picks.append(pick := int(np.argmax(worth)))
        if len(picks) == count:
            return rows[picks]
        removed = np.sqrt(strength[pick]) * directions[pick]
        shared, pulled = candidates @ removed, sensitivity @ removed
        reach += shared * (shared * (removed @ pulled) - 2 * directions @ pulled)
        variance = np.maximum(variance - shared**2, 0)
        directions -= np.outer(shared, removed)
