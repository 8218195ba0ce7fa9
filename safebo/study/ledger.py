"""What a log amounts to: the trials, the seeds and the latest fit. No model is involved."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safebo.history import CLEAR_BREACH
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.problem.values import Setting, number
from safebo.study.results import Trial
from safebo.study.storage import Event


class Record(NamedTuple):
    """A trial in numbers: where it was run, where it was asked for, and its readings with NaN for none."""

    trial: Trial
    row: Row
    asked: Row
    readings: np.ndarray


class Batch(NamedTuple):
    """Readings that arrived together."""

    event: int
    records: list[Record]


class Ledger:
    """A study's state after `count` events.

    Attributes:
        active: The events that were not undone.
        broken: The trials that clearly broke a limit, each with that output's number.
    """

    def __init__(self, specification: Specification, events: Sequence[Event] = ()) -> None:
        self._specification, self._space = specification, specification.space
        self.count, self.next_id = 0, 0
        self.active: list[Event] = []
        self._clear()
        self.extend(events)

    def _clear(self) -> None:
        self.records: dict[int, Record] = {}
        self.batches: list[Batch] = []
        self.seeds: list[Row] = list(map(self._specification.seed_row, self._specification.safe_seeds))
        self.fit: Event | None = None
        self.broken: list[tuple[Record, int]] = []
        self._margins: dict[tuple[bytes, int], list[float]] = {}

    def extend(self, events: Sequence[Event]) -> None:
        start = len(self.active)
        for event in events:
            if event.kind == "undo":
                if self.active.pop().number != event.data["event"]:
                    raise ValueError(f"event {event.number} does not undo the latest event")
                start = 0
            else:
                self.active.append(event)
                self.next_id = max([self.next_id, *(each["id"] + 1 for each in event.data.get("trials", ()))])
            self.count = event.number
        if start == 0 and events:
            self._clear()
        for event in self.active[start:]:
            self._apply(event)
        if events:
            vars(self).pop("tried", None)

    def _apply(self, event: Event) -> None:
        if event.kind == "fit":
            self.fit = event
        elif event.kind == "seed":
            self.seeds.append(self._specification.seed_row(event.data["seed"]))
        elif event.kind == "fail":
            for entry in event.data["trials"]:
                record = self.records[entry["id"]]
                failed = dataclasses.replace(
                    record.trial, state="failed", retry=entry["retry"], time=event.time
                )
                self.records[entry["id"]] = record._replace(trial=failed)
        elif event.kind in ("ask", "tell", "add"):
            records = [self._record(event, entry) for entry in event.data["trials"]]
            self.records.update({record.trial.id: record for record in records})
            if event.kind != "ask":
                self.batches.append(Batch(event.number, records))
                for record in records:
                    self._note_breaches(record)
        else:
            raise ValueError(f"event {event.number} is of the unknown kind {event.kind!r}")

    def _record(self, event: Event, entry: dict[str, Any]) -> Record:
        outputs, read = self._specification.outputs, entry.get("readings", {})
        row = self._space.row(entry["params"] | entry["context"], self._space.axes, anywhere=True)
        readings = [
            math.nan if read.get(each.name) is None else number(each.name, read[each.name])
            for each in outputs
        ]
        broke = (
            each.name
            for each, value in zip(outputs, readings, strict=True)
            if each.sides and each.margin(value) < 0
        )
        suggested: Setting | None = entry["params"] if event.kind == "ask" else None
        asked = row
        if event.kind == "tell":
            suggested, asked = self.records[entry["id"]].trial.suggested, self.records[entry["id"]].asked
        trial = Trial(
            entry["id"],
            entry["params"],
            entry["context"],
            "pending" if event.kind == "ask" else "complete",
            read,
            suggested,
            tuple(broke),
            time=event.time,
        )
        return Record(trial, row, asked, np.array(readings))

    def _note_breaches(self, record: Record) -> None:
        """One reading beyond what noise explains is clear, and so is the mean of several at one setting."""
        for at, (output, value) in enumerate(zip(self._specification.outputs, record.readings, strict=True)):
            if output.sides and not math.isnan(value):
                margins = self._margins.setdefault((record.asked[: self._space.size].tobytes(), at), [])
                margins.append(output.margin(value))
                noise = CLEAR_BREACH * output.noise_std
                alone = noise if output.noise_bound is None else min(noise, output.noise_bound)
                if margins[-1] < -alone or (
                    margins[-1] < 0 and sum(margins) < -noise * math.sqrt(len(margins))
                ):
                    self.broken.append((record, at))

    def in_state(self, state: str) -> list[Record]:
        return [record for record in self.records.values() if record.trial.state == state]

    @property
    def barred(self) -> list[Record]:
        """The trials whose settings must never come again."""
        failed = [record for record in self.in_state("failed") if not record.trial.retry]
        return [record for record, _ in self.broken] + failed

    @property
    def pending_rows(self) -> list[Row]:
        return [record.row for record in self.in_state("pending")]

    @property
    def whereabouts(self) -> list[Row]:
        """Where the machine may be left: at the newest trial or, if that failed and never ran, before it."""
        rows = []
        for record in reversed(self.records.values()):
            rows.append(record.row)
            if record.trial.state != "failed":
                break
        return rows

    @functools.cached_property
    def tried(self) -> Rows:
        """Where trials with readings were run, and where they were asked for if that differs."""
        return np.array(places(self.in_state("complete"))).reshape(-1, len(self._space.axes))

    def first_readings(self) -> list[float | None]:
        def first(at: int) -> float | None:
            values = (record.readings[at] for batch in self.batches for record in batch.records)
            return next((float(value) for value in values if not math.isnan(value)), None)

        return [first(at) for at in range(len(self._specification.outputs))]


def places(records: Sequence[Record]) -> list[Row]:
    """A rig that misses a setting slightly must not hide what happened there, so both places count."""
    missed = [record.asked for record in records if record.asked.tobytes() != record.row.tobytes()]
    return [record.row for record in records] + missed
