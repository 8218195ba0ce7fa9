"""What a study believes along one parameter or across two, with the others held still."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from safebo.errors import SafeBOError
from safebo.problem.axis import Axis
from safebo.problem.values import Setting
from safebo.study.results import Prediction, Trial

if TYPE_CHECKING:
    from safebo.study.study import Study

Ticks = Float[np.ndarray, " ticks"]
Grid = Sequence[tuple[Axis, Ticks]]

REGIONS = ("breaks a limit", "undecided", "safe")
_BREAKS, _UNDECIDED, _SAFE = range(3)
# A discrete axis with at most this many values for each cell has every one of them probed.
_LEVELS_PER_CELL = 4
_MOST_FINENESS = 8
# For a curve and for a map. With many outputs a slice is coarser, so that it does not take long.
_FEWEST_TICKS, _MOST_VALUES = (40, 20), (5_000, 80_000)
# A trial that tripped or broke a limit bars far less than this share of each range around it.
_BEYOND_A_BAR = 0.05


class Slice(NamedTuple):
    """The belief on a grid, flattened with the first axis varying fastest.

    Attributes:
        seen: At each cell's tick.
        regions: Indices into `REGIONS`. "Safe" holds for the whole cell, up to its `edges_around`.
    """

    seen: Prediction
    regions: Int[np.ndarray, " points"]


def affordable_ticks(most: int, axes: int, outputs: int) -> int:
    """The ticks along each of a slice's one or two axes. Every point predicts every output."""
    fewest, values = _FEWEST_TICKS[axes - 1], _MOST_VALUES[axes - 1]
    return min(most, max(fewest, round((values / outputs) ** (1 / axes))))


def varies(axis: Axis) -> bool:
    return axis.low < axis.high


def is_listed(axis: Axis) -> bool:
    """Whether only some numbers are allowed, at any spacing. Drawn to scale, a cell would cover its gaps."""
    return bool(axis.values) and not axis.is_named


def centre_of(study: "Study", trials: Sequence[Trial], at: Mapping[str, Any]) -> Setting:
    """Where slices pass: `at`, or else the best setting or the front's middle, in the newest context."""
    context = {name: at.get(name, value) for name, value in trials[-1].context.items()}
    params = next((trial for trial in reversed(trials) if not trial.violations), trials[-1]).params
    with contextlib.suppress(SafeBOError):
        front = study.front(context)
        params = front[len(front) // 2].params
    return params | context | dict(at)


def place(axis: Axis, value: Any) -> float:
    """A value's position along an axis: the number itself, or the index of a name."""
    return axis.encode(value, anywhere=True)


def ticks_along(
    axis: Axis, most: int, settings: Sequence[Setting], centre: Setting, focus: Ticks | None = None
) -> Ticks:
    """About `most` positions, which include the centre's.

    The safe set is often a small part of a generous range, so a quarter of them gather around `settings`, and
    half between the two positions of `focus`, if it is given.
    """
    if axis.levels is not None and len(axis.levels) <= most:
        return axis.levels
    scaled = np.log10 if axis.log else np.asarray
    places, room = scaled([place(axis, each[axis.name]) for each in (*settings, centre)]), 0.1 * axis.span
    tried = np.clip([places.min() - room, places.max() + room], axis.start, axis.stop)
    focus = tried if focus is None else scaled(focus)
    stretches = np.array([(axis.start, axis.stop), tried, focus, focus])
    knots = np.unique(stretches)
    shares = np.mean([np.interp(knots, ends, [0, 1]) for ends in stretches], axis=0)
    ticks = np.interp(np.linspace(0, 1, most), shares, knots)
    ticks = np.clip(10**ticks if axis.log else ticks, axis.low, axis.high)
    middle = np.clip(place(axis, centre[axis.name]), axis.low, axis.high)
    ticks[1 + np.abs(ticks[1:-1] - middle).argmin()] = middle
    return np.unique(ticks if axis.levels is None else axis.nearest(ticks))


def edges_around(axis: Axis, ticks: Ticks) -> Float[np.ndarray, " ticks+1"]:
    places = np.log10(ticks) if axis.log else ticks
    half = np.diff(places) / 2 if len(places) > 1 else np.array([axis.span / 2])
    edges = np.concatenate(
        [[places[0] - half[0]], places[:-1] + half[: len(places) - 1], [places[-1] + half[-1]]]
    )
    edges = 10**edges if axis.log else edges
    # Separate values get cells of one size, but a continuous range ends where it ends.
    return edges if axis.levels is not None else np.clip(edges, axis.low, axis.high)


def _settings(centre: Setting, grid: Grid) -> list[Setting]:
    columns = [[(axis.name, axis.decode(tick)) for tick in ticks.tolist()] for axis, ticks in reversed(grid)]
    return [centre | dict(point) for point in itertools.product(*columns)]


def grid_through(
    study: "Study", centre: Setting, axes: Sequence[Axis], most: int, settings: Sequence[Setting]
) -> Grid:
    """Ticks for each axis, which gather on the safe part of the slice, as coarser looks have found it."""
    grid = [(axis, ticks_along(axis, most // 2, settings, centre)) for axis in axes]
    for count in (most // 2, most):
        safe = study._service.safe(_settings(centre, grid)).reshape(-1, len(grid[0][1]))
        grid = [
            (axis, ticks_along(axis, count, settings, centre, _enclosing(ticks, safe.any(axis=at))))
            for at, (axis, ticks) in enumerate(grid)
        ]
    return grid


def _enclosing(ticks: Ticks, is_safe: ArrayLike) -> Ticks | None:
    """The two ticks just beyond those that are safe, if any are."""
    found = np.flatnonzero(is_safe)
    return ticks.take([found[0] - 1, found[-1] + 1], mode="clip") if len(found) else None


def _may_be_tried(
    study: "Study", settings: Sequence[Setting], safe: np.ndarray
) -> Bool[np.ndarray, " points"]:
    """The model also certifies settings between candidates, but those can never be run."""
    space = study._specification.space
    if study._specification.candidates is None or space.grid is None or not safe.any():
        return safe
    rows = [space.row(each, space.parameters, anywhere=True) for each in itertools.compress(settings, safe)]
    listed = safe.copy()
    listed[safe] = space.among(np.array(rows), space.grid)
    return listed


def _harm_near(study: "Study", centre: Setting, axes: Sequence[Axis]) -> list[Setting]:
    """The settings of trips and violations whose bars may reach into the slice."""
    held = [axis for axis in study._specification.space.parameters if axis not in axes and not axis.is_named]

    def is_near(axis: Axis, value: Any) -> bool:
        own = place(axis, centre[axis.name])
        apart = abs(np.log10(value / own)) if axis.log else axis.distance(value, own)
        return bool(apart <= _BEYOND_A_BAR * axis.span)

    harmed = (each for each in study.trials if each.violations or (each.state == "failed" and not each.retry))
    settings = (centre | params for each in harmed for params in (each.params, each.suggested) if params)
    return [each for each in settings if all(is_near(axis, each[axis.name]) for axis in held)]


def _probes(
    axis: Axis, ticks: Ticks, marks: Sequence[float], fineness: int
) -> tuple[Ticks, Bool[np.ndarray, "ticks probes"]]:
    """Positions at which to ask the gate, and for each cell those that must be safe if it is to be.

    Where a cell holds more values than can be asked about, those are any `marks`, and `fineness` positions in
    each half of it. They reach its neighbours' ticks, since the unsafe set may bulge in between probes.
    """
    edges = edges_around(axis, ticks)
    if axis.levels is not None and len(axis.levels) <= _LEVELS_PER_CELL * len(ticks):
        probes, first, last = axis.levels, edges[:-1], edges[1:]
    else:
        knots = np.unique([*ticks, *edges])
        between = np.linspace(knots[:-1], knots[1:], fineness + 1).ravel()
        probes = np.clip([*between, *marks], axis.low, axis.high)
        probes = np.unique(axis.nearest(probes) if axis.levels is not None or axis.integer else probes)
        first, last = np.append(axis.low, ticks[:-1]), np.append(ticks[1:], axis.high)
    return probes, (first[:, None] <= probes) & (probes <= last[:, None])


def _fineness(grid: Grid, cells: Bool[np.ndarray, "up across"]) -> list[int]:
    """A long, thin cell needs more probes along it, or a corner of the unsafe set could reach in between."""
    widths = []
    for at, (axis, ticks) in enumerate(grid):
        edges = edges_around(axis, ticks)
        shares = np.diff(np.log10(edges) if axis.log else edges) / axis.span
        widths.append(np.median(shares[cells.any(axis=at)]))
    return [min(math.ceil(width / min(widths)), _MOST_FINENESS) for width in widths]


def _safe_throughout(study: "Study", centre: Setting, grid: Grid, safe: np.ndarray) -> np.ndarray:
    """Of the cells whose ticks are `safe`, those whose probes all are."""
    axes, cells = [axis for axis, _ in grid], safe.reshape(-1, len(grid[0][1]))
    harm, probes, covers = _harm_near(study, centre, axes), [], []
    for (axis, ticks), fineness in zip(grid, _fineness(grid, cells), strict=True):
        positions, cover = _probes(axis, ticks, [place(axis, each[axis.name]) for each in harm], fineness)
        probes.append((axis, positions))
        covers.append(cover)
    # One axis is a grid of a single row. Products of booleans say whether any probe meets any cell.
    across, up = (*covers, np.ones((1, 1), bool))[:2]
    needed = up.T @ cells @ across
    settings = list(itertools.compress(_settings(centre, probes), needed.ravel()))
    unsafe = np.zeros_like(needed)
    unsafe[needed] = ~_may_be_tried(study, settings, study._service.safe(settings))
    return (cells & ~(up @ unsafe @ across.T)).ravel()


def slice_through(study: "Study", centre: Setting, grid: Grid) -> Slice:
    """Along one axis, or across two."""
    settings = _settings(centre, grid)
    seen = study.predict(settings)
    regions = np.full(len(settings), _UNDECIDED)
    for output in study._specification.outputs:
        if output.sides:
            # Even the more favourable end of the interval is beyond the limit.
            regions[output.margin(seen.upper[output.name], seen.lower[output.name]) < 0] = _BREAKS
    if (safe := _may_be_tried(study, settings, seen.safe)).any():
        regions[_safe_throughout(study, centre, grid, safe)] = _SAFE
    return Slice(seen, regions)
