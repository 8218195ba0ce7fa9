"""Taking readings into the history, the bars and the posteriors. Certifying comes afterwards."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from safebo._pytrees import replace
from safebo.constants import CLEAR_BREACH
from safebo.domains import Point, same_point
from safebo.gate import Status
from safebo.model import Model
from safebo.optimizer import bars
from safebo.optimizer.state import State


def observe_all(
    state: State,
    points: Float[Array, "*batch dims"],
    readings: Float[Array, "*batch outputs"],
    indices: Int[Array, "*batch"] | None,
) -> tuple[State, Int[Array, ""]]:
    """Observe one reading, or a batch of them along a first axis. The status is the worst of theirs."""
    if points.ndim == 1:
        return _observe(state, points, readings, indices)
    state, statuses = jax.lax.scan(
        lambda state, row: _observe(state, *row), state, (points, readings, indices)
    )
    return state, statuses.max(initial=Status.OK.value)


def _observe(
    state: State, point: Point, readings: Float[Array, " outputs"], index: Int[Array, ""] | None
) -> tuple[State, Int[Array, ""]]:
    """Take in one reading: all of it, or with a status none of it.

    `index` is the point's row in the belief. With None, it may have been taken anywhere.
    """
    belief, model, is_empty = state.belief, state.belief.model, jnp.isnan(readings).all()
    status = jnp.select(
        [
            is_empty,
            jnp.isinf(readings).any() | _splits_a_group(model, jnp.isnan(readings)),
            ~jnp.isfinite(point).all() if index is None else index < 0,
            state.history.count >= state.history.capacity,
        ],
        [Status.OK.value, Status.BAD_READING.value, Status.OFF_DOMAIN.value, Status.FULL.value],
        Status.OK.value,
    ).astype(jnp.int32)
    # Even a reading that the model cannot take is evidence that a setting is unsafe.
    is_breach = (
        model.margin_by_output(readings) < -CLEAR_BREACH * model.noise_std_at(point[None])[:, 0]
    ).any()
    if index is None:
        here = bars.roughly_at(belief.points, point[None], state.extent)[:, 0]
    else:
        here = same_point(belief.points, belief.points[index][None])[:, 0] & (index >= 0)
    breaches = state.breaches.noted(point, is_breach)
    taken = jnp.where(status == Status.OK.value, readings, jnp.nan)

    def condition(posterior: Any, group: tuple[int, ...]) -> Any:
        own = jnp.stack([taken[output] for output in group])
        return posterior.observe_at(point, own) if index is None else posterior.observe(index, own)

    state = replace(
        state,
        belief=replace(belief, posteriors=tuple(map(condition, belief.posteriors, model.groups))),
        history=state.history.append(point, taken),
        breaches=breaches,
        barred=state.barred | (here & is_breach),
        fault=jnp.where(breaches.overflowed, Status.FULL.value, state.fault),
    )
    return state, status


def _splits_a_group(model: Model, missing: Bool[Array, " outputs"]) -> Array | bool:
    """Whether a reading leaves out only some of the outputs that share one covariance."""
    groups = [missing[jnp.array(group)] for group in model.groups if len(group) > 1]
    return jnp.stack([each.any() & ~each.all() for each in groups]).any() if groups else False
