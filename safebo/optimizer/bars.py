"""Bars: settings that a trial has shown to be unsafe, whatever a certificate or the user says of them."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Indices, Mask, fold
from safebo.domains import Point, Points, same_point

# Beyond the capacity, for breaches whose readings the model could not take.
_SPARE_BREACHES = 64


class Breaches(eqx.Module):
    """Where trials tripped, or clearly broke a limit, whether or not the model could take their readings."""

    points: Float[Array, "room dims"]
    count: Int[Array, ""]

    @classmethod
    def none(cls, filler: Point, capacity: int) -> Self:
        return cls(jnp.broadcast_to(filler, (capacity + _SPARE_BREACHES, len(filler))), jnp.int32(0))

    @property
    def overflowed(self) -> Bool[Array, ""]:
        return self.count > len(self.points)

    def noted(self, point: Point, is_breach: Bool[Array, ""]) -> "Breaches":
        # Any other reading only overwrites the next free row.
        return Breaches(self.points.at[self.count].set(point, mode="drop"), self.count + is_breach)

    def among(self, points: Points, covers: Callable[[Points, Points], Bool[Array, "points rows"]]) -> Mask:
        """The points that some breach covers."""

        def bar(barred: Mask, rows: Indices, is_breach: Array) -> Mask:
            return barred | (covers(points, self.points[rows]) & is_breach[None]).any(axis=1)

        return fold(jnp.arange(len(self.points)) < self.count, 4, bar, jnp.zeros(len(points), bool))


def roughly_at(points: Points, others: Points, extent: Point) -> Bool[Array, "points others"]:
    """Equal but for any rounding that a domain of this extent may bring."""
    return same_point(points, others, 16 * jnp.finfo(points.dtype).eps * extent)


def seeds_among(points: Points, seeds: Points, extent: Point) -> Mask:
    """Stricter than `roughly_at`, which in float32 would let a seed vouch for its neighbours."""
    own, axis = 2 * jnp.finfo(points.dtype).eps * jnp.abs(seeds), 16 * jnp.finfo(jnp.float64).eps * extent
    return same_point(points, seeds, own + axis.astype(points.dtype)[None]).any(axis=1)
