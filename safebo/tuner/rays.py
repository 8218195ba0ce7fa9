"""Candidates on a box: points along rays or a line, gathered around the edge of the safe set.

Rays are LineBO with many lines at once, so that the rule also chooses the direction. They follow the faces of
the box, and half of them respect the step limits.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo.searches import LineSearch, RaySearch
from safebo.tuner import goals, slope_rays
from safebo.tuner.ascent import unit
from safebo.tuner.axes import Point, Points
from safebo.tuner.explorer import Explorer, follows_slopes
from safebo.tuner.goals import Goal
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.tuning import Tuning

ByRay = Float[np.ndarray, " rays"]

_RAYS, _PASSES, _PROBES = 16, 3, 4
# In lengthscales: the nearest edge that is resolved, and the nearest and the furthest point beyond an edge.
_NEAREST_EDGE, _JUST_OUTSIDE, _FAR_OUTSIDE = 2e-3, 0.02, 2.0
# Some of the rays from the best setting lean uphill. If all did, the readings would lie in a row, and show no
# slope across it.
_LEAN = 1.5
_AROUND_EDGE_OF_LINE = RaySearch(inside=8, outside=8)


class _Rays(NamedTuple):
    """Each ray is clipped to its own box. Distances along it are in lengthscales, up to its end."""

    origins: Float[np.ndarray, "rays dims"]
    directions: Float[np.ndarray, "rays dims"]
    low: Float[np.ndarray, "rays dims"]
    high: Float[np.ndarray, "rays dims"]
    ends: ByRay

    def at(self, distances: Float[np.ndarray, "rays steps"]) -> Points:
        points = self.origins[:, None] + distances[:, :, None] * self.directions[:, None]
        return points.clip(self.low[:, None], self.high[:, None]).reshape(-1, points.shape[-1])


def most_points(tuning: Tuning) -> int:
    """Of all of a suggestion's goals together."""
    search, objectives = tuning.search, len(tuning.model.objectives)
    if isinstance(search, LineSearch):
        return search.total_size + 1
    if follows_slopes(tuning):
        return slope_rays.MOST_POINTS * (objectives + (objectives > 1))
    return _RAYS * (search.inside + 1 + search.outside)


def goals_of_trial(knowledge: Knowledge, context: Point, random: np.random.RandomState) -> list[Goal]:
    """Slopes lead to one place, so they are followed to each end of a front and to a place between.

    Random rays start from all along the front anyway, and one goal is enough.
    """
    tuning = knowledge.tuning
    if len(tuning.model.objectives) < 2:
        return [Goal(tuning.model.objective)]
    ends, within = goals.ends_of_front(knowledge), goals.within_front(knowledge, context, random)
    if follows_slopes(tuning) and not isinstance(tuning.search, LineSearch):
        return [*ends, within]
    return [within if random.uniform() < 0.5 else ends[random.randint(len(ends))]]


def propose(explorer: Explorer, random: np.random.RandomState) -> Points:
    """Settings to consider for one goal."""
    tuning = explorer.knowledge.tuning
    if isinstance(tuning.search, LineSearch):
        return explorer.placed(_line(tuning.search, explorer, random))
    if follows_slopes(tuning):
        return slope_rays.propose(explorer, random)
    return explorer.placed(_around_edges(tuning.search, explorer, _cast(explorer, random), random))


def _around_edges(
    search: RaySearch, explorer: Explorer, rays: _Rays, random: np.random.RandomState
) -> Points:
    inner, outer, each = _NEAREST_EDGE * np.minimum(rays.ends, 1), rays.ends, np.arange(len(rays.ends))
    for _ in range(_PASSES):
        marks = inner[:, None] * (outer / inner)[:, None] ** np.linspace(0, 1, _PROBES + 2)
        is_open = explorer.is_open(explorer.placed(rays.at(marks[:, 1:-1]))).reshape(-1, _PROBES)
        passed = is_open.cumprod(axis=1).sum(axis=1)
        inner, outer = marks[each, passed], marks[each, passed + 1]
    edges, jitter = inner[:, None], random.uniform(size=(len(inner), 1))
    inside, outside = ((np.arange(count) + jitter) / count for count in (search.inside, search.outside))
    outside = edges + _JUST_OUTSIDE * (_FAR_OUTSIDE / _JUST_OUTSIDE) ** outside
    return rays.at(np.hstack([edges * inside, edges, outside]))


def _cast(explorer: Explorer, random: np.random.RandomState) -> _Rays:
    """Rays from the known settings."""
    axes, tuning, rays, known = explorer.axes, explorer.knowledge.tuning, np.arange(_RAYS), explorer.known
    merits, dims, recent = explorer.merits(known), known.shape[1], explorer.situation.recent
    from_best, best = rays < _RAYS // 2, known[merits.argmax()]
    starts = known[merits > -np.inf] if (merits > -np.inf).any() else known[:1]
    origins = np.where(
        from_best[:, None], best, starts[(random.uniform(size=_RAYS) * len(starts)).astype(int)]
    )
    origins[-2:] = explorer.renamed(origins[-2:], random.uniform(0, 2, (2, dims)))

    # Directions come in opposite pairs, and a quarter of them follow a single axis.
    along_one = axes.is_movable.cumsum() - 1 == np.floor(
        random.uniform(size=(_RAYS, 1)) * axes.is_movable.sum()
    )
    directions = (
        np.where((rays % 8 == 0)[:, None], along_one, random.normal(size=(_RAYS, dims))) * axes.is_movable
    )
    directions = directions[rays - 2 * (rays % 4 >= 2)] * np.where(rays % 4 >= 2, -1, 1)[:, None]
    if tuning.model.objective is not None:
        leaning = from_best & (rays % 8 >= 4)
        directions[leaning] = unit(directions[leaning]) + _LEAN * unit(explorer.slope(best))

    low, high = np.full((_RAYS, dims), -np.inf), np.full((_RAYS, dims), np.inf)
    if tuning.step_limits and len(recent):
        # Half of the rays stay within a step, to be chosen from. The rest show where it is worth heading.
        origins[::2] = axes.in_context(recent[:1], explorer.situation.context)
        low[::2], high[::2] = explorer.window()
        homeward = np.where(axes.is_movable, axes.offsets(best, origins[0]) / explorer.lengthscales, 0)
        directions[0] = homeward if np.abs(homeward).max() > 1e-9 else directions[0]
    return _within_box(explorer, origins, directions, low, high)


def _within_box(explorer: Explorer, origins: Points, directions: Points, low: Points, high: Points) -> _Rays:
    """Rays whose directions are in lengthscales, clipped to the box as well as to their own corners."""
    axes, directions = explorer.axes, unit(directions) * explorer.lengthscales
    # A periodic axis has no faces, so a ray may go half a turn either way.
    low = np.maximum(low, np.where(axes.period > 0, origins - axes.period / 2, axes.low))
    high = np.minimum(high, np.where(axes.period > 0, origins + axes.period / 2, axes.high))
    widths = np.maximum(high - low, 1e-12 * axes.span)
    return _Rays(
        origins, directions, low, high, 1.2 / np.maximum((np.abs(directions) / widths).max(axis=1), 1e-6)
    )


def _line(search: LineSearch, explorer: Explorer, random: np.random.RandomState) -> Points:
    """Two opposite rays from the anchor, with evenly spaced points from one face of the box to the other."""
    axes, recent, anchor = explorer.axes, explorer.situation.recent, explorer.climb(random, rounds=1)[0]
    if search.anchor == "query" and len(recent):
        anchor = explorer.placed(recent[:1])[0]
    direction = random.normal(size=len(anchor))
    if search.direction == "coordinate":
        direction = 1.0 * (np.arange(len(anchor)) == np.where(axes.is_movable, direction, -np.inf).argmax())
    # On a face, most lines would leave the box at once in both directions. Turn them inwards.
    inwards = 1 * (anchor <= axes.low) - (anchor >= axes.high)
    direction = np.where(inwards != 0, inwards * np.abs(direction), direction) * axes.is_movable
    if search.direction == "gradient" and explorer.knowledge.trials.rounds % 2 == 0:
        slope = np.nan_to_num(explorer.slope(anchor) * axes.span / explorer.lengthscales)
        ascent = np.where(inwards * slope < 0, 0, slope)
        direction = ascent if ascent.any() else direction
    moves, direction = direction != 0, direction * axes.span
    faces = (np.array([axes.low, axes.high]) - anchor)[:, moves] / direction[moves]
    ends = (faces.min(axis=0).max(), faces.max(axis=0).min()) if moves.any() else (0, 0)
    points = [anchor[None], anchor + np.linspace(ends[0], ends[1], search.size)[:, None] * direction]
    if search.refine:
        both, unbounded = (
            np.nan_to_num(np.outer([1, -1], direction) / explorer.lengthscales),
            np.full((2, 1), np.inf),
        )
        rays = _within_box(explorer, np.array([anchor, anchor]), both, -unbounded, unbounded)
        points.append(_around_edges(_AROUND_EDGE_OF_LINE, explorer, rays, random))
    return np.concatenate(points)
