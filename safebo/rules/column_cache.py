"""Columns of the covariance at safe points, kept current by rank-one updates within a fixed budget."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from safebo._blocks import Mask, Values, members
from safebo._pytrees import replace
from safebo.gp.posterior import Posterior

_BUDGET_ENTRIES = 2**21
_CHUNK, _FILL = 32, 8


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

    def follow(self, posterior: Posterior, wanted: Mask) -> "ColumnCache":
        """Catch up with one update, and add wanted points while there is room.

        After anything else the cache is emptied and stays so for the round, so that it costs nothing where
        the points change every time.
        """
        steps, size = posterior.updates - self.updates, len(wanted)
        is_current = (steps == 0) | (steps == 1)
        used, column = jnp.where(is_current, self.used, 0), posterior.latest.column
        own = column[self.owners]

        def update(chunk: Int[Array, ""], values: Array) -> Array:
            rows, scale = (
                jax.lax.dynamic_slice_in_dim(each, chunk * _CHUNK, _CHUNK) for each in (values, own)
            )
            return jax.lax.dynamic_update_slice_in_dim(
                values, rows - scale[:, None] * column[None], chunk * _CHUNK, 0
            )

        values = jax.lax.fori_loop(0, jnp.where(steps == 1, -(-used // _CHUNK), 0), update, self.values)
        cache = ColumnCache(values, self.owners, used, posterior.updates)

        def add(loop: tuple[ColumnCache, Mask]) -> tuple[ColumnCache, Mask]:
            cache, missing = loop
            block, is_missing = members(missing, min(_FILL, size))
            values = jax.lax.dynamic_update_slice_in_dim(
                cache.values, posterior.columns(block).T, cache.used, 0
            )
            owners = jax.lax.dynamic_update_slice_in_dim(cache.owners, block, cache.used, 0)
            used = cache.used + is_missing.sum(dtype=jnp.int32)
            return ColumnCache(values, owners, used, cache.updates), missing.at[block].set(False)

        def has_work(loop: tuple[ColumnCache, Mask]) -> Array:
            return loop[1].any() & (loop[0].used + _FILL <= len(self.owners))

        return jax.lax.while_loop(has_work, add, (cache, wanted & is_current & ~cache.held))[0]

    def peaks(self, weight: Values) -> Values:
        """max over z of weight(z)·k(x, z)², at each point x that is held."""

        def scan(chunk: Int[Array, ""], peaks: Array) -> Array:
            rows = jax.lax.dynamic_slice_in_dim(self.values, chunk * _CHUNK, _CHUNK)
            return jax.lax.dynamic_update_slice_in_dim(
                peaks, (weight[None] * rows**2).max(axis=1), chunk * _CHUNK, 0
            )

        peaks = jax.lax.fori_loop(0, -(-self.used // _CHUNK), scan, jnp.zeros(len(self.owners), weight.dtype))
        return (
            jnp.zeros_like(weight)
            .at[self.owners]
            .max(jnp.where(jnp.arange(len(peaks)) < self.used, peaks, 0))
        )
