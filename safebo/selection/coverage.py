"""Baselines that spread a batch over the pool: core-set, k-means++, TypiClust and ProbCover."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from safebo.selection.geometry import distance_blocks, draw, kmeans, squared_distances
from safebo.selection.problem import Picks, Problem
from safebo.selection.rows import Rows
from safebo.selection.ties import best

_NEIGHBOURS = 20
_MAX_CLUSTERS = 500
_SMALL_CLUSTER = 5
_PURITY = 0.95
_PURITY_CLASSES = 10


def _nearest_chosen(problem: Problem) -> Float[np.ndarray, " rows"]:
    nearest = np.full(problem.pool.count, np.inf, dtype=problem.pool.dtype)
    for _, distances in distance_blocks(problem.pool, problem.chosen):
        nearest = np.minimum(nearest, distances.min(axis=0))
    return nearest


def _spread(problem: Problem, choose: Callable[[np.ndarray, np.ndarray], int]) -> Picks:
    """Choose by squared distance to the nearest chosen row, or to the origin while there is none."""
    pool, available, nearest = problem.pool, problem.available.copy(), _nearest_chosen(problem)
    distances = nearest if len(problem.chosen) else pool.squared_norms
    while True:
        index = choose(distances, available)
        yield index, float(np.sqrt(distances[index]))
        available[index] = False
        distances = nearest = np.minimum(nearest, squared_distances(pool, pool.row(index)[None])[0])


def max_distance(problem: Problem) -> Picks:
    return _spread(problem, lambda distances, available: best(distances, available)[0])


def kmeans_plus_plus(problem: Problem) -> Picks:
    def choose(distances: np.ndarray, available: np.ndarray) -> int:
        weights = distances * available
        return draw(weights if weights.any() else available, problem.random)

    return _spread(problem, choose)


def _typicality(pool: Rows, members: Int[np.ndarray, " members"]) -> Float[np.ndarray, " members"]:
    """One over the mean distance to the nearest other members. A lone row has none."""
    neighbours = min(_NEIGHBOURS, len(members) // 2)
    if neighbours == 0:
        return np.zeros(1)
    cluster = Rows("pool", pool.take(members), pool.dtype)
    totals = [
        np.sqrt(np.partition(distances, neighbours, axis=1)[:, : neighbours + 1]).sum(axis=1)
        for _, distances in distance_blocks(cluster, np.arange(len(members)))
    ]
    with np.errstate(divide="ignore"):
        return neighbours / np.concatenate(totals).astype(np.float64)


def typiclust(problem: Problem) -> Picks:
    """The most typical row of the largest cluster among those with the fewest chosen rows."""
    pool, available = problem.pool, problem.available.copy()
    labels = kmeans(pool, min(len(problem.chosen) + problem.k, _MAX_CLUSTERS), problem.random)
    sizes = np.bincount(labels)
    used = np.bincount(labels[problem.chosen], minlength=len(sizes))
    typicality = np.full(pool.count, np.nan)
    while True:
        exhausted = np.bincount(labels[available], minlength=len(sizes)) == 0
        # Tiny clusters are mostly outliers, so they come last.
        cluster = np.lexsort((-sizes, used, sizes < _SMALL_CLUSTER, exhausted))[0]
        inside = labels == cluster
        if np.isnan(typicality[inside]).any():
            typicality[inside] = _typicality(pool, np.flatnonzero(inside))
        index, gain = best(typicality, available & inside)
        yield index, gain
        available[index] = False
        used[cluster] += 1


def _pure_squared_radius(problem: Problem) -> float:
    """The largest radius at which 95% of the balls hold rows of one k-means cluster only."""
    pool = problem.pool
    labels = kmeans(pool, problem.probabilities.shape[1] or _PURITY_CLASSES, problem.random)
    to_other_cluster = [
        np.where(labels[block, None] != labels, distances, np.inf).min(axis=1)
        for block, distances in distance_blocks(pool, np.arange(pool.count))
    ]
    # Just short of that distance, so that rounding does not decide which side its pair falls on.
    return 0.999 * float(np.sort(np.concatenate(to_other_cluster))[int((1 - _PURITY) * pool.count)])


def probcover(problem: Problem) -> Picks:
    """The row whose ball holds the most rows that no chosen row's ball holds."""
    pool, available = problem.pool, problem.available.copy()
    limit = _pure_squared_radius(problem) if problem.radius is None else problem.radius**2

    def count_within_radius(rows: Bool[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        counts = np.zeros(pool.count)
        for _, distances in distance_blocks(pool, np.flatnonzero(rows)):
            counts += np.count_nonzero(distances < limit, axis=0)
        return counts

    uncovered = _nearest_chosen(problem) >= limit
    counts = count_within_radius(uncovered)
    while True:
        index, gain = best(counts, available)
        yield index, gain
        available[index] = False
        covered = uncovered & (squared_distances(pool, pool.row(index)[None])[0] < limit)
        counts = counts - count_within_radius(covered)
        uncovered &= ~covered
