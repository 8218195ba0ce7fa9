"""What is believed at any points, whether or not they lie on a fixed grid."""

from typing import Any, NamedTuple, Self

import numpy as np

from safebo import constants
from safebo.gate import Status
from safebo.tuner.axes import Mask, Point, Points
from safebo.tuner.bounds import ByOutput, present_bounds
from safebo.tuner.certification import Safety, assess
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.precedence import Situation


class Choice(NamedTuple):
    """A setting, and its row if the domain is finite. Unless `status` is OK, it is NaN and `row` is -1."""

    point: Point
    row: int
    status: Status

    @classmethod
    def among(cls, points: Points, row: Any, status: Any) -> Self:
        """From what the gate returns."""
        return cls(
            points[row] if row >= 0 else np.full(points.shape[1], np.nan), int(row), Status(int(status))
        )


class View(NamedTuple):
    """What is believed at some points. The first six are by output and point, and the rest as in `Safety`.

    Attributes:
        std: The standard deviation of the output without its noise.
        suspect: Possibly beyond the boundary behind a trip.
    """

    mean: ByOutput
    std: ByOutput
    lower: ByOutput
    upper: ByOutput
    noise_std: ByOutput
    chance: ByOutput
    safe: Mask
    proven: Mask
    barred: Mask
    in_reach: Mask
    suspect: Mask


class Viewer:
    """It certifies a fixed grid only once, so it holds only as long as its knowledge does."""

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge, self.tuning = knowledge, knowledge.tuning
        self._grid_safety: Safety | None = None

    def listed(self, situation: Situation) -> Points | None:
        table = self.tuning.table
        return None if table is None else self.tuning.axes.in_context(table, situation.context)

    def safety(self, points: Points) -> Safety:
        """On a fixed grid, a point's safety rests on earlier rounds and on the other points too."""
        grid, rows = self.tuning.grid, self._rows_in_grid(points)
        if grid is None or (rows < 0).all():
            return assess(self.knowledge, points)
        self._grid_safety = self._grid_safety or assess(self.knowledge, grid)
        safety = self._grid_safety.at(rows)
        if (rows < 0).any():
            for whole, part in zip(safety, assess(self.knowledge, points[rows < 0]), strict=True):
                whole[..., rows < 0] = part
        return safety

    def _rows_in_grid(self, points: Points) -> np.ndarray:
        """Each point's row of a fixed grid, or -1."""
        if self.knowledge.is_grid(points):
            return np.arange(len(points))
        if not self.tuning.grid_rows:
            return np.full(len(points), -1)
        return np.array([self.tuning.grid_rows.get(row.tobytes(), -1) for row in points], int)

    def estimates(self, points: Points, is_wanted: np.ndarray, *, quantiles: bool = True) -> list[ByOutput]:
        """The first five tables of a `View`, for some outputs."""
        knowledge, parts = self.knowledge, []
        for part in knowledge.in_parts(points):
            prediction = knowledge.predict(part, is_wanted)
            bounds = present_bounds(
                self.tuning, prediction, knowledge.beta, knowledge.risk if quantiles else None
            )
            parts.append(
                [prediction.table("mean"), prediction.table("std"), *bounds, prediction.table("noise_std")]
            )
        tables, rows = np.concatenate(parts, axis=-1), self._rows_in_grid(points)
        if knowledge.grid_bounds is not None:
            tables[2:4, :, rows >= 0] = np.array(knowledge.grid_bounds)[:, :, rows[rows >= 0]]
        return list(tables)

    def view(self, points: Points, *, quantiles: bool) -> View:
        if self.tuning.grid is not None and np.array_equal(points, self.tuning.grid):
            points = self.tuning.grid
        *safety, trip_chance = self.safety(points)
        estimates = self.estimates(points, np.ones(self.knowledge.surrogate.size, bool), quantiles=quantiles)
        return View._make([*estimates, *safety, trip_chance > constants.TRIP_RISK])
