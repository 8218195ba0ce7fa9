"""The points that an optimizer with safeguards considers: for its next suggestion, and for its best."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.domains import Finite, Point, Points
from safebo.optimizer import certification
from safebo.optimizer.exclusions import Force, excluded
from safebo.optimizer.search.base import KNOWN, Scout
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import State

if TYPE_CHECKING:
    from safebo.optimizer.core import Optimizer

_KNOWN_FOR_BEST, _ROUNDS_FOR_BEST = 192, 8
# A prior that was learned before a change may fit less well, so the search aims for this share of the risk.
_RISK_AFTER_CHANGE = 0.05
# Among many dimensions nearly every step takes an untried direction, in which an output may be steeper.
_RISK_AMONG_MANY = 0.1
# Matérn 5/2's correlation at one lengthscale, by which any kernel's lengthscale is measured.
_CORRELATION = 0.524


def for_suggestion(
    optimizer: "Optimizer", state: State, situation: Situation, key: PRNGKeyArray
) -> tuple[Points, Mask]:
    """The points that the rule scores, and a mask that hides duplicates."""
    if isinstance(optimizer.domain, Finite):
        return _listed(optimizer.domain, situation)
    scout = _scout(optimizer, state, situation, KNOWN, Force.SUSPECT, Force.UNAFFORDABLE)
    proposed = jnp.asarray(optimizer.search.propose(scout, key), scout.known.dtype)
    return _with_known(scout, situation, situation.axes.settable(proposed))


def for_recommendation(optimizer: "Optimizer", state: State, situation: Situation) -> tuple[Points, Mask]:
    """The points among which the best is sought. They depend on the state alone."""
    if isinstance(optimizer.domain, Finite):
        return _listed(optimizer.domain, situation)
    scout = _scout(optimizer, state, situation, _KNOWN_FOR_BEST, Force.SUSPECT)
    return _with_known(
        scout, situation, scout.climb(jax.random.key(0, impl="threefry2x32"), _ROUNDS_FOR_BEST)
    )


def _listed(domain: Finite, situation: Situation) -> tuple[Points, Mask]:
    points = situation.axes.in_context(jnp.asarray(domain.points), situation.context)
    return points, jnp.ones(len(points), bool)


def _with_known(scout: Scout, situation: Situation, others: Points) -> tuple[Points, Mask]:
    points = jnp.concatenate([scout.known, situation.axes.in_context(others, situation.context)])
    is_finite = jnp.isfinite(points).all(axis=1)
    points = jnp.where(is_finite[:, None], points, points[:1])
    return points, situation.axes.first_of_each(points)


def _scout(optimizer: "Optimizer", state: State, situation: Situation, size: int, *forces: Force) -> Scout:
    axes, known = situation.axes, _known(situation, size)
    caution = jnp.where(situation.verdicts.since_change > 0, _RISK_AFTER_CHANGE, 1).astype(known.dtype)
    if axes.are_many and not situation.is_for_best:
        caution = jnp.minimum(caution, _RISK_AMONG_MANY)
    cautious = replace(state, belief=replace(state.belief, risk=state.belief.risk * caution))
    # The gate will weigh the readings in doubt. The search saves that work.
    undoubting = replace(optimizer, safeguards=replace(optimizer.safeguards, doubt_surprises=False))

    def look(points: Points) -> Belief:
        points = axes.in_context(points, situation.context)
        seen = certification.view(undoubting, cautious, points, jnp.ones(len(points), bool))
        allowed = seen.belief.allowed & ~excluded(optimizer.all_exclusions, seen.belief, situation, *forces)
        if situation.is_for_best:
            # A known region admits more than `best` may return, and a climb would end out there.
            is_known = situation.seeds_at(points).any(axis=1) | situation.at(points, situation.completed)
            assert seen.proven is not None
            allowed &= seen.proven | is_known
        return replace(seen.belief, allowed=allowed)

    windows = [window for each in optimizer.all_exclusions if (window := each.window(situation)) is not None]
    window = None
    if windows:
        lows, highs = map(jnp.stack, zip(*windows, strict=True))
        window = lows.max(axis=0), highs.min(axis=0)
    last = situation.recent[jnp.argmax(~jnp.isnan(situation.recent[:, 0]))]
    last = jnp.where(jnp.isnan(last), last, axes.in_context(last[None], situation.context)[0])
    outputs = sorted({side.output for side in situation.model.sides}) or range(len(situation.model.priors))
    lengths = jnp.stack([_lengthscales(state, output, known[0]) for output in outputs]).min(axis=0)
    lengths = jnp.where(axes.is_movable, lengths, 0)
    return Scout(axes, known, axes.first_of_each(known), look, lengths, window, last, state.belief.round)


def _known(situation: Situation, size: int) -> Points:
    """Seeds, the newest trials and those that read best, by turns; or the centre, if there are none."""
    axes, history, seeds = situation.axes, situation.history, situation.seeds
    rows, objective = jnp.arange(history.capacity), situation.model.objective
    merits = jnp.zeros(history.capacity) if objective is None else history.readings[:, objective]
    merits = jnp.where(situation.kept_limits & ~situation.verdicts.in_doubt.any(axis=1), merits, jnp.nan)
    merits = jnp.nan_to_num(merits, nan=-jnp.inf)
    is_better = (merits[None] > merits[:, None]) | (
        (merits[None] == merits[:, None]) & (rows[None] < rows[:, None])
    )
    turns = jnp.minimum(history.count - 1 - rows, is_better.sum(axis=1))
    placed, record = axes.in_context(seeds, situation.context), situation.verdicts.seeds
    applies = jnp.diagonal(situation.seeds_at(placed))
    # Unread seeds must all come to be suggested, however many there are.
    is_due = record.unread & ~record.breached & (record.failures == 0)
    seed_turns = jnp.where(
        is_due & ~axes.same(placed, situation.pending).any(axis=1), -1, jnp.arange(len(seeds))
    )
    turns = jnp.concatenate(
        [jnp.where(applies, seed_turns, jnp.inf), jnp.where(situation.completed, turns, jnp.inf)]
    )
    points = jnp.concatenate([placed, axes.in_context(axes.settable(history.points), situation.context)])
    order = jnp.argsort(turns, stable=True)[np.minimum(np.arange(size), len(turns) - 1)]
    centre = axes.in_context(axes.settable((axes.low + axes.high)[None] / 2), situation.context)
    filler = jnp.where(jnp.isfinite(turns.min()), points[order[:1]], centre)
    return jnp.where(jnp.isfinite(turns[order])[:, None], points[order], filler)


def _lengthscales(state: State, output: int, origin: Point) -> Point:
    """Along each axis, the distance at which an output's kernel has lost about half of its correlation."""
    assert state.axes is not None
    spans, dims = state.axes.span, len(origin)
    shares = np.geomspace(1e-4, 1, 40).astype(origin.dtype)
    points = (origin[None, None] + shares[None, :, None] * jnp.diag(spans)[:, None]).reshape(-1, dims)
    kernel = state.surrogates[output].predict(origin[None])[0].kernel
    scales = jnp.sqrt(kernel.diagonal(origin[None]) * kernel.diagonal(points))
    lost = jnp.nan_to_num(1 - kernel(origin[None], points)[0] / scales).reshape(dims, -1)
    # The first distance at which enough is lost, interpolated from the one before.
    after = (
        jnp.where(lost >= 1 - _CORRELATION, jnp.arange(len(shares))[None], len(shares) - 1)
        .min(axis=1)
        .clip(1)
    )
    first, second = (jnp.take_along_axis(lost, index[:, None], axis=1)[:, 0] for index in (after - 1, after))
    between = jnp.where(second > first, ((1 - _CORRELATION - first) / (second - first)).clip(0, 1), 1)
    return spans * jnp.asarray(shares)[after - 1] * (shares[1] / shares[0]) ** between
