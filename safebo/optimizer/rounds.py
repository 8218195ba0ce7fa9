"""The steps of a round: a batch is put in order, each trial is observed, and the round is finished.

`Optimizer.tell` takes them in one program. `Runner` compiles each by itself, to serve batches of any size.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from safebo._pytrees import replace
from safebo.optimizer import certification, surprises
from safebo.optimizer.observations import observe
from safebo.optimizer.safeguards import SURPRISE, Outcome
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import Report, State, Status
from safebo.safety import LipschitzFromReadings

if TYPE_CHECKING:
    from safebo.optimizer.core import Optimizer


def order(state: State, outcomes: Outcome) -> Int[Array, " batch"]:
    """The order in which an optimizer with safeguards takes a batch."""
    is_real = jnp.isfinite(outcomes.point).all(axis=1)
    points = jnp.where(is_real[:, None], outcomes.point, state.history.points[:1])
    readings = jnp.where(is_real[:, None] & jnp.isfinite(outcomes.readings), outcomes.readings, jnp.nan)
    there = certification.predicted(state, points, is_real)
    return surprises.order_batch(Situation.of(state), outcomes._replace(readings=readings), there)


def begun(state: State) -> State:
    """Note that a new batch starts here."""
    if state.verdicts is None:
        return state
    return replace(state, verdicts=replace(state.verdicts, batch_start=state.history.count))


def observe_one(
    optimizer: "Optimizer", state: State, outcome: Outcome, index: Array | None
) -> tuple[State, Array]:
    state, status = observe(state, outcome, index, optimizer.safeguards)
    if state.verdicts is not None and isinstance(optimizer.certificate, LipschitzFromReadings):
        # That set grows only from its members, so an experiment that it did not propose must start it anew.
        restart = state.verdicts.restart | jnp.isnan(outcome.asked[0])
        state = replace(state, verdicts=replace(state.verdicts, restart=restart))
    return state, status


def observe_all(
    optimizer: "Optimizer", state: State, outcomes: Outcome, indices: Array | None
) -> tuple[State, Array]:
    """Observe one trial, or a batch of them along a first axis. The status is the worst of theirs."""
    state = begun(state)
    if outcomes.point.ndim == 1:
        return observe_one(optimizer, state, outcomes, indices)
    if optimizer.safeguards is not None and len(outcomes.point) > 1:
        rows = order(state, outcomes)
        outcomes = jax.tree.map(lambda each: each[rows], outcomes)
    state, statuses = jax.lax.scan(
        lambda state, row: observe_one(optimizer, state, *row), state, (outcomes, indices)
    )
    return state, statuses.max(initial=Status.OK.value)


def counted(state: State, outcomes: Outcome) -> State:
    """Count the round, unless it held nothing but trips."""
    return replace(state, belief=replace(state.belief, round=state.belief.round + ~outcomes.tripped.all()))


def mark_change(state: State) -> State:
    return surprises.after_change(begun(state), jnp.array(True))


def finish(optimizer: "Optimizer", state: State, status: Array) -> tuple[State, Report]:
    """Tighten the bounds and certify, where the belief is kept up to date, and report the round's alarms."""
    crossed, verdicts = jnp.array(False), state.verdicts
    if verdicts is None or optimizer.tracks_grid:
        state, crossed = certification.tighten(optimizer, state)
    else:
        # The belief of an earlier `move` is now out of date, and must certify nothing.
        nowhere = jnp.zeros_like(state.belief.safe)
        state = replace(state, belief=replace(state.belief, safe=nowhere, allowed=nowhere))
    if verdicts is None:
        return state, Report(status, crossed)
    is_new = jnp.arange(state.history.capacity) >= verdicts.batch_start
    noted = verdicts.crossed.at[state.history.count - 1].max(crossed)
    state = replace(state, verdicts=replace(verdicts, restart=jnp.array(False), crossed=noted))
    surprised = (is_new[:, None] & (jnp.abs(verdicts.deviations) > SURPRISE)).any()
    return state, Report(status, crossed, surprised, (is_new & verdicts.changed).any())
