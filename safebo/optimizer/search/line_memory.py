"""What the papers' search on a box remembers: seeds, past queries and recent recommendations."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.domains import Box, Point
from safebo.optimizer.search.line import LineSearch
from safebo.optimizer.state import State

RECOMMENDATIONS_KEPT = 16


def known_points(state: State, box: Box) -> tuple[Float[Array, "points dims"], Mask]:
    """Return the points and a mask that hides duplicates, which would otherwise count twice as targets."""
    history = state.history
    points = jnp.concatenate(
        [state.seeds, jnp.where(history.used[:, None], history.points, jnp.nan), state.recommended]
    )
    repeats = jnp.tril((points[:, None] == points[None]).all(axis=2), -1).any(axis=1)
    inside = box.contains(points)
    return jnp.where(inside[:, None], points, jnp.asarray(box.low, points.dtype)[None]), inside & ~repeats


def remember(state: State, recommendation: Point) -> State:
    """Put a recommendation first among those kept. NaN, for none, changes nothing."""
    kept = state.recommended
    shifted = jnp.concatenate([recommendation[None], kept[:-1]])
    unchanged = jnp.isnan(recommendation).any() | (recommendation == kept[0]).all()
    return replace(state, recommended=jnp.where(unchanged, kept, shifted))


def anchor(state: State, search: LineSearch, box: Box) -> Point:
    """Where the next line passes: the box's centre, while nothing is known."""
    history, centre = state.history, jnp.asarray((box.low + box.high) / 2, state.seeds.dtype)
    point = state.recommended[0]
    if search.anchor == "query":
        point = jnp.where(history.count > 0, history.points[history.count - 1], point)
    return jnp.clip(jnp.where(jnp.isnan(point), centre, point), box.low, box.high).astype(point.dtype)
