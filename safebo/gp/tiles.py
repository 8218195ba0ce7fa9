"""Evaluating a prior on any number of points, in tiles of one shape, so that it is compiled only once."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from safebo._pytrees import jitted
from safebo.kernels import Kernel
from safebo.model import Prior

Points = Float[np.ndarray, "points dims"]
Stretches = Float[np.ndarray, "kernels dims"]

_TILE, _KERNELS_AT_ONCE = 64, 8
# Matérn 5/2's correlation at one lengthscale, by which any kernel's lengthscale is measured.
_CORRELATION = 0.524


def padded(rows: np.ndarray, size: int, filler: Any) -> np.ndarray:
    whole = np.full((size, *rows.shape[1:]), filler, rows.dtype)
    whole[: len(rows)] = rows
    return whole


def content_of(tree: Any) -> Hashable:
    """Equal for pytrees of equal structure and numbers."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)


def _tile(
    kernel: Kernel, stretches: Array | None, count: Int[Array, ""], rows: Array, columns: Array
) -> Float[Array, "kernels tile+1 tile"]:
    """k(rows, columns) under the first `count` stretches, with k(x, x) at the columns as a last row."""

    def under(kernel: Kernel) -> Array:
        return jnp.concatenate([kernel(rows, columns), kernel.diagonal(columns)[None]])

    if stretches is None:
        return under(kernel)[None]
    blank = jnp.zeros((len(stretches), _TILE + 1, _TILE), rows.dtype)
    return jax.lax.fori_loop(
        0, count, lambda at, tiles: tiles.at[at].set(under(kernel.stretched(stretches[at]))), blank
    )


def _in_tiles(points: Points) -> list[tuple[slice, Points]]:
    parts = [slice(start, min(start + _TILE, len(points))) for start in range(0, len(points), _TILE)]
    return [(part, padded(points[part], _TILE, points[part.start])) for part in parts]


class TiledPrior:
    """A `Prior` that takes and returns NumPy arrays."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self._lengthscales: np.ndarray | None = None

    def covariance(
        self, rows: Points, columns: Points, stretches: Stretches | None = None
    ) -> tuple[Float[np.ndarray, "kernels rows columns"], Float[np.ndarray, "kernels columns"]]:
        """k(rows, columns), and k(x, x) at the columns, with the lengthscales multiplied by each stretch."""
        kernels = 1 if stretches is None else len(stretches)
        matrix, diagonal = np.empty((kernels, len(rows), len(columns))), np.empty((kernels, len(columns)))
        row_tiles, column_tiles = _in_tiles(rows), _in_tiles(columns)
        for first in range(0, kernels, _KERNELS_AT_ONCE):
            count = min(_KERNELS_AT_ONCE, kernels - first)
            at = slice(first, first + count)
            some = None if stretches is None else padded(stretches[at], _KERNELS_AT_ONCE, 1.0)
            for across, right in column_tiles:
                for down, left in row_tiles or [(slice(0, 0), right)]:
                    tile = np.asarray(jitted(_tile, self.prior.kernel, some, count, left, right))
                    tile = tile[:count, :, : across.stop - across.start]
                    matrix[at, down, across] = tile[:, : down.stop - down.start]
                diagonal[at, across] = tile[:, -1]
        return matrix, diagonal

    def lengthscales(self, origin: np.ndarray, spans: np.ndarray, is_learned: bool) -> Float[np.ndarray, " dims"]:
        """Along each axis, the distance at which the kernel has lost about half of its correlation.

        They are measured once, so later calls must give the same domain.
        """
        if self._lengthscales is None:
            shares = np.geomspace(1e-4, 100, 127)
            points = np.vstack([origin, *(origin + np.outer(shares, axis) for axis in np.diag(spans))])
            stretches = np.ones((1, len(origin))) if is_learned else None  # That program is compiled anyway.
            (matrix,), (diagonal,) = self.covariance(origin[None], points, stretches)
            lost = np.nan_to_num(1 - matrix[0] / np.sqrt(diagonal[0] * diagonal))[1:].reshape(len(spans), -1)
            logs = [np.interp(1 - _CORRELATION, np.maximum.accumulate(each), np.log(shares)) for each in lost]
            self._lengthscales = spans * np.exp(np.round(logs, 3))
        return self._lengthscales

    def mean(self, points: Points) -> Float[np.ndarray, " points"]:
        """Zero for a mean that is the first reading."""
        return self._at(Prior.mean_at, self.prior.mean, points)

    def noise_std(self, points: Points) -> Float[np.ndarray, " points"]:
        return self._at(Prior.noise_std_at, self.prior.noise_std, points)

    def _at(self, method: Any, value: Any, points: Points) -> Float[np.ndarray, " points"]:
        if not callable(value):
            return np.full(len(points), 0.0 if value is None else value, float)
        values = np.empty(len(points))
        for part, tile in _in_tiles(points):
            values[part] = np.asarray(jitted(method, self.prior, tile))[: part.stop - part.start]
        return values
