"""Rays from safe settings, with points gathered around the edge of the safe set.

This is LineBO with many lines at once, so that the rule also chooses the direction. Rays follow the faces of
the box, and half of them respect the step limits.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._blocks import Values
from safebo._checks import check_count
from safebo._pytrees import select
from safebo.domains import Points
from safebo.optimizer.search.base import KNOWN, Scout, Search, merit

_RAYS, _PASSES = 16, 3
_PROBES = KNOWN // _RAYS
# In lengthscales: the nearest edge that is resolved, and the nearest and the furthest point beyond an edge.
_NEAREST_EDGE, _JUST_OUTSIDE, _FAR_OUTSIDE = 2e-3, 0.02, 2.0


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
            cast = _cast(scout, merit(belief), normals, uniforms)
            return select(number == 0, cast, rays._replace(inner=inner, outer=outer))

        blank, ones = jnp.zeros((_RAYS, dims), dtype), jnp.ones(_RAYS, dtype)
        rays = jax.lax.fori_loop(0, 1 + _PASSES, step, _Rays(blank, blank, blank, blank, ones, ones))
        edges, jitter = rays.inner[:, None], uniforms[:, :1]
        inside, outside = (
            (np.arange(count, dtype=dtype)[None] + jitter) / count for count in (self.inside, self.outside)
        )
        outside = edges + _JUST_OUTSIDE * (_FAR_OUTSIDE / _JUST_OUTSIDE) ** outside
        return rays.at(jnp.concatenate([edges * inside, edges, outside], axis=1))


def _cast(scout: Scout, merits: Values, normals: Points, uniforms: Array) -> _Rays:
    """Rays from the known settings, which have these merits."""
    axes, rays, dims = scout.axes, np.arange(_RAYS), normals.shape[1]
    best = scout.known[jnp.round(merits, 9).argmax()]
    counts = jnp.cumsum((merits > -jnp.inf) & scout.is_distinct)
    others = scout.known[(counts[None] > uniforms[:, 1:2] * counts[-1]).argmax(axis=1)]
    origins = jnp.where((rays < _RAYS // 2)[:, None], best[None], others)
    origins = scout.renamed(origins, uniforms[:, 3:] / np.where(rays >= _RAYS - 2, 0.5, 1e-30)[:, None])

    # Directions come in opposite pairs, and a quarter of them follow a single axis.
    place = jnp.floor(uniforms[:, 2:3] * axes.is_movable.sum())
    along_one = (np.cumsum(axes.is_movable) - 1)[None] == place
    directions = jnp.where((rays % 8 == 0)[:, None], along_one, normals) * axes.is_movable[None]
    directions = directions[rays - 2 * (rays % 4 >= 2)] * np.where(rays % 4 >= 2, -1, 1)[:, None]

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
