"""What a log amounts to: the specification, the trials, the seeds and the latest fit. It needs no model."""

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from safebo.errors import InputError
from safebo.problem.amendments import keeps_prior
from safebo.problem.documents import OwnCode, from_stored
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.problem.values import Setting, located
from safebo.study.events import KINDS, trial_ids
from safebo.study.records import Record, build_record, places
from safebo.study.sources import Source
from safebo.study.storage import Event


class Step(NamedTuple):
    """One thing for the model to take in: a batch of readings, failures without retry, or a marked change.

    Attributes:
        event: The number of the event that brought it.
        edited: The number of the latest event that corrected or discarded one of its trials, or else zero.
    """

    kind: Literal["readings", "trips", "change"]
    event: int
    edited: int = 0
    records: tuple[Record, ...] = ()

    @property
    def key(self) -> tuple[str, int, int]:
        """Under one specification, steps with equal keys are equal, since no event's number is used twice."""
        return self.kind, self.event, self.edited


class Replay:
    """A study after some events. Each kind of event, in `events.py`, changes it through the methods here.

    Attributes:
        first: The specification that the study was created with.
        own_code: The user's own rules, kernels and so on, which the log can name but not hold.
        events: Every event so far.
        standing: Those of them that were not undone, without the undos.
        specification: The present one, after any amendments.
        records: By id, every trial that was neither undone nor discarded.
        seeds: Those that the present specification allows. NaN stands for a context that one leaves open.
        steps: What the model must take in, in order, as it stands after corrections and discards.
        sources: By name, what each simulator or earlier machine has said.
        fits: By output, the result of the latest `fit`.
        restart: The number of the latest event after which bounds start afresh, or else zero.
    """

    def __init__(self, first: Specification, own_code: OwnCode = (), events: Sequence[Event] = ()) -> None:
        self.first, self.own_code, self.next_id = first, list(own_code), 0
        self.events: list[Event] = []
        self.standing: list[Event] = []
        self._is_rewritten = False
        self._amended: dict[int, Specification] = {}
        self._clear()
        self.extend(events)

    def _clear(self) -> None:
        self.specification, self.restart = self.first, 0
        self.records: dict[int, Record] = {}
        self.fits: dict[str, Any] = {}
        self.sources: dict[str, Source] = {}
        self._set_seeds([])
        self.discarded: dict[int, Record | None] = {}
        self._arrivals: dict[int, list[int] | None] = {}  # By event, the trials it closed; None for a change.
        self._edited: dict[int, int] = {}
        self._rebuild_steps()

    def extend(self, events: Sequence[Event]) -> None:
        applied = len(self.standing)
        for event in events:
            if event.kind not in KINDS:
                raise ValueError(f"event {event.number} is of the unknown kind {event.kind!r}")
            if event.kind != "undo":
                self.standing.append(event)
                self.next_id = max([self.next_id, *(number + 1 for number in trial_ids(event))])
            elif (latest := self.latest_change) and latest.number == event.data["event"]:
                self.standing.remove(latest)
                applied = 0
            else:
                raise ValueError(f"event {event.number} does not undo the latest event")
        if not events:
            return
        self.events += events
        if not applied:
            self._clear()
        for event in self.standing[applied:]:
            KINDS[event.kind].apply(self, event)
        if self._is_rewritten:
            self._rebuild_steps()
        vars(self).pop("tried", None)

    @property
    def latest_change(self) -> Event | None:
        """The event that `undo` would take back."""
        return next((each for each in reversed(self.standing) if KINDS[each.kind].is_change), None)

    def until(self, number: int) -> "Replay":
        """The study as it was straight after the event with that number."""
        return Replay(self.first, self.own_code, self.events[:number])

    def update(self, event: Event, entry: Mapping[str, Any]) -> None:
        """Create a trial, or add to what is known of it. A fact that is None no longer holds."""
        known = self.records.get(entry["id"])
        time = known.trial.time if known and known.trial.state != "pending" else event.time
        facts = {**(known.facts if known else {}), **entry, "time": time}
        facts = {name: fact for name, fact in facts.items() if fact is not None}
        self.records[entry["id"]] = build_record(self.specification, facts, known.asked if known else None)

    def arrive(self, event: Event, ids: list[int] | None) -> None:
        """Queue for the model the trials that an event has closed, or with None a change of the machine."""
        self._arrivals[event.number] = ids
        if not self._is_rewritten:
            self._add_steps(event.number, ids)

    def rewrite(self, event: Event, ids: Iterable[int] = ()) -> None:
        """Note that an event has changed the past, or these trials in it."""
        self._edited.update(dict.fromkeys(ids, event.number))
        self.restart, self._is_rewritten = event.number, True

    def add_seed(self, seed: Setting) -> None:
        self.added_seeds.append(seed)
        if self.specification.allows_seed(seed):
            self.seeds.append(self.specification.seed_row(seed))

    def _set_seeds(self, added: Iterable[Setting]) -> None:
        self.seeds: list[Row] = list(map(self.specification.seed_row, self.specification.safe_seeds))
        self.added_seeds: list[Setting] = []
        for seed in added:
            self.add_seed(seed)

    def discard(self, number: int) -> None:
        self.discarded[number] = self.records.pop(number)

    def amend(self, event: Event) -> None:
        earlier, so_far = self.specification, event.data["so_far"]
        # After an undo the same object comes back, so that the model need not be rebuilt.
        if event.number not in self._amended:
            self._amended[event.number] = from_stored(event.data["specification"], self.own_code, earlier)
        self.specification = amended = self._amended[event.number]
        self.records = restated(self.records, amended, so_far)
        for number, record in self.discarded.items():
            self.discarded[number] = None
            with contextlib.suppress(InputError):  # It may have been discarded for a value that does not fit.
                self.discarded[number] = record and restated({number: record}, amended, so_far)[number]
        new = {name: so_far[name] for name in amended.parameters if name in so_far}
        self._set_seeds(
            {name: value for name, value in (seed | new).items() if name in amended.space.names}
            for seed in self.added_seeds
        )
        self.fits = {name: fit for name, fit in self.fits.items() if keeps_prior(earlier, amended, name)}
        self.sources = {name: each.restated(amended, so_far) for name, each in self.sources.items()}

    def take_sources(self, event: Event) -> None:
        for name in event.data.get("dropped", ()):
            self.sources.pop(name, None)
        for block in event.data.get("blocks", ()):
            known = self.sources.get(block["source"]) or Source.of(self.specification)
            self.sources[block["source"]] = known.extended(self.specification, block)

    @property
    def versions(self) -> list[Specification]:
        """The first specification, and the result of each amendment that stands."""
        return [self.first, *(self._amended[each.number] for each in self.standing if each.kind == "amend")]

    def _rebuild_steps(self) -> None:
        self.steps: list[Step] = []
        for event, ids in self._arrivals.items():
            self._add_steps(event, ids)
        self._is_rewritten = False

    def _add_steps(self, event: int, ids: list[int] | None) -> None:
        if ids is None:
            self.steps.append(Step("change", event))
            return
        records = [self.records[number] for number in ids if number in self.records]
        edited = max(self._edited.get(number, 0) for number in ids)
        # A trial may have read only outputs that an amendment has since removed.
        if read := tuple(each for each in records if not np.isnan(each.readings).all()):
            self.steps.append(Step("readings", event, edited, read))
        if trips := tuple(each for each in records if each.is_trip):
            self.steps.append(Step("trips", event, edited, trips))

    def in_state(self, state: str) -> list[Record]:
        return [record for record in self.records.values() if record.trial.state == state]

    @property
    def violations_left(self) -> int | None:
        """How much of `max_violations` the readings beyond a limit, and the trips, have not yet spent."""
        if (budget := self.specification.max_violations) is None:
            return None
        return max(0, budget - sum(record.is_harm for record in self.records.values()))

    @property
    def pending_rows(self) -> list[Row]:
        return [record.row for record in self.in_state("pending")]

    @property
    def whereabouts(self) -> list[Row]:
        """Where the machine may be now, newest first. `max_step` is measured from each of these.

        It is at the newest trial, unless that failed or was discarded. Such a trial may never have run, so
        the one before it counts too.
        """
        rows = []
        for number in reversed(range(self.next_id)):
            if (record := self.records.get(number)) is not None:
                rows.append(self.specification.space.step_origin(record.row, record.asked))
                if record.trial.state != "failed":
                    break
            elif (record := self.discarded.get(number)) and record.trial.suggested is not None:
                rows.append(record.asked)
        return rows

    @functools.cached_property
    def tried(self) -> Rows:
        """The `places` of the trials that have readings."""
        return np.array(places(self.in_state("complete"))).reshape(-1, len(self.specification.space.axes))

    def first_readings(self) -> list[float | None]:
        def first(at: int) -> float | None:
            values = (record.readings[at] for step in self.steps for record in step.records)
            return next((float(value) for value in values if not math.isnan(value)), None)

        return [first(at) for at in range(len(self.specification.outputs))]


def restated(
    records: Mapping[int, Record], specification: Specification, so_far: Setting
) -> dict[int, Record]:
    """The trials under an amended specification. `so_far` has the value of each new parameter or context."""
    found = {}
    for number, record in records.items():
        facts = record.facts | {"params": record.facts["params"] | so_far}
        if "asked" in facts:
            facts["asked"] = facts["asked"] | so_far
        with located(f"Trial {number} would not fit"):
            found[number] = build_record(specification, facts)
    return found
