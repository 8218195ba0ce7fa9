"""From readings to posteriors, bounds and the safe set."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Mask, fold
from safebo._pytrees import replace, select
from safebo.belief import Belief
from safebo.confidence import Evidence, Interval, Width, gaussian_interval, intersect
from safebo.domains import same_point
from safebo.gp.exact import ExactPosterior
from safebo.gp.posterior import Posterior
from safebo.history import clearly_unsafe
from safebo.optimizer.state import State, Status
from safebo.safety import Certificate

Point = Float[Array, " dims"]


def index_of(belief: Belief, point: Point) -> Int[Array, ""]:
    """The first of the belief's points that equals this one, or -1."""
    matches = same_point(belief.points, point[None])[:, 0] & belief.valid
    return jnp.where(matches.any(), matches.argmax(), -1).astype(jnp.int32)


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
    here = same_point(belief.points, point[None])[:, 0]
    barred = here & clearly_unsafe(model, point[None], readings[None])[0]
    readings = jnp.where(status == Status.OK.value, readings, jnp.nan)

    def observe(posterior: Posterior, group: tuple[int, ...]) -> Posterior:
        own = jnp.stack([readings[output] for output in group])
        if index is not None:
            return posterior.observe(index, own)
        assert isinstance(posterior, ExactPosterior)
        return posterior.observe_at(point, own)

    posteriors = tuple(map(observe, belief.posteriors, model.groups))
    belief, history = replace(belief, posteriors=posteriors), history.append(point, readings)
    return replace(state, belief=belief, history=history, barred=state.barred | barred), status


def _present_bounds(belief: Belief, width: Width) -> tuple[Float[Array, " outputs"], Interval]:
    outputs, dtype = belief.outputs, belief.points.dtype
    evidence = Evidence(
        belief.round,
        jnp.stack([output.posterior.count for output in outputs]).astype(dtype),
        jnp.stack([output.posterior.log_det for output in outputs]),
    )
    beta = width(evidence).astype(dtype)
    mean, std = jnp.stack([output.mean for output in outputs]), jnp.stack([output.std for output in outputs])
    return beta, gaussian_interval(mean, std, beta[:, None])


def _certified(state: State, belief: Belief, certificate: Certificate, memory: object) -> State:
    memory, certified = certificate.certify(memory, belief, state.history)
    safe = (certified | state.seeded) & ~state.barred & belief.valid
    belief = replace(belief, safe=safe, allowed=safe if certificate.gated else belief.valid)
    return replace(state, belief=belief, certificate_memory=memory)


def _with_bounds(state: State, beta: Array, bounds: Interval) -> Belief:
    return replace(
        state.belief, beta=beta, bounds=bounds, safe=state.seeded & ~state.barred & state.belief.valid
    )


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
    history, belief = state.history, state.belief

    def bar(barred: Mask, rows: Array, is_unsafe: Array) -> Mask:
        return barred | (same_point(points, history.points[rows]) & is_unsafe[None]).any(axis=1)

    size, nowhere = (len(belief.model.priors), len(points)), jnp.zeros(len(points), bool)
    posteriors = tuple(each.moved(points) for each in belief.posteriors)  # type: ignore[attr-defined]
    bounds = Interval(jnp.full(size, -jnp.inf, points.dtype), jnp.full(size, jnp.inf, points.dtype))
    return replace(
        state,
        belief=Belief(
            belief.model, points, posteriors, bounds, belief.beta, nowhere, nowhere, valid, belief.round
        ),
        seeded=same_point(points, state.seeds).any(axis=1),
        barred=fold(clearly_unsafe(belief.model, history.points, history.readings), 4, bar, nowhere),
    )
