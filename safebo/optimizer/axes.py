"""The geometry of settings: which values each dimension takes, and when two settings are the same."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from safebo._blocks import Mask
from safebo.domains import Box, Domain, Point, Points

# Both are shares of an axis's span. Barring one exact value would not bar the value next to it.
ROUNDING, NEIGHBOURHOOD = 1e-9, 0.01
_MANY = 5


@dataclasses.dataclass(frozen=True)
class Dimension:
    """One dimension of a point, in the model's coordinates.

    Attributes:
        low: The lowest value that may be set; `high` is the highest.
        span: The length that distances are measured against. By default, high - low.
        levels: The values that may be set, in rising order, or None for any.
        named: The levels are codes for names, which have no order.
        integer: Only whole numbers may be set, and they are too many to list as levels.
        log: A coordinate is the logarithm, to base 10, of the value that is set.
        period: Values this far apart are the same setting; zero if there are none.
    """

    low: float
    high: float
    span: float | None = None
    levels: Sequence[float] | np.ndarray | None = None
    named: bool = False
    integer: bool = False
    log: bool = False
    period: float = 0.0


class Axes(eqx.Module):
    """Every dimension of a point: the parameters, and then `contexts` inputs that the world sets.

    Attributes:
        rounding: How far two values may differ and be the same.
        neighbourhood: How far a bar extends around a setting: never to the next level.
    """

    low: Point
    high: Point
    span: Point
    rounding: Point
    neighbourhood: Point
    period: Point | None
    levels: tuple[Any, ...]
    named: tuple[bool, ...] = eqx.field(static=True)
    integer: tuple[bool, ...] = eqx.field(static=True)
    log: tuple[bool, ...] = eqx.field(static=True)
    contexts: int = eqx.field(static=True)

    def __init__(self, dimensions: Sequence[Dimension], contexts: int = 0) -> None:
        def column(field: str) -> Any:
            return np.array([getattr(each, field) for each in dimensions], float)

        self.low, self.high, self.contexts = column("low"), column("high"), contexts
        self.span = np.array(
            [each.span or each.high - each.low or abs(each.low) or 1.0 for each in dimensions]
        )  # type: ignore[assignment]
        self.period = column("period") if column("period").any() else None
        self.levels = tuple(
            None if each.levels is None else np.asarray(each.levels, float) for each in dimensions
        )
        self.named, self.integer, self.log = (
            tuple((column(name) > 0).tolist()) for name in ("named", "integer", "log")
        )
        gaps = np.array(
            [np.inf if each is None else np.diff(each).min(initial=np.inf) for each in self.levels]
        )
        self.rounding = ROUNDING * self.span
        self.neighbourhood = np.maximum(self.rounding, np.minimum(gaps / 4, NEIGHBOURHOOD * self.span))  # type: ignore[assignment]

    @classmethod
    def of(cls, domain: Domain) -> Self:
        """Plain numbers that span a domain. Those of a finite domain have its values as their levels."""
        if isinstance(domain, Box):
            return cls(
                [Dimension(*ends) for ends in zip(domain.low.tolist(), domain.high.tolist(), strict=True)]
            )
        columns = map(np.unique, np.asarray(domain.points, float).T)
        return cls([Dimension(each[0], each[-1], levels=each) for each in columns])

    @property
    def is_parameter(self) -> Bool[np.ndarray, " dims"]:
        return np.arange(len(self.named)) < len(self.named) - self.contexts

    @property
    def is_movable(self) -> Bool[np.ndarray, " dims"]:
        """The dimensions along which a line can lead."""
        return self.is_parameter & ~np.array(self.named)

    @property
    def are_many(self) -> bool:
        """Whether some dozens of readings leave most directions around a setting untried."""
        return bool(self.is_movable.sum() >= _MANY)

    def offsets(
        self, points: Float[Array, "*shape"], others: Float[Array, "*shape"], axis: int = -1
    ) -> Float[Array, "*shape"]:
        """points - others: the shorter way round a periodic axis, and 0 or ±1 between names.

        The dimensions lie along `axis`.
        """
        offsets = points - others
        if self.period is not None:
            period = _along(axis, self.period, offsets)
            offsets -= period * jnp.round(offsets / jnp.where(period > 0, period, jnp.inf))
        if any(self.named):
            return jnp.where(_along(axis, np.array(self.named), offsets), jnp.sign(offsets), offsets)
        return offsets

    def _pair_offsets(self, points: Points, others: Points) -> Float[Array, "dims points others"]:
        # With the dimensions first, a CPU sums over them with vector instructions.
        return self.offsets(points.T[:, :, None], others.T[:, None], axis=0)

    def in_context(self, points: Points, context: Float[Array, " contexts"] | None) -> Points:
        if not self.contexts or context is None:
            return points
        return points.at[:, -self.contexts :].set(jnp.broadcast_to(context, (len(points), self.contexts)))

    def settable(self, points: Points) -> Points:
        """The nearest points that the parameters can be set to. Contexts stay as they are."""
        low, placed = self.low[None], points
        if self.period is not None:
            placed = jnp.where(self.period[None] > 0, low + jnp.mod(points - low, self.period[None]), points)
        placed = jnp.clip(placed, low, self.high[None])
        for dim in np.flatnonzero(self.is_parameter):
            if (levels := self.levels[dim]) is not None:
                # The nudge sends a value halfway between two levels the same way in any unit.
                middles = (levels[1:] + levels[:-1]) / 2 + 1e-6 * self.rounding[dim]
                nearest = jnp.searchsorted(
                    middles, placed[:, dim], method="compare_all" if len(levels) <= 256 else "scan"
                )
                placed = placed.at[:, dim].set(levels[nearest])
            elif self.integer[dim]:
                rounded = (
                    jnp.log10(jnp.round(10 ** placed[:, dim])) if self.log[dim] else jnp.round(placed[:, dim])
                )
                placed = placed.at[:, dim].set(rounded)
        return jnp.where(self.is_parameter[None], placed, points) if self.contexts else placed

    def steps_at(self, points: Points) -> Points:
        """The larger of the gaps to the next levels on either side; zero on a continuous axis."""
        steps = jnp.broadcast_to(np.array(self.named, points.dtype)[None], points.shape)
        for dim, levels in enumerate(self.levels):
            if levels is not None and len(levels) > 1 and not self.named[dim]:
                gaps = jnp.maximum(jnp.pad(jnp.diff(levels), (1, 0)), jnp.pad(jnp.diff(levels), (0, 1)))
                steps = steps.at[:, dim].set(jnp.interp(points[:, dim], levels, gaps))
        return steps

    def contains(self, points: Points) -> Mask:
        return (((self.low[None] <= points) & (points <= self.high[None])) | ~self.is_parameter[None]).all(
            axis=1
        )

    def same(
        self, points: Points, others: Points, *, near: bool = False, in_context: bool = True
    ) -> Bool[Array, "points others"]:
        """Which pairs are equal but for rounding, or with `near` lie in one another's neighbourhood.

        A parameter that is NaN matches nothing, and a context that is NaN matches any.
        """
        apart = jnp.abs(self._pair_offsets(points, others))
        same = apart <= _along(0, self.neighbourhood if near else self.rounding, apart)
        if self.contexts:
            same |= _along(0, ~self.is_parameter, apart) & (jnp.isnan(apart) if in_context else True)
        return same.all(axis=0)

    def distances(
        self, points: Points, others: Points, units: Points | None = None
    ) -> Float[Array, "points others"]:
        """Euclidean distances, in each axis's span or in units that differ from point to point."""
        inverse = 1 / (self.span[None] if units is None else units)
        offsets = self._pair_offsets(points, others) * inverse.T[:, :, None]
        # One term per dimension fuses into a vectorized loop; a reduction over so short an axis does not.
        return jnp.sqrt(sum(offset**2 for offset in offsets))

    def first_of_each(self, points: Points) -> Mask:
        """A mask that hides duplicates, which would otherwise count twice as targets."""
        rows = jnp.arange(len(points))
        return ~(self.same(points, points) & (rows[:, None] < rows[None])).any(axis=0)


def _along(axis: int, by_dimension: Any, array: Array) -> Any:
    """One value for each dimension, shaped to broadcast along an axis of the array."""
    return by_dimension.reshape([-1 if each == axis % array.ndim else 1 for each in range(array.ndim)])
