"""What a study believes along one parameter or across two, with the others held still."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from safebo.errors import SafeBOError
from safebo.problem.axis import Axis
from safebo.problem.values import Setting
from safebo.study.results import Prediction, Trial

if TYPE_CHECKING:
    from safebo.study.study import Study

Ticks = Float[np.ndarray, " ticks"]

REGIONS = ("breaks a limit", "undecided", "safe")


class Slice(NamedTuple):
    """The belief on a grid, flattened with the first axis varying fastest. `regions` index `REGIONS`."""

    seen: Prediction
    regions: Int[np.ndarray, " points"]


def varies(axis: Axis) -> bool:
    return axis.low < axis.high


def centre_of(study: "Study", trials: Sequence[Trial], at: Mapping[str, Any]) -> Setting:
    """Where slices pass: `at`, and otherwise the best setting in the context of the newest of `trials`."""
    context = {name: at.get(name, value) for name, value in trials[-1].context.items()}
    params = next((trial for trial in reversed(trials) if not trial.violations), trials[-1]).params
    with contextlib.suppress(SafeBOError):
        params = study.best(context).params
    return params | context | dict(at)


def place(axis: Axis, value: Any) -> float:
    """A value's position along an axis: the number itself, or the index of a name."""
    return axis.encode(value, anywhere=True)


def ticks_along(axis: Axis, most: int, settings: Sequence[Setting], centre: Setting) -> Ticks:
    """About `most` positions, which include the centre's.

    Two thirds of them lie around `settings`, since the safe set is often a small part of a generous range.
    """
    if axis.levels is not None and len(axis.levels) <= most:
        return axis.levels
    scaled = np.log10 if axis.log else np.asarray
    tried = scaled([place(axis, each[axis.name]) for each in (*settings, centre)])
    room = 0.1 * axis.span
    first, last = np.clip([tried.min() - room, tried.max() + room], axis.start, axis.stop)
    knots = np.array([axis.start, first, last, axis.stop])
    density = np.diff(knots) / axis.span + [0, 2, 0]
    ticks = np.interp(np.linspace(0, density.sum(), most), [0, *np.cumsum(density)], knots)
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
    return 10**edges if axis.log else edges


def slice_through(study: "Study", centre: Setting, grid: Sequence[tuple[Axis, Ticks]]) -> Slice:
    columns = [[(axis.name, axis.decode(tick)) for tick in ticks.tolist()] for axis, ticks in reversed(grid)]
    seen = study.predict([centre | dict(point) for point in itertools.product(*columns)])
    regions = np.ones(len(seen.safe), int)
    for output in study._specification.outputs:
        if output.sides:
            # Even the more favourable end of the interval is beyond the limit.
            regions[output.margin(seen.upper[output.name], seen.lower[output.name]) < 0] = 0
    return Slice(seen, np.where(seen.safe, 2, regions))
