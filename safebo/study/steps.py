"""The few jitted functions through which a study drives the core. Each costs a command time to trace."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Mask
from safebo._pytrees import full_precision, replace, select
from safebo.confidence import Interval
from safebo.optimizer import Optimizer, State, learning
from safebo.problem.priors import LipschitzFromReadings
from safebo.rules import VTL
from safebo.safety import LipschitzBounds
from safebo.study.programs import kept

Points = Float[Array, "points dims"]
Flag = Bool[Array, ""]
Summary = tuple[Float[Array, "4 outputs points"], Mask]


@kept
@jax.jit
def start(optimizer: Optimizer, seeds: Points) -> State:
    return optimizer.init(seeds)


@kept
@functools.partial(jax.jit, donate_argnames="state")
@full_precision
def observe(
    state: State,
    point: Float[Array, " dims"],
    index: Int[Array, ""] | None,
    readings: Float[Array, " outputs"],
) -> tuple[State, Float[Array, " outputs"]]:
    """Condition on a reading; also how many standard deviations each output lay from its prediction."""
    state, _ = learning.condition(state, point, index, readings)
    posteriors: Any = state.belief.posteriors
    latest = jnp.stack([each.innovations[0, each.count - 1] for each in posteriors])
    return state, jnp.where(jnp.isnan(readings), 0, latest)


@kept
@functools.partial(jax.jit, donate_argnames="state")
@full_precision
def settle(optimizer: Optimizer, state: State, rounds: Int[Array, ""], afresh: Flag) -> State:
    """End a round: tighten the bounds and certify, from the present posterior alone if `afresh`."""
    belief, certificate = state.belief, optimizer.certificate
    unbounded, nowhere = jnp.full_like(belief.bounds.lower, jnp.inf), jnp.zeros_like(belief.safe)
    bounds = select(afresh, Interval(-unbounded, unbounded), belief.bounds)
    state = replace(state, belief=replace(belief, bounds=bounds, round=rounds))
    state, crossed = learning.tighten(state, optimizer.width, certificate, nowhere)
    if state.certificate_memory is None:
        return state

    def restart(state: State) -> State:
        anchors = nowhere
        if isinstance(certificate, LipschitzBounds):
            from_readings = LipschitzFromReadings(certificate.lipschitz)
            _, anchors = from_readings.certify(None, state.belief, state.history)
        return learning.restart(state, optimizer.width, certificate, anchors)

    return jax.lax.cond(afresh | crossed, restart, lambda state: state, state)


def _moved(optimizer: Optimizer, state: State, seeds: Points, points: Points, valid: Mask | None) -> State:
    if isinstance(optimizer.certificate, LipschitzBounds):
        optimizer = replace(optimizer, certificate=LipschitzFromReadings(optimizer.certificate.lipschitz))
    return optimizer.move(replace(state, seeds=seeds), points, valid)


def _summary(state: State) -> Summary:
    outputs = state.belief.outputs
    fields = [[getattr(each, name) for each in outputs] for name in ("mean", "std", "lower", "upper")]
    return jnp.array(fields), state.belief.safe


@kept
@jax.jit
def view(optimizer: Optimizer, state: State, seeds: Points, points: Points) -> Summary:
    """Mean, deviation and bounds at any points, and which are safe."""
    return _summary(_moved(optimizer, state, seeds, points, None))


@kept
@jax.jit
@full_precision
def covariances(state: State, points: Points) -> Float[Array, "outputs points points"]:
    posteriors: Any = state.belief.posteriors
    return jnp.stack([each.moved(points).columns(jnp.arange(len(points))) for each in posteriors])


def _choose(
    optimizer: Optimizer, state: State, draw: Int[Array, " 2"], allowed: Mask, pending: Points | None
) -> tuple[Any, Int[Array, " 2"]]:
    # The generator is named, so that the caller's choice of one changes no suggestion.
    key = jax.random.fold_in(jax.random.key(draw[0], impl="threefry2x32"), draw[1])
    state, proposal = optimizer.choose(state, key, allowed=allowed, pending=pending)
    return state.rule_memory, jnp.stack([proposal.index, proposal.status])


@kept
@jax.jit
def choose(
    optimizer: Optimizer, state: State, draw: Int[Array, " 2"], allowed: Mask, pending: Points | None
) -> tuple[Any, Int[Array, " 2"]]:
    """The rule's next memory, and the index and status of its choice among the state's own points.

    Only VTL keeps its memory, which saves work and changes no choice. Any other would make a suggestion
    depend on asks that a resumed study does not repeat.
    """
    if type(optimizer.rule) is VTL and pending is None:
        return _choose(optimizer, state, draw, allowed, pending)
    fresh = replace(state, rule_memory=optimizer.rule.init(state.belief))
    return state.rule_memory, _choose(optimizer, fresh, draw, allowed, pending)[1]


@kept
@jax.jit
def choose_among(
    optimizer: Optimizer,
    state: State,
    seeds: Points,
    points: Points,
    valid: Mask,
    draw: Int[Array, " 2"],
    allowed: Mask,
    pending: Points | None,
) -> Int[Array, " 2"]:
    return _choose(optimizer, _moved(optimizer, state, seeds, points, valid), draw, allowed, pending)[1]
