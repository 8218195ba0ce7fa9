"""Trips as evidence of a boundary that no output shows.

A trial may have failed by chance, or because it lay beyond a flat boundary that has every completed trial on
its near side. Averaging over such boundaries gives the chance that another setting trips too. Trials that
complete nearby narrow the room for a boundary, so a failure by chance is soon forgiven, while a second
failure in the same direction makes the boundary all but certain. The odds below were tuned on the rigs.
"""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from safebo._blocks import Mask, Values, top
from safebo.belief import Belief
from safebo.optimizer.exclusions import Exclusion, Force
from safebo.optimizer.situation import Situation

_RANDOM_DIRECTIONS, _HAZARDS_KEPT = 64, 16
# The odds of a boundary behind a lone failure, for each range's length in which it could lie.
_BOUNDARIES_PER_RANGE = 1.8
# The factor on those odds for another failure that the boundary explains, and for one that it does not. The
# latter suggests a machine that fails by chance, but all of them together cannot rule a boundary out.
_EXPLAINED, _UNEXPLAINED, _ALL_UNEXPLAINED = 2000.0, 0.1, 0.003
# Surprising bad news is less often chance than a failure is, but says less about where a boundary runs.
_NEWS_ODDS, _NEWS_EXPLAINED = 2.0, 20.0
# A recommendation is run again and again, so it must be surer than one trial.
_ACCEPTED_CHANCE, _ACCEPTED_FOR_BEST = 0.015, 5e-4


@functools.cache
def _normals(dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Boundaries' normals and prior weights. The axes get half, since an interlock often watches one."""
    oblique = np.random.RandomState(0).normal(size=(_RANDOM_DIRECTIONS, dims))
    normals = np.concatenate([np.eye(dims), oblique / np.linalg.norm(oblique, axis=1, keepdims=True)])
    weights = np.concatenate([np.full(dims, 1 / dims), np.full(_RANDOM_DIRECTIONS, 1 / _RANDOM_DIRECTIONS)])
    return np.concatenate([normals, -normals]), np.tile(weights, 2) / 4


def chance_of_trip(points: Float[Array, "points dims"], situation: Situation) -> Values:
    """The chance that each point lies beyond the boundary behind one of the latest hazards."""
    history, verdicts, axes = situation.history, situation.verdicts, situation.axes
    normals, prior = (jnp.asarray(each, points.dtype) for each in _normals(points.shape[1]))
    spans, passed = axes.span, situation.completed & ~verdicts.hazard

    def along_normals(rows: Array) -> Float[Array, "rows normals"]:
        return ((rows - history.points[:1]) / spans[None]) @ normals.T

    heights = along_normals(history.points)
    hull = jnp.max(heights, axis=0, where=passed[:, None], initial=-jnp.inf)
    gaps = jnp.where(verdicts.hazard[:, None] & passed.any(), jnp.maximum(heights - hull[None], 0), 0)
    is_outside = (gaps > 1e-9).any(axis=1)
    rows = top(jnp.where(is_outside, jnp.arange(history.capacity), -jnp.inf), _HAZARDS_KEPT)
    gaps = jnp.where(is_outside[rows, None], gaps[rows], 0)
    enclosed = (verdicts.hazard & ~is_outside).sum()
    explained = jnp.where(verdicts.tripped[rows], _EXPLAINED, _NEWS_EXPLAINED)[:, None]
    beyond = jnp.maximum(along_normals(points) - hull[None], 0)

    def include(number: Array, chance: Values) -> Values:
        gap = jnp.maximum(gaps[number], 1e-12)
        others = (is_outside[rows] & (jnp.arange(len(rows)) != number))[:, None]
        shared = jnp.minimum(gaps / gap[None], 1)
        support = jnp.where(others, 1 + (explained - 1) * shared, 1).prod(axis=0)
        doubt = jnp.maximum(_UNEXPLAINED ** (enclosed + (others & (gaps <= 0)).sum(axis=0)), _ALL_UNEXPLAINED)
        weights = (
            _BOUNDARIES_PER_RANGE
            * prior
            * gaps[number]
            * support
            * doubt
            * jnp.where(verdicts.tripped[rows[number]], 1, _NEWS_ODDS)
        )
        own = jnp.minimum(beyond / gap[None], 1) @ weights / (1 + weights.sum())
        # A failure amid completed trials may also mark a hole, so keep away as long as nothing is nearer.
        hazard = history.points[rows[number]][None]
        room = jnp.min(axes.distances(hazard, history.points)[0], where=passed, initial=jnp.inf)
        is_close = axes.distances(points, hazard)[:, 0] < jnp.minimum(room / 2, 0.1)
        return jnp.maximum(chance, jnp.where(is_close, 1, own))

    count = jnp.minimum(is_outside.sum(), len(rows))
    return jax.lax.fori_loop(0, count, include, jnp.zeros(len(points), points.dtype))


class BeyondTrips(Exclusion):
    """Settings that may lie beyond the boundary that a trip, or surprising bad news, has revealed."""

    force: ClassVar[Force] = Force.SUSPECT

    def excludes(self, belief: Belief, situation: Situation) -> Mask:
        def suspects() -> Mask:
            is_seed = situation.seeds_at(belief.points).any(axis=1)
            # A seed is suspect only if it has failed itself.
            has_failed = situation.among_seeds(belief.points, situation.verdicts.seeds.failures > 0)
            accepted = _ACCEPTED_FOR_BEST if situation.is_for_best else _ACCEPTED_CHANCE
            return jnp.where(is_seed, has_failed, chance_of_trip(belief.points, situation) > accepted)

        return jax.lax.cond(situation.verdicts.hazard.any(), suspects, lambda: jnp.zeros_like(belief.valid))
