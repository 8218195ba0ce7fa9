"""A study's log, replayed through the optimizer. This converts units and keeps count; it decides nothing.

When anything changes but that steps were appended to the log, the replay starts again from the prior.
"""

from pathlib import Path
from typing import Any

import numpy as np

from safebo._memory import require_memory
from safebo.errors import InputError
from safebo.optimizer import MOST_TRIALS, Runner, View, capacity_for
from safebo.problem import method, priors
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.study.records import Record
from safebo.study.replay import Replay, Step


class Engine:
    """The optimizer for one specification. Call `follow` before anything else.

    Args:
        study_file: Where the study is stored, if it may be reopened. Its model keeps checkpoints beside it.

    Attributes:
        grid: The parameters' rows of a finite space, with any seeds that lie between its steps.
        records: The trial behind each row of the optimizer's history; `row_of` is the reverse, by id.
        verdicts: What the optimizer's safeguards made of each of those rows.
    """

    runner: Runner
    _told: list[Record]

    def __init__(self, specification: Specification, *, study_file: Path | None = None) -> None:
        self.specification, self.space = specification, specification.space
        self.outputs, self._study_file = specification.outputs, study_file
        self._learns = any(output.learned for output in self.outputs)
        self._basis: object = None
        self._keys: list[Any] = []
        self._followed: tuple[Replay, int] | None = None

    def require_room(self, held: int, more: int) -> None:
        """Refuse trials that the model could not take, before they are stored."""
        trials = held + more
        if trials > MOST_TRIALS:
            raise InputError(
                f"A study holds at most {MOST_TRIALS:,} trials, and this would make {trials:,}. Start a "
                "new one, and add the trials that matter."
            )
        if (capacity := capacity_for(trials, learns=self._learns)) > capacity_for(held, learns=self._learns):
            size = 0 if self.space.grid is None else len(self.space.grid)
            needed = 3 * 8 * len(self.outputs) * capacity * (size + capacity * (4 if self._learns else 1))
            require_memory(needed, f"{trials:,} trials on {size:,} settings", "Start a study with fewer.")

    def check(self) -> None:
        """Raise now whatever error the rule, the kernels or the certificate would raise at the first ask."""
        method.check(self.specification)

    def follow(self, replay: Replay, room: int = 0) -> None:
        """Catch up with the log, and have room to imagine the readings of `room` more trials."""
        capacity = capacity_for(len(replay.records) + room, learns=self._learns)
        # A replay changes only by gaining events.
        if self._followed == (replay, len(replay.events)) and capacity == self.runner.optimizer.capacity:
            return
        self._followed = None
        self.replay, self.units = replay, priors.choose_units(self.outputs, replay.first_readings())
        seeds = np.array(replay.seeds).reshape(-1, len(self.space.axes))
        basis = (replay.restart, seeds.tobytes(), np.array(self.units).tobytes())
        keys = [step.key for step in replay.steps]
        is_current = basis == self._basis and keys[: len(self._keys)] == self._keys
        self._basis = None  # An interruption must force a fresh start.
        # Results depend on the capacity in their last digits, so it must be what reopening would choose.
        if not is_current or capacity < self.runner.optimizer.capacity:
            self._start(seeds, capacity)
        self.runner.reserve(capacity)
        for step in replay.steps[len(self._keys) :]:
            self._take(step, restart=step.event < replay.restart)
        self.verdicts = self.runner.verdicts
        self.records = [self._told[row] for row in self.runner.rows]
        self.row_of = {record.trial.id: row for row, record in enumerate(self.records)}
        self._basis, self._keys, self._followed = basis, keys, (replay, len(replay.events))

    def _start(self, seeds: Rows, capacity: int) -> None:
        space, self.grid = self.space, self.space.grid
        if self.grid is not None:
            between = np.unique(seeds[~space.among(seeds[:, : space.size], self.grid), : space.size], axis=0)
            self.grid = np.concatenate([self.grid, between])
        optimizer = method.build_optimizer(self.specification, self.units, self.replay.fits, self.grid)
        self.runner = Runner(
            optimizer,
            space.coordinates(seeds),
            self.specification.seed,
            capacity,
            study_file=self._study_file,
        )
        self._keys, self._told = [], []

    def _take(self, step: Step, restart: bool) -> None:
        if step.kind == "change":
            self.runner.mark_change()
            return
        records, (origin, unit) = step.records, self.units
        asked = [np.nan * each.asked if each.trial.suggested is None else each.asked for each in records]
        self.runner.tell(
            self.space.coordinates(np.array([each.row for each in records])),
            (np.array([each.readings for each in records]) - origin) / unit,
            asked=self.space.coordinates(np.array(asked)),
            noise_std=np.array([each.noise_std for each in records]) / np.abs(unit),
            restart=restart,
        )
        self._told += records

    def flagged(self, verdict: Any) -> list[Record]:
        """The trials for which one of `verdicts` holds, oldest first."""
        return sorted((self.records[row] for row in np.flatnonzero(verdict)), key=lambda each: each.trial.id)

    def rows(self, points: Rows) -> Rows:
        """The optimizer's points in the user's units. A setting that is known keeps every digit."""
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
        """A context as the optimizer sees it."""
        return self.space.coordinates(np.concatenate([np.ones(self.space.size), context]))[self.space.size :]

    def candidates(self, context: Row, number: int) -> Rows:
        """The settings that suggestion number `number` would choose among, with their context."""
        if self.grid is not None:
            return self.space.with_context(self.grid, context)
        recent = self.space.coordinates(np.array(self.replay.whereabouts).reshape(-1, len(self.space.axes)))
        points, is_distinct = self.runner.candidates(number, self.context_point(context), recent=recent)
        return self.space.with_context(self.rows(points[is_distinct])[:, : self.space.size], context)

    def view(self, rows: Rows) -> View:
        """What is believed at some settings with their contexts, in the user's units."""
        view = self.runner.view(self.space.coordinates(rows))
        origin, unit = self.units.origin[:, None], self.units.unit[:, None]
        ends = origin + unit * view.lower, origin + unit * view.upper
        return view._replace(
            mean=origin + unit * view.mean,
            std=abs(unit) * view.std,
            noise_std=abs(unit) * view.noise_std,
            lower=np.minimum(*ends),
            upper=np.maximum(*ends),
        )
