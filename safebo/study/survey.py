"""A sample of the whole space in one context, and what the tuner makes of each setting in it."""

import numpy as np
from jaxtyping import Float, Int

from safebo.problem.priors import lengthscales
from safebo.problem.space import Row, RowMask, Rows
from safebo.study.engine import Engine
from safebo.tuner import within

Indices = Int[np.ndarray, " settings"]
Distances = Float[np.ndarray, " settings"]

_SCATTERED = 320
# A study is idle once this many trials in a row have been repeats.
REPEATS = 3
# In lengthscales: how far apart unrelated names count as, and the least move on a continuous range.
UNRELATED, _LEAST_MOVE = 1e3, 0.01


class Survey:
    """All of a grid; or else the next suggestion's candidates, and settings scattered over the ranges.

    Attributes:
        rows: The settings, of which the first `leading` are the best, or the front. `points` are their
            coordinates.
        view: What is believed of them. Only outputs with a fixed prior have bounds.
        is_open: Which of them the gate would pass, step limits apart.
        lengthscales: The limits' shortest along each parameter.
        to_open: Each setting's distance to the nearest open one, which is its `source`.
        is_new: Which settings differ from all that were tried.
    """

    def __init__(self, engine: Engine, context: Row, best: Rows) -> None:
        self.leading, self.objectives = len(best), range(len(engine.specification.objectives))
        self.engine, self.context, space = engine, context, engine.space
        rows = engine.candidates(context, len(engine.replay.records))
        if engine.grid is None:
            rows = np.concatenate([rows, _scattered(engine, best[len(best) // 2] if len(best) else rows[0])])
        # A suggestion may jump over what the inequalities rule out, so they are no obstacle to model.
        rows = rows[space.contains(rows)] if space.contains(rows).any() else rows
        if any(output.formula is not None for output in engine.outputs):
            has_value = ~np.isnan(engine.view(rows, quantiles=False).mean).any(axis=0)
            rows = rows[has_value] if has_value.any() else rows
        self.rows = np.vstack([best, rows[~space.among(rows, best)]])
        self.points, self.view = space.coordinates(self.rows), engine.view(self.rows, quantiles=False)
        passes = engine.tuner.passes(self.points)
        self.is_open = passes if passes.any() else self.view.safe
        limited = [at for at, output in enumerate(engine.outputs) if output.sides] or [0]
        shortest = np.min([self.lengthscales_of(at) for at in limited], axis=0)
        # An output that is all but linear has a lengthscale far beyond the range, which measures no step.
        longest = np.where(space.is_named, np.inf, space.spans / 2)[: space.size]
        self.lengthscales = np.where(shortest > 0, np.minimum(shortest, longest), 1 / UNRELATED)
        self.to_open, self.source = np.zeros(len(self.rows)), np.arange(len(self.rows))
        closed, opened = np.flatnonzero(~self.is_open), np.flatnonzero(self.is_open)
        self.to_open[closed], nearest = self.nearest(self.points[closed], self.points[opened])
        self.source[closed] = opened[nearest] if len(opened) else 0
        self.is_new = self.differ(self.rows, engine.replay.tried)

    def differ(self, rows: Rows, others: Rows) -> RowMask:
        """Which rows are none of `others`, in any context. On a continuous range, a tiny step is no step."""
        space = self.engine.space
        if self.engine.grid is not None:
            return ~space.among(rows[:, : space.size], others)
        return self.nearest(space.coordinates(rows), space.coordinates(others))[0] > _LEAST_MOVE

    def is_idle(self) -> bool:
        """Whether the newest trials, pending or not, only repeat seeds and earlier trials."""
        replay, width = self.engine.replay, self.rows.shape[1]
        rows = np.array([each.row for each in replay.records.values()]).reshape(-1, width)
        earlier = np.array([*replay.seeds, *rows[:-REPEATS]]).reshape(-1, width)
        return not self.differ(rows[-REPEATS:], earlier).any()

    def distances(self, points: Rows, others: Rows) -> Float[np.ndarray, "points others"]:
        """In lengthscales, whatever the contexts. Rounding makes equal distances equal in any unit."""
        space = self.engine.space
        squares = np.zeros((len(points), len(others)))
        for at, length in enumerate(self.lengthscales):
            apart = space.apart(at, points[:, at, None], others[:, at])
            squares += ((apart != 0 if space.is_named[at] else apart) / length) ** 2
        return np.sqrt(squares).round(6)

    def nearest(self, points: Rows, others: Rows) -> tuple[Distances, Indices]:
        """For each point, the distance to the nearest of `others`, and its index."""
        if not len(others) or not len(points):
            return np.full(len(points), np.inf), np.zeros(len(points), int)
        blocks = np.array_split(points, 1 + len(points) * len(others) // 2**18)
        tables = (self.distances(block, others) for block in blocks)
        found = [(table.min(axis=1), table.argmin(axis=1)) for table in tables]
        distances, indices = map(np.concatenate, zip(*found, strict=True))
        return distances, indices

    def lengthscales_of(self, at: int) -> Row:
        """One output's, along each parameter; zero for names that are unrelated."""
        engine, space, output = self.engine, self.engine.space, self.engine.outputs[at]
        lengths = lengthscales(space, output, engine.replay.fits.get(output.name))
        if output.learned:
            lengths = lengths * np.where(
                space.is_named, 1, engine.tuner.surrogate.hyperparameters(at).stretch[0]
            )
        return lengths[: space.size]


def _scattered(engine: Engine, centre: Row) -> Rows:
    """Half of them lie anywhere, and the rest are drawn towards `centre` by factors of up to 30."""
    space, axes = engine.space, engine.tuner.tuning.axes
    # Unlike the newer generators, this one promises the same stream in every NumPy release.
    random, origin = np.random.RandomState(0), space.coordinates(centre)
    # Optima often lie on a face of the box, so the draws overshoot it and are clipped.
    anywhere = axes.low + (axes.high - axes.low) * random.uniform(-0.1, 1.1, (_SCATTERED, len(origin)))
    shares = np.minimum(30 ** random.uniform(-1, 1, (_SCATTERED, 1)), 1)
    points = origin + np.where(axes.is_parameter, shares * (anywhere - origin), 0)
    rows = engine.rows(within(axes, space.known_limits, axes.settable(points)))
    return space.with_context(rows[:, : space.size], centre[space.size :])
