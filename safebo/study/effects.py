"""How much each parameter changes each output, where the study has been.

From a setting that was read, one parameter moves over the values at which it was read, and the others stay.
Its effect is the highest posterior mean on that path less the lowest, averaged over such settings. Taking the
difference before the average keeps the effect of a parameter that acts only together with another.
"""

import numpy as np
from jaxtyping import Float

from safebo.problem.space import Rows
from safebo.study.engine import Engine

# About this many points are predicted, however many parameters share them.
_POINTS = 2048
_FEWEST_SETTINGS, _MOST_SETTINGS = 4, 64
_FEWEST_VALUES, _MOST_VALUES, _MOST_NAMES = 5, 9, 32


def effects(engine: Engine) -> Float[np.ndarray, "outputs axes"]:
    """In each output's units. It is zero for a parameter or a context that has had only one value."""
    space, trials = engine.space, engine.trials
    read = np.unique(trials.points[trials.trusted.any(axis=1)], axis=0)
    found = np.zeros((len(engine.outputs), len(space.axes)))
    if len(read) < 2:
        return found
    varied = np.flatnonzero(np.ptp(read, axis=0))
    count = int(np.clip(_POINTS // (len(varied) * _MOST_VALUES), _FEWEST_VALUES, _MOST_VALUES))
    paths = [_names(read[:, at]) if space.is_named[at] else _spread(read[:, at], count) for at in varied]
    starts = int(np.clip(_POINTS // sum(map(len, paths)), _FEWEST_SETTINGS, _MOST_SETTINGS))
    # Every n-th setting of a designed experiment may share a value, which a random sample avoids. Unlike the
    # newer generators, this one promises the same stream in every NumPy release.
    settings = read[np.random.RandomState(0).permutation(len(read))[:starts]]
    for at, values in zip(varied, paths, strict=True):
        points = np.repeat(settings, len(values), axis=0)
        points[:, at] = np.tile(values, len(settings))
        means = _means(engine, points).reshape(len(found), len(settings), len(values))
        spans = np.fmax.reduce(means, axis=2) - np.fmin.reduce(means, axis=2)  # A formula may be NaN.
        found[:, at] = np.nan_to_num(spans).mean(axis=1)
    return found * np.abs(engine.units.unit)[:, None]


def _spread(column: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the values, from the lowest to the highest and as evenly spaced as they come."""
    values = np.unique(column)
    if len(values) <= count:
        return values
    wanted = np.linspace(values[0], values[-1], count)
    return np.unique(values[np.abs(values - wanted[:, None]).argmin(axis=1)])


def _names(column: np.ndarray) -> np.ndarray:
    """The categories that were read at the most settings."""
    codes, counts = np.unique(column, return_counts=True)
    return codes[np.argsort(-counts, kind="stable")[:_MOST_NAMES]]


def _means(engine: Engine, points: Rows) -> Float[np.ndarray, "outputs points"]:
    # A view would also find each output's bounds, which takes many times as long.
    parts, surrogate = engine.tuner.knowledge.in_parts(points), engine.tuner.surrogate
    return np.concatenate([surrogate.predict(part).table("mean") for part in parts], axis=1)
