"""The readings so far, in arrays of fixed size."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class History(eqx.Module):
    """Where readings were taken and what they were. Unused rows, and outputs not read, are NaN readings."""

    points: Float[Array, "capacity dims"]
    readings: Float[Array, "capacity outputs"]
    count: Int[Array, ""]

    @classmethod
    def empty(cls, filler: Float[Array, " dims"], outputs: int, capacity: int) -> Self:
        readings = jnp.full((capacity, outputs), jnp.nan, filler.dtype)
        return cls(jnp.broadcast_to(filler, (capacity, len(filler))), readings, jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(self.points)

    @property
    def used(self) -> Bool[Array, " capacity"]:
        return jnp.arange(self.capacity) < self.count

    def append(self, point: Float[Array, " dims"], readings: Float[Array, " outputs"]) -> "History":
        """Add a row, unless nothing was read."""
        is_read = ~jnp.isnan(readings).all()
        slot: Any = jnp.where(is_read, self.count, self.capacity)
        return History(
            self.points.at[slot].set(point, mode="drop"),
            self.readings.at[slot].set(readings, mode="drop"),
            self.count + is_read,
        )
