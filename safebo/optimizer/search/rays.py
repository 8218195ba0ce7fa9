"""Rays from safe settings, with points gathered around the edge of the safe set.

This is LineBO with many lines at once, so that the rule also chooses the direction. Rays follow the faces of
the box, and half of them respect the step limits.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._checks import check_count
from safebo.belief import Belief
from safebo.domains import Point, Points
from safebo.optimizer.search.base import KNOWN, Scout, Search, merit

_RAYS, _PASSES = 16, 3
_PROBES = KNOWN // _RAYS
# In lengthscales: the nearest edge that is resolved, and the nearest and the furthest point beyond an edge.
_NEAREST_EDGE, _JUST_OUTSIDE, _FAR_OUTSIDE = 2e-3, 0.02, 2.0
# Among many dimensions a random direction gains little, so more rays start at the best setting, and some of
# them lean uphill. If all leaned, the readings would lie in a row, and show no slope across it.
_FROM_BEST_AMONG_MANY, _LEAN, _SLOPE_STEP = 14, 0.5, 0.05


class _Rays(NamedTuple):
    """Each ray is clipped to its own box. The edge of the safe set lies between `inner` and `outer`."""

    origins: Float[Array, "rays dims"]
    directions: Float[Array, "rays dims"]
    low: Float[Array, "rays dims"]
    high: Float[Array, "rays dims"]
    inner: Float[Array, " rays"]
    outer: Float[Array, " rays"]

    def at(self, distances: Float[Array, "rays steps"]) -> Points:
        points = self.origins[:, None] + distances[:, :, None] * self.directions[:, None]
        return jnp.clip(points, self.low[:, None], self.high[:, None]).reshape(-1, points.shape[-1])


class RaySearch(Search):
    """Sixteen rays: half from the best known setting, and the rest from other safe ones.

    With five numeric parameters or more, 14 start at the best setting, and 6 of those lean uphill.

    Attributes:
        inside: Points on each ray inside the safe set, besides the one on its edge.
        outside: Points on each ray beyond the edge, which serve as targets.
    """

    inside: int = eqx.field(default=4, static=True)
    outside: int = eqx.field(default=6, static=True)

    def __check_init__(self) -> None:
        check_count("inside", self.inside)
        check_count("outside", self.outside)

    def propose(self, scout: Scout, key: PRNGKeyArray) -> Points:
        dims, dtype = len(scout.last), scout.known.dtype
        normals = jax.random.normal(key, (_RAYS, 2 * dims + 3), dtype)
        normals, uniforms = normals[:, :dims], ndtr(normals[:, dims:])
        shares = np.linspace(0, 1, _PROBES + 2, dtype=dtype)

        def step(number: Int[Array, ""], rays: _Rays) -> _Rays:
            # The first pass looks at the known settings, and the others at probes, in one compiled program.
            marks = rays.inner[:, None] * (rays.outer / rays.inner)[:, None] ** shares[None]
            belief = scout.look(
                jnp.where(number == 0, scout.known, scout.axes.settable(rays.at(marks[:, 1:-1])))
            )
            is_open = jnp.pad(belief.allowed.reshape(_RAYS, _PROBES), ((0, 0), (0, 1)))
            passed = is_open.argmin(axis=1)[:, None] + np.arange(2)[None]
            inner, outer = jnp.take_along_axis(marks, passed, axis=1).T
            return jax.lax.cond(
                number == 0,
                lambda: _cast(scout, belief, normals, uniforms),
                lambda: rays._replace(inner=inner, outer=outer),
            )

        blank, ones = jnp.zeros((_RAYS, dims), dtype), jnp.ones(_RAYS, dtype)
        rays = jax.lax.fori_loop(0, 1 + _PASSES, step, _Rays(blank, blank, blank, blank, ones, ones))
        edges, jitter = rays.inner[:, None], uniforms[:, :1]
        inside, outside = (
            (np.arange(count, dtype=dtype)[None] + jitter) / count for count in (self.inside, self.outside)
        )
        outside = edges + _JUST_OUTSIDE * (_FAR_OUTSIDE / _JUST_OUTSIDE) ** outside
        return rays.at(jnp.concatenate([edges * inside, edges, outside], axis=1))


def _unit(vectors: Array) -> Array:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _uphill(scout: Scout, belief: Belief, origin: Point) -> Point:
    """The direction, in lengthscales, in which the objective's mean rises fastest."""
    posterior: Any = belief.objective.posterior
    steps = _SLOPE_STEP * jnp.diag(scout.lengthscales)
    ahead, behind = jnp.split(posterior.moved(origin[None] + jnp.concatenate([steps, -steps])).mean[0], 2)
    # Where the mean is flat, rounding errors must not choose a direction.
    return _unit(jnp.round((ahead - behind) * jax.lax.rsqrt(posterior.prior_variance), 9))


def _cast(scout: Scout, belief: Belief, normals: Points, uniforms: Array) -> _Rays:
    """Rays from the known settings, which are the belief's points."""
    axes, rays, dims, merits = scout.axes, np.arange(_RAYS), normals.shape[1], merit(belief)
    climbs = axes.are_many and belief.model.objective is not None
    from_best = rays < (_FROM_BEST_AMONG_MANY if climbs else _RAYS // 2)
    best = scout.known[jnp.round(merits, 9).argmax()]
    counts = jnp.cumsum((merits > -jnp.inf) & scout.is_distinct)
    others = scout.known[(counts[None] > uniforms[:, 1:2] * counts[-1]).argmax(axis=1)]
    origins = jnp.where(from_best[:, None], best[None], others)
    origins = scout.renamed(origins, uniforms[:, 3:] / np.where(rays >= _RAYS - 2, 0.5, 1e-30)[:, None])

    # Directions come in opposite pairs, and a quarter of them follow a single axis.
    place = jnp.floor(uniforms[:, 2:3] * axes.is_movable.sum())
    along_one = (np.cumsum(axes.is_movable) - 1)[None] == place
    directions = jnp.where((rays % 8 == 0)[:, None], along_one, normals) * axes.is_movable[None]
    directions = directions[rays - 2 * (rays % 4 >= 2)] * np.where(rays % 4 >= 2, -1, 1)[:, None]
    if climbs:
        leaning = _unit(directions) + _LEAN * _uphill(scout, belief, best)[None]
        directions = jnp.where((from_best & (rays % 8 >= 4))[:, None], leaning, directions)

    is_local = ((rays % 2 == 0) & ~jnp.isnan(scout.last[0]))[:, None]
    if scout.window is not None:
        # Half of the rays stay within a step, to be chosen from. The rest show where it is worth heading.
        origins = jnp.where(is_local, scout.last[None], origins)
        homeward = jnp.where(axes.is_movable, axes.offsets(best, origins[0]) / scout.lengthscales, 0)
        directions = directions.at[0].set(jnp.where(jnp.abs(homeward).max() > 1e-9, homeward, directions[0]))
    # A periodic axis has no faces, so a ray may go half a turn either way.
    half = np.zeros((1, dims), normals.dtype) if axes.period is None else axes.period[None] / 2
    low = jnp.where(half > 0, origins - half, axes.low[None])
    high = jnp.where(half > 0, origins + half, axes.high[None])
    if scout.window is not None:
        low = jnp.where(is_local, jnp.maximum(low, scout.window[0][None]), low)
        high = jnp.where(is_local, jnp.minimum(high, scout.window[1][None]), high)
    directions *= scout.lengthscales[None] / jnp.maximum(jnp.linalg.norm(directions, axis=1), 1e-12)[:, None]
    widths = jnp.maximum(high - low, 1e-12 * axes.span[None])
    ends = 1.2 / jnp.maximum((jnp.abs(directions) / widths).max(axis=1), 1e-6)
    return _Rays(origins, directions, low, high, _NEAREST_EDGE * jnp.minimum(ends, 1), ends)
