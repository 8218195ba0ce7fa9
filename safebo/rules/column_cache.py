"""Columns of the covariance at safe points, kept current by rank-one updates within a fixed budget.

Passing over them is most of a round, so they are kept in float32, with a bound on their rounding errors.
"""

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
# An update's relative error in float32, and what else may be lost, to underflow or in the posterior itself.
_ROUNDING, _FLOOR = 2.0**-21, 1e-15


class ColumnCache(eqx.Module):
    """k(x, ·) for the first `used` of `owners`, as of the posterior's update number `updates`.

    Attributes:
        values: In units of the prior variance.
        errors: In those units, the most by which any value in a slot is off.
    """

    values: Float[Array, "slots points"]
    errors: Float[Array, " slots"]
    owners: Int[Array, " slots"]
    used: Int[Array, ""]
    updates: Int[Array, ""]

    @staticmethod
    def empty(posterior: Posterior) -> "ColumnCache":
        size = len(posterior.variance)
        slots = max(1, min(size + _FILL + _CHUNK, _BUDGET_ENTRIES // size) // _CHUNK) * _CHUNK
        values, errors = jnp.zeros((slots, size), jnp.float32), jnp.zeros(slots, posterior.variance.dtype)
        return ColumnCache(values, errors, jnp.zeros(slots, jnp.int32), jnp.int32(0), jnp.int32(-2))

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

        Returns the new cache, and at each point x that it holds, a bound on max over z of weight(z)·k(x, z)².
        """
        steps, slots = posterior.updates - self.updates, jnp.arange(len(self.owners))
        is_current = (steps == 0) | (steps == 1)
        kept, unit = jnp.where(is_current, self.used, 0), posterior.prior_variance
        cache = replace(self, used=kept, updates=posterior.updates)
        cache = cache._filled(posterior, wanted & is_current & ~cache.held)
        # No covariance before this update exceeds the product of the two standard deviations.
        stds = jnp.sqrt((posterior.variance + posterior.latest.column**2) / unit)
        errors = (
            jnp.where(slots < kept, self.errors, 0) + _ROUNDING * stds[cache.owners] * stds.max() + _FLOOR
        )
        column, heaviest = (posterior.latest.column * jax.lax.rsqrt(unit)).astype(jnp.float32), weight.max()
        own = jnp.where((slots < kept) & (steps == 1), column[cache.owners], 0)
        shares = jnp.where(weight > 0, weight / heaviest, 0).astype(jnp.float32)

        # Each chunk is scanned right after its update, while the processor still has it at hand.
        def update(chunk: Int[Array, ""], carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (values, peaks), start = carry, chunk * _CHUNK
            rows = _chunk_of(values, start) - _chunk_of(own, start)[:, None] * column[None]
            values = jax.lax.dynamic_update_slice_in_dim(values, rows, start, 0, allow_negative_indices=False)
            found = weighted_peaks(values, shares, start, _CHUNK)
            return values, jax.lax.dynamic_update_slice_in_dim(peaks, found, start, 0)

        chunks = -(-cache.used // _CHUNK)
        values, peaks = jax.lax.fori_loop(0, chunks, update, (cache.values, jnp.zeros_like(own)))
        peaks = heaviest * (unit * (jnp.sqrt(peaks.astype(errors.dtype)) * (1 + _ROUNDING) + errors)) ** 2
        peaks = jnp.zeros_like(weight).at[cache.owners].max(jnp.where(slots < cache.used, peaks, 0))
        return replace(cache, values=values, errors=errors), peaks

    def most(self, posterior: Posterior, block: Indices) -> Float[Array, "block points"]:
        """An upper bound on |k(block, ·)|, for points that the cache holds."""
        slots = (self.owners[None] == block[:, None]).argmax(axis=1)
        return (jnp.abs(self.values[slots]) + self.errors[slots, None]) * posterior.prior_variance

    def _filled(self, posterior: Posterior, missing: Mask) -> "ColumnCache":
        def add(loop: tuple[ColumnCache, Mask]) -> tuple[ColumnCache, Mask]:
            cache, missing = loop
            block, is_missing = members(missing, _FILL)
            rows = (posterior.rows(block) / posterior.prior_variance).astype(jnp.float32)
            values = jax.lax.dynamic_update_slice_in_dim(cache.values, rows, cache.used, 0)
            owners = jax.lax.dynamic_update_slice_in_dim(cache.owners, block, cache.used, 0)
            used = cache.used + is_missing.sum(dtype=jnp.int32)
            return replace(cache, values=values, owners=owners, used=used), missing.at[block].set(False)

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
