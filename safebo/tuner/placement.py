"""Moving points to the nearest settings that keep the known limits, and the values that a batch shares.

A random point never lands on an equality, and seldom in a narrow band, so a search must be put there. This
only helps a search: the gate tests every limit for itself.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from safebo.tuner.axes import Axes, Mask, Point, Points
from safebo.tuner.exclusions import ByLimit, KnownLimits, Slopes
from safebo.tuner.precedence import Situation
from safebo.tuner.tuning import Tuning

Dims = Bool[np.ndarray, " dims"]

_NEWTON_STEPS, _LEVEL_STEPS, _PAIRS_AT_ONCE, _PROBES = 30, 64, 2**21, 8
# In spans: the longest Newton step, one that no longer matters, and how far inside an inequality it aims.
_LONGEST, _SETTLED, _INSIDE = 0.5, 1e-14, 1e-11


class Linearization(NamedTuple):
    """A small step keeps the inequalities if rows @ step <= room, and all else if fixed @ step == 0."""

    rows: Float[np.ndarray, "inequalities dims"]
    room: Float[np.ndarray, " inequalities"]
    fixed: Float[np.ndarray, "equalities dims"]


def placed(tuning: Tuning, situation: Situation, points: Points) -> Points:
    """The nearest points that can be set in the present context, and that keep all that is known."""
    axes = tuning.axes
    points = axes.in_context(axes.settable(points), situation.context)
    if situation.held is None:
        return within(axes, tuning.known_limits, points)
    is_free = np.isnan(situation.held)
    return within(axes, tuning.known_limits, np.where(is_free, points, situation.held), is_free)


def starts(tuning: Tuning, situation: Situation, known: Points) -> Points:
    """Known settings, as places for a search to start from.

    A rig may have missed an equality, and past trials do not share a batch's values. The batch's newest
    setting leads, since it may be the only safe one with those values.
    """
    axes = tuning.axes
    if situation.held is None and not tuning.known_limits:
        return known
    if situation.held is not None:
        known = np.concatenate([axes.in_context(situation.pending[-1:], situation.context), known])
    is_off = _breaks(axes, tuning.known_limits, known) | ~situation.shares(axes, known)
    # The others stay as they are, since a seed may lie between the steps.
    return axes.distinct(np.where(is_off[:, None], placed(tuning, situation, known), known))


def linearized(tuning: Tuning, situation: Situation, point: Point) -> Linearization:
    """The known limits and the held values around a point, in the tuner's coordinates.

    Each row has unit length if steps are measured in spans. The box and the step limits are not included.
    """
    axes, limits = tuning.axes, tuning.known_limits
    held = np.eye(len(point))[[] if situation.held is None else ~np.isnan(situation.held)] / axes.span
    if not limits:
        return Linearization(held[:0], np.zeros(0), held)
    (excess,), (slopes,), is_equality = _linearize(axes, limits, point[None])
    rows = slopes / axes.span
    return Linearization(
        rows[~is_equality], np.maximum(-excess[~is_equality], 0), np.concatenate([rows[is_equality], held])
    )


def within(axes: Axes, limits: Sequence[KnownLimits], points: Points, is_free: Dims | bool = True) -> Points:
    """Settable points, moved along their free dimensions until they keep the limits.

    One for which no such place is found becomes the nearest of the others, if any of those has one.
    """
    is_off = _breaks(axes, limits, points)
    if not is_off.any():
        return points
    is_free = is_free & axes.is_movable & (axes.low < axes.high)
    is_discrete = is_free & (axes.integer | [each is not None for each in axes.levels])
    moved = _project(axes, limits, points[is_off], is_free)
    if is_discrete.any():
        moved = _on_levels(axes, limits, moved, is_free & ~is_discrete, is_discrete)
    points = points.copy()
    points[is_off] = moved
    is_off = _breaks(axes, limits, points)
    if is_off.any() and not is_off.all():
        nearest = axes.distances(points[is_off], points[~is_off]).round(6).argmin(axis=1)
        points[is_off] = points[~is_off][nearest]
    return points


def tied(axes: Axes, limits: Sequence[KnownLimits]) -> Axes:
    """The axes with the `least_move` and the `spacing` that equalities leave: one step takes others along."""
    equalities, found = [each for each in limits if each.is_equality], np.zeros(len(axes.low))
    if not equalities:
        return axes
    shares = np.random.RandomState(0).uniform(0.25, 0.75, (_PROBES, len(found)))
    probes = within(axes, equalities, axes.settable(axes.low + (axes.high - axes.low) * shares))
    origins = np.tile(probes, (2, 1))
    levels = np.concatenate([axes.next_levels(probes, way) for way in (-1, 1)])
    slopes = _linearize(axes, equalities, probes)[1]
    is_tied = slopes.any(axis=(0, 1))
    for dim in np.flatnonzero(is_tied & (levels != origins).any(axis=0)):
        is_other = np.arange(len(found)) != dim
        ends = within(axes, equalities, np.where(is_other, origins, levels), is_other)
        is_found = ~_breaks(axes, equalities, ends) & (ends[:, dim] == levels[:, dim])
        moves = np.abs(ends - origins)[is_found & (ends[:, dim] != origins[:, dim])]
        if len(moves):
            move = moves[
                np.argsort(np.linalg.norm(moves / axes.span, axis=1).round(9), kind="stable")[len(moves) // 2]
            ]
            found = np.maximum(found, move * np.sqrt((move > axes.rounding).sum()))
    axes, has_levels = copy.copy(axes), np.array([each is not None for each in axes.levels])
    axes.least_move, continuous = found, slopes[0][:, axes.is_movable & ~has_levels]
    if continuous.size and np.linalg.matrix_rank(continuous) == continuous.shape[1]:
        # No continuous dimension can move without a step along another.
        axes.spacing = float((axes.gaps / axes.span)[axes.is_movable].min(initial=1))
    return axes


def _breaks(axes: Axes, limits: Sequence[KnownLimits], points: Points) -> Mask:
    breaks = np.zeros(len(points), bool)
    for each in limits:
        breaks |= each.excludes(axes, points, points[:0])
    return breaks


def _linearize(
    axes: Axes, limits: Sequence[KnownLimits], points: Points
) -> tuple[ByLimit, Slopes, Bool[np.ndarray, " limits"]]:
    """How many spans each point lies beyond each limit, the direction of that, and which are equalities."""
    values = axes.as_set(points)
    parts = [each.linearize(values) for each in limits]
    excess, slopes = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    slopes = slopes * (np.where(axes.log, np.log(10) * values, 1) * axes.span)[:, None]
    lengths = np.linalg.norm(slopes, axis=2)
    lengths = np.where(lengths > 0, lengths, 1)
    is_equality = np.repeat([each.is_equality for each in limits], [part[0].shape[1] for part in parts])
    return np.nan_to_num(excess / lengths, posinf=0, neginf=0), slopes / lengths[..., None], is_equality


def _project(axes: Axes, limits: Sequence[KnownLimits], points: Points, is_free: Dims) -> Points:
    """Gauss-Newton steps, as if all free dimensions were continuous.

    An inequality that a point has broken is held as an equality from then on, or steps would zigzag.
    """
    points, rows, was_broken = points.copy(), np.arange(len(points)), np.False_
    for _ in range(_NEWTON_STEPS if is_free.any() else 0):
        here = points[rows]
        excess, slopes, is_equality = _linearize(axes, limits, here)
        is_active = was_broken | is_equality | (excess > 0)
        excess, slopes = (
            (excess + _INSIDE * ~is_equality) * is_active,
            slopes * is_active[..., None] * is_free,
        )
        step = _shortest_step(excess, slopes)
        is_blocked = ((here <= axes.low) & (step < 0)) | ((here >= axes.high) & (step > 0))
        if is_blocked.any():
            step = _shortest_step(excess, slopes * ~is_blocked[:, None])
        lengths = np.abs(step).max(axis=1)
        step *= (_LONGEST / np.maximum(lengths, _LONGEST))[:, None]
        points[rows] = np.where(is_free, (here + step * axes.span).clip(axes.low, axes.high), here)
        rows, was_broken = rows[lengths > _SETTLED], is_active[lengths > _SETTLED]
        if not len(rows):
            break
    return points


def _shortest_step(excess: ByLimit, slopes: Slopes) -> Points:
    is_used = slopes.any(axis=(0, 2))
    excess, slopes = excess[:, is_used], slopes[:, is_used]
    # The ridge serves for limits that repeat each other, or that no free dimension changes.
    gram = slopes @ slopes.swapaxes(1, 2) + 1e-12 * np.eye(excess.shape[1])
    return -(np.linalg.solve(gram, excess[..., None]) * slopes).sum(axis=1)


def _on_levels(
    axes: Axes, limits: Sequence[KnownLimits], targets: Points, is_continuous: Dims, is_discrete: Dims
) -> Points:
    """Round. The continuous dimensions make up for that if they can, and otherwise levels are stepped."""
    points = np.where(is_discrete, axes.settable(targets), targets)
    rows = np.arange(len(points))
    for _ in range(_LEVEL_STEPS):
        rows = rows[_breaks(axes, limits, points[rows])]
        if len(rows) and is_continuous.any():
            points[rows] = _project(axes, limits, points[rows], is_continuous)
            rows = rows[_breaks(axes, limits, points[rows])]
        if not len(rows):
            break
        before = points[rows]
        points[rows] = _step_levels(axes, limits, before, targets[rows], np.flatnonzero(is_discrete))
        rows = rows[(points[rows] != before).any(axis=1)]
    return points


def _step_levels(
    axes: Axes, limits: Sequence[KnownLimits], points: Points, targets: Points, dims: np.ndarray
) -> Points:
    """The step to a next level that most lowers the excess; failing that, the best two at once."""
    excess, slopes, is_equality = _linearize(axes, limits, points)
    ends = np.concatenate([axes.next_levels(points, way)[:, dims] for way in (-1, 1)], axis=1)
    dims, rows = np.tile(dims, 2), np.arange(len(points))
    # A step is measured in the values that are set, in which a sum stays linear on a logarithmic axis too.
    shifts = ends - points[:, dims]
    shifts[:, axes.log[dims]] = np.expm1(np.log(10) * shifts[:, axes.log[dims]]) / np.log(10)
    changes = slopes[:, :, dims].swapaxes(1, 2) * (shifts / axes.span[dims])[..., None]
    detours = (np.abs(ends - targets[:, dims]) - np.abs(points - targets)[:, dims]) / axes.span[dims]

    def cost(excess: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.where(is_equality, excess, excess.clip(0)), axis=-1)

    def best(costs: np.ndarray, detours: np.ndarray, now: np.ndarray) -> tuple[np.ndarray, Mask]:
        """Of the moves that help about equally, the one that stays nearest to the target."""
        least = costs.min(axis=1)
        chosen = np.where(costs <= (least + 1e-6 * now)[:, None], detours.round(9), np.inf).argmin(axis=1)
        return chosen, least < (1 - 1e-6) * now

    stepped, now = points.copy(), cost(excess)
    moves, helps = best(cost(excess[:, None] + changes), detours, now)
    stepped[rows[helps], dims[moves[helps]]] = ends[rows[helps], moves[helps]]
    pairs, stuck = np.array(np.nonzero(dims[:, None] < dims)), rows[~helps]
    parts = 1 + len(stuck) * pairs.size * excess.shape[1] // _PAIRS_AT_ONCE
    for part in np.array_split(stuck, parts) if pairs.size else ():
        after = excess[part, None] + changes[part][:, pairs].sum(axis=1)
        chosen, helps = best(cost(after), detours[part][:, pairs].sum(axis=1), now[part])
        for moves in pairs[:, chosen[helps]]:
            stepped[part[helps], dims[moves]] = ends[part[helps], moves]
    return stepped
