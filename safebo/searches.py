"""How candidates are found on a box, which has too many settings to list. A search decides nothing."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from safebo._checks import check_count
from safebo.belief import Belief
from safebo.domains import Box, Point, Points
from safebo.errors import unknown_name

SafetyTest = Callable[[Points], Bool[Array, " points"]]

_DIRECTIONS = ("coordinate", "random", "gradient")
_ANCHORS = ("recommendation", "query")
_PROBES = 24
_PROBE_PASSES = 3
_EDGE_STEPS = 8


class RaySearch(eqx.Module):
    """Sixteen rays, for the protocol of a real machine: half from the best setting, and half from others.

    With an objective and five numeric parameters or more, the rays follow sampled slopes of the objective
    along the limits instead. Each then gives only its edge and a target, whatever the attributes say.

    Attributes:
        inside: Points on each ray inside the safe set, besides the one on its edge.
        outside: Points on each ray beyond the edge, which serve as targets.
    """

    inside: int = eqx.field(default=4, static=True)
    outside: int = eqx.field(default=6, static=True)

    def __check_init__(self) -> None:
        check_count("inside", self.inside)
        check_count("outside", self.outside)


class LineSearch(eqx.Module):
    """LineBO (Kirschner et al. 2019): each round's candidates lie on a line through an anchor.

    Attributes:
        direction: "coordinate" (a random axis), "random" (uniform on the sphere, with the box scaled to a
            cube) or "gradient" (of the objective's posterior mean). Every other gradient line is random,
            because readings along one line say nothing about the slope across it.
        size: Evenly spaced points on the line, from one face of the box to the other.
        anchor: The line passes through the latest "recommendation" or the latest "query".
        refine: Also find both edges of the safe set along the line, and add points around them. Without
            this, the safe set stalls once the spacing exceeds about 0.39·lengthscale/β.
    """

    direction: str = eqx.field(default="random", static=True)
    size: int = eqx.field(default=200, static=True)
    anchor: str = eqx.field(default="recommendation", static=True)
    refine: bool = eqx.field(default=True, static=True)

    def __check_init__(self) -> None:
        check_count("A line's size", self.size, minimum=2)
        if self.direction not in _DIRECTIONS:
            raise unknown_name("direction", self.direction, _DIRECTIONS)
        if self.anchor not in _ANCHORS:
            raise unknown_name("anchor", self.anchor, _ANCHORS)

    @property
    def total_size(self) -> int:
        return self.size + (2 * (2 * _EDGE_STEPS + 1) if self.refine else 0)

    def draw_direction(
        self, key: PRNGKeyArray, box: Box, anchor: Point, slope: Point | None, round: Int[Array, ""]
    ) -> Point:
        """A direction along which the box extends from the anchor; `slope` is the gradient there."""
        sides = jnp.asarray(box.high - box.low, anchor.dtype)
        if self.direction == "coordinate":
            axis = jax.random.categorical(key, jnp.where(sides > 0, 0.0, -jnp.inf))
            return jnp.where(jnp.arange(box.dims) == axis, sides, 0)
        direction = jax.random.normal(key, anchor.shape, anchor.dtype)
        # On a face, most lines would leave the box at once in both directions. Turn them inwards.
        inwards = jnp.where(anchor <= box.low, 1, jnp.where(anchor >= box.high, -1, 0))
        direction = jnp.where(inwards != 0, inwards * jnp.abs(direction), direction)
        if slope is not None:
            ascent = jnp.where(inwards * slope < 0, 0, slope * sides)
            length = jnp.linalg.norm(ascent)
            direction = jnp.where((length > 0) & (round % 2 == 0), ascent / length, direction)
        return direction * sides

    def points(self, box: Box, anchor: Point, direction: Point, is_safe: SafetyTest) -> Points:
        """`total_size` points of the line, all inside the box."""
        low, high = jnp.asarray(box.low, anchor.dtype), jnp.asarray(box.high, anchor.dtype)
        moves = direction != 0
        faces = (jnp.stack([low, high]) - anchor[None]) / jnp.where(moves, direction, 1)[None]
        start = jnp.max(faces.min(axis=0), where=moves, initial=-jnp.inf)
        stop = jnp.min(faces.max(axis=0), where=moves, initial=jnp.inf)
        ends = jnp.where(moves.any(), jnp.stack([start, stop]), 0)

        def along(steps: Array) -> Points:
            return jnp.clip(anchor[None] + steps.reshape(-1, 1) * direction[None], low[None], high[None])

        line = along(jnp.linspace(ends[0], ends[1], self.size))
        if not self.refine:
            return line
        edges = _find_edges(ends, lambda steps: is_safe(along(steps)).reshape(steps.shape))
        # Offsets that halve suit any ratio of lengthscale to spacing, and give targets just outside.
        spacing = (ends[1] - ends[0]) / (self.size - 1)
        reach = jnp.where(edges == 0, spacing, jnp.minimum(4 * jnp.abs(edges), 2 * spacing))
        halves = 0.5 ** jnp.arange(_EDGE_STEPS, dtype=anchor.dtype)
        offsets = jnp.concatenate([-halves, jnp.zeros(1, anchor.dtype), halves])
        steps = jnp.clip(edges[:, None] + reach[:, None] * offsets[None], ends[0], ends[1])
        return jnp.concatenate([line, along(steps)])


Search = LineSearch | RaySearch


def _find_edges(ends: Float[Array, " 2"], is_safe: Callable[[Array], Array]) -> Float[Array, " 2"]:
    """How far the safe set reaches from the anchor towards each end: first the magnitude, then digits."""
    halving = 0.5 ** jnp.arange(_PROBES - 1, -1, -1, dtype=ends.dtype)
    even = jnp.arange(1, _PROBES + 1, dtype=ends.dtype) / _PROBES

    def narrow(number: Int[Array, ""], bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inner, outer = bracket
        steps = inner[:, None] + (outer - inner)[:, None] * jnp.where(number == 0, halving, even)[None]
        safe_so_far = jnp.cumprod(is_safe(steps), axis=1, dtype=jnp.int32).sum(axis=1)
        padded, sides = jnp.concatenate([inner[:, None], steps, outer[:, None]], axis=1), jnp.arange(2)
        return padded[sides, safe_so_far], padded[sides, safe_so_far + 1]

    return jax.lax.fori_loop(0, _PROBE_PASSES, narrow, (jnp.zeros_like(ends), ends))[0]


def mean_gradient(belief: Belief, point: Point) -> Point:
    """The gradient of the objective's posterior mean."""
    group, row = belief.model.locate(belief.objective.number)
    posterior: Any = belief.posteriors[group]
    return jax.grad(lambda at: posterior.moved(at[None]).mean[row, 0])(point)
