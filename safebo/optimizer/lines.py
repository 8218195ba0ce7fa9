"""The papers' protocol on a box: the belief holds one line, the seeds, past queries and recommendations."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._blocks import Mask
from safebo._pytrees import replace
from safebo.domains import Box, Point, Points
from safebo.optimizer import certification
from safebo.optimizer.state import Proposal, State
from safebo.searches import LineSearch, mean_gradient

RECOMMENDATIONS_KEPT = 16


def without_line(box: Box, search: LineSearch, state: State) -> tuple[Points, Mask]:
    """The first points, with padding where each round's line will go, and which of them are valid."""
    known, valid = _known_points(state, box)
    padding = jnp.broadcast_to(known[0], (search.total_size, box.dims))
    return jnp.concatenate([known, padding]), jnp.pad(valid, (0, len(padding)))


def draw_line(
    optimizer: certification.Assumptions, box: Box, search: LineSearch, state: State, key: PRNGKeyArray
) -> tuple[Points, Mask]:
    """The next round's points, and which of them are valid."""
    anchor = _anchor(state, search, box)
    slope = mean_gradient(state.belief, anchor) if search.direction == "gradient" else None
    direction = search.draw_direction(key, box, anchor, slope, state.belief.round)

    def is_safe(points: Points) -> Mask:
        points = jnp.concatenate([anchor[None], points])
        return certification.view(optimizer, state, points, jnp.ones(len(points), bool)).belief.safe[1:]

    line, (known, valid) = search.points(box, anchor, direction, is_safe), _known_points(state, box)
    return jnp.concatenate([known, line]), jnp.pad(valid, (0, len(line)), constant_values=True)


def note_recommendation(state: State) -> State:
    """Remember the best point of the line, which the next line will no longer hold."""
    belief = state.belief
    # Without an objective, lines start from the safe point about which least is known.
    merit = belief.uncertainty if belief.model.objective is None else belief.objective.lower
    return _remember(state, Proposal.best_among(belief, merit, belief.safe, state.fault).point)


def _known_points(state: State, box: Box) -> tuple[Float[Array, "points dims"], Mask]:
    """Return the points and a mask that hides duplicates, which would otherwise count twice as targets."""
    history = state.history
    points = jnp.concatenate(
        [state.seeds, jnp.where(history.used[:, None], history.points, jnp.nan), state.recommended]
    )
    repeats = jnp.tril((points[:, None] == points[None]).all(axis=2), -1).any(axis=1)
    inside = box.contains(points)
    return jnp.where(inside[:, None], points, jnp.asarray(box.low, points.dtype)[None]), inside & ~repeats


def _remember(state: State, recommendation: Point) -> State:
    """Put a recommendation first among those kept. NaN, for none, changes nothing."""
    kept = state.recommended
    shifted = jnp.concatenate([recommendation[None], kept[:-1]])
    unchanged = jnp.isnan(recommendation).any() | (recommendation == kept[0]).all()
    return replace(state, recommended=jnp.where(unchanged, kept, shifted))


def _anchor(state: State, search: LineSearch, box: Box) -> Point:
    """Where the next line passes: the box's centre, while nothing is known."""
    history, centre = state.history, jnp.asarray((box.low + box.high) / 2, state.seeds.dtype)
    point = state.recommended[0]
    if search.anchor == "query":
        point = jnp.where(history.count > 0, history.points[history.count - 1], point)
    return jnp.clip(jnp.where(jnp.isnan(point), centre, point), box.low, box.high).astype(point.dtype)
