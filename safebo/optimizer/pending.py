"""Pending trials: their readings are imagined, which lowers the covariance that a rule sees."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.domains import Point, Points, find_rows
from safebo.gate import Status
from safebo.gp.exact import ExactPosterior
from safebo.gp.posterior import Posterior


def fault_after(belief: Belief, imagined: Array | int, fault: Array) -> Array:
    """FULL if a posterior has no room to imagine so many readings, since a rule would then repeat itself."""
    for posterior in belief.posteriors:
        if isinstance(posterior, ExactPosterior):
            fault = jnp.where(posterior.count + imagined > posterior.capacity, Status.FULL.value, fault)
    return fault


def with_room(belief: Belief, readings: int) -> Belief:
    """The belief with room to imagine so many readings, where its posteriors can make any."""
    return replace(belief, posteriors=tuple(each.with_room(readings) for each in belief.posteriors))


def imagine_all(belief: Belief, pending: Points) -> Belief:
    """Rows of NaN are skipped."""
    is_real = ~jnp.isnan(pending).any(axis=1)

    def imagine(posterior: Posterior, point: Point) -> Posterior:
        if isinstance(posterior, ExactPosterior):
            return posterior.observe_at(point)
        return posterior.imagine(find_rows(belief.points, point[None])[0])

    def step(number: Array, posteriors: tuple[Posterior, ...]) -> tuple[Posterior, ...]:
        point = pending[(jnp.cumsum(is_real) > number).argmax()]
        return tuple(imagine(each, point) for each in posteriors)

    if not len(pending):
        return belief
    posteriors = with_room(belief, len(pending)).posteriors
    return replace(belief, posteriors=jax.lax.fori_loop(0, is_real.sum(), step, posteriors))
