"""From readings to posteriors, bounds and the safe set."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Mask
from safebo._pytrees import replace, select
from safebo.belief import Belief
from safebo.confidence import Evidence, Interval, Width, gaussian_interval, intersect
from safebo.domains import Point, same_point
from safebo.gp.exact import ExactPosterior
from safebo.gp.posterior import Posterior
from safebo.history import clearly_unsafe
from safebo.optimizer import overrides
from safebo.optimizer.state import State, Status
from safebo.safety import Certificate

# Stands in for a β that is not a positive number: it certifies nothing, and keeps every bound finite.
_VOID_BETA = 1e12


def condition(
    state: State, point: Point, index: Int[Array, ""] | None, readings: Float[Array, " outputs"]
) -> tuple[State, Int[Array, ""]]:
    """Take one reading into the posteriors and the history: all of it, or with a status none of it.

    `index` is the point's row in the belief. With None, exact posteriors take the reading anywhere.
    """
    belief, model, history = state.belief, state.belief.model, state.history
    missing = jnp.isnan(readings)
    torn = [
        missing[jnp.array(group)].any() & ~missing[jnp.array(group)].all()
        for group in model.groups
        if len(group) > 1
    ]
    status = jnp.select(
        [
            missing.all(),
            jnp.any(jnp.stack([jnp.isinf(readings).any(), *torn])),
            ~jnp.isfinite(point).all() if index is None else index < 0,
            history.count >= history.capacity,
        ],
        [Status.OK.value, Status.BAD_READING.value, Status.OFF_DOMAIN.value, Status.FULL.value],
        Status.OK.value,
    ).astype(jnp.int32)
    # Even a reading that the model cannot take is evidence that a setting is unsafe.
    is_breach = clearly_unsafe(model, point[None], readings[None])[0]
    if index is None:
        here = overrides.roughly_at(belief.points, point[None], state.extent)[:, 0]
    else:
        here = same_point(belief.points, belief.points[index][None])[:, 0] & (index >= 0)
    breaches = state.breaches.noted(point, is_breach)
    fault = jnp.where(breaches.overflowed, Status.FULL.value, state.fault)
    state = replace(state, barred=state.barred | (here & is_breach), breaches=breaches, fault=fault)
    readings = jnp.where(status == Status.OK.value, readings, jnp.nan)

    def observe(posterior: Posterior, group: tuple[int, ...]) -> Posterior:
        own = jnp.stack([readings[output] for output in group])
        if index is not None:
            return posterior.observe(index, own)
        assert isinstance(posterior, ExactPosterior)
        return posterior.observe_at(point, own)

    posteriors = tuple(map(observe, belief.posteriors, model.groups))
    belief, history = replace(belief, posteriors=posteriors), history.append(point, readings)
    return replace(state, belief=belief, history=history), status


def _present_bounds(belief: Belief, width: Width) -> tuple[Float[Array, " outputs"], Interval]:
    outputs, dtype = belief.outputs, belief.points.dtype
    evidence = Evidence(
        belief.round,
        jnp.stack([output.posterior.count for output in outputs]).astype(dtype),
        jnp.stack([output.posterior.log_det for output in outputs]),
    )
    beta = width(evidence).astype(dtype)
    beta = jnp.where(beta > 0, jnp.minimum(beta, _VOID_BETA), _VOID_BETA)
    mean, std = jnp.stack([output.mean for output in outputs]), jnp.stack([output.std for output in outputs])
    return beta, gaussian_interval(mean, std, beta[:, None])


def _certified(state: State, belief: Belief, certificate: Certificate, memory: object) -> State:
    memory, certified = certificate.certify(memory, belief, state.history)
    safe = (certified | belief.safe) & ~state.barred & belief.valid
    belief = replace(belief, safe=safe, allowed=safe if certificate.gated else belief.valid)
    return replace(state, belief=belief, certificate_memory=memory)


def _with_bounds(state: State, beta: Array, bounds: Interval) -> Belief:
    vouched = state.seeded & ~overrides.refuted(state.belief)
    return replace(state.belief, beta=beta, bounds=bounds, safe=vouched & ~state.barred & state.belief.valid)


def restart(state: State, width: Width, certificate: Certificate, anchors: Mask) -> State:
    """Bounds and the safe set from the present posterior alone."""
    belief = _with_bounds(state, *_present_bounds(state.belief, width))
    return _certified(state, belief, certificate, certificate.init(belief, anchors))


def tighten(
    state: State, width: Width, certificate: Certificate, anchors: Mask
) -> tuple[State, Bool[Array, ""]]:
    """Intersect the bounds with the present posterior's, and certify; also whether they crossed."""
    beta, present = _present_bounds(state.belief, width)
    bounds, crossed = intersect(state.belief.bounds, present)
    belief = _with_bounds(state, beta, bounds)
    # Starting again may shrink a set that grows step by step, but must not let it jump.
    memory = select(crossed, certificate.init(belief, anchors & state.belief.safe), state.certificate_memory)
    return _certified(state, belief, certificate, memory), crossed


def relocate(state: State, points: Float[Array, "points dims"], valid: Mask) -> State:
    """The posteriors, seeds and bars on other points. Bounds and sets must be restarted afterwards."""
    belief = state.belief
    size, nowhere = (len(belief.model.priors), len(points)), jnp.zeros(len(points), bool)
    posteriors = tuple(each.moved(points) for each in belief.posteriors)  # type: ignore[attr-defined]
    bounds = Interval(jnp.full(size, -jnp.inf, points.dtype), jnp.full(size, jnp.inf, points.dtype))
    return replace(
        state,
        belief=Belief(
            belief.model, points, posteriors, bounds, belief.beta, nowhere, nowhere, valid, belief.round
        ),
        seeded=overrides.seeds_among(points, state.seeds, state.extent),
        barred=state.breaches.among(points, state.extent),
    )
