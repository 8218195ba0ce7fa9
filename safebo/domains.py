"""Where settings come from: a finite set of points, or a box."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from safebo._checks import check_count, check_finite, is_traced
from safebo._memory import require_memory
from safebo.errors import InputError

__all__ = ["Box", "Finite", "grid"]


def as_floats(name: str, value: ArrayLike | Array) -> Array:
    """Checked floats. Concrete values stay in NumPy, so that jax's precision is chosen when they are used."""
    check_finite(name, value)
    array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    return array if array.dtype.kind == "f" else array.astype(float)  # type: ignore[return-value]


class Finite(eqx.Module):
    """A finite set of points, one per row."""

    points: Float[Array, "points dims"]

    def __init__(self, points: ArrayLike | Array) -> None:
        self.points = as_floats("points", points)
        if self.points.ndim != 2 or not self.points.size:
            raise InputError(
                f"points must have shape (points, dimensions), but has shape {self.points.shape}. "
                "For one dimension, use points[:, None]."
            )

    @property
    def dims(self) -> int:
        return self.points.shape[1]


class Box(eqx.Module):
    """All points with low <= x <= high."""

    low: Float[Array, " dims"]
    high: Float[Array, " dims"]

    def __init__(self, low: ArrayLike | Array, high: ArrayLike | Array) -> None:
        self.low, self.high = as_floats("low", low), as_floats("high", high)
        if self.low.ndim != 1 or not self.low.size or self.low.shape != self.high.shape:
            raise InputError(
                f"low and high must each list one number per dimension, but have shapes {self.low.shape} "
                f"and {self.high.shape}."
            )
        if not is_traced((low, high)) and (self.low > self.high).any():
            raise InputError(f"low {self.low} exceeds high {self.high}. Swap them.")

    @property
    def dims(self) -> int:
        return len(self.low)

    def contains(self, points: Float[Array, "*points dims"]) -> Bool[Array, "*points"]:
        low, high = (
            jnp.broadcast_to(edge, points.shape).astype(points.dtype) for edge in (self.low, self.high)
        )
        return ((low <= points) & (points <= high)).all(axis=-1)


Domain = Finite | Box


def grid(low: Sequence[float], high: Sequence[float], steps: int | Sequence[int]) -> Finite:
    """A regular grid that includes both ends of each axis. The last axis varies fastest."""
    box = Box(low, high)
    counts = list(steps) if isinstance(steps, Sequence) else [steps] * box.dims
    if len(counts) != box.dims:
        raise InputError(
            f"steps lists {len(counts)} numbers for {box.dims} dimensions. Give one, or one each."
        )
    for count in counts:
        check_count("steps", count)
    size = math.prod(counts)
    require_memory(16 * size * box.dims, f"A grid of {size:,} points", "Use fewer steps, or a Box.")
    axes = [np.linspace(*axis) for axis in zip(low, high, counts, strict=True)]
    return Finite(np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(size, box.dims))


def same_point(
    points: Float[Array, "rows dims"], others: Float[Array, "others dims"]
) -> Bool[Array, "rows others"]:
    """Which pairs are equal but for rounding."""
    tolerance = 16 * jnp.finfo(points.dtype).eps
    # Rounding is relative to the size of an axis, so that a grid's 4e-16 counts as its zero.
    scale = jnp.abs(points).max(axis=0, initial=0)
    equal = jnp.ones((len(points), len(others)), bool)
    for dim in range(points.shape[1]):
        equal &= jnp.abs(points[:, dim, None] - others[None, :, dim]) <= tolerance * scale[dim]
    return equal
