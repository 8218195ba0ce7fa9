"""The safety gate: the one place where scores become a point."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from safebo._blocks import Mask, Values
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.errors import InputError
from safebo.information import first_best
from safebo.optimizer.exclusions import Force, excluded, readings_are_exact
from safebo.optimizer.search.base import merit
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import Proposal, State, Status

if TYPE_CHECKING:
    from safebo.optimizer.core import Optimizer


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


def precedence(optimizer: "Optimizer", belief: Belief, situation: Situation) -> tuple[Belief, Mask, Values]:
    """What an optimizer with safeguards may suggest: the first of these groups that has a member.

    1. Seeds that have not been read, in their order.
    2. After a surprise, settings that can serve as a check.
    3. Safe settings that no exclusion passes over.
    4. The same with redundant ones, such as those that are pending.
    5. Seeds, however far they are from the last trial.
    6. Seeds that have failed once, if nothing else is safe.

    Returns the belief for the rule, in which `allowed` is that group; whether the choice is not the rule's
    to make; and the scores to use in that case.
    """
    points, verdicts = belief.points, situation.verdicts

    def passed_over(force: Force) -> Mask:
        return excluded(optimizer.all_exclusions, belief, situation, force)

    suspect, at_seeds = passed_over(Force.SUSPECT), situation.seeds_at(points)
    is_seed, is_open = at_seeds.any(axis=1), belief.allowed & ~suspect & ~passed_over(Force.UNAFFORDABLE)
    in_step = is_open & ~passed_over(Force.OUT_OF_STEP)
    due = at_seeds & (verdicts.seeds.unread & ~situation.seeds_at(situation.pending).any(axis=0))[None]
    worth = unfit = jnp.full(len(points), -jnp.inf, points.dtype)
    if optimizer.safeguards is not None and optimizer.safeguards.doubt_surprises:
        worth = jax.lax.cond(
            verdicts.unchecked.any(), lambda: _worth_as_check(belief, situation, is_seed), lambda: unfit
        )
    groups = jnp.stack(
        [
            is_open & due.any(axis=1),
            in_step & (worth > -jnp.inf),
            in_step & ~passed_over(Force.REDUNDANT),
            in_step,
            is_open & is_seed,
            belief.allowed & is_seed & ~is_open.any() & ~passed_over(Force.UNAFFORDABLE),
        ]
    )
    first = groups.any(axis=1).argmax()
    scores = jnp.where(first == 0, -due.argmax(axis=1), worth)
    # With exact readings and nothing new to try, the rule's scores are rounding error. Stay at the best.
    is_exhausted = (first == 3) & (readings_are_exact(belief) | ~belief.valid).all()
    scores = jnp.where(is_exhausted, merit(belief), scores)
    belief = replace(belief, allowed=groups[first], valid=belief.valid & ~suspect | groups[first])
    return belief, (first < 2) | is_exhausted, scores


def _worth_as_check(belief: Belief, situation: Situation, is_seed: Mask) -> Values:
    """Settings that were read before, by the width of their margin. After a change, a seed is safest."""
    margins = [
        (each.mean - each.beta * each.std) / jnp.sqrt(each.prior_variance) for each in belief.constraints
    ]
    worth = jnp.maximum(jnp.stack(margins).min(axis=0), 1e-6) if margins else 1 / (1 + belief.uncertainty)
    places = jnp.concatenate([belief.points, situation.pending])
    was_read = situation.at(places, situation.kept_limits, in_context=False)
    # A setting that has only just been read could not show what its last reading failed to.
    history = situation.history
    too_fresh = situation.verdicts.unchecked | (
        history.used & (jnp.arange(history.capacity) >= history.count - 3)
    )
    is_fresh = situation.at(belief.points, too_fresh, near=True, in_context=False)
    worth *= jnp.where(is_seed, 2, 1) * jnp.where(is_fresh, 1e-6, 1)
    # One check under way is enough.
    return jnp.where(was_read[: len(worth)] & ~was_read[len(worth) :].any(), worth, -jnp.inf)


def recommendable(optimizer: "Optimizer", state: State, situation: Situation) -> Mask:
    """The safe points that rest on readings: those that are proven safe, and the others that were tried."""
    belief = state.belief
    assert state.proven is not None
    eligible = belief.safe & (state.proven | situation.at(belief.points, situation.completed))
    trusted = eligible & ~excluded(optimizer.all_exclusions, belief, situation, Force.SUSPECT)
    return jnp.where(trusted.any(), trusted, eligible & state.seeded)
