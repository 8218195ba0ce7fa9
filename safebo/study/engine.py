"""A study's log, replayed through a tuner. This converts units and keeps count; it decides nothing.

When anything changes but that steps were appended to the log, the replay starts again from the prior.
"""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from safebo._memory import require_memory
from safebo.errors import InputError
from safebo.problem import method, priors
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.study.records import Record
from safebo.study.replay import Replay, Step
from safebo.study.sources import Source
from safebo.tuner import MOST_TRIALS, Batch, SourceRows, Tuner, View

# Outputs that are alike share their factors, so a study seldom holds more sets of them than this.
_SEPARATE_BANKS = 20


def require_room(replay: Replay, more: int) -> None:
    """Refuse trials that the model could not take, before they are stored."""
    specification, trials = replay.specification, len(replay.records) + more
    if trials > MOST_TRIALS:
        raise InputError(
            f"A study holds at most {MOST_TRIALS:,} trials, and this would make {trials:,}. Start a "
            "new one, and add the trials that matter."
        )
    size = 0 if specification.space.grid is None else len(specification.space.grid)
    needed = 3 * 8 * min(len(specification.outputs), _SEPARATE_BANKS) * trials * (size + trials)
    require_memory(needed, f"{trials:,} trials on {size:,} settings", "Start a study with fewer.")


class Engine:
    """The tuner for one specification. Call `follow` before anything else.

    Attributes:
        grid: The parameters' rows of a finite space, with any seeds that lie between its steps.
        trials: The tuner's table, with its verdicts.
        records: The trial behind each row of that table; `row_of` is the reverse, by id.
    """

    tuner: Tuner
    _told: list[Record]

    def __init__(self, specification: Specification) -> None:
        self.specification, self.space, self.outputs = (
            specification,
            specification.space,
            specification.outputs,
        )
        self._basis: object = None
        self._keys: list[Any] = []
        self._followed: tuple[Replay, int] | None = None

    def check(self) -> None:
        """Raise now whatever error the rule, the kernels or the certificate would raise at the first ask."""
        method.check(self.specification)

    def follow(self, replay: Replay) -> None:
        """Catch up with the log."""
        # A replay changes only by gaining events.
        if self._followed == (replay, len(replay.events)):
            return
        self._followed = None
        self.replay, self.units = replay, priors.choose_units(self.outputs, replay.first_readings())
        seeds = np.array(replay.seeds).reshape(-1, len(self.space.axes))
        basis = (replay.restart, seeds.tobytes(), np.array(self.units).tobytes())
        keys = [step.key for step in replay.steps]
        is_current = basis == self._basis and keys[: len(self._keys)] == self._keys
        self._basis = None  # An interruption must force a fresh start.
        if not is_current:
            self._start(seeds)
        if steps := replay.steps[len(self._keys) :]:
            self.tuner.tell([self._batch(step, restart=step.event < replay.restart) for step in steps])
            self._told += [record for step in steps for record in step.records]
        self._inform(replay.sources)
        self.trials = self.tuner.trials
        self.records = [self._told[row] for row in self.trials.told]
        self.row_of = {record.trial.id: row for row, record in enumerate(self.records)}
        self._basis, self._keys, self._followed = basis, keys, (replay, len(replay.events))

    def _inform(self, sources: Mapping[str, Source]) -> None:
        origin, unit = self.units
        self.tuner.inform({
            name: SourceRows(self.space.coordinates(each.rows), (each.values - origin) / unit)
            for name, each in sources.items()
        })  # fmt: skip

    def queries(self, replay: Replay, source: str, context: Row) -> Rows:
        """Where a source should be called before the next suggestion. It need have no rows yet."""
        self.follow(replay)
        if source not in replay.sources:
            self._followed = None  # The next call then takes this source away again.
            self._inform(replay.sources | {source: Source.of(self.specification)})
        pending = self.space.coordinates(np.array(replay.pending_rows).reshape(-1, len(self.space.axes)))
        return self.rows(
            self.tuner.queries(source, len(replay.records), self.context_point(context), pending)
        )

    def at_risk(self, replay: Replay, risk: float | None) -> Self:
        """Catch up, and give an engine that certifies at any given `risk`. It holds until the next event."""
        self.follow(replay)
        if risk is None:
            return self
        engine = copy.copy(self)
        engine.tuner = self.tuner.at_risk(risk)
        return engine

    def _start(self, seeds: Rows) -> None:
        space, self.grid = self.space, self.space.grid
        if self.grid is not None:
            between = np.unique(seeds[~space.among(seeds[:, : space.size], self.grid), : space.size], axis=0)
            self.grid = np.concatenate([self.grid, between])
        tuning = method.build_tuning(self.specification, self.units, self.replay.fits, self.grid)
        self.tuner = Tuner(tuning, space.coordinates(seeds), self.specification.seed)
        self._keys, self._told = [], []

    def _batch(self, step: Step, restart: bool) -> Batch | None:
        if step.kind == "change":
            return None
        records, (origin, unit) = step.records, self.units
        asked = [np.nan * each.asked if each.trial.suggested is None else each.asked for each in records]
        return Batch(
            self.space.coordinates(np.array([each.row for each in records])),
            (np.array([each.readings for each in records]) - origin) / unit,
            self.space.coordinates(np.array(asked)),
            np.array([each.noise_std for each in records]) / np.abs(unit),
            restart,
        )

    def flagged(self, verdict: Any) -> list[Record]:
        """The trials for which one of the table's verdicts holds, oldest first."""
        return sorted((self.records[row] for row in np.flatnonzero(verdict)), key=lambda each: each.trial.id)

    def rows(self, points: Rows) -> Rows:
        """The tuner's points in the user's units. A setting that is known keeps every digit."""
        space = self.space
        if not any(axis.log for axis in space.axes):
            return points + 0.0
        rows = space.from_coordinates(points)
        known = np.array([*self.replay.seeds, *(each.row for each in self.records)]).reshape(
            -1, points.shape[1]
        )
        for dim, axis in enumerate(space.axes):
            if axis.log:
                exact = dict(zip(np.log10(known[:, dim]).tolist(), known[:, dim].tolist(), strict=True))
                rows[:, dim] = [
                    exact.get(*pair) for pair in zip(points[:, dim].tolist(), rows[:, dim], strict=True)
                ]
        return rows

    def context_point(self, context: Row) -> Row:
        """A context as the tuner sees it."""
        return self.space.coordinates(np.concatenate([np.ones(self.space.size), context]))[self.space.size :]

    def candidates(self, context: Row, number: int) -> Rows:
        """The settings that suggestion number `number` would choose among, with their context."""
        if self.grid is not None:
            return self.space.with_context(self.grid, context)
        recent = self.space.coordinates(np.array(self.replay.whereabouts).reshape(-1, len(self.space.axes)))
        points = self.tuner.candidates(number, self.context_point(context), recent=recent)
        return self.space.with_context(self.rows(points)[:, : self.space.size], context)

    def view(self, rows: Rows, *, quantiles: bool = True) -> View:
        """What is believed at some settings with their contexts, in the user's units. See `Tuner.view`."""
        view = self.tuner.view(self.space.coordinates(rows), quantiles=quantiles)
        origin, unit = self.units.origin[:, None], self.units.unit[:, None]
        ends = origin + unit * view.lower, origin + unit * view.upper
        return view._replace(
            mean=origin + unit * view.mean,
            std=abs(unit) * view.std,
            noise_std=abs(unit) * view.noise_std,
            lower=np.minimum(*ends),
            upper=np.maximum(*ends),
        )
