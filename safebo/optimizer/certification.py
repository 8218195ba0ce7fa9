"""From surrogates to bounds and the safe set."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from safebo._blocks import Indices, Mask, fold
from safebo._pytrees import replace, select
from safebo.belief import Belief
from safebo.confidence import Evidence, Interval, Width, intersect
from safebo.domains import Finite, Points
from safebo.history import CLEAR_BREACH
from safebo.optimizer import bars
from safebo.optimizer.exclusions import Force, excluded
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import State

if TYPE_CHECKING:
    from safebo.optimizer.core import Optimizer

# Stands in for a β that is not a positive number: it certifies nothing, and keeps every bound finite.
_VOID_BETA = 1e12
# The reach grows from this share of its full length, until the margins vary by this share of the widest.
_LEAST_REACH, _FULL_VARIATION = 0.6, 0.35
# A machine that has changed may be steeper than the one that the prior was learned on.
_AFTER_CHANGE = 0.55


def predicted(state: State, points: Points, valid: Mask) -> Belief:
    """The surrogates' predictions at some points, with nothing bounded or certified yet."""
    belief, nowhere = state.belief, jnp.zeros(len(points), bool)
    posteriors, mixtures = zip(*(each.predict(points) for each in state.surrogates), strict=True)
    unbounded = jnp.full((len(belief.model.priors), len(points)), jnp.inf, points.dtype)
    return replace(
        belief,
        points=points,
        posteriors=posteriors,
        mixtures=mixtures if any(each is not None for each in mixtures) else (),
        bounds=Interval(-unbounded, unbounded),
        safe=nowhere,
        allowed=nowhere,
        valid=valid,
        in_reach=None,
    )


def view(optimizer: "Optimizer", state: State, points: Points, valid: Mask) -> State:
    """The state on other points, with bounds and the safe set from the present posterior alone."""
    state = replace(state, belief=predicted(state, points, valid))
    if state.verdicts is None:
        barred = state.breaches.among(
            points, lambda ours, theirs: bars.roughly_at(ours, theirs, state.extent)
        )
        state = replace(state, seeded=bars.seeds_among(points, state.seeds, state.extent), barred=barred)
    return restart(optimizer, state)


def _present(belief: Belief, width: Width) -> Belief:
    """The belief with the present β, and with bounds that owe nothing to earlier rounds."""
    outputs, dtype = belief.outputs, belief.points.dtype
    evidence = Evidence(
        belief.round,
        jnp.stack([output.posterior.count for output in outputs]).astype(dtype),
        jnp.stack([output.posterior.log_det for output in outputs]),
    )
    beta = width(evidence).astype(dtype)
    belief = replace(belief, beta=jnp.where(beta > 0, jnp.minimum(beta, _VOID_BETA), _VOID_BETA))
    return replace(belief, bounds=belief.present_bounds())


def restart(optimizer: "Optimizer", state: State) -> State:
    """Bounds and the safe set from the present posterior alone."""
    state, belief = _for_certificate(optimizer, state, _present(state.belief, optimizer.width))
    return _certified(
        optimizer, state, belief, optimizer.certificate.init(belief, _anchors(optimizer, state))
    )


def tighten(optimizer: "Optimizer", state: State) -> tuple[State, Bool[Array, ""]]:
    """Intersect the bounds with the present posterior's, and certify. Also say whether the bounds crossed.

    Crossed bounds restart from the present posterior. With safeguards, so do bounds after any alarm.
    """
    present, verdicts = _present(state.belief, optimizer.width), state.verdicts
    previous = state.belief.bounds
    if verdicts is not None:
        previous = select(verdicts.restart, present.bounds, previous)
    bounds, crossed = intersect(previous, present.bounds)
    # Starting again may shrink a set that grows step by step, but must not let it jump.
    anchors, memory = _anchors(optimizer, state) & state.belief.safe, state.certificate_memory
    state, belief = _for_certificate(optimizer, state, replace(present, bounds=bounds))
    if memory is not None:
        afresh = crossed if verdicts is None else crossed | verdicts.restart
        memory = jax.lax.cond(afresh, lambda: optimizer.certificate.init(belief, anchors), lambda: memory)
    return _certified(optimizer, state, belief, memory), crossed


def _anchors(optimizer: "Optimizer", state: State) -> Mask:
    """Where a set that grows step by step may start. On a box, that is from past queries."""
    if isinstance(optimizer.domain, Finite):
        return state.belief.valid
    was_read = bars.roughly_at(state.belief.points, state.history.points, state.extent)
    return (was_read & state.history.used[None]).any(axis=1)


def _refuted(belief: Belief, *, only_if_read: bool) -> Mask:
    """Where readings together break a limit as clearly as one barring reading would."""
    found = jnp.zeros_like(belief.valid)
    for each in belief.constraints:
        is_clear = (
            (each.mean < 0) & (each.mean**2 > CLEAR_BREACH**2 * each.variance) & (each.posterior.count > 0)
        )
        found |= is_clear & (
            each.variance < (each.noise_variance if only_if_read else each.prior_variance / 2)
        )
    return found


def _is_barred_by(situation: Situation, points: Points, breaches: Points) -> Bool[Array, "points breaches"]:
    same = functools.partial(situation.axes.same, in_context=False)
    recovered = situation.verdicts.seeds.recovered[:, None]
    is_forgiven = (same(situation.seeds, breaches, near=True) & recovered).any(axis=0)
    return jnp.where(is_forgiven[None], same(points, breaches), same(points, breaches, near=True))


def _for_certificate(optimizer: "Optimizer", state: State, belief: Belief) -> tuple[State, Belief]:
    """The state with its bars, and the belief as a certificate gets it: `safe` holds the seeds alone."""
    history, refuted = state.history, _refuted(belief, only_if_read=state.verdicts is None)
    if state.verdicts is not None:
        situation, points = Situation.of(state), belief.points
        axes, verdicts, seeds = situation.axes, situation.verdicts, situation.verdicts.seeds
        barred = state.breaches.among(points, functools.partial(_is_barred_by, situation))
        barred = (barred & ~situation.among_seeds(points, seeds.spared)) | ~axes.contains(points)
        state = replace(state, seeded=situation.seeds_at(points).any(axis=1), barred=barred)
        refuted |= situation.among_seeds(points, seeds.suspicious & seeds.unread)
        counted = verdicts.trusted if optimizer.certificate.uses_gp else verdicts.current[:, None]
        history = replace(history, readings=jnp.where(counted, history.readings, jnp.nan))
        belief = replace(
            belief, in_reach=_in_reach(optimizer, belief, situation), _surrogates=state.surrogates
        )
    vouched = state.seeded & ~refuted & ~state.barred & belief.valid
    return state, replace(belief, safe=vouched, history=history)


def _certified(optimizer: "Optimizer", state: State, belief: Belief, memory: Any) -> State:
    certificate, vouched, proven = optimizer.certificate, belief.safe, None
    assert belief.history is not None
    memory, certified = certificate.certify(memory, belief, belief.history)
    if state.verdicts is not None:
        situation = Situation.of(state)
        if certificate.uses_gp and optimizer.safeguards is not None and optimizer.safeguards.doubt_surprises:
            holds, refuted = jax.lax.cond(
                situation.verdicts.unchecked.any(),
                lambda: _with_doubted_readings(optimizer, state, belief),
                lambda: (belief.valid, jnp.zeros_like(belief.valid)),
            )
            is_unread = situation.among_seeds(belief.points, situation.verdicts.seeds.unread)
            certified, vouched = certified & holds, vouched & ~(refuted & is_unread)
        proven = certificate.proven(belief, certified)
        unsafe = excluded(optimizer.exclusions, belief, situation, Force.UNSAFE)
        state = replace(state, barred=state.barred | unsafe)
    safe = (certified | vouched) & ~state.barred & belief.valid
    belief = replace(belief, safe=safe, allowed=safe if certificate.gated else belief.valid)
    return replace(
        state, belief=replace(belief, history=None, _surrogates=()), proven=proven, certificate_memory=memory
    )


def _with_doubted_readings(optimizer: "Optimizer", state: State, belief: Belief) -> tuple[Mask, Mask]:
    """What would be certified, and which seeds refuted, if the readings that await a check were true."""
    history, verdicts = state.history, state.verdicts
    assert verdicts is not None
    assert belief.history is not None

    limited = sorted({side.output for side in belief.model.sides})

    def suppose(posteriors: list[Any], rows: Indices, _: Array) -> list[Any]:
        readings = jnp.where(verdicts.in_doubt[rows[0]], history.readings[rows[0]], jnp.nan)
        pairs = zip(limited, posteriors, strict=True)
        return [each.observe_at(history.points[rows[0]], readings[number][None]) for number, each in pairs]

    changed = fold(verdicts.unchecked, 1, suppose, [belief.posteriors[number] for number in limited])
    posteriors = tuple(
        (dict(enumerate(belief.posteriors)) | dict(zip(limited, changed, strict=True))).values()
    )
    # Every GP of a learned output is taken to shift as its representative does.
    mixtures = tuple(
        None if mixture is None else replace(mixture, means=mixture.means + new.mean - old.mean)
        for mixture, new, old in zip(belief.mixtures, posteriors, belief.posteriors, strict=False)
    )
    supposed = replace(belief, posteriors=posteriors, mixtures=mixtures, _surrogates=posteriors)
    supposed = replace(supposed, bounds=supposed.present_bounds())
    memory = optimizer.certificate.init(supposed, _anchors(optimizer, state))
    return optimizer.certificate.certify(memory, supposed, belief.history)[1], _refuted(
        supposed, only_if_read=False
    )


def _in_reach(optimizer: "Optimizer", belief: Belief, situation: Situation) -> Mask | None:
    """The points near a reading that kept every limit. Further out, a flat output may have turned steep."""
    learned = sorted({side.output for side in belief.model.sides if belief.is_learned(side.output)})
    if not learned or optimizer.safeguards is None:
        return None
    axes, history = situation.axes, situation.history
    # Readings that have hardly varied say nothing of the lengthscale, so the reach starts short.
    margins, trusted = (
        situation.margins[:, np.array(learned)],
        situation.verdicts.trusted[:, np.array(learned)],
    )
    variation = jnp.std(margins, axis=0, where=trusted) / jnp.max(margins, axis=0, where=trusted, initial=0)
    growth = jnp.clip(jnp.nan_to_num(variation).min() / _FULL_VARIATION, 0, 1)
    caution = jnp.where(situation.verdicts.since_change > 0, _AFTER_CHANGE, 1).astype(growth.dtype)
    reach = (
        optimizer.safeguards.reach
        * caution
        * (_LEAST_REACH + (1 - _LEAST_REACH) * growth)
        * len(axes.span) ** 0.5
        * axes.span
    )

    def distances(points: Points) -> Array:
        # On a coarse axis, the next level is within reach.
        return axes.distances(points, history.points, jnp.maximum(reach[None], axes.steps_at(points)))

    radii = jnp.ones(history.capacity, belief.points.dtype)
    if isinstance(optimizer.domain, Finite) and not axes.contexts:
        # In a sparse table, each reading reaches as far as the nearest untried setting.
        table = jnp.asarray(optimizer.domain.points)
        is_untried = ~situation.at(table, history.used)
        radii = jnp.maximum(
            radii, jnp.min(distances(table), axis=0, where=is_untried[:, None], initial=jnp.inf)
        )
    is_near = (distances(belief.points) <= radii[None] * (1 + 1e-6)) & situation.kept_limits[None]
    return belief.where_all(
        (is_near & situation.verdicts.trusted[None, :, each]).any(axis=1) for each in learned
    )
