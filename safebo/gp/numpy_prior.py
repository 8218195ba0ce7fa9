"""Evaluating a prior from NumPy, on any number of points.

A kernel of one distance is evaluated directly. Any other is compiled once, for tiles of one shape.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.distance import cdist

from safebo._pytrees import jitted
from safebo.kernels import Kernel
from safebo.model import Prior

Points = Float[np.ndarray, "points dims"]


class Stretches(NamedTuple):
    """Factors on a kernel's lengthscales: each of `lengths`, times each dimension's `relevance`."""

    lengths: Float[np.ndarray, " kernels"]
    relevance: Float[np.ndarray, " dims"]

    @property
    def factors(self) -> Float[np.ndarray, "kernels dims"]:
        return np.outer(self.lengths, self.relevance)


# A call evaluates several tiles, since it costs about as much as ten thousand entries do.
_ROWS, _COLUMNS, _TILES_AT_ONCE = 32, 64, 12
# Matérn 5/2's correlation at one lengthscale, by which any kernel's lengthscale is measured.
_CORRELATION = 0.524


def padded(rows: np.ndarray, size: int, filler: Any) -> Any:
    """The rows and then fillers: an array of NumPy, which may stand in a jitted function's argument."""
    whole = np.full((size, *rows.shape[1:]), filler, rows.dtype)
    whole[: len(rows)] = rows
    return whole


def content_of(tree: Any) -> Hashable:
    """Equal for pytrees of equal structure and numbers."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)


def _tiles(
    kernel: Kernel,
    stretches: Float[Array, "tiles dims"] | None,
    rows: Float[Array, "tiles rows dims"],
    columns: Float[Array, "tiles dims columns"],
) -> Float[Array, "tiles rows+1 columns"]:
    """k(rows, columns) for each tile, with k(x, x) at the columns as a last row."""

    def tile(stretch: Array | None, rows: Array, columns: Array) -> Array:
        own = kernel if stretch is None else kernel.stretched(stretch)
        return jnp.concatenate([own(rows, columns.T), own.diagonal(columns.T)[None]])

    return jax.vmap(tile)(stretches, rows, columns)


def _in_tiles(points: Points, size: int, filler: np.ndarray) -> Float[np.ndarray, "tiles size dims"]:
    count = max(1, -(-len(points) // size))
    return padded(points, count * size, filler).reshape(count, size, -1)


class NumpyPrior:
    """A `Prior` that takes and returns NumPy arrays."""

    def __init__(self, prior: Prior, dims: int) -> None:
        self.prior, self._radial = prior, prior.kernel._radial(dims)
        self._lengthscales: np.ndarray | None = None

    @functools.cached_property
    def _tiles(self) -> Callable[..., Array]:
        return jitted(_tiles, jax.device_put(self.prior.kernel))

    def covariance(
        self, rows: Points, columns: Points, stretches: Stretches | None = None
    ) -> tuple[Float[np.ndarray, "kernels rows columns"], Float[np.ndarray, "kernels columns"]]:
        """k(rows, columns), and k(x, x) at the columns, with the lengthscales multiplied by each stretch."""
        if (radial := self._radial) is None:
            return self._tiled(rows, columns, None if stretches is None else stretches.factors)
        lengths, relevance = stretches or (np.ones(1), 1)
        squares = cdist(rows, columns, "sqeuclidean", w=(radial.inverse_lengthscales / relevance) ** 2)
        matrix = radial.variance * radial.profile(np.multiply.outer(lengths**-2, squares))
        return matrix, np.full((len(lengths), len(columns)), radial.variance)

    def _tiled(
        self, rows: Points, columns: Points, stretches: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        kernels = 1 if stretches is None else len(stretches)
        if not len(columns):
            return np.empty((kernels, len(rows), 0)), np.empty((kernels, 0))
        down, across = (
            _in_tiles(rows, _ROWS, columns[0]),
            _in_tiles(columns, _COLUMNS, columns[0]).swapaxes(1, 2),
        )
        shape = (kernels, len(down), len(across))
        calls = -(-math.prod(shape) // _TILES_AT_ONCE)
        numbers = np.arange(calls * _TILES_AT_ONCE).reshape(calls, -1) % math.prod(shape)
        results = [
            self._tiles(None if stretches is None else stretches[kernel], down[row], across[column])
            for kernel, row, column in zip(*np.unravel_index(numbers, shape), strict=True)
        ]
        tiles = np.concatenate(results)[: math.prod(shape)].reshape(*shape, _ROWS + 1, _COLUMNS)
        matrix = tiles[:, :, :, :-1].swapaxes(2, 3).reshape(kernels, len(down) * _ROWS, -1)
        return matrix[:, : len(rows), : len(columns)], tiles[:, 0, :, -1].reshape(kernels, -1)[
            :, : len(columns)
        ]

    def lengthscales(
        self, origin: np.ndarray, spans: np.ndarray, is_learned: bool
    ) -> Float[np.ndarray, " dims"]:
        """Along each axis, the distance at which the kernel has lost about half of its correlation.

        They are measured once, so later calls must give the same domain.
        """
        if self._lengthscales is None:
            shares = np.geomspace(1e-4, 100, 127)
            points = np.vstack([origin, *(origin + np.outer(shares, axis) for axis in np.diag(spans))])
            stretches = (
                Stretches(np.ones(1), np.ones(len(origin))) if is_learned else None
            )  # That program is compiled anyway.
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
        tiles = _in_tiles(points, _COLUMNS, points[0]) if len(points) else points
        return np.concatenate([[], *(jitted(method, self.prior, tile)() for tile in tiles)])[: len(points)]
