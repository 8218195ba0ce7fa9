"""The safety gate: the one place where scores become a point."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from safebo._blocks import Mask, Values
from safebo.belief import Belief
from safebo.errors import InputError
from safebo.information import first_best
from safebo.optimizer.state import Proposal, Status


def best_among(belief: Belief, scores: Values, allowed: Mask, fault: Int[Array, ""]) -> Proposal:
    """The allowed point with the best score, whatever the scores are; none unless `fault` is OK."""
    if jnp.shape(scores) != allowed.shape:
        raise InputError(
            f"A rule must return one score per point, shape {allowed.shape}, "
            f"but returned {jnp.shape(scores)}."
        )
    scores = jnp.asarray(scores, belief.points.dtype)
    gated = jnp.where(allowed & (scores > -jnp.inf), scores, -jnp.inf)
    index = first_best(gated).astype(jnp.int32)
    # An argmax over nothing is index 0, which would be an unsafe query.
    found = (gated[index] > -jnp.inf) & (fault == Status.OK.value)
    failure = jnp.where(allowed.any(), Status.NO_FINITE_SCORE.value, Status.NO_SAFE_POINT.value)
    failure = jnp.where(fault == Status.OK.value, failure, fault)
    return Proposal(
        jnp.where(found, belief.points[index], jnp.nan),
        jnp.where(found, index, -1),
        jnp.where(found, Status.OK.value, failure).astype(jnp.int32),
    )
