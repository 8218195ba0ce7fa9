"""Lipschitz constants, and growing a set through them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from safebo._blocks import Indices, Mask, Values, column_block, top
from safebo._checks import check_not_negative
from safebo.belief import Belief, require_limits
from safebo.errors import InputError

__all__ = ["Lipschitz"]

Margins = Float[Array, "sides points"]


class Lipschitz(eqx.Module):
    """The assumption |g(x) - g(z)| <= ‖L ⊙ (x - z)‖ for each limited output g.

    Attributes:
        constants: L: one number, one per output, or one per output and dimension.
        norm: 1 or 2.
    """

    constants: ArrayLike = eqx.field(
        converter=lambda value: np.asarray(value) if isinstance(value, list | tuple) else value
    )
    norm: int = eqx.field(default=1, static=True)

    def __check_init__(self) -> None:
        check_not_negative("A Lipschitz constant", self.constants)
        if self.norm not in (1, 2):
            raise InputError(f"norm must be 1 or 2, but is {self.norm!r}.")

    def drop(
        self, belief: Belief, output: int, sources: Float[Array, "block dims"]
    ) -> Float[Array, "block points"]:
        """The most that an output can change between each source and each of the belief's points."""
        shape, points = (len(belief.model.priors), belief.points.shape[1]), belief.points
        constants = jnp.asarray(self.constants, points.dtype)
        if constants.shape != shape[: constants.ndim]:
            raise InputError(
                f"Lipschitz constants have shape {constants.shape}. Give one number, one per output "
                f"{shape[:1]}, or one per output and dimension {shape}."
            )
        slopes = jnp.broadcast_to(constants[output] if constants.ndim else constants, shape[1:])
        total = sum(
            jnp.abs(slopes[dim] * (sources[:, dim, None] - points[None, :, dim])) ** self.norm
            for dim in range(shape[1])
        )
        return jnp.asarray(total) if self.norm == 1 else jnp.sqrt(total)

    def drops(
        self, belief: Belief, sources: Float[Array, "block dims"]
    ) -> Float[Array, "sides block points"]:
        """`drop` for each side of each limit."""
        return jnp.stack([self.drop(belief, side.output, sources) for side in belief.model.sides])


def as_lipschitz(value: "Lipschitz | ArrayLike") -> Lipschitz:
    return value if isinstance(value, Lipschitz) else Lipschitz(value)


def margin_bounds(belief: Belief) -> tuple[Margins, Margins]:
    """The lower and upper bounds of every constraint's margin."""
    require_limits(belief)
    return jnp.stack([each.lower for each in belief.constraints]), jnp.stack(
        [each.upper for each in belief.constraints]
    )


class Cover(eqx.Module):
    """A growing set: the points that are covered for every side of every limit.

    Attributes:
        needed: The margin that a point needs to cover anything new. It only rises as the set grows, so a
            stale value is a lower bound, and most points are never looked at again.
    """

    covered: Bool[Array, "sides points"]
    needed: Margins

    @property
    def members(self) -> Mask:
        return self.covered.all(axis=0)


def start_cover(start: Mask, margins: Margins) -> Cover:
    return Cover(jnp.broadcast_to(start, margins.shape), jnp.zeros_like(margins))


def grow(
    cover: Cover,
    belief: Belief,
    lipschitz: Lipschitz,
    margins: Margins,
    within: Mask,
    goal: Int[Array, ""] | None = None,
) -> Cover:
    """Close a set under margin(x) - L·d(x, z) >= 0, for members x and points z `within`.

    Given a goal, grow towards it and stop on reaching it.
    """
    priority: Values = margins.min(axis=0)
    if goal is not None:
        priority = (margins - lipschitz.drops(belief, belief.points[goal][None])[:, 0]).min(axis=0)

    def open_sources(cover: Cover) -> Mask:
        return cover.members & (margins >= cover.needed).any(axis=0)

    def unfinished(cover: Cover) -> Bool[Array, ""]:
        return open_sources(cover).any() & (True if goal is None else ~cover.members[goal])

    def step(cover: Cover) -> Cover:
        is_open = open_sources(cover)
        sources: Indices = top(jnp.where(is_open, priority, -jnp.inf), column_block(len(is_open), 16))
        drops = lipschitz.drops(belief, belief.points[sources])
        reach = jnp.where(is_open[None, sources], margins[:, sources], -jnp.inf)
        covered = cover.covered | ((drops <= reach[:, :, None]).any(axis=1) & within[None])
        needed = jnp.where((covered | ~within[None])[:, None], jnp.inf, drops).min(axis=2)
        # The second term ends the loop even if the two uses of `drops` were rounded differently.
        needed = jnp.fmax(
            needed, reach + 4 * jnp.finfo(reach.dtype).eps * jnp.abs(reach) + jnp.finfo(reach.dtype).tiny
        )
        return Cover(covered, cover.needed.at[:, sources].set(needed))

    return jax.lax.while_loop(unfinished, step, cover)
