"""Euclidean distances in blocks, and k-means on them."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from safebo.selection.rows import Rows

_BLOCK_ENTRIES = 2**20
_LLOYD_ITERATIONS = 30


def squared_distances(
    rows: Rows, points: Float[np.ndarray, "points width"]
) -> Float[np.ndarray, "points rows"]:
    """Zero where the distance is within rounding of it, so that a copy is at no distance."""
    norms = (points**2).sum(axis=1, keepdims=True).astype(rows.dtype) + rows.squared_norms
    distances = rows.times(-2 * points) + norms
    norms *= 16 * np.finfo(rows.dtype).eps
    distances[distances < norms] = 0
    return distances


def distance_blocks(
    rows: Rows, indices: Int[np.ndarray, " some"]
) -> Iterator[tuple[Int[np.ndarray, " block"], Float[np.ndarray, "block rows"]]]:
    """A few of `indices` at a time, with their squared distances to every row."""
    step = max(_BLOCK_ENTRIES // max(rows.count, rows.width), 8)
    for start in range(0, len(indices), step):
        block = indices[start : start + step]
        yield block, squared_distances(rows, rows.take(block))


def draw(weights: Float[np.ndarray, " rows"], random: np.random.Generator) -> int:
    """An index, with probability in proportion to its weight."""
    totals = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(totals, random.random() * totals[-1], side="right"))


def kmeans(rows: Rows, clusters: int, random: np.random.Generator) -> Int[np.ndarray, " rows"]:
    """Each row's cluster, by Lloyd's algorithm from a k-means++ start. Few distinct rows give fewer."""
    seeds = [int(random.integers(rows.count))]
    nearest = np.full(rows.count, np.inf)
    while len(seeds) < clusters:
        nearest = np.minimum(nearest, squared_distances(rows, rows.take(seeds[-1:]))[0])
        if not nearest.any():
            break
        seeds.append(draw(nearest, random))
    centres, labels = rows.take(seeds), np.full(rows.count, -1)
    for _ in range(_LLOYD_ITERATIONS):
        previous, sums = labels.copy(), np.zeros_like(centres)
        directions, offsets = centres.astype(rows.dtype).T, (centres**2).sum(axis=1) / 2
        for span, block in rows.blocks(_BLOCK_ENTRIES * rows.width // max(rows.width, len(centres))):
            labels[span] = np.argmax(block @ directions - offsets, axis=1)
            sums += (labels[span] == np.arange(len(centres))[:, None]).astype(rows.dtype) @ block
        if (labels == previous).all():
            break
        sizes = np.bincount(labels, minlength=len(centres))[:, None]
        centres = np.where(sizes > 0, sums / np.maximum(sizes, 1), centres)
    return labels
