"""The readings so far, in arrays of fixed size."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo.model import Model

# A reading this many noise deviations beyond a limit has clearly broken it.
CLEAR_BREACH = 3.0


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

    def append(
        self, point: Float[Array, " dims"], readings: Float[Array, " outputs"], tripped: Array | bool = False
    ) -> "History":
        """Add a row, unless nothing was read. A trip has a row although it has no readings."""
        is_read = ~jnp.isnan(readings).all() | tripped
        slot: Any = jnp.where(is_read, self.count, self.capacity)
        return History(
            self.points.at[slot].set(point, mode="drop"),
            self.readings.at[slot].set(readings, mode="drop"),
            self.count + is_read,
        )


def clearly_unsafe(
    model: Model, readings: Float[Array, " outputs"], largest_errors: Float[Array, " outputs"]
) -> Bool[Array, " outputs"]:
    """Which outputs of a reading break a limit by more than their noise can explain."""
    return model.margin_by_output(readings) < -largest_errors
