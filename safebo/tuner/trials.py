"""The table of trials: all that a tuner was told, and its verdict on each. All else follows from it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from safebo.gp.groups import Observations
from safebo.tuner.axes import Mask, Points
from safebo.tuner.sensors import Sensors, Table
from safebo.tuner.tuning import Tuning

Rows = Bool[np.ndarray, " trials"]
Cells = Bool[np.ndarray, "trials outputs"]

MOST_TRIALS = 4096


class Batch(NamedTuple):
    """Trials that are told together, one per row.

    Attributes:
        points: Where they were run.
        readings: NaN for an output that was not read. A row of nothing but NaN is a trip.
        asked: Where they were asked for, with NaN for those that were not. By default, where they ran.
        noise_std: Each reading's own noise, or NaN for the usual.
        restart: Whether bounds that are intersected over time start afresh after this batch.
    """

    points: Points
    readings: Table
    asked: Points | None = None
    noise_std: Table | float = np.nan
    restart: bool = False


class Trials:
    """One row for each trial. The trials of a batch may be in another order than they were told in.

    Attributes:
        told: Which of the trials told so far each is.
        batch: The first row of its batch.
        epoch: How many changes of the machine came before it.
        asked: Where it was asked for; failing that, where it was run.
        was_asked: Whether it was asked for.
        margins: How far each reading lay inside its limits: NaN if it is missing, infinite without limits.
        deviations: How many standard deviations each reading lay from its prediction.
        in_doubt: The surprising readings, and those of their trial, that are held back from the model.
        kinked: The surprising readings that the model takes once their check has passed.
        penalty: The readings that stand for a failure, and measure nothing.
        fails: The fails of outputs that only pass or fail. They count as trips do.
        tied: The readings that equal, to the bit, an earlier one at another setting.
        repeated: The readings that are held back, since their sensor may have frozen.
        frozen: Those whose sensor had frozen; `found_frozen` are the ones that showed it.
        overrules: The readings that put their output's first reading in doubt.
        barred: Whether it bars its setting, by a trip or by clearly breaking a limit.
        unchecked: Whether it was a surprise, or one failure too many, that no check has followed yet.
        bad_news: Whether it was a surprise for the worse that nothing has confirmed.
        changed: Whether it was a check that showed the machine to have changed.
        restart: Whether bounds that are intersected over time start afresh after its batch.
        crossed: Whether those bounds crossed after it.
        sensors: What the readings have shown of each output's sensor.
        changes: How often the machine has changed, and so the present epoch.
    """

    told: Int[np.ndarray, " trials"]
    batch: Int[np.ndarray, " trials"]
    epoch: Int[np.ndarray, " trials"]
    points: Points
    asked: Points
    readings: Table
    noise_std: Table
    margins: Table
    deviations: Table
    in_doubt: Cells
    kinked: Cells
    penalty: Cells
    fails: Cells
    tied: Cells
    repeated: Cells
    frozen: Cells
    found_frozen: Cells
    overrules: Cells
    was_asked: Rows
    tripped: Rows
    violated: Rows
    barred: Rows
    unchecked: Rows
    bad_news: Rows
    changed: Rows
    restart: Rows
    crossed: Rows

    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self.changes, self.sensors = tuning, 0, Sensors(tuning)
        dims, outputs = len(tuning.axes.span), len(tuning.low)
        shapes = {
            ("told", "batch", "epoch"): ((), int),
            ("points", "asked"): ((dims,), float),
            ("readings", "noise_std", "margins", "deviations"): ((outputs,), float),
            ("in_doubt", "kinked", "penalty", "fails", "overrules"): ((outputs,), bool),
            ("tied", "repeated", "frozen", "found_frozen"): ((outputs,), bool),
            ("was_asked", "tripped", "violated", "barred", "unchecked", "bad_news"): ((), bool),
            ("changed", "restart", "crossed"): ((), bool),
        }
        # The system provides memory only for the rows that are written.
        self._columns: dict[str, np.ndarray] = {
            name: np.zeros((MOST_TRIALS, *shape), kind)
            for names, (shape, kind) in shapes.items()
            for name in names
        }
        self._resize(0)

    def __len__(self) -> int:
        return len(self.told)

    def _resize(self, count: int) -> None:
        vars(self).update({name: column[:count] for name, column in self._columns.items()})

    def append(
        self,
        told: int,
        batch: int,
        point: np.ndarray,
        asked: np.ndarray,
        readings: np.ndarray,
        noise_std: np.ndarray,
        restart: bool,
    ) -> None:
        """Add a trial, with no verdict on it yet. `asked` is NaN if it was not asked for."""
        self._resize(len(self) + 1)
        self.told[-1], self.batch[-1], self.epoch[-1], self.restart[-1] = told, batch, self.changes, restart
        self.was_asked[-1] = not np.isnan(asked[0])
        self.points[-1], self.asked[-1] = point, asked if self.was_asked[-1] else point
        self.readings[-1], self.noise_std[-1] = readings, noise_std
        self.margins[-1] = margins = self._tuning.margins(readings)
        self.tripped[-1], self.violated[-1] = np.isnan(readings).all(), (margins < 0).any()
        if (is_equal := self.readings[:-1] == readings).any():
            self.tied[-1] = is_equal[~self._tuning.axes.same(point[None], self.points[:-1])[0]].any(axis=0)

    def derive(self) -> None:
        """Work out the newest trial's formulas. This follows its verdicts, which are about sensors alone."""
        for each in self._tuning.derived if not self.tripped[-1] else ():
            self.readings[-1, each.output] = each.value(self.points[-1:], self.readings[-1:].T)[0]
            self.margins[-1, each.output] = np.inf

    def mark_change(self) -> None:
        """Let the readings so far certify nothing. Bars and trips stay."""
        self.changes += 1
        self.unchecked[:] = self.bad_news[:] = False

    @property
    def current(self) -> Rows:
        """The trials since the machine last changed."""
        return self.epoch == self.changes

    @property
    def taken(self) -> Cells:
        """The readings that the model takes. Those from before a change teach it only its hyperparameters."""
        left_out = self.in_doubt | self.penalty | self.fails | self.stale | self.changed[:, None]
        taken = ~(np.isnan(self.readings) | left_out)
        for each in self._tuning.derived:
            taken[:, each.output] &= taken[:, each.inputs].all(axis=1) & (taken & self._tuning.is_read).any(1)
        return taken

    @property
    def stale(self) -> Cells:
        """The readings whose sensor has frozen, or may have."""
        return self.repeated | self.frozen

    @property
    def failed(self) -> Rows:
        """The trials that tripped, or failed a test that only passes or fails."""
        return self.tripped | self.fails.any(axis=1)

    @property
    def trusted(self) -> Cells:
        """The readings that predictions rest on."""
        return self.taken & self.current[:, None]

    @property
    def kept_limits(self) -> Rows:
        """The trials that the model trusts, and that broke no limit."""
        return self.trusted.any(axis=1) & ~self.violated

    @property
    def hazard(self) -> Rows:
        """The trials that are evidence of a boundary that no output shows."""
        return self.failed | self.bad_news | (self.penalty.any(axis=1) & self.current)

    @property
    def rounds(self) -> int:
        """The batches so far that held a reading."""
        return len(np.unique(self.batch[~self.tripped]))

    def observations(self, cells: Cells) -> Observations:
        """Some of the readings, for the model."""
        rows = np.flatnonzero(cells.any(axis=1))
        values, widths = self.sensors.intervals(
            np.where(cells[rows], self.readings[rows], np.nan), self.tied[rows]
        )
        return Observations(self.points[rows], rows, self.epoch[rows], values, self.noise_std[rows], widths)

    def latest_run(self, output: int, end: int | None = None) -> Int[np.ndarray, " run"]:
        """The rows of an output's newest readings that are all equal, before the row `end`."""
        rows = np.flatnonzero(~np.isnan(self.readings[:end, output]))
        readings = self.readings[rows, output]
        return rows[np.flatnonzero(readings != readings[-1]).max(initial=-1) + 1 :]

    def places(self, rows: Rows) -> Points:
        """Where some trials were run and, if that differs, where they were asked for.

        Both count, so that a rig which misses a setting slightly cannot hide what happened there.
        """
        return np.concatenate([self.points[rows], self.asked[rows & (self.asked != self.points).any(axis=1)]])

    def at(self, points: Points, rows: Rows, *, near: bool = False, in_context: bool = True) -> Mask:
        """The points that are among the places of some trials."""
        return self._tuning.axes.among(points, self.places(rows), near=near, in_context=in_context)

    def whereabouts(self) -> Points:
        """Where the machine may stand: at the newest trial or, if that never got there, also before it."""
        rows = np.argsort(self.told)
        return self.points[rows[np.flatnonzero(~self.tripped[rows]).max(initial=0) :][::-1]]
