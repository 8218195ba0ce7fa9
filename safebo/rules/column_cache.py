"""Columns of the covariance at safe points, kept current by rank-one updates within a fixed budget."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from safebo._blocks import Indices, Mask, Values, members
from safebo._pytrees import replace
from safebo.gp.posterior import Posterior

_BUDGET_ENTRIES = 2**21
_CHUNK, _FILL, _VECTOR = 16, 8, 16


class ColumnCache(eqx.Module):
    """k(x, ·) for the first `used` of `owners`, as of the posterior's update number `updates`."""

    values: Float[Array, "slots points"]
    owners: Int[Array, " slots"]
    used: Int[Array, ""]
    updates: Int[Array, ""]

    @staticmethod
    def empty(posterior: Posterior) -> "ColumnCache":
        size = len(posterior.variance)
        slots = max(1, min(size + _FILL + _CHUNK, _BUDGET_ENTRIES // size) // _CHUNK) * _CHUNK
        values = jnp.zeros((slots, size), posterior.variance.dtype)
        return ColumnCache(values, jnp.zeros(slots, jnp.int32), jnp.int32(0), jnp.int32(-2))

    def cleared(self) -> "ColumnCache":
        return replace(self, updates=jnp.int32(-2))

    @property
    def held(self) -> Mask:
        return (
            jnp.zeros(self.values.shape[1], bool)
            .at[self.owners]
            .max(jnp.arange(len(self.owners)) < self.used)
        )

    def follow(self, posterior: Posterior, wanted: Mask, weight: Values) -> tuple["ColumnCache", Values]:
        """Catch up with one update, and add wanted points while there is room.

        After anything else the cache is emptied and stays so for the round, so that it costs nothing where
        the points change every time.

        Returns the new cache, and max over z of weight(z)·k(x, z)² at each point x that it holds.
        """
        steps, slots = posterior.updates - self.updates, jnp.arange(len(self.owners))
        is_current = (steps == 0) | (steps == 1)
        kept, column = jnp.where(is_current, self.used, 0), posterior.latest.column
        cache = ColumnCache(self.values, self.owners, kept, posterior.updates)
        cache = cache._filled(posterior, wanted & is_current & ~cache.held)
        own = jnp.where((slots < kept) & (steps == 1), column[cache.owners], 0)

        # Each chunk is scanned right after its update, while the processor still has it at hand.
        def update(chunk: Int[Array, ""], carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (values, peaks), start = carry, chunk * _CHUNK
            rows = _chunk_of(values, start) - _chunk_of(own, start)[:, None] * column[None]
            values = jax.lax.dynamic_update_slice_in_dim(values, rows, start, 0, allow_negative_indices=False)
            found = weighted_peaks(values, weight, start, _CHUNK)
            return values, jax.lax.dynamic_update_slice_in_dim(peaks, found, start, 0)

        chunks = -(-cache.used // _CHUNK)
        values, peaks = jax.lax.fori_loop(0, chunks, update, (cache.values, jnp.zeros_like(own)))
        peaks = jnp.zeros_like(weight).at[cache.owners].max(jnp.where(slots < cache.used, peaks, 0))
        return replace(cache, values=values), peaks

    def rows(self, posterior: Posterior, block: Indices, matters: Array) -> Float[Array, "block points"]:
        """k(block, ·), from the cache if it holds every row that matters."""
        is_there = (self.owners[None] == block[:, None]) & (jnp.arange(len(self.owners)) < self.used)[None]
        return jax.lax.cond(
            (is_there.any(axis=1) | ~matters).all(),
            lambda: self.values[is_there.argmax(axis=1)],
            lambda: posterior.rows(block),
        )

    def _filled(self, posterior: Posterior, missing: Mask) -> "ColumnCache":
        def add(loop: tuple[ColumnCache, Mask]) -> tuple[ColumnCache, Mask]:
            cache, missing = loop
            block, is_missing = members(missing, _FILL)
            values = jax.lax.dynamic_update_slice_in_dim(cache.values, posterior.rows(block), cache.used, 0)
            owners = jax.lax.dynamic_update_slice_in_dim(cache.owners, block, cache.used, 0)
            used = cache.used + is_missing.sum(dtype=jnp.int32)
            return ColumnCache(values, owners, used, cache.updates), missing.at[block].set(False)

        def has_work(loop: tuple[ColumnCache, Mask]) -> Array:
            return loop[1].any() & (loop[0].used + _FILL <= len(self.owners))

        return jax.lax.while_loop(has_work, add, (self, missing))[0]


def _chunk_of(array: Array, start: Int[Array, ""]) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, _CHUNK, allow_negative_indices=False)


def weighted_peaks(
    matrix: Float[Array, "rows points"], weight: Values, first: ArrayLike = 0, count: int | None = None
) -> Float[Array, " count"]:
    """max over z of weight(z)·row(z)², for `count` rows from the `first` on, or for all."""

    def terms_at(piece: slice) -> Array:
        # Each piece is cut from the matrix itself, since rows that the pieces shared would be copied.
        corner, shape = jnp.array([first, piece.start]), (count or len(matrix), piece.stop - piece.start)
        return (
            weight[None, piece]
            * jax.lax.dynamic_slice(matrix, corner, shape, allow_negative_indices=False) ** 2
        )

    # On a CPU a maximum along an axis takes one entry at a time, but one of several arrays takes a vector.
    terms = functools.reduce(_larger, map(terms_at, _pieces(len(weight), 8)))
    return jax.lax.optimization_barrier(terms).max(axis=1)


def _pieces(size: int, count: int) -> list[slice]:
    """At most `count` slices of one length that cover an axis. The last may overlap the one before."""
    # Entries beyond the last whole vector would be taken one at a time.
    width = min(size, _VECTOR * -(-size // (_VECTOR * count)))
    return [
        slice(at, at + width) for at in sorted({min(piece * width, size - width) for piece in range(count)})
    ]


def _larger(first: Array, second: Array) -> Array:
    """`jnp.maximum` without its care for NaN, which triples its cost."""
    return jnp.where(first > second, first, second)
