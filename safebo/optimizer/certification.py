"""From posteriors to bounds and the safe set."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.confidence import Evidence, Interval, Width, gaussian_interval, intersect, usable_beta
from safebo.constants import CLEAR_BREACH
from safebo.domains import Domain, Finite, Points
from safebo.optimizer import bars
from safebo.optimizer.state import State
from safebo.safety import Certificate


class Assumptions(Protocol):
    """The part of an `Optimizer` that says what is safe."""

    domain: Domain
    width: Width
    certificate: Certificate


def view(optimizer: Assumptions, state: State, points: Points, valid: Mask) -> State:
    """The state on other points, with bounds and the safe set from the present posterior alone."""
    belief, nowhere = state.belief, jnp.zeros(len(points), bool)
    posteriors: tuple[Any, ...] = belief.posteriors
    unbounded = jnp.full((len(belief.model.priors), len(points)), jnp.inf, points.dtype)
    belief = replace(
        belief,
        points=points,
        posteriors=tuple(each.moved(points) for each in posteriors),
        bounds=Interval(-unbounded, unbounded),
        safe=nowhere,
        allowed=nowhere,
        valid=valid,
    )
    barred = state.breaches.among(points, lambda ours, theirs: bars.roughly_at(ours, theirs, state.extent))
    seeded = bars.seeds_among(points, state.seeds, state.extent)
    return restart(optimizer, replace(state, belief=belief, seeded=seeded, barred=barred))


def _present(belief: Belief, width: Width) -> Belief:
    """The belief with the present β, and with bounds that owe nothing to earlier rounds."""
    outputs, dtype = belief.outputs, belief.points.dtype
    evidence = Evidence(
        belief.round,
        jnp.stack([output.posterior.count for output in outputs]).astype(dtype),
        jnp.stack([output.posterior.log_det for output in outputs]),
    )
    beta = usable_beta(width, evidence)
    intervals = [gaussian_interval(each.mean, each.std, beta[each.number]) for each in outputs]
    return replace(belief, beta=beta, bounds=jax.tree.map(lambda *rows: jnp.stack(rows), *intervals))


def restart(optimizer: Assumptions, state: State) -> State:
    """Bounds and the safe set from the present posterior alone."""
    belief = _for_certificate(state, _present(state.belief, optimizer.width))
    memory = optimizer.certificate.init(belief, _anchors(optimizer, state))
    return _certified(optimizer.certificate, state, belief, memory)


def tighten(optimizer: Assumptions, state: State) -> tuple[State, Bool[Array, ""]]:
    """Intersect the bounds with the present posterior's, and certify. Also say whether the bounds crossed.

    Crossed bounds restart from the present posterior.
    """
    present = _present(state.belief, optimizer.width)
    bounds, crossed = intersect(state.belief.bounds, present.bounds)
    # Starting again may shrink a set that grows step by step, but must not let it jump.
    anchors, memory = _anchors(optimizer, state) & state.belief.safe, state.certificate_memory
    belief = _for_certificate(state, replace(present, bounds=bounds))
    if memory is not None:
        memory = jax.lax.cond(crossed, lambda: optimizer.certificate.init(belief, anchors), lambda: memory)
    return _certified(optimizer.certificate, state, belief, memory), crossed


def _anchors(optimizer: Assumptions, state: State) -> Mask:
    """Where a set that grows step by step may start. On a box, that is from past queries."""
    if isinstance(optimizer.domain, Finite):
        return state.belief.valid
    was_read = bars.roughly_at(state.belief.points, state.history.points, state.extent)
    return (was_read & state.history.used[None]).any(axis=1)


def _for_certificate(state: State, belief: Belief) -> Belief:
    """The belief as a certificate gets it: `safe` holds the seeds alone."""
    vouched = state.seeded & ~state.barred & belief.valid
    for each in belief.constraints:
        # Readings at a seed may together break a limit as clearly as one barring reading would.
        is_clear = (each.mean < 0) & (each.mean**2 > CLEAR_BREACH**2 * each.variance)
        vouched &= ~(is_clear & (each.posterior.count > 0) & (each.variance < each.noise_variance))
    return replace(belief, safe=vouched, history=state.history)


def _certified(certificate: Certificate, state: State, belief: Belief, memory: Any) -> State:
    memory, certified = certificate.certify(memory, belief, state.history)
    safe = (certified | belief.safe) & ~state.barred & belief.valid
    belief = replace(belief, safe=safe, allowed=safe if certificate.gated else belief.valid, history=None)
    return replace(state, belief=belief, certificate_memory=memory)
