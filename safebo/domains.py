"""Where settings come from: a finite set of points, or a box."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from safebo._checks import check_count, check_finite, is_traced
from safebo._memory import require_memory
from safebo.errors import InputError

__all__ = ["Box", "Finite", "grid"]

Point = Float[Array, " dims"]
Points = Float[Array, "points dims"]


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


def extent_of(domain: Domain) -> Point:
    """The largest magnitude on each axis, to which rounding is relative: a grid's 4e-16 is its zero."""
    corners = domain.points if isinstance(domain, Finite) else jnp.stack([domain.low, domain.high])
    return jnp.abs(corners).max(axis=0)


def same_point(
    points: Points, others: Float[Array, "others dims"], tolerance: Float[Array, "*others dims"] | float = 0.0
) -> Bool[Array, "points others"]:
    """Which pairs differ by no more than `tolerance` on every axis."""
    tolerance = jnp.broadcast_to(tolerance, others.shape)
    equal = jnp.ones((len(points), len(others)), bool)
    for dim in range(points.shape[1]):
        equal &= jnp.abs(points[:, dim, None] - others[None, :, dim]) <= tolerance[None, :, dim]
    return equal


def find_rows(points: Points, others: Float[Array, "others dims"]) -> Int[Array, " others"]:
    """For each of `others`, the nearest of the points that equal it but for rounding, or -1."""
    unit = jnp.maximum(jnp.abs(points).max(axis=0), jnp.finfo(points.dtype).tiny)
    distance = jnp.zeros((len(points), len(others)), points.dtype)
    for dim in range(points.shape[1]):
        distance += jnp.abs(points[:, dim, None] - others[None, :, dim]) / unit[dim]
    is_close = distance.min(axis=0) <= 16 * points.shape[1] * jnp.finfo(points.dtype).eps
    return jnp.where(is_close, distance.argmin(axis=0), -1).astype(jnp.int32)


def region_mask(contains: Callable[[Point], Any], points: Points) -> Bool[Array, " points"]:
    """Where `contains` is true. A number is true above zero, so a margin works too."""
    values = jnp.asarray(jax.vmap(contains)(points))
    if values.size != len(points):
        raise InputError(
            f"contains must give one truth value for a point, but gives shape {values.shape[1:]}. "
            "Combine them with .all()."
        )
    return values.reshape(len(points)) > 0


def as_array(name: str, value: Any, dtype: Any) -> Array:
    try:
        return jnp.asarray(value if is_traced(value) else np.asarray(value, float), dtype)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers, but is {value!r:.60}.") from None


def checked_rows(name: str, value: Any, dims: int, dtype: Any) -> Points:
    rows = as_array(name, value, dtype)
    if rows.ndim != 2 or rows.shape[1] != dims:
        raise InputError(
            f"{name} must have one point per row, shape (rows, {dims}), but has shape {rows.shape}."
        )
    return rows


def checked_seeds(domain: Domain, seeds: Any, dtype: Any) -> Points:
    """The seeds; on a finite domain, as the very points that they equal but for rounding."""
    seeds = checked_rows("seeds", np.zeros((0, domain.dims)) if seeds is None else seeds, domain.dims, dtype)
    check_finite("seeds", seeds)
    if isinstance(domain, Box):
        inside, placed, remedy = domain.contains(seeds), seeds, "Move it inside the box."
    else:
        points = jnp.asarray(domain.points, seeds.dtype)
        rows = find_rows(points, seeds)
        inside, remedy = rows >= 0, "Use one of the domain's points."
        placed = jnp.where(inside[:, None], points[rows], seeds)
    if not is_traced(inside) and not inside.all():
        raise InputError(f"The seed {seeds[inside.argmin()].tolist()} is not in the domain. {remedy}")
    return placed
